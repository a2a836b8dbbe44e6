"""A pull request's files, told apart: the reference, the hidden tests, and noise."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from berbench.challenges import usage
from berbench.challenges.rust_changes import apart, shortened, tests_differ, versions
from berbench.challenges.tree import FileChange, Tree, scratch_tree
from berbench.config.files import MAX_PATCH_BYTES
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.git import Git, GitError
from berbench.grading import inline
from berbench.text import listed
from berbench.units import format_size

log = logging.getLogger(__name__)

_TEST = re.compile(
    r"""(?!(?:.*/)?src/main/)(?:
        spec/ | (?:.*/)? (?:
            (?:tests?|testdata|test-d|__(?:tests|(?:\w+_)?snapshots|mocks|fixtures)__)/
          | src/(?:testFixtures|[a-z]+Test)/ | proptest-regressions/
          | (?: test_[^/]*\.py | [^/]*_test\.(?:py|go) | conftest\.py | tests\.(?:py|rs)
              | (?:[^/]*\.(?:(?:test|spec)(?:-d)?|e2e-spec)|test)\.[cm]?[jt]sx?
              | [^/]*_(?:spec|test)\.rb | [^/]*\.(?:snap|snapshot|ambr) )$ ))""",
    re.VERBOSE | re.DOTALL,
)
_PROSE = r"(?:md|mdx|rst|adoc)"
_NOISE = re.compile(
    rf"""(?:\.github|\.circleci|\.changeset|\.?changes|changelog\.d|changelogs|releasenotes)/
      | (?:.*/)?newsfragments/
      | (?:\.gitlab-ci\.yml | \.travis\.yml | \.pre-commit-config\.yaml | Dockerfile\.berbench
          | [^/]*\.{_PROSE} | (?:docs?|changelog|news)/.*\.(?:{_PROSE}|txt|png|jpg|gif|svg)
          | (?:.*/)?(?:CHANGES|CHANGELOG|HISTORY|NEWS|README|AUTHORS|CONTRIBUTORS)
            (?:\.(?:{_PROSE}|txt))? )$""",
    re.VERBOSE | re.DOTALL,
)


_RUST_SOURCE = re.compile(r"(?!(?:examples|benches)/|.*/(?:examples|benches)/[^/]*$).*\.rs")


class Split(NamedTuple):
    reference: list[FileChange]
    tests: list[FileChange]
    noise: list[FileChange]
    # Rust source files whose test items change. Those in which more changes are in `reference` too.
    inline: list[FileChange]

    @property
    def with_tests(self) -> list[FileChange]:
        return self.tests + self.inline

    @property
    def changes(self) -> list[FileChange]:
        """All of them. A Rust file that is in two parts comes twice."""
        return self.reference + self.tests + self.noise + self.inline


def matcher(patterns: Sequence[str], where: str) -> Callable[[str], bool]:
    """Gives a function that says whether a path matches gitignore-style `patterns`."""
    from pathspec import GitIgnoreSpec  # slow to import, and few scans need it

    try:
        return GitIgnoreSpec.from_lines(patterns).match_file
    except (ValueError, re.error) as error:
        raise UserError(f"{where}: {error}.", "Write patterns as in a .gitignore file.") from None


class Splitter:
    """Sorts files by the project's own patterns, or else by the built-in ones and by their use."""

    def __init__(self, project: Project) -> None:
        def own(name: str) -> Callable[[str], object] | None:
            patterns = getattr(project.settings.harvest, name)
            if patterns is None:
                return None
            return matcher(patterns, project.where("harvest", name))

        self._git = project.git
        self._own_tests = own("test_patterns")
        self._is_test = self._own_tests or _TEST.match
        self._own_noise = own("noise_patterns")
        self.part_of = cache(self._choose_part)  # a long history changes the same paths again

    def split(self, changes: Iterable[FileChange], quickly: bool = False) -> Split:
        """Sorts the files by their names. `quickly`, it parses only what changed in Rust files."""
        return self._with_inline_tests(_sorted(changes, self.part_of), quickly)

    def split_by_use(self, changes: Sequence[FileChange], base: Tree, fix: Tree) -> Split:
        """Sorts the files by what uses them. The project's own `test_patterns` are final."""
        if self._own_tests:
            return self.split(changes)

        def named_as_test(path: str) -> bool:
            return bool(self._is_test(path))

        parts = {change.path: self.part_of(change.path) for change in changes}
        to_tests = []
        to_reference = []
        for change in changes:
            path = change.path
            tree = base if change.deleted else fix
            if change.submodule:
                continue
            if parts[path] == "reference" and usage.serves_only_tests(tree, path, named_as_test):
                to_tests.append(path)
            elif parts[path] == "tests" and usage.serves_the_source(tree, path, named_as_test):
                to_reference.append(path)
        parts |= dict.fromkeys(to_reference, "reference")
        if set(to_tests) == {path for path, part in parts.items() if part == "reference"}:
            to_tests = [path for path in to_tests if usage.looks_like_a_fixture(path)]
        parts |= dict.fromkeys(to_tests, "tests")
        return self._with_inline_tests(_sorted(changes, parts.__getitem__))

    def log_moves(self, split: Split) -> None:
        """Says which files `split_by_use` took for something else than their names suggest."""
        if paths := [each.path for each in split.tests if self.part_of(each.path) != "tests"]:
            log.info(f"Hidden with the tests, since only tests use them: {listed(paths)}.")
        if paths := [each.path for each in split.reference if self.part_of(each.path) == "tests"]:
            log.info(f"Part of the fix, since the source uses them: {listed(paths)}.")

    def _with_inline_tests(self, split: Split, quickly: bool = False) -> Split:
        sources = list(filter(_may_hold_tests, split.reference))
        if not sources:
            return split
        only_tests = []
        for change, texts in zip(sources, versions(self._git, sources), strict=True):
            old, new = shortened(*texts) if quickly else texts
            if tests_differ(old, new):
                split.inline.append(change)
                if texts[0] and inline.without_tests(old) == inline.without_tests(new):
                    only_tests.append(change)
        return split._replace(reference=[c for c in split.reference if c not in only_tests])

    def _choose_part(self, path: str) -> Literal["reference", "tests", "noise"]:
        if path.startswith(".ber/") or (self._own_noise and self._own_noise(path)):
            return "noise"
        if self._is_test(path):  # before the built-in noise: a README may be a test's input
            return "tests"
        if not self._own_noise and _NOISE.match(path):
            return "noise"
        return "reference"

    def protected(self, split: Split) -> list[str]:
        """Gives patterns for the tests' folders or files, of which none covers the reference."""
        sources = (*split.reference, *split.inline)
        shared = {str(folder) for each in sources for folder in _lineage(each.path)}
        patterns = []
        for change in split.tests:
            *folders, file = (str(each) for each in _lineage(change.path))
            whole = (f"{name}/" for name in folders if name not in shared)
            chosen = next((name for name in whole if self._is_test(f"{name}any")), file)
            if chosen not in shared and chosen.isprintable():
                patterns.append("/" + re.sub(r"[][*?\\]| $", r"\\\g<0>", chosen))
        return list(dict.fromkeys(patterns))


