"""A take's patch, judged by what the proof expects."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from berbench.errors import InfrastructureError
from berbench.grading.blame import needs_control, outside_cause, was_cut_short
from berbench.grading.hidden import HiddenTests
from berbench.grading.judge import Expected, lay_patch
from berbench.grading.verify import VerifyResult, verify
from berbench.grading.workspace import Workspace
from berbench.jobs.renew import expected_today, ids_in_doubt
from berbench.jobs.sandboxes import SandboxFactory
from berbench.plan.exam import Exam
from berbench.records.base import digest, now
from berbench.records.grade import Grade, Proof, TestOutcome, Verdict
from berbench.records.take import Take
from berbench.store import layout

RULES = 1  # noted in each grade, and in no key
MAX_ID_LENGTH = 400
MAX_STORED_TESTS = 1000  # in each of a grade's lists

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
    *,
    pre_patch: bytes,
    patch: bytes,
    folder: Path,
    is_gold: bool = False,
) -> Grade:
    """Runs the hidden tests on the patch in a fresh sandbox, with their logs in `folder`.

    A failure that the machine may have caused counts only if the reference then passes, and the
    patch fails once more. Raises PatchError, InfrastructureError or Interrupted when there is no
    verdict to give.
    """

    def graded(verdict: Verdict, reason: str, **findings: Any) -> Grade:
        return Grade(
            take=take.id,
            grader=exam.grader.key,
            rules=RULES,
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
    log = folder / layout.TEST_LOG
    with sandboxes.workspace(exam.environment, exam.grader.allow_hosts) as workspace:
        hidden = hidden_tests(workspace, exam)
        laid = lay_patch(workspace, hidden, patch, pre_patch=pre_patch, setup=proof.setup_again)
        if laid.violation:
            return graded("guard_violation", laid.violation)
        run = verify(workspace, hidden, log, limit_seconds=proof.limit_seconds)

    run_on = partial(run_tests, sandboxes, exam, proof, hidden_of=hidden_tests)
    run_on = partial(run_on, limit_seconds=proof.limit_seconds)
    renew = partial(expected_today, sandboxes, exam, proof, hidden=hidden, folder=folder)
    expected = expected_by(proof)
    reference = None
    if _is_in_doubt(expected, run) or _passes_on_doubtful_ids(proof, expected, run):
        if run.exit.disk_full:
            raise no_verdict("The disk was full while the tests ran.")
        reference = run_on(exam.reference_patch, folder / layout.CONTROL_LOG)
        if ids_in_doubt(proof, expected, run) or ids_in_doubt(proof, expected, reference):
            expected = renew(expected=expected, run=run, reference=reference)
        if reason := expected.shortfall(reference):
            raise no_verdict(f"The reference patch fails too, on this machine and now. {reason}")

    if _is_in_doubt(expected, run) or (is_gold and expected.shortfall(run)):
        showed_no_ids = not run.tests(proof.reporting)
        log.rename(folder / layout.FIRST_TRY_LOG)
        run = run_on(patch, log, pre_patch=pre_patch)
        if reference and showed_no_ids and proof.replaceable is None and not was_cut_short(run):
            expected = renew(expected=expected, run=run, reference=reference)
        if _is_in_doubt(expected, run):
            require_undisturbed(run)
            if is_gold:
                raise no_verdict(f"The reference fails at times. {expected.shortfall(run)}")

    outcomes = run.tests(proof.reporting)
    reason = expected.shortfall(run)
    return graded(
        "failed" if reason else "passed",
        reason or "",
        image=workspace.image.digest,
        controlled=reference is not None,
        tests=_outcomes_to_store(outcomes),
        tests_run=len(outcomes),
        not_passed=expected.not_passed(run)[:MAX_STORED_TESTS],
        restored=laid.restored,
        hooks=laid.hooks,
        flagged=laid.flagged,
    )


def run_tests(
    sandboxes: SandboxFactory,
    exam: Exam,
    proof: Proof,
    patch: bytes,
    log: Path,
    *,
    hidden_of: Callable[[Workspace, Exam], HiddenTests],
    pre_patch: bytes = b"",
    seed: int = 1,
    limit_seconds: float | None = None,
) -> VerifyResult:
    """Runs tests in a fresh sandbox, on a patch that is known to break no rule."""
    with sandboxes.workspace(exam.environment, exam.grader.allow_hosts) as workspace:
        hidden = hidden_of(workspace, exam)
        lay_patch(workspace, hidden, patch, pre_patch=pre_patch, setup=proof.setup_again)
        return verify(workspace, hidden, log, seed=seed, limit_seconds=limit_seconds)


def no_verdict(why: str) -> InfrastructureError:
    return InfrastructureError(
        f"There is no verdict. {why}", "The patch is kept, and the next run grades it for free."
    )


def require_undisturbed(run: VerifyResult) -> None:
    """Raises InfrastructureError if something from outside may have decided the run."""
    if cause := outside_cause(run):
        raise no_verdict(f"While the tests ran, {cause}.")


def _is_in_doubt(expected: Expected, run: VerifyResult) -> bool:
    return bool(expected.shortfall(run)) and needs_control(expected, run)


def _passes_on_doubtful_ids(proof: Proof, expected: Expected, run: VerifyResult) -> bool:
    return not expected.shortfall(run) and ids_in_doubt(proof, expected, run)


def _outcomes_to_store(outcomes: dict[str, TestOutcome]) -> dict[str, TestOutcome]:
    """All of them, or of a great many only the first that failed."""
    if len(outcomes) <= MAX_STORED_TESTS:
        return outcomes
    failed = [id for id, outcome in outcomes.items() if outcome == "failed"]
    return {id: outcomes[id] for id in failed[:MAX_STORED_TESTS]}
