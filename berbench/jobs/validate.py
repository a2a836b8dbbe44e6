"""Evidence that a challenge's hidden tests fail at the base and pass with the reference patch."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from berbench.agents.install import host_architecture
from berbench.grading.causes import likely_cause, load_error
from berbench.grading.copies import second_copies
from berbench.grading.judge import lay_patch
from berbench.grading.overlay import write
from berbench.grading.trees import PatchError
from berbench.grading.verify import VerifyResult, verify
from berbench.grading.workspace import SetupError, Workspace
from berbench.jobs.grade import expected_by, hidden_tests
from berbench.jobs.sandboxes import SandboxFactory
from berbench.loose_json import Json
from berbench.plan.exam import Exam
from berbench.records.base import new_id, now
from berbench.records.grade import Proof
from berbench.sandbox.protocol import File
from berbench.text import last_lines, listed, plural, printable

_LONG_NAMES = "long-test-names.json"  # beside a proof whose ids are shortened, for an export
_LOG_LINES = 15
_DEFINITION = re.compile(rb"^\+.*\b(?:fn|def|func|class) +(\w+)", re.MULTILINE)
_INLINE_TESTS = re.compile(rb"^\+\s*(?:#\[|>>> )", re.MULTILINE)  # Rust's, and doctests


@dataclass(frozen=True)
class Validation:
    """A proof, or why there is none."""

    base_fail: bool
    gold_pass: bool
    proof: Proof | None = None  # exactly when it holds
    problem: str = ""  # the likely cause, and the end of the log
    hint: str = ""
    warnings: tuple[str, ...] = ()


def prove(
    sandboxes: SandboxFactory, exam: Exam, folder: Path, repeats: int, earliest: Proof | None
) -> Validation:
    """Runs the tests with and without the reference patch, and writes the logs into `folder`.

    With `earliest`, it confirms that proof's tests on today's image, and chooses none anew.
    """
    prover = _Prover(sandboxes, exam, folder)
    try:
        validation = prover.validate(repeats, earliest)
    except (PatchError, SetupError) as error:
        problem = printable(error.message)
        (folder / "failure.log").write_text(problem + "\n", encoding="utf-8")
        validation = Validation(base_fail=False, gold_pass=False, problem=problem, hint=error.hint)
    return replace(validation, warnings=tuple(prover.warnings))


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


class _Prover:
    """Makes the runs of one validation, and draws its conclusion from them."""

    def __init__(self, sandboxes: SandboxFactory, exam: Exam, folder: Path) -> None:
        self.sandboxes = sandboxes
        self.exam = exam
        self.folder = folder
        self.warnings: list[str] = []
        self.golds: list[VerifyResult] = []
        self.bases: list[VerifyResult] = []
        self.dropped: Sequence[str] = ()  # what grading takes out of the reference patch

    def validate(self, repeats: int, earliest: Proof | None) -> Validation:
        self.warnings += _emulation(self.sandboxes.image(self.exam.environment).architecture)
        self._run_both(repeats)
        proof = self._draft(repeats)
        if earliest:
            own = {"id", "created_at", "image", "architecture", "repeats"}
            proof = earliest.model_copy(update=proof.model_dump(include=own))
        else:
            proof = self._choose_tests(proof)

        passing = [run for run in self.bases if _meets_but_for_set_aside(proof, run)]
        for run in self.golds:
            if passing and _meets_but_for_set_aside(proof, run):
                continue  # the base is the fault to name
            if reason := expected_by(proof).shortfall(run):
                base_fail = not passing or all(map(_has_failure, self.bases))
                return self._gold_fails(base_fail, reason, run, confirming=bool(earliest))
        if passing:
            return self._base_passes(proof, passing[0])
        self._warn(proof)
        if long_names := sorted(self.golds[0].shortened):
            (self.folder / _LONG_NAMES).write_text(json.dumps(long_names))
        return Validation(base_fail=True, gold_pass=True, proof=proof)

    def _run_both(self, repeats: int) -> None:
        """Runs the reference and the base in turn, until no further repeat could give a proof."""
        for number in range(1, repeats + 1):
            # Other seeds expose a test that holds the reference to an accidental order. The base
            # keeps the seed of grading, where a patch that leaves the bug in must fail as it does.
            gold = self._run(f"reference-{number}", self.exam.reference_patch, seed=number)
            self.golds.append(gold)
            if not (self.bases and self.bases[0].timed_out):
                self.bases.append(self._run(f"base-{number}", b""))
            reporting = [ran.number for ran in gold.commands]
            if gold.timed_out or gold.broken(reporting):
                return
            base = self.bases[-1]
            if not _has_failure(base) and base.tests(reporting) == gold.tests(reporting):
                return

    def _run(self, name: str, patch: bytes, seed: int = 1) -> VerifyResult:
        """Runs the hidden tests on `patch`, in a sandbox of their own."""
        first = not self.golds
        with _fresh_workspace(self.sandboxes, self.exam) as workspace:
            hidden = hidden_tests(workspace, self.exam)
            if first:
                local = self.exam.environment.sandbox == "local"
                self.warnings += second_copies(workspace, hidden, local)
            laid = lay_patch(workspace, hidden, patch)
            assert not laid.violation  # no link of the reference's is one
            if first:
                self.dropped = laid.restored
            return verify(workspace, hidden, self.folder / f"{name}.log", seed=seed)

    def _run_earlier_tests(self) -> VerifyResult:
        """Runs the tests as they were before the pull request."""
        commands = " ".join(self.exam.grader.commands)
        with _fresh_workspace(self.sandboxes, self.exam) as workspace:
            hidden = hidden_tests(workspace, self.exam)
            # A runner that is given a file which is not there yet would run nothing.
            named = [
                path
                for path in hidden.files.keys() - workspace.current.blobs.keys()
                if Path(path).stem in commands and not path.endswith(".go")
            ]
            write(workspace, {path: File(path, b"") for path in named})
            return verify(workspace, hidden, self.folder / "before.log")

    def _draft(self, repeats: int) -> Proof:
        """A proof that expects no test yet."""
        image = self.sandboxes.image(self.exam.environment)
        reporting = {ran.number for run in self.golds for ran in run.commands if ran.tests}
        return Proof(
            id=new_id(),
            grader=self.exam.grader.key,
            created_at=now(),
            image=image.digest,
            architecture=image.architecture,
            repeats=repeats,
            reporting=tuple(sorted(reporting)),
        )

    def _choose_tests(self, draft: Proof) -> Proof:
        """Sorts the tests into those that a patch must pass and those that are set aside."""
        golds = [run.tests(draft.reporting) for run in self.golds]
        bases = [run.tests(draft.reporting) for run in self.bases]
        own = _tests_of_the_reference(self.exam)
        kinds = ("fail_to_pass", "pass_to_pass", "flaky", "tolerated", "reference_only")
        sets: dict[str, list[str]] = {kind: [] for kind in kinds}
        failing = []
        for name in sorted({name for tests in golds for name in tests}):
            with_gold = {tests.get(name) for tests in golds}
            passed_at_base = {tests.get(name) == "passed" for tests in bases}
            function = re.split(r"::|\.", name.partition("[")[0])[-1]
            if with_gold == {"skipped"}:
                continue
            if function in own and not any(name in tests for tests in bases):
                sets["reference_only"].append(name)
            elif with_gold == {"failed"}:
                failing.append(name)
            elif with_gold != {"passed"} or len(passed_at_base) > 1:
                sets["flaky"].append(name)
            elif True in passed_at_base:
                sets["pass_to_pass"].append(name)
            else:
                sets["fail_to_pass"].append(name)

        # The rest stay among the expected tests, so that the reference is seen to miss them.
        suspects = [name for name in failing if not any(t.get(name) == "passed" for t in bases)]
        before = self._run_earlier_tests().tests(draft.reporting) if suspects else {}
        sets["tolerated"] = [name for name in suspects if before.get(name) == "failed"]
        if not sets["fail_to_pass"] and not all(run.broken(draft.reporting) for run in self.bases):
            sets["tolerated"] = []  # the likelier story: these are the tests that it should fix
        sets["fail_to_pass"] += sorted(set(failing) - set(sets["tolerated"]))
        return draft.model_copy(update={kind: tuple(names) for kind, names in sets.items()})

    def _gold_fails(
        self, base_fail: bool, reason: str, run: VerifyResult, confirming: bool
    ) -> Validation:
        cause, hint = likely_cause(run)
        if self.dropped:
            cause = f"grading puts back {listed(self.dropped)}, which the reference changes"
            hint = "Keep the fix out of the protected paths and out of the tests patch's files."
        elif confirming and not hint:
            hint = "It held on an earlier image, or by chance. Pin what the Dockerfile installs."
        lines = [f"The tests fail with the reference patch. {reason}"]
        if cause:
            lines.append(f"Likely cause: {cause}.")
        if not hint:
            hint = "Check that the tests run the tree's code, and that the image has their needs."
        return Validation(base_fail, gold_pass=False, problem=_with_log(lines, run), hint=hint)

    def _base_passes(self, proof: Proof, run: VerifyResult) -> Validation:
        problem = "The tests pass at the base, so they cannot tell a fix from no change."
        hint = "Check that the command runs the new tests, on the tree's code and no other copy."
        if proof.flaky:
            problem = f"No stable test fails at the base. Flaky: {listed(proof.flaky)}."
            hint = "Make the tests deterministic, or choose another pull request."
        elif any(map(_has_failure, self.bases)):
            problem = "The tests do not always fail at the base, or only where they are set aside."
        elif skipped := _skipped(self.golds[0], proof):
            problem += f" Skipped even with the reference patch: {listed(skipped)}."
        problem = _with_log([problem], run)
        return Validation(base_fail=False, gold_pass=True, problem=problem, hint=hint)

    def _warn(self, proof: Proof) -> None:
        base = self.bases[0]
        seen = base.tests(proof.reporting)
        if base.timed_out:
            self.warnings.append("At the base the tests time out, which counts as failing.")
        elif not any(name in seen for name in proof.fail_to_pass) and (error := load_error(base)):
            self.warnings.append(f"At the base the tests do not load, and so fail: {error}")
        if own := proof.reference_only:
            count = plural(len(own), "test")
            self.warnings.append(f"Set aside {count} that the reference defines: {listed(own)}.")
        self.warnings += self.golds[0].faults


def _emulation(image: str) -> list[str]:
    if image == (host := host_architecture()):
        return []
    return [
        f"The image is for {image}, and this machine is {host}. If the engine emulates it, tests "
        f"and agents are slower and may time out: build the Dockerfile from an image for {host}."
    ]


def _tests_of_the_reference(exam: Exam) -> set[str]:
    """The names that the reference patch defines and that can be tests, less the hidden tests'."""
    names = {
        name
        for file in exam.reference_patch.split(b"\n+++ ")
        for inline in [_INLINE_TESTS.search(file)]
        for name in _DEFINITION.findall(file)
        if inline or name.lower().startswith(b"test")
    }
    return {name.decode() for name in names.difference(_DEFINITION.findall(exam.tests_patch))}


def _meets_but_for_set_aside(proof: Proof, run: VerifyResult) -> bool:
    missed = expected_by(proof).not_passed(run)
    return not (run.timed_out or missed or run.broken(proof.reporting))


def _has_failure(run: VerifyResult) -> bool:
    return run.timed_out or any(r.code != 0 or "failed" in r.tests.values() for r in run.commands)


def _skipped(run: VerifyResult, proof: Proof) -> list[str]:
    return [name for name, outcome in run.tests(proof.reporting).items() if outcome == "skipped"]


def _with_log(lines: list[str], run: VerifyResult) -> str:
    end = printable(last_lines(run.tail, _LOG_LINES)).strip("\n").splitlines()
    return "\n".join([*lines, "The log ends:", *(f"  {line}" for line in end)])