def _sorted(changes: Iterable[FileChange], part_of: Callable[[str], str]) -> Split:
    split = Split([], [], [], [])
    for change in changes:
        getattr(split, part_of(change.path)).append(change)
    return split


def _may_hold_tests(change: FileChange) -> bool:
    """Whether it is a Rust source file that is still there."""
    is_rust = change.path.endswith(".rs") and _RUST_SOURCE.fullmatch(change.path)
    return bool(is_rust and change.is_plain_file and not change.deleted)


def _lineage(path: str) -> list[PurePosixPath]:
    """From the outermost folder to the file itself."""
    return [*reversed(PurePosixPath(path).parents[:-1]), PurePosixPath(path)]


def make_patches(repository: Git, base: str, fix: str, split: Split) -> tuple[bytes, bytes]:
    """Makes the reference patch and the tests' patch.

    It proves, by applying them, that they and the noise add up to what landed.
    """
    repository.run("diff-tree", "-r", "--shortstat", base, fix)  # a partial clone fetches here
    with scratch_tree(repository, base) as start:
        parts = (split.reference, split.tests, split.noise)
        reference, tests, noise = (start.patch_to(start.with_changes(part)) for part in parts)
        try:
            end = start.with_patch(reference).with_patch(tests).with_patch(noise)
            end = end.with_changes(split.inline)  # these are proved item by item, below
        except GitError:
            end = start
        if end.id != repository.text("rev-parse", f"{fix}^{{tree}}"):
            raise UserError(
                f"The changes of {fix[:12]} cannot be split by path: applied one after the "
                "other, the reference and the tests do not give the tree that landed.",
                "This happens when a file and a folder swap places. Set harvest.test_patterns "
                "so that both fall on one side, or choose another pull request.",
                cause="cannot_split",
            )
        if sources := _sources_of_tests(Tree(repository, fix), split):
            reference, tests = _patches_by_item(start, split, sources)
        reference = start.with_lfs_content(reference, repository, (base, fix))
        tests = start.with_lfs_content(tests, repository, (base, fix))
    for name, patch in (("reference", reference), ("tests", tests)):
        if len(patch) > MAX_PATCH_BYTES:
            raise UserError(
                f"The {name} patch of {fix[:12]} is {format_size(len(patch))}, "
                f"over the limit of {format_size(MAX_PATCH_BYTES)}.",
                "Leave its largest files out with harvest.noise_patterns.",
                cause="patch_too_large",
            )
    return reference, tests


