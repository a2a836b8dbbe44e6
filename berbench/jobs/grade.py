"""A take's patch, judged by what the proof expects."""

from pathlib import Path
from typing import Any

from berbench.grading.trial import not_passed, shortfall, try_patch
from berbench.jobs.sandboxes import SandboxFactory
from berbench.plan.exam import Exam
from berbench.records.base import now
from berbench.records.grade import Grade, Proof, Verdict
from berbench.records.take import Take
from berbench.store import layout


def grade(
    sandboxes: SandboxFactory,
    exam: Exam,
    proof: Proof,
    take: Take,
    pre_patch: bytes,
    patch: bytes,
    folder: Path,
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
    with sandboxes.workspace(exam.environment, exam.grader.allow_hosts) as workspace:
        trial = try_patch(workspace, exam, pre_patch, patch, folder / layout.TEST_LOG)
    if not trial.verified:
        return graded("guard_violation", trial.overlay.violation)
    reason = shortfall(exam, proof, trial.verified)
    return graded(
        "failed" if reason else "passed",
        reason,
        image=workspace.image.digest,
        tests=trial.verified.tests(proof.reporting),
        not_passed=not_passed(proof, trial.verified),
        restored=trial.overlay.restored,
        hooks=trial.overlay.hooks,
        flagged=trial.overlay.flagged,
    )
