"""A pull request's files, told apart: the reference, the hidden tests, and noise."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from berbench.challenges.tree import Change, Tree, scratch_tree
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
_REFERENCE, _TESTS, _LEFT_OUT = range(3)


class Split(NamedTuple):
    reference: list[Change]
    tests: list[Change]
    noise: list[Change]


@dataclass(frozen=True)
class Patches:
    reference: bytes
    tests: bytes


def matcher(patterns: Sequence[str], where: str) -> Callable[[str], bool]:
    """For gitignore-style patterns."""
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(patterns).match_file
    except (ValueError, re.error) as error:
        raise UserError(f"{where}: {error}.", "Write patterns as in a .gitignore file.") from None


class Splitter:
    def __init__(self, project: Project) -> None:
        def own(name: str) -> Callable[[str], object] | None:
            patterns = getattr(project.settings.harvest, name)
            return None if patterns is None else matcher(patterns, project.where("harvest", name))

        self._is_test = own("test_patterns") or _TEST.match
        self._own_noise = own("noise_patterns")
        self._kinds: dict[str, int] = {}

    def split(self, changes: Iterable[Change]) -> Split:
        split, kinds = Split([], [], []), self._kinds
        for change in changes:
            if change.path not in kinds:
                kinds[change.path] = self._kind(change.path)
            split[kinds[change.path]].append(change)
        return split

    def _kind(self, path: str) -> int:
        if path.startswith(".ber/") or (self._own_noise and self._own_noise(path)):
            return _LEFT_OUT
        if self._is_test(path):  # before the built-in noise: a README may be a test's input
            return _TESTS
        return _LEFT_OUT if not self._own_noise and _NOISE.match(path) else _REFERENCE

    def protected(self, split: Split) -> list[str]:
        """Patterns for the tests' folders, or else their files. None covers the reference."""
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


def make_patches(repository: Git, base: str, fix: str, split: Split) -> Patches:
    """Proves, by applying them, that the patches and the noise add up to what landed."""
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
    return Patches(reference, tests)


def inline_rust_tests(base: Tree, fix: Tree, split: Split) -> list[str]:
    """The reference's files whose own unit tests changed. No split by path can hide those."""

    def tests_in(tree: Tree, path: str) -> str:
        # A module of tests in a file of its own runs only if a source file declares it.
        module = r"cfg\(test\)\]\s*(?:pub )?mod \w+\s*(?:;|\{.*)"
        pattern = rf"#\[(?:{module}|(?:\w+::)?test\b.*)"
        return "".join(re.findall(pattern, tree.read(path), re.DOTALL))

    sources = [each.path for each in split.reference if each.path.endswith(".rs")]
    return [path for path in sources if tests_in(fix, path) not in ("", tests_in(base, path))]
