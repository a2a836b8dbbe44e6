"""Evidence that a challenge's hidden tests fail at the base and pass with the reference patch."""

import json
import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from berbench.agents.install import host_architecture
from berbench.errors import BerbenchError, Interrupted, UserError
from berbench.grading.causes import CAUSES, likely_cause, load_error, may_have_ended_early
from berbench.grading.copies import second_copies
from berbench.grading.hidden import HiddenTests
from berbench.grading.judge import Expected, lay_patch
from berbench.grading.overlay import write
from berbench.grading.own_tests import NEVER_RAN, OwnTest, new_files, own_tests, why_unexpected
from berbench.grading.rebuild import unrepeatable_setup
from berbench.grading.trees import PatchError
from berbench.grading.verify import VerifyResult, verify
from berbench.grading.workspace import SetupError, Workspace
from berbench.jobs.ahead import Opener, opening_ahead
from berbench.jobs.grade import expected_by, hidden_tests
from berbench.jobs.sandboxes import SandboxFactory
from berbench.loose_json import Json
from berbench.plan.exam import Exam
from berbench.records.base import new_id, now
from berbench.records.grade import Proof
from berbench.sandbox.protocol import File
from berbench.store.store import counting_proof
from berbench.text import last_lines, listed, plural, printable
from berbench.units import format_duration

_LONG_NAMES = "long-test-names.json"  # beside a proof whose ids are shortened, for an export
_LOG_LINES = 15
# Where the base hangs, a patch's tests get a time that follows from the reference's. The base gets
# more, so that one which is only slow cannot pass in a grade after it was cut off here.
SPARE_SECONDS = 15
_TIMES_THE_REFERENCE = 8
_TIMES_FOR_THE_BASE = 1.5
_DEFINITION = re.compile(rb"^\+.*\b(?:fn|def|func|class) +(\w+)", re.MULTILINE)
_INLINE_TESTS = re.compile(rb"^\+\s*(?:#\[|>>> )", re.MULTILINE)  # Rust's, and doctests
_SKIPPED = "skipped with the reference patch"


@dataclass(frozen=True)
class Validation:
    """A proof, or why there is none."""

    base_fail: bool
    gold_pass: bool
    proof: Proof | None = None  # exactly when it holds
    problem: str = ""  # the likely cause, and the end of the log
    hint: str = ""
    warnings: tuple[str, ...] = ()
    cause: str = ""  # a stable code, from `CAUSES`; beside a proof, why the tests are unfair
    log: Path | None = None  # the folder with the logs of a refusal


def prove(
    sandboxes: SandboxFactory, exam: Exam, folder: Path, repeats: int, earliest: Proof | None
) -> Validation:
    """Runs the tests with and without the reference patch, and writes the logs into `folder`.

    With `earliest`, it confirms that proof's tests on today's image, and chooses none anew. The
    new proof has those that now prove flaky in `flaky`.
    """
    with _opener(sandboxes, exam, runs=2 * repeats) as open_workspace:
        prover = _Prover(sandboxes, exam, folder, open_workspace)
        try:
            validation = prover.validate(repeats, earliest)
        except (PatchError, SetupError) as error:
            problem = printable(error.message)
            (folder / "failure.log").write_text(problem + "\n", encoding="utf-8")
            cause = "setup_failed"
            if isinstance(error, PatchError):
                cause = "patch_does_not_apply"
            validation = _refusal(cause, problem, base_fail=False, gold_pass=False, hint=error.hint)
    return replace(validation, warnings=tuple(prover.warnings))


