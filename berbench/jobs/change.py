"""What the steps of a take do to the tree and to the handover folder."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from berbench.grading.hooks import names
from berbench.grading.hooks.roles import parents
from berbench.grading.redact import Redactor
from berbench.grading.snapshot import MAX_PATCH_BYTES, Snapshot, TooLarge, take_snapshot
from berbench.grading.trees import Blob
from berbench.grading.workspace import Workspace
from berbench.jobs.checkpoint import Checkpoint
from berbench.jobs.collect import collect, read_files
from berbench.sandbox.protocol import Sandbox, Stat
from berbench.store import layout


def handover_folder(sandbox: Sandbox) -> str:
    return f"{sandbox.scratch}/handover"


def lines_changed(patch: bytes) -> int:
    """Counts a patch's added and removed lines."""
    return sum(_lines_by_path(patch).values())


def source_lines(patch: bytes, reference_patch: bytes) -> int:
    """Counts a patch's changed lines outside test files. What the reference changes is source."""
    fixed = _lines_by_path(reference_patch)
    changed = _lines_by_path(patch)
    return sum(lines for path, lines in changed.items() if path in fixed or not _is_test(path))


def _lines_by_path(patch: bytes) -> dict[str, int]:
    """Counts each file's added and removed lines. An odd name keeps git's escapes."""
    found: Counter[str] = Counter()
    for section in (b"\n" + patch).split(b"\ndiff --git ")[1:]:
        header = section.partition(b"\n")[0]  # the same name twice, since there are no renames
        path = header[len(header) // 2 + 1 :].strip(b'"').removeprefix(b"b/")
        hunks = section.partition(b"\n@@ ")[2]
        found[os.fsdecode(path)] += len(re.findall(rb"\n[-+]", hunks))
    return found


def _is_test(path: str) -> bool:
    if names.TEST_FILE.search(path) or names.SETTINGS.search(path):
        return True
    return any(map(names.TEST_FOLDER.search, parents(path)))


class AgentChanges:
    """Follows a workspace from the tree that setup left, through `pre`, and then step by step."""

    def __init__(self, workspace: Workspace, redactor: Redactor, reference_patch: bytes) -> None:
        self.ignored: set[str] = set()
        self.violation = ""  # the limit that the tree now breaks, if any
        self._workspace = workspace
        self._sandbox = workspace.sandbox
        self._trees = workspace.trees
        self._redactor = redactor
        self._after_setup = workspace.current.tree
        self._diff = cache(workspace.trees.diff)  # a lone step's patch is the whole one too
        self._baseline = workspace.current
        self._fixed_paths = cache(lambda: workspace.trees.paths(reference_patch))
        self._left_out: dict[str, Blob | None] = {}  # with what the tree had there
        self._handover = handover_folder(workspace.sandbox)
        self._handover_seen: dict[str, Stat] = {}
        self._handover_stored: dict[str, Stat] = {}

    def is_part_of_the_fix(self, path: str) -> bool:
        """Whether the reference changes the path. Such a file is taken even if it is ignored."""
        return path in self._fixed_paths()

    def leave_out(self, paths: Iterable[str]) -> None:
        """Keeps what becomes of these files out of all patches. So a context is never graded."""
        current = self._workspace.current
        self._left_out = {path: current.blobs.get(path) for path in paths}
        self._workspace.current = self._without_left_out(current)

    def after_pre(self) -> bytes:
        """Makes the present tree the baseline, and returns what `pre` changed."""
        after = self._peek(limited=False, keep=lambda path: False)
        self._workspace.current = after
        self._baseline = after
        self._handover_seen = self._sandbox.scan(self._handover)
        return self._diff(self._after_setup, after.tree)

    def any_by_this_step(self) -> bool:
        """Whether the tree or the handover folder has changed since the step began."""
        if self._sandbox.scan(self._handover) != self._handover_seen:
            return True
        try:
            return self._peek().tree != self._workspace.current.tree
        except TooLarge:
            return True

    def after_step(self) -> tuple[bytes, list[str]]:
        """Returns the step's patch and any note. A later step may clear up what is too large."""
        before = self._workspace.current
        try:
            after = self._peek()
        except TooLarge as error:
            self.violation = str(error)
            return b"", []
        self._workspace.current = after
        self.violation = ""
        self.ignored.update(after.ignored)
        notes = ["A secret was redacted from the patch."] if after.redacted else []
        return self._diff(before.tree, after.tree), notes

    def whole(self) -> bytes:
        """Returns the patch of all ended steps. It is empty when there is a `violation`."""
        if self.violation:
            return b""
        patch = self._diff(self._baseline.tree, self._workspace.current.tree)
        if len(patch) > 2 * MAX_PATCH_BYTES:
            self.violation = str(TooLarge({layout.PATCH: len(patch)}))
            return b""
        return patch

    def store_handover(self, step_folder: Path) -> list[str]:
        """Stores the handover files that are new or changed, and returns any note."""
        stats = self._sandbox.scan(self._handover)
        new = {path: s for path, s in stats.items() if self._handover_stored.get(path) != s}
        self._handover_seen = stats
        self._handover_stored = stats
        into = step_folder / layout.HANDOVER
        _, notes = collect(self._sandbox, self._handover, new, into=into, redactor=self._redactor)
        return notes

    def _peek(self, limited: bool = True, keep: Callable[[str], bool] | None = None) -> Snapshot:
        """Takes a snapshot without ending the step."""
        found = take_snapshot(
            self._sandbox,
            self._trees,
            self._workspace.current,
            baseline=self._baseline,
            keep=keep or self.is_part_of_the_fix,
            redactor=self._redactor,
            limited=limited,
        )
        if found.blobs.keys().isdisjoint(self._left_out):
            return found
        originals = self._trees.files({path: blob for path, blob in self._left_out.items() if blob})
        tree = self._trees.edited(found.tree, originals, list(self._left_out))
        return self._without_left_out(replace(found, tree=tree))

    def _without_left_out(self, snapshot: Snapshot) -> Snapshot:
        """Forgets those files, so that the next snapshot leaves them in the tree as they are."""
        blobs = {path: blob for path, blob in snapshot.blobs.items() if path not in self._left_out}
        return replace(snapshot, blobs=blobs)

    # Going on in another sandbox

    def with_work(self, checkpoint: Checkpoint, before_post: bool) -> Checkpoint | None:
        """Adds the tree and the handover files to a checkpoint. None if the tree is too large."""
        baseline = self._baseline.tree
        patch = self._diff(baseline, self._workspace.current.tree)
        if before_post:
            try:
                so_far = self._diff(baseline, self._peek().tree)
            except TooLarge:
                return None
            checkpoint = checkpoint.model_copy(update={"patch": so_far, "before_post": patch})
        elif self.violation:
            return None
        else:
            checkpoint = checkpoint.model_copy(update={"patch": patch})
        stats = self._handover_seen
        files = read_files(self._sandbox, self._handover, stats, redactor=self._redactor)
        return checkpoint.with_handover(files, missed=len(stats) - len(files))

    def restore(self, checkpoint: Checkpoint, pre_patch: bytes) -> None:
        """Brings a fresh sandbox to a checkpoint, or raises PatchError and changes nothing."""
        # `pre` has run again, but need not have written what the earlier steps saw.
        baseline = self._trees.apply(self._after_setup, pre_patch)
        latest = self._trees.apply(baseline, checkpoint.patch)
        ended = latest
        if checkpoint.before_post is not None:
            ended = self._trees.apply(baseline, checkpoint.before_post)

        self._move_to(baseline)
        self._baseline = self._workspace.current
        self._move_to(ended)
        self._workspace.put(latest)  # still part of the step whose `post` is to come
        self.ignored.update(checkpoint.take.ignored_files)
        self.violation = checkpoint.take.guard_violation

        files = checkpoint.handover_files
        if files or self._handover_seen:
            self._sandbox.write(self._handover, files, list(self._handover_seen))
            self._handover_seen = self._sandbox.scan(self._handover)
            self._handover_stored = self._handover_seen

    def _move_to(self, tree: str) -> None:
        workspace = self._workspace
        if tree == workspace.current.tree:
            return
        workspace.put(tree)
        # All of its files count as tracked, whatever the ignore rules say by now.
        moved = replace(workspace.current, tree=tree, blobs=self._trees.blobs(tree))
        workspace.current = self._without_left_out(moved)
        workspace.current = self._peek(limited=False)
