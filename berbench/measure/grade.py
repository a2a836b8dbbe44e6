"""A take's patch, judged by what the proof expects."""

from pathlib import Path
from typing import Any

from berbench.measure.lab import Lab
from berbench.measure.log import Log
from berbench.measure.overlay import lay
from berbench.measure.verify import Ran, Verified, verify
from berbench.plan.exam import Exam
from berbench.records.base import now
from berbench.records.grade import Grade, Proof, Verdict
from berbench.records.take import Take
from berbench.store import layout
from berbench.text import plural, printable
from berbench.units import format_duration


def grade(
    lab: Lab, exam: Exam, proof: Proof, take: Take, pre_patch: bytes, patch: bytes, folder: Path
) -> Grade:
    """Raises PatchError, InfrastructureError or Interrupted when there is no verdict to give."""

    def graded(verdict: Verdict, reason: str, **findings: Any) -> Grade:
        return Grade(
            take=take.id,
            grader=exam.grader.key,
            proof=proof.id,
            created_at=now(),
            verdict=verdict,
            reason=reason,
            weak=proof.weak,
            **findings,
        )

    if take.guard_violation:
        return graded("guard_violation", take.guard_violation)
    if not patch:
        return graded("no_changes", "The agent changed nothing.")
    with lab.workspace(exam.environment, exam.grader.allow_hosts) as workspace:
        laid = lay(workspace, exam, pre_patch, patch)
        if laid.violation:
            return graded("guard_violation", laid.violation)
        with Log(folder / layout.TEST_LOG) as log:
            verified = verify(workspace, exam.grader, laid.paths, log.write)
    reason = shortfall(exam, proof, verified)
    return graded(
        "failed" if reason else "passed",
        reason,
        image=workspace.image.digest,
        tests=verified.tests(proof.reporting),
        not_passed=_not_passed(proof, verified),
        restored=laid.restored,
        hooks=laid.hooks,
        flagged=laid.flagged,
    )


def shortfall(exam: Exam, proof: Proof, verified: Verified) -> str:
    """Why a run of the tests does not meet the proof. Empty if it does."""
    if verified.timed_out:
        return f"The tests timed out after {format_duration(exam.grader.timeout_seconds)}."
    if missed := _not_passed(proof, verified):
        tests = verified.tests(proof.reporting)
        named = listed([f"{name} ({tests.get(name, 'not run')})" for name in missed])
        count = f"{len(missed)} of {plural(len(proof.expected), 'expected test')}"
        return " ".join([f"{count} did not pass: {named}.", *verified.faults[:1]])
    broken = verified.broken(proof.reporting)
    return ending(broken) if broken else ""


def ending(ran: Ran) -> str:
    how = f"exited with {ran.code}"
    if ran.code is None:
        how = "did not run, since an earlier command ended the shell"
    return f"`{printable(ran.command)[:200]}` {how}."


def listed(names: list[str] | tuple[str, ...], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")


def _not_passed(proof: Proof, verified: Verified) -> tuple[str, ...]:
    tests = verified.tests(proof.reporting)
    return tuple(name for name in proof.expected if tests.get(name) != "passed")
