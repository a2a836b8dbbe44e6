"""The wider suite: the reference's result, and a patch that passed the hidden tests held to it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

from berbench.grading.blame import was_cut_short
from berbench.grading.hidden import HiddenTests
from berbench.grading.suite import commands_with, is_unstable, missed, protect_tests, stable_tests
from berbench.grading.verify import VerifyResult, verify
from berbench.grading.workspace import Workspace
from berbench.jobs.grade import (
    MAX_STORED_TESTS,
    no_verdict,
    require_undisturbed,
    run_tests,
    stored_id,
)
from berbench.jobs.sandboxes import SandboxFactory
from berbench.plan.exam import Exam
from berbench.records.base import new_id, now
from berbench.records.grade import Grade, Proof
from berbench.records.suite import Suite
from berbench.store import layout
from berbench.text import last_lines, listed, plural, printable
from berbench.units import format_duration

# A suite counts only if the reference ends it within `verify.timeout`. Every run is given more, so
# that no patch fails for a suite that only just fits.
_TIME_ALLOWED = 2
# After a patch's first failure. They do not alternate, since some flaky tests do.
_CONFIRMING_RUNS = ("patch", "reference", "reference", "patch")
_SUITE_TESTS: WeakKeyDictionary[Exam, HiddenTests] = WeakKeyDictionary()


def measure_suite(sandboxes: SandboxFactory, exam: Exam, proof: Proof, folder: Path) -> Suite:
    """Finds the tests that a patch must not break, and writes the logs into `folder`."""
    draft = Suite(
        id=new_id(),
        grader=exam.grader.key,
        created_at=now(),
        image=sandboxes.image(exam.environment).digest,
    )

    def gone_without(problem: str) -> Suite:
        return draft.model_copy(update={"problem": printable(problem)})

    references: list[VerifyResult] = []
    for seed in (1, 2):  # another seed exposes the tests that rely on an accidental order
        log = folder / f"reference-{seed}.log"
        run_it = partial(run_tests, sandboxes, exam, proof, exam.reference_patch, log, seed=seed)
        run = run_it(hidden_of=_suite_tests)
        if was_cut_short(run) and not run.timed_out:  # a kill may have come from outside
            run = run_it(hidden_of=_suite_tests)
        require_undisturbed(run)
        if run.timed_out or run.exit.seconds > exam.grader.timeout_seconds:
            limit = format_duration(exam.grader.timeout_seconds)
            return gone_without(f"it is too slow: it takes longer than verify.timeout, {limit}")
        if was_cut_short(run):
            return gone_without("it does not run to its end with the reference patch")
        if not references and not stable_tests([run]):
            last_line = last_lines(run.tail, 1)
            return gone_without(f"none of its tests passes with the reference patch ({last_line})")
        references.append(run)
    if is_unstable(*references):
        return gone_without("it is unstable: many outcomes differ between two runs")

    base = _run_at_base(sandboxes, exam, folder / layout.BASE_LOG)
    if was_cut_short(base):
        base = _run_at_base(sandboxes, exam, folder / layout.BASE_LOG)
    require_undisturbed(base)
    if tests := stable_tests([*references, base]):
        return draft.model_copy(update={"tests": tuple(tests)})
    return gone_without("none of its tests passes both at the base and with the reference patch")


def check_suite(
    sandboxes: SandboxFactory,
    exam: Exam,
    proof: Proof,
    passed: Grade,
    *,
    suite: Suite,
    pre_patch: bytes,
    patch: bytes,
    folder: Path,
    is_gold: bool = False,
) -> Grade:
    """Gives the grade of a patch that has `passed` the hidden tests, once the suite has run.

    A test counts against the patch only if it fails with it each time, and passes each time with
    the reference in between. Raises InfrastructureError when there is no verdict to give.
    """
    findings = {"suite": suite.id, "suite_problem": suite.problem}
    if suite.problem:
        return passed.model_copy(update=findings)
    run_on = partial(run_tests, sandboxes, exam, proof, hidden_of=_suite_tests)
    run_patch = partial(run_on, patch, folder / layout.SUITE_LOG, pre_patch=pre_patch)
    tests = _less_set_aside(suite.tests, proof)
    run = run_patch()
    broken = missed(tests, run)
    for whose in _CONFIRMING_RUNS:
        if not broken:
            break
        if whose == "patch":
            run = run_patch()
            broken = {id: how for id, how in missed(tests, run).items() if id in broken}
        else:
            control = run_on(exam.reference_patch, folder / layout.SUITE_CONTROL_LOG)
            excused = _missed_by_reference(tests, control)
            broken = {id: how for id, how in broken.items() if id not in excused}
    if not broken:
        return passed.model_copy(update=findings)
    require_undisturbed(run)
    reason = _reason(broken, run)
    if is_gold:
        raise no_verdict(f"The reference fails at times. {reason}")
    failure = {
        "verdict": "failed",
        "reason": reason,
        "controlled": True,
        "broken": tuple(broken)[:MAX_STORED_TESTS],
    }
    return passed.model_copy(update=findings | failure)


def _less_set_aside(tests: Sequence[str], proof: Proof) -> list[str]:
    """Drops the hidden tests that the proof sets aside, which the suite holds too."""
    set_aside = set(proof.set_aside)
    if len(proof.reporting) > 1:  # then an id starts with its command's number
        set_aside = {id.partition(": ")[2] for id in set_aside}
    return [id for id in tests if id not in set_aside]


def _missed_by_reference(tests: Sequence[str], control: VerifyResult) -> set[str]:
    """The tests that cannot be blamed on a patch now. A control that broke off excuses none."""
    excused = set(missed(tests, control))
    if excused:
        require_undisturbed(control)
        if was_cut_short(control):
            raise no_verdict("The wider suite does not run to its end with the reference either.")
    return excused


def _reason(broken: dict[str, str], run: VerifyResult) -> str:
    start = "It passes the hidden tests, but"
    if run.timed_out:
        return f"{start} the wider suite timed out after {format_duration(run.timeout_seconds)}."
    named = listed([f"{id} ({outcome})" for id, outcome in broken.items()])
    return f"{start} breaks {plural(len(broken), 'test')} of the wider suite: {named}."


def _run_at_base(sandboxes: SandboxFactory, exam: Exam, log: Path) -> VerifyResult:
    """Runs the suite as it was before the pull request, whose own tests may not compile there."""
    with sandboxes.workspace(exam.environment, exam.grader.allow_hosts) as workspace:
        return verify(workspace, _suite_tests(workspace, exam), log)


def _suite_tests(workspace: Workspace, exam: Exam) -> HiddenTests:
    """The hidden tests with the suite's command added, so that its files are guarded as theirs."""
    if exam not in _SUITE_TESTS:
        grader = exam.grader
        hidden = HiddenTests(
            workspace,
            challenge=exam.id,
            tests_patch=exam.tests_patch,
            reference_patch=exam.reference_patch,
            commands=commands_with(grader.commands, grader.suite),
            timeout_seconds=_TIME_ALLOWED * grader.timeout_seconds,
            protected=grader.protected,
            test_id=stored_id,
        )
        protect_tests(hidden)
        _SUITE_TESTS[exam] = hidden
    return _SUITE_TESTS[exam]