def _sources_of_tests(fix: Tree, split: Split) -> list[str]:
    """The Rust source files that hold changed tests, or declare a module that does."""
    sources = [change.path for change in split.inline]
    for change in split.tests:
        if change.path.endswith(".rs") and not change.deleted:
            sources += filter(None, [usage.source_above_test_module(fix, change.path)])
    whole = {change.path for change in split.tests}
    return sorted(set(sources) - whole)


def _patches_by_item(start: Tree, split: Split, sources: Sequence[str]) -> tuple[bytes, bytes]:
    """Makes both patches, where Rust files give their test items to one and the rest to the other.

    It proves that grading, which joins the two again, gets the items that landed.
    """
    fixed = {}
    tested = {}
    for change, (old, new) in zip(split.inline, versions(start.git, split.inline), strict=True):
        both = apart(old, new, has_fix=change in split.reference)
        if not both:
            raise UserError(
                f"The tests inside {change.path} cannot be split from its source: joined again, "
                "the two do not give the items that landed.",
                "Choose another pull request.",
                cause="cannot_split",
            )
        source, tests = both
        if change in split.reference:
            fixed[change.path] = inline.encode(source)
        tested[change.path] = inline.encode(tests)
    solved = start.with_changes(split.reference).with_files(fixed)
    listing = inline.LIST_HEADING + "".join(f"{path}\n" for path in sources)
    tested[inline.LIST] = inline.encode(listing)
    with_tests = start.with_changes(split.tests).with_files(tested)
    return start.patch_to(solved), with_empty_list(start).patch_to(with_tests)


def items_add_up(git: Git, split: Split) -> bool:
    """Whether `make_patches` is likely to part these Rust files' test items from their source."""
    return all(
        apart(*shortened(*texts), has_fix=change in split.reference)
        for change, texts in zip(split.inline, versions(git, split.inline), strict=True)
    )


def with_empty_list(base: Tree) -> Tree:
    """The tree that a tests patch applies to, if it lists source files with tests inside."""
    return base.with_files({inline.LIST: inline.LIST_HEADING.encode()})