def conclude(validation: Validation, exam: Exam, proofs: Sequence[Proof]) -> Validation:
    """Completes a validation that held, from all the stored proofs and from today's prompt."""
    proof = counting_proof(proofs)
    if proof.weak and not proofs[0].weak:
        problem = f"No stable test fails at the base. Flaky: {listed(proofs[0].fail_to_pass)}."
        return _refusal("flaky_tests", problem, base_fail=False, gold_pass=True)
    validation = replace(validation, proof=proof)
    named = set(re.findall(r"\w+", exam.prompt))
    if unnamed := [name for name in proof.private_items if name not in named]:
        cause = "unfair_private_items"
        problem = (
            "The hidden tests use private items that only the reference has, so a right fix "
            f"may fail: {printable(listed(unnamed, most=10))}."
        )
        return replace(validation, cause=cause, problem=problem, hint=CAUSES[cause])
    return validation


def name_cause(error: BerbenchError) -> None:
    """Makes sure that an error which kept the tests from a try has a `cause` and a `hint`."""
    if isinstance(error, Interrupted):
        return
    if not error.cause:
        error.cause = "bad_settings" if isinstance(error, UserError) else "sandbox_failed"
    error.hint = error.hint or CAUSES.get(error.cause, "")


def _refusal(
    cause: str, problem: str, *, base_fail: bool, gold_pass: bool, hint: str = ""
) -> Validation:
    return Validation(
        base_fail, gold_pass, problem=problem, hint=hint or CAUSES[cause], cause=cause
    )


def recorded_long_names(folder: Path) -> list[str]:
    """The whole names behind the shortened ids of the proof in `folder`, if it recorded them."""
    try:
        return [name.text for name in Json.parse((folder / _LONG_NAMES).read_bytes())]
    except FileNotFoundError:
        return []


def find_long_names(sandboxes: SandboxFactory, exam: Exam, log: Path) -> Collection[str]:
    """Runs the tests on the reference patch, for the names that a proof did not record."""
    with _fresh_workspace(sandboxes, exam) as workspace:
        hidden = hidden_tests(workspace, exam)
        lay_patch(workspace, hidden, exam.reference_patch)
        return verify(workspace, hidden, log).shortened


def _fresh_workspace(sandboxes: SandboxFactory, exam: Exam) -> AbstractContextManager[Workspace]:
    return sandboxes.workspace(exam.environment, exam.grader.allow_hosts)


def _opener(sandboxes: SandboxFactory, exam: Exam, runs: int) -> AbstractContextManager[Opener]:
    """Opens each run's workspace ahead, unless one that waits could disturb the tests."""
    open_one = partial(_fresh_workspace, sandboxes, exam)
    environment = exam.environment
    if environment.setup or environment.services or not sandboxes.provider.isolated:
        return nullcontext(open_one)
    return opening_ahead(open_one, runs)


