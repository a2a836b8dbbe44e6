"""A pull request's files, told apart: the reference, the hidden tests, and noise."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

from berbench.challenges.tree import FileChange, Tree, scratch_tree
from berbench.config.files import MAX_PATCH_BYTES
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.git import Git, GitError
from berbench.units import format_size

_TEST = re.compile(
    r"""(?!(?:.*/)?src/main/)(?:
        spec/ | (?:.*/)? (?:
            (?:tests?|testdata|__tests__|__snapshots__|__mocks__|__fixtures__)/
          | (?: test_[^/]*\.py | [^/]*_test\.(?:py|go) | conftest\.py | tests\.(?:py|rs)
              | (?:[^/]*\.(?:test|spec)|test)\.[cm]?[jt]sx? | [^/]*_(?:spec|test)\.rb )$ ))""",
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


class Split(NamedTuple):
    reference: list[FileChange]
    tests: list[FileChange]
    noise: list[FileChange]


def matcher(patterns: Sequence[str], where: str) -> Callable[[str], bool]:
    """Gives a function that says whether a path matches gitignore-style `patterns`."""
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(patterns).match_file
    except (ValueError, re.error) as error:
        raise UserError(f"{where}: {error}.", "Write patterns as in a .gitignore file.") from None


class Splitter:
    """Sorts paths by the project's own patterns, or else by the built-in ones."""

    def __init__(self, project: Project) -> None:
        def own(name: str) -> Callable[[str], object] | None:
            patterns = getattr(project.settings.harvest, name)
            return None if patterns is None else matcher(patterns, project.where("harvest", name))

        self._is_test = own("test_patterns") or _TEST.match
        self._own_noise = own("noise_patterns")
        self._part_of = cache(self._choose_part)  # a long history changes the same paths again

    def split(self, changes: Iterable[FileChange]) -> Split:
        split = Split(reference=[], tests=[], noise=[])
        for change in changes:
            getattr(split, self._part_of(change.path)).append(change)
        return split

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
        shared = {str(folder) for each in split.reference for folder in _lineage(each.path)}
        patterns = []
        for change in split.tests:
            *folders, file = (str(each) for each in _lineage(change.path))
            whole = (f"{name}/" for name in folders if name not in shared)
            chosen = next((name for name in whole if self._is_test(f"{name}any")), file)
            if chosen not in shared and chosen.isprintable():
                patterns.append("/" + re.sub(r"[][*?\\]| $", r"\\\g<0>", chosen))
        return list(dict.fromkeys(patterns))


def _lineage(path: str) -> list[PurePosixPath]:
    """From the outermost folder to the file itself."""
    return [*reversed(PurePosixPath(path).parents[:-1]), PurePosixPath(path)]


def make_patches(repository: Git, base: str, fix: str, split: Split) -> tuple[bytes, bytes]:
    """Makes the reference patch and the tests' patch.

    It proves, by applying them, that they and the noise add up to what landed.
    """
    repository.run("diff-tree", "-r", "--shortstat", base, fix)  # a partial clone fetches here
    with scratch_tree(repository, base) as start:
        reference, tests, noise = (start.patch_to(start.with_changes(part)) for part in split)
        try:
            end = start.with_patch(reference).with_patch(tests).with_patch(noise)
        except GitError:
            end = start
        if end.id != repository.text("rev-parse", f"{fix}^{{tree}}"):
            raise UserError(
                f"The changes of {fix[:12]} cannot be split by path: applied one after the "
                "other, the reference and the tests do not give the tree that landed.",
                "This happens when a file and a folder swap places. Set harvest.test_patterns "
                "so that both fall on one side, or choose another pull request.",
            )
    for name, patch in (("reference", reference), ("tests", tests)):
        if len(patch) > MAX_PATCH_BYTES:
            raise UserError(
                f"The {name} patch of {fix[:12]} is {format_size(len(patch))}, "
                f"over the limit of {format_size(MAX_PATCH_BYTES)}.",
                "Leave its largest files out with harvest.noise_patterns.",
            )
    return reference, tests


def inline_rust_tests(base: Tree, fix: Tree, split: Split) -> list[str]:
    """The reference's files whose own unit tests changed. No split by path can hide those."""

    def tests_in(tree: Tree, path: str) -> str:
        # A module of tests in a file of its own runs only if a source file declares it.
        module = r"cfg\(test\)\]\s*(?:pub )?mod \w+\s*(?:;|\{.*)"
        pattern = rf"#\[(?:{module}|(?:\w+::)?test\b.*)"
        return "".join(re.findall(pattern, tree.read(path), re.DOTALL))

    sources = [each.path for each in split.reference if each.path.endswith(".rs")]
    return [path for path in sources if tests_in(fix, path) not in ("", tests_in(base, path))]
