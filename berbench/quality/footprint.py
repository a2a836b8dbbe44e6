"""What a patch shows when it is read, beside the reference. None of this needs a sandbox."""

import difflib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from berbench.challenges.tree import Tree
from berbench.git import GitError
from berbench.grading import inline
from berbench.grading.hooks import names
from berbench.grading.hooks.roles import parents
from berbench.quality import manifests, marks
from berbench.quality.diffs import FileDiff, file_diffs
from berbench.records.quality import Quality
from berbench.text import printable

Part = Literal["reference", "tests", "noise"]

_MAX_DEPENDENCIES = 100


def parts_for(
    part_of: Callable[[str], Part], *, reference: bytes, tests: bytes, by_name: bool
) -> Callable[[str], Part]:
    """Gives a function that sorts an agent's files as the challenge's own were sorted.

    `by_name` adds the names that grading knows as those of tests.
    """
    known: dict[str, Part] = {diff.path: "tests" for diff in file_diffs(tests)}
    if inline.has_list(tests):  # it holds the tests inside source files too
        known = {path: "tests" for path in known if part_of(path) == "tests"}
    known |= {diff.path: "reference" for diff in file_diffs(reference)}

    def part(path: str) -> Part:
        if manifests.LOCK_FILE.search(path):
            return "noise"
        if path in known:
            return known[path]
        return "tests" if by_name and _is_named_as_test(path) else part_of(path)

    return part


def _is_named_as_test(path: str) -> bool:
    if "src/main/" in path:
        return False
    if names.TEST_FILE.search(path) or names.SETTINGS.search(path):
        return True
    return any(map(names.TEST_FOLDER.search, parents(path)))


@dataclass(frozen=True)
class Footprint:
    """One patch. `base` gives the tree that it was made on, and is called only if need be."""

    patch: bytes
    part_of: Callable[[str], Part]
    base: Callable[[], Tree]

    @cached_property
    def diffs(self) -> list[FileDiff]:
        return file_diffs(self.patch)

    def of_part(self, part: Part) -> list[FileDiff]:
        return [diff for diff in self.diffs if self.part_of(diff.path) == part]

    def tree(self) -> Tree:
        """The base with as much of the patch as applies. An image may have changed other files."""
        tree = self.base()
        with suppress(GitError):
            return tree.with_patch(self.patch)
        for diff in self.diffs:
            with suppress(GitError):
                tree = tree.with_patch(diff.patch)
        return tree

    def _versions(self, diffs: Sequence[FileDiff]) -> list[tuple[str, str]]:
        """Each file's text before and after. Raises GitError if they are not the base's files."""
        if not diffs:
            return []
        paths = [diff.path for diff in diffs]
        base = self.base()
        old = base.read_many(paths)
        new = base.with_patch(b"".join(diff.patch for diff in diffs)).read_many(paths)
        return [(old.get(path, ""), new.get(path, "")) for path in paths]

    @cached_property
    def inline_tests(self) -> dict[str, int]:
        """The Rust source files whose test items change, each with its other changed lines."""
        rust = [d for d in self.of_part("reference") if d.path.endswith(".rs") and d.added]
        try:
            versions = self._versions(rust)
        except GitError:  # the image has changed one of them
            return {d.path: d.lines for d in rust if any("#[test]" in line for line in d.added)}
        found = {}
        for diff, (old, new) in zip(rust, versions, strict=True):
            with suppress(ValueError):  # what cannot be parsed counts as source
                if inline.words_of_tests(new) not in ([], inline.words_of_tests(old)):
                    found[diff.path] = _lines_between(*map(inline.without_tests, (old, new)))
        return found

    @property
    def wrote_tests(self) -> bool:
        tests = (diff for diff in self.of_part("tests") if not names.SETTINGS.search(diff.path))
        written = (diff for diff in self.diffs if diff.path in self.inline_tests)
        return any(map(marks.adds_code, (*tests, *written)))

    @property
    def source_lines(self) -> int:
        sources = self.of_part("reference")
        return sum(self.inline_tests.get(diff.path, diff.lines) for diff in sources)

    def files_outside(self, reference: "Footprint") -> int:
        """Counts the files that it changes and the reference does not.

        A new note at the root counts, though it is prose: somebody has to have it removed.
        """
        sources = [d for d in self.of_part("reference") if self.inline_tests.get(d.path) != 0]
        notes = [d for d in self.of_part("noise") if d.is_new and "/" not in d.path]
        paths = {d.path for d in (*sources, *notes) if not manifests.LOCK_FILE.search(d.path)}
        return len(paths - {diff.path for diff in reference.diffs})

    def new_dependencies(self) -> tuple[str, ...] | None:
        """What the changed manifests name, and none of them did. None if one cannot be read."""
        changed = [diff for diff in self.diffs if manifests.is_manifest(diff.path)]
        before: set[str] = set()
        after: set[str] = set()
        try:
            for diff, (old, new) in zip(changed, self._versions(changed), strict=True):
                before |= manifests.dependencies(diff.path, old)
                after |= manifests.dependencies(diff.path, new)
        except (GitError, ValueError):
            return None
        return tuple(printable(name[:200]) for name in sorted(after - before)[:_MAX_DEPENDENCIES])

    def quality(self, reference: "Footprint") -> Quality:
        """Describes the patch, less what only a sandbox can tell."""
        return Quality(
            source_lines=self.source_lines,
            reference_source_lines=reference.source_lines,
            files_outside_reference=self.files_outside(reference),
            own_tests=None if self.wrote_tests else "none",
            skipped_tests=marks.skips_added(self.diffs),
            suppressions=marks.suppressions_added(self.diffs),
            new_dependencies=self.new_dependencies(),
        )


def _lines_between(old: str, new: str) -> int:
    matcher = difflib.SequenceMatcher(None, old.rstrip().splitlines(), new.rstrip().splitlines())
    changes = (each for each in matcher.get_opcodes() if each[0] != "equal")
    return sum(end - start + new_end - new_start for _, start, end, new_start, new_end in changes)
