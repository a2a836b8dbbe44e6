"""One patch put to the hidden tests. Proofs, grades and exported graders all go this way."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from berbench.grading.hidden import HiddenTests
from berbench.grading.overlay import Overlay, overlay, write
from berbench.grading.verify import CommandResult, VerifyResult
from berbench.grading.workspace import Workspace
from berbench.text import listed, plural, printable
from berbench.units import format_duration


def lay_patch(
    workspace: Workspace, hidden: HiddenTests, patch: bytes, pre_patch: bytes = b""
) -> Overlay:
    """Writes the patch, less what it may not change, and the hidden tests into a fresh workspace.

    Raises PatchError if a patch does not apply. Writes nothing if the result has a `violation`.
    """
    trees = workspace.trees
    start = workspace.current.tree
    baseline = trees.apply(start, pre_patch)
    changes = trees.edits(baseline, trees.apply(baseline, patch))
    laid = overlay(workspace, hidden, pre=trees.edits(start, baseline), patch=changes)
    if not laid.violation:
        write(workspace, laid.edits)
    return laid


@dataclass(frozen=True)
class Expected:
    """What a proof asks of a run of the hidden tests."""

    tests: Sequence[str]  # the ids that must pass
    reporting: Collection[int]  # the commands, counted from 1, that give a test report
    weak: bool  # no named test tells a fix from the base

    def not_passed(self, run: VerifyResult) -> tuple[str, ...]:
        outcomes = run.tests(self.reporting)
        return tuple(name for name in self.tests if outcomes.get(name) != "passed")

    def shortfall(self, run: VerifyResult) -> str | None:
        """Says why the run does not meet the proof. None if it does."""
        if run.timed_out:
            return f"The tests timed out after {format_duration(run.timeout_seconds)}."
        if missed := self.not_passed(run):
            outcomes = run.tests(self.reporting)
            named = listed([f"{name} ({outcomes.get(name, 'not run')})" for name in missed])
            count = f"{len(missed)} of {plural(len(self.tests), 'expected test')}"
            return " ".join([f"{count} did not pass: {named}.", *run.faults[:1]])
        # In a weak proof the exit code is all that tells of the fix, so no failed test excuses it.
        if broken := run.broken(() if self.weak else self.reporting):
            return _ending(broken)
        return None


def _ending(result: CommandResult) -> str:
    how = f"exited with {result.code}"
    if result.code is None:
        how = "did not run, since an earlier command ended the shell"
    return f"`{printable(result.command)[:200]}` {how}."