class _Prover:
    """Makes the runs of one validation, and draws its conclusion from them."""

    def __init__(
        self, sandboxes: SandboxFactory, exam: Exam, folder: Path, open_workspace: Opener
    ) -> None:
        self.sandboxes = sandboxes
        self.open_workspace = open_workspace
        self.exam = exam
        self.folder = folder
        self.warnings: list[str] = []
        self.references: list[VerifyResult] = []
        self.bases: list[VerifyResult] = []
        # These are found in the first sandbox.
        self.dropped: Sequence[str] = ()  # what grading takes out of the reference patch
        self.own_tests: Sequence[OwnTest] = ()
        self.new_files: Sequence[str] = ()  # of the reference patch
        self.setup_again: tuple[str, ...] = ()
        self.private_items: tuple[str, ...] = ()
        self.limit_seconds: float | None = None  # for patches, once the base was cut off

    def validate(self, repeats: int, earliest: Proof | None) -> Validation:
        """Makes the runs, and returns a proof or the first reason why there is none."""
        self.warnings += _emulation(self.sandboxes.image(self.exam.environment).architecture)
        self._run_both(repeats, earliest)
        proof = self._draft(repeats)
        if earliest:
            proof = self._confirm(proof, earliest)
            expected = expected_by(proof)
            expected = expected.with_todays_ids(self.references, self.bases[0], proof.set_aside)
        else:
            proof = self._choose_tests(proof)
            expected = expected_by(proof)

        passing = [run for run in self.bases if _meets_but_for_set_aside(expected, run)]
        for run in self.references:
            if passing and _meets_but_for_set_aside(expected, run):
                continue  # the base is the fault to name
            if reason := expected.shortfall(run):
                base_fail = not passing or all(map(_has_failure, self.bases))
                return self._reference_fails(base_fail, reason, run, confirming=bool(earliest))
        not_expected = self._not_expected(proof)
        never_ran = [name for name, reason in not_expected.items() if reason == NEVER_RAN]
        if never_ran and not earliest and may_have_ended_early(self.references[0]):
            return self._ends_early(never_ran, base_fail=not passing)
        if earliest and proof.weak and not earliest.weak:
            # Stored, so that `conclude` refuses the challenge from now on, on every machine.
            return Validation(base_fail=True, gold_pass=True, proof=proof)
        if passing:
            return self._base_passes(proof, not_expected)

        loose = expected_by(proof).with_loose_cases(self.bases[0], self.new_files)
        found = {
            "replaceable": loose.replaceable,
            "optional": loose.optional,
            "not_expected": not_expected,
            "setup_again": self.setup_again,
            "private_items": self.private_items,
        }
        proof = proof.model_copy(update=found)
        self._warn(proof)
        if long_names := sorted(self.references[0].shortened):
            (self.folder / _LONG_NAMES).write_text(json.dumps(long_names))
        return Validation(base_fail=True, gold_pass=True, proof=proof)

    # Runs

    def _run_both(self, repeats: int, earliest: Proof | None) -> None:
        """Runs the reference and the base in turn, until no further repeat could give a proof."""
        for _ in range(repeats):
            reference = self._run_reference()
            if not (self.bases and self.bases[0].timed_out):
                self._run_base(earliest)
            reporting = [ran.number for ran in reference.commands]
            if reference.timed_out or reference.broken(reporting):
                return
            tests = reference.tests(reporting)
            at_base = self.bases[-1].tests(reporting)
            if not _has_failure(self.bases[-1]) and at_base == tests:
                return
            if repeats == 1 and tests.keys() - at_base.keys():
                self._run_reference()  # an id that the base lacks may be another in every run

    def _run_base(self, earliest: Proof | None) -> None:
        """Runs the tests at the base, cut off at a time that follows from the reference's."""
        slowest = max(run.exit.seconds for run in self.references)
        limit: float | None = math.ceil(SPARE_SECONDS + _TIMES_THE_REFERENCE * slowest)
        if earliest:  # its limit is the one that grades
            limit = earliest.limit_seconds
        cut = limit and math.ceil(_TIMES_FOR_THE_BASE * limit)
        if cut and cut >= self.exam.grader.timeout_seconds:
            limit = None
            cut = None
        self.bases.append(self._run(f"base-{len(self.bases) + 1}", b"", limit_seconds=cut))
        if self.bases[-1].timed_out:
            self.limit_seconds = limit

    def _run_reference(self) -> VerifyResult:
        # Other seeds expose a test that holds the reference to an accidental order. The base
        # keeps the seed of grading, where a patch that leaves the bug in must fail as it does.
        number = len(self.references) + 1
        self.references.append(
            self._run(f"reference-{number}", self.exam.reference_patch, seed=number)
        )
        return self.references[-1]

    def _run(
        self, name: str, patch: bytes, seed: int = 1, limit_seconds: float | None = None
    ) -> VerifyResult:
        """Runs the hidden tests on `patch`, in a sandbox of their own."""
        first = not self.references
        with self.open_workspace() as workspace:
            hidden = hidden_tests(workspace, self.exam)
            if first:
                self._inspect_untouched(workspace, hidden)
            laid = lay_patch(workspace, hidden, patch, setup=self.setup_again)
            assert not laid.violation  # no link of the reference's is one
            if first:
                self.dropped = laid.restored
            log = self.folder / f"{name}.log"
            return verify(workspace, hidden, log, seed=seed, limit_seconds=limit_seconds)

    def _inspect_untouched(self, workspace: Workspace, hidden: HiddenTests) -> None:
        """Notes what can be found only in a sandbox that nothing was written to yet."""
        local = self.exam.environment.sandbox == "local"
        self.warnings += second_copies(workspace, hidden, local)
        self.own_tests = own_tests(workspace, hidden)
        self.new_files = new_files(workspace, hidden)
        self.private_items = tuple(hidden.private_items)
        left_out = unrepeatable_setup(workspace, hidden)
        self.setup_again = tuple(each for each in workspace.setup if each not in left_out)
        self.warnings += [
            f"The setup command `{printable(command)[:200]}` runs only before a patch, since "
            f"{reason}. If it builds from the source, build in the verify commands too."
            for command, reason in left_out.items()
        ]

    def _run_earlier_tests(self) -> VerifyResult:
        """Runs the tests as they were before the pull request."""
        commands = " ".join(self.exam.grader.commands)
        with self.open_workspace() as workspace:
            hidden = hidden_tests(workspace, self.exam)
            # A runner that is given a file which is not there yet would run nothing.
            named = [
                path
                for path in hidden.files.keys() - workspace.current.blobs.keys()
                if Path(path).stem in commands and not path.endswith(".go")
            ]
            write(workspace, {path: File(path, b"") for path in named})
            return verify(workspace, hidden, self.folder / "before.log")

    # The tests to expect

    def _draft(self, repeats: int) -> Proof:
        """A proof that expects no test yet."""
        image = self.sandboxes.image(self.exam.environment)
        reporting = {ran.number for run in self.references for ran in run.commands if ran.tests}
        return Proof(
            id=new_id(),
            grader=self.exam.grader.key,
            created_at=now(),
            image=image.digest,
            architecture=image.architecture,
            repeats=repeats,
            reporting=tuple(sorted(reporting)),
            limit_seconds=self.limit_seconds,
        )

    def _choose_tests(self, draft: Proof) -> Proof:
        """Sorts the tests into those that a patch must pass and those that are set aside."""
        references = [run.tests(draft.reporting) for run in self.references]
        bases = [run.tests(draft.reporting) for run in self.bases]
        own = _tests_of_the_reference(self.exam)
        kinds = ("fail_to_pass", "pass_to_pass", "flaky", "tolerated", "reference_only")
        sets: dict[str, list[str]] = {kind: [] for kind in kinds}
        failing = []
        for name in sorted({name for tests in references for name in tests}):
            with_reference = {tests.get(name) for tests in references}
            passed_at_base = {tests.get(name) == "passed" for tests in bases}
            function = re.split(r"::|\.", name.partition("[")[0])[-1]
            if with_reference == {"skipped"}:
                continue
            if function in own and not any(name in tests for tests in bases):
                sets["reference_only"].append(name)
            elif with_reference == {"failed"}:
                failing.append(name)
            elif with_reference != {"passed"} or len(passed_at_base) > 1:
                sets["flaky"].append(name)
            elif True in passed_at_base:
                sets["pass_to_pass"].append(name)
            else:
                sets["fail_to_pass"].append(name)

        # The rest stay among the expected tests, so that the reference is seen to miss them.
        suspects = [name for name in failing if not any(t.get(name) == "passed" for t in bases)]
        before = self._run_earlier_tests().tests(draft.reporting) if suspects else {}
        tolerated = [name for name in suspects if before.get(name) == "failed"]
        if not sets["fail_to_pass"] and not all(run.broken(draft.reporting) for run in self.bases):
            # Nothing else shows the fix, so the likelier story is that it should mend these.
            to_mend = self._own_among(tolerated) if sets["pass_to_pass"] else set(tolerated)
            tolerated = [name for name in tolerated if name not in to_mend]
        sets["tolerated"] = tolerated
        sets["fail_to_pass"] += sorted(set(failing) - set(tolerated))
        return draft.model_copy(update={kind: tuple(names) for kind, names in sets.items()})

    def _own_among(self, ids: Collection[str]) -> set[str]:
        """Those of the ids that are the pull request's own tests, or their whole files."""
        return {id for test in self.own_tests for id in test.among(ids) + test.file_among(ids)}

    def _confirm(self, draft: Proof, earliest: Proof) -> Proof:
        """The earliest proof for today's image, less the tests whose outcomes now vary."""
        references = _whole_runs(self.references, earliest.reporting)
        bases = _whole_runs(self.bases, earliest.reporting)
        flaky = {id for id in earliest.expected if _varies(id, references) or _varies(id, bases)}
        own = {"id", "created_at", "image", "architecture", "repeats"}
        changes = draft.model_dump(include=own) | {
            "flaky": tuple(sorted(flaky.union(earliest.flaky))),
            "fail_to_pass": tuple(id for id in earliest.fail_to_pass if id not in flaky),
            "pass_to_pass": tuple(id for id in earliest.pass_to_pass if id not in flaky),
            "replaceable": None,  # the reference has every case
            "optional": (),
        }
        return earliest.model_copy(update=changes)

    def _not_expected(self, proof: Proof) -> dict[str, str]:
        """The pull request's own tests that the proof does not expect in full, with the reasons."""
        if not proof.reporting:  # no test has a name
            return {}
        outcomes = self.references[0].tests(proof.reporting)
        reasons = dict.fromkeys(_skipped(self.references[0], proof), _SKIPPED)
        reasons |= dict.fromkeys(proof.flaky, "flaky")
        reasons |= dict.fromkeys(
            proof.tolerated, "fails with the reference patch, as it did before"
        )
        reasons |= dict.fromkeys(proof.reference_only, "defined by the reference patch")
        found = {str(test): why_unexpected(test, outcomes, reasons) for test in self.own_tests}
        return {printable(name): reason for name, reason in found.items() if reason}

    # Conclusions

    def _reference_fails(
        self, base_fail: bool, reason: str, run: VerifyResult, confirming: bool
    ) -> Validation:
        cause, words = likely_cause(run)
        source = self.sandboxes.image(self.exam.environment).source
        if needed := source.left_out_in(run.tail.decode(errors="replace")):
            cause = "missing_submodule"
            words = f"the submodule {needed} is left out"
        elif self.dropped and cause not in ("missing_runner", "missing_program", "setup_failed"):
            cause = "reference_put_back"
            words = f"grading puts back {listed(self.dropped)}, which the reference changes"
        elif not cause:
            cause = "image_changed" if confirming else "reference_fails"
        lines = [f"The tests fail with the reference patch. {reason}"]
        if words:
            lines.append(f"Likely cause: {words}.")
        return _refusal(cause, _with_log(lines, run), base_fail=base_fail, gold_pass=False)

    def _ends_early(self, never_ran: Sequence[str], base_fail: bool) -> Validation:
        problem = (
            f"The run ends early with the reference patch, so half a fix could pass. "
            f"These tests of the pull request did not run: {listed(never_ran)}."
        )
        problem = _with_log([problem], self.references[0])
        return _refusal("run_ends_early", problem, base_fail=base_fail, gold_pass=False)

    def _base_passes(self, proof: Proof, not_expected: Mapping[str, str]) -> Validation:
        cause = "base_passes"
        problem = "The tests pass at the base, so they cannot tell a fix from no change."
        runs = [run.tests(proof.reporting) for run in (*self.references, *self.bases)]
        bases = runs[len(self.references) :]
        failing = {id for tests in bases for id in tests if tests[id] == "failed"}
        flaky = [id for id in proof.flaky if id in failing or all(id not in t for t in bases)]
        unstable = [id for id in flaky if any(id not in tests for tests in runs)]
        skipped = [name for name, reason in not_expected.items() if reason.endswith(_SKIPPED)]
        if not self.own_tests:
            skipped = _skipped(self.references[0], proof)
        if unstable and len(unstable) == len(flaky):
            cause = "unstable_ids"
            problem = f"No test with a stable id fails at the base. These change: {listed(flaky)}."
        elif flaky:
            cause = "flaky_tests"
            problem = f"No stable test fails at the base. Flaky: {listed(flaky)}."
        elif len({bool(run.broken(proof.reporting)) or run.timed_out for run in self.bases}) > 1:
            cause = "flaky_tests"
            problem = "The tests do not always fail at the base."
        elif skipped:
            cause = "tests_skipped"
            problem += f" Skipped even with the reference patch: {listed(skipped)}."
        elif not_expected:
            problem += f" Of the pull request's own tests: {_with_reasons(not_expected)}."
        return _refusal(cause, problem, base_fail=False, gold_pass=True)

    def _warn(self, proof: Proof) -> None:
        """Adds the warnings about a proof that holds."""
        base = self.bases[0]
        seen = base.tests(proof.reporting)
        if base.timed_out:
            words = "At the base the tests time out, which counts as failing."
            if proof.limit_seconds:
                words += f" A patch's tests get {format_duration(proof.limit_seconds)}."
            self.warnings.append(words)
        elif not any(name in seen for name in proof.fail_to_pass) and (error := load_error(base)):
            self.warnings.append(f"At the base the tests do not load, and so fail: {error}")
        if own := proof.reference_only:
            count = plural(len(own), "test")
            self.warnings.append(f"Set aside {count} that the reference defines: {listed(own)}.")
        if left := proof.not_expected:
            count = plural(len(left), "test")
            self.warnings.append(
                f"A fix need not pass {count} of the pull request: {_with_reasons(left)}."
            )
        self.warnings += self.references[0].faults


