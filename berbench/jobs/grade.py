"""A take's patch, judged by what the proof expects."""

import re
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from berbench.grading.hidden import HiddenTests
from berbench.grading.judge import Expected, lay_patch
from berbench.grading.verify import verify
from berbench.grading.workspace import Workspace
from berbench.jobs.renew import expected_today, ids_in_doubt
from berbench.jobs.sandboxes import SandboxFactory
from berbench.plan.exam import Exam
from berbench.records.base import digest, now
from berbench.records.grade import Grade, Proof, Verdict
from berbench.records.take import Take
from berbench.store import layout

MAX_ID_LENGTH = 400

_CUT_AT = MAX_ID_LENGTH - 35  # which leaves room for three dots and a digest
_HIDDEN_TESTS: WeakKeyDictionary[Exam, HiddenTests] = WeakKeyDictionary()


def stored_id(name: str) -> str:
    """The id of a test in proofs and grades. Stored proofs rely on it, so it may never change."""
    if len(name) <= MAX_ID_LENGTH:
        return name
    return f"{name[:_CUT_AT]}...{digest(name)}"


def shortened_ids(proof: Proof) -> set[str]:
    """The expected tests that `stored_id` shortened, without their commands' numbers."""
    ids = list(proof.expected)
    if len(proof.reporting) > 1:
        ids = [id.partition(": ")[2] for id in ids]
    return {id for id in ids if re.fullmatch(r"\.\.\.[0-9a-f]{32}", id[_CUT_AT:])}


def hidden_tests(workspace: Workspace, exam: Exam) -> HiddenTests:
    """Works the exam's hidden tests out in this fresh workspace, unless that is done already."""
    if exam not in _HIDDEN_TESTS:
        _HIDDEN_TESTS[exam] = HiddenTests(
            workspace,
            challenge=exam.id,
            tests_patch=exam.tests_patch,
            reference_patch=exam.reference_patch,
            commands=exam.grader.commands,
            timeout_seconds=exam.grader.timeout_seconds,
            protected=exam.grader.protected,
            test_id=stored_id,
        )
    return _HIDDEN_TESTS[exam]


def expected_by(proof: Proof) -> Expected:
    return Expected(
        proof.expected,
        proof.reporting,
        proof.weak,
        replaceable=proof.replaceable,
        optional=proof.optional,
    )


def grade(
    sandboxes: SandboxFactory,
    exam: Exam,
    proof: Proof,
    take: Take,
    pre_patch: bytes,
    patch: bytes,
    folder: Path,
) -> Grade:
    """Runs the hidden tests on the patch in a fresh sandbox, with their log in `folder`.

    Raises PatchError, InfrastructureError or Interrupted when there is no verdict to give.
    """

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
        hidden = hidden_tests(workspace, exam)
        laid = lay_patch(workspace, hidden, patch, pre_patch=pre_patch, setup=proof.setup_again)
        if laid.violation:
            return graded("guard_violation", laid.violation)
        run = verify(workspace, hidden, folder / layout.TEST_LOG)
    expected = expected_by(proof)
    if ids_in_doubt(proof, expected, run):
        with sandboxes.workspace(exam.environment, exam.grader.allow_hosts) as workspace:
            lay_patch(workspace, hidden, exam.reference_patch, setup=proof.setup_again)
            reference = verify(workspace, hidden, folder / "reference.log")
        expected = expected_today(
            sandboxes,
            exam,
            proof,
            hidden=hidden,
            expected=expected,
            run=run,
            reference=reference,
            folder=folder,
        )
    reason = expected.shortfall(run)
    return graded(
        "failed" if reason else "passed",
        reason or "",
        image=workspace.image.digest,
        tests=run.tests(proof.reporting),
        not_passed=expected.not_passed(run),
        restored=laid.restored,
        hooks=laid.hooks,
        flagged=laid.flagged,
    )
