"""One patch put to the hidden tests in a fresh sandbox. Proofs and grades both come from here."""

from dataclasses import dataclass
from pathlib import Path

from berbench.grading.answers import answers_of, edits
from berbench.grading.log import Log
from berbench.grading.overlay import Overlay, overlay, write
from berbench.grading.verify import Ran, Verified, verify
from berbench.grading.workspace import Workspace
from berbench.plan.exam import Exam
from berbench.records.grade import Proof
from berbench.text import listed, plural, printable
from berbench.units import format_duration


@dataclass(frozen=True)
class Trial:
    overlay: Overlay
    verified: Verified | None  # None when the patch broke a rule, and no test ran


def try_patch(
    workspace: Workspace, exam: Exam, pre_patch: bytes, patch: bytes, log: Path, seed: int = 1
) -> Trial:
    answers, trees, start = answers_of(workspace, exam), workspace.trees, workspace.current.tree
    baseline = trees.apply(start, pre_patch)
    changes = edits(trees, baseline, trees.apply(baseline, patch))
    laid = overlay(workspace, answers, edits(trees, start, baseline), changes)
    if laid.violation:
        return Trial(laid, None)
    write(workspace, laid.edits)
    with Log(log) as output:
        return Trial(laid, verify(workspace, exam.grader, answers.paths, output.write, seed))


def shortfall(exam: Exam, proof: Proof, verified: Verified) -> str:
    """Why a run of the tests does not meet the proof. Empty if it does."""
    if verified.timed_out:
        return f"The tests timed out after {format_duration(exam.grader.timeout_seconds)}."
    if missed := not_passed(proof, verified):
        tests = verified.tests(proof.reporting)
        named = listed([f"{name} ({tests.get(name, 'not run')})" for name in missed])
        count = f"{len(missed)} of {plural(len(proof.expected), 'expected test')}"
        return " ".join([f"{count} did not pass: {named}.", *verified.faults[:1]])
    # In a weak proof the exit code is all that tells of the fix, so no failed test excuses it.
    broken = verified.broken(() if proof.weak else proof.reporting)
    return _ending(broken) if broken else ""


def not_passed(proof: Proof, verified: Verified) -> tuple[str, ...]:
    tests = verified.tests(proof.reporting)
    return tuple(name for name in proof.expected if tests.get(name) != "passed")


def _ending(ran: Ran) -> str:
    how = f"exited with {ran.code}"
    if ran.code is None:
        how = "did not run, since an earlier command ended the shell"
    return f"`{printable(ran.command)[:200]}` {how}."
