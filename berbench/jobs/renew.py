"""What a proof expects today, where a run shows other ids than the proof has."""

from dataclasses import replace
from pathlib import Path

from berbench.errors import InfrastructureError
from berbench.grading.cases import families, family_of
from berbench.grading.hidden import HiddenTests
from berbench.grading.judge import Expected, lay_patch
from berbench.grading.own_tests import new_files, own_tests
from berbench.grading.verify import VerifyResult, verify
from berbench.jobs.sandboxes import SandboxFactory
from berbench.plan.exam import Exam
from berbench.records.grade import Proof


def ids_in_doubt(proof: Proof, expected: Expected, run: VerifyResult) -> bool:
    """Whether the run's verdict may rest on ids that are out of date."""
    if run.timed_out:
        return False
    if "not run" in expected.outcomes(run).values():
        return True
    return _may_lack_own_tests(proof, expected, run)


def _may_lack_own_tests(proof: Proof, expected: Expected, run: VerifyResult) -> bool:
    """Whether a test fails that the proof never saw, as when its own runs ended early."""
    if proof.not_expected is not None or expected.shortfall(run):
        return False
    failed = {id for id, outcome in run.tests(proof.reporting).items() if outcome == "failed"}
    return not failed.issubset(proof.set_aside)


def expected_today(
    sandboxes: SandboxFactory,
    exam: Exam,
    proof: Proof,
    *,
    hidden: HiddenTests,
    expected: Expected,
    run: VerifyResult,
    reference: VerifyResult,
    folder: Path,
) -> Expected:
    """Brings `expected` up to date for `run`, given a run of the `reference` patch just now.

    Ids follow the reference's, and cases may vary, only as far as a run of the base still fails.
    That run is made only if it could matter, and has its log in `folder`.
    """
    today = reference.tests(proof.reporting)
    turned = any(id not in today for id in expected.tests)
    ran = families(run.tests(proof.reporting))
    missing = [id for id, outcome in expected.outcomes(run).items() if outcome == "not run"]
    may_vary = proof.replaceable is None and any(family_of(id) in ran for id in missing)
    if not today or not (turned or may_vary or _may_lack_own_tests(proof, expected, run)):
        return expected

    with sandboxes.workspace(exam.environment, exam.grader.allow_hosts) as workspace:
        own = {id for test in own_tests(workspace, hidden) for id in test.among(today)}
        added = new_files(workspace, hidden)
        lay_patch(workspace, hidden, b"", setup=proof.setup_again)
        base = verify(workspace, hidden, folder / "base.log", limit_seconds=proof.limit_seconds)
    at_base = base.tests(proof.reporting)
    if not at_base and proof.pass_to_pass:  # then these passed there once
        raise InfrastructureError(
            f"The tests of challenge {exam.id} gave no report at the base, as they did before.",
            "The next run grades the same patch again.",
        )

    references = [reference]
    if today.keys() - at_base.keys() - {*expected.tests, *proof.set_aside}:
        # An id that the base lacks may be another in every run.
        with sandboxes.workspace(exam.environment, exam.grader.allow_hosts) as workspace:
            lay_patch(workspace, hidden, exam.reference_patch, setup=proof.setup_again)
            references.append(verify(workspace, hidden, folder / "reference-again.log"))
    renewed = expected.with_todays_ids(references, base, proof.set_aside, own)
    if any(id not in today for id in renewed.tests):  # the reference itself falls short
        return replace(expected, replaceable=None, optional=())
    return renewed.with_loose_cases(base, added)