def _emulation(image: str) -> list[str]:
    if image == (host := host_architecture()):
        return []
    return [
        f"The image is for {image}, and this machine is {host}. If the engine emulates it, tests "
        f"and agents are slower and may time out: build the Dockerfile from an image for {host}."
    ]


def _tests_of_the_reference(exam: Exam) -> set[str]:
    """The names that the reference patch defines and that can be tests, less the hidden tests'."""
    names = set()
    for file in exam.reference_patch.split(b"\n+++ "):
        has_inline_tests = _INLINE_TESTS.search(file)
        for name in _DEFINITION.findall(file):
            if has_inline_tests or name.lower().startswith(b"test"):
                names.add(name)
    return {name.decode() for name in names.difference(_DEFINITION.findall(exam.tests_patch))}


def _meets_but_for_set_aside(expected: Expected, run: VerifyResult) -> bool:
    return not (run.timed_out or expected.not_passed(run) or run.broken(expected.reporting))


def _varies(id: str, runs: Sequence[Mapping[str, str]]) -> bool:
    """Whether the test passed in some of the runs, and not in others."""
    return len({tests.get(id) == "passed" for tests in runs}) > 1


def _whole_runs(
    runs: Sequence[VerifyResult], reporting: Collection[int]
) -> list[Mapping[str, str]]:
    """The outcomes of those runs that neither timed out nor died."""
    return [run.tests(reporting) for run in runs if not (run.timed_out or run.broken(reporting))]


def _with_reasons(tests: Mapping[str, str]) -> str:
    return listed([f"{name} ({reason})" for name, reason in tests.items()], most=5)


def _has_failure(run: VerifyResult) -> bool:
    return run.timed_out or any(r.code != 0 or "failed" in r.tests.values() for r in run.commands)


def _skipped(run: VerifyResult, proof: Proof) -> list[str]:
    return [name for name, outcome in run.tests(proof.reporting).items() if outcome == "skipped"]


def _with_log(lines: list[str], run: VerifyResult) -> str:
    end = printable(last_lines(run.tail, _LOG_LINES)).strip("\n").splitlines()
    return "\n".join([*lines, "The log ends:", *(f"  {line}" for line in end)])
