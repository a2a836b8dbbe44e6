"""Evidence that a challenge's hidden tests fail at the base and pass with the reference patch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from berbench.agents.install import host_architecture
from berbench.grading.answers import Answers, answers_of
from berbench.grading.causes import likely_cause, load_error
from berbench.grading.copies import second_copies
from berbench.grading.log import Log
from berbench.grading.overlay import write
from berbench.grading.trees import PatchError
from berbench.grading.trial import not_passed, shortfall, try_patch
from berbench.grading.verify import Verified, verify
from berbench.grading.workspace import SetupError
from berbench.jobs.sandboxes import SandboxFactory
from berbench.plan.exam import Exam
from berbench.records.base import new_id, now
from berbench.records.grade import Proof
from berbench.sandbox.protocol import File
from berbench.text import last_lines, listed, plural, printable

_LOG_LINES = 15
_DEFINITION = re.compile(rb"^\+.*\b(?:fn|def|func|class) +(\w+)", re.MULTILINE)
_INLINE_TESTS = re.compile(rb"^\+\s*(?:#\[|>>> )", re.MULTILINE)  # Rust's, and doctests


@dataclass(frozen=True)
class Validation:
    base_fail: bool
    gold_pass: bool
    proof: Proof | None = None  # exactly when it holds
    problem: str = ""  # the likely cause, and the end of the log
    hint: str = ""
    warnings: tuple[str, ...] = ()


def prove(
    sandboxes: SandboxFactory, exam: Exam, folder: Path, repeats: int, earliest: Proof | None
) -> Validation:
    """Writes logs into `folder`. With `earliest`, confirms that proof's tests on today's image."""
    prover = _Prover(sandboxes, exam, folder, repeats)
    try:
        validation = prover.validate(earliest)
    except (PatchError, SetupError) as error:
        (folder / "failure.log").write_text(printable(error.message) + "\n", encoding="utf-8")
        validation = Validation(False, False, None, printable(error.message), error.hint)
    return replace(validation, warnings=tuple(prover.warnings))


class _Prover:
    answers: Answers

    def __init__(self, sandboxes: SandboxFactory, exam: Exam, folder: Path, repeats: int) -> None:
        self.sandboxes, self.exam, self.folder, self.repeats = sandboxes, exam, folder, repeats
        self.warnings: list[str] = []
        self.golds: list[Verified] = []
        self.bases: list[Verified] = []
        self.dropped: Sequence[str] = ()  # what grading takes out of the reference patch

    def validate(self, earliest: Proof | None) -> Validation:
        self.warnings += _emulation(self.sandboxes.image(self.exam.environment).architecture)
        self._repeat()
        proof = self._draft()
        if earliest:
            own = {"id", "created_at", "image", "architecture", "repeats"}
            proof = earliest.model_copy(update=proof.model_dump(include=own))
        else:
            proof = self._choose_tests(proof)

        passing = [run for run in self.bases if _meets_but_for_set_aside(proof, run)]
        for run in self.golds:
            if passing and _meets_but_for_set_aside(proof, run):
                continue  # the base is the fault to name
            if reason := shortfall(self.exam, proof, run):
                base_fail = not passing or all(map(_has_failure, self.bases))
                return self._gold_fails(base_fail, reason, run, confirming=bool(earliest))
        if passing:
            return self._base_passes(proof, passing[0])
        self._warn(proof)
        return Validation(True, True, proof)

    def _repeat(self) -> None:
        """Each run has a sandbox of its own. They stop once no repeat could give a proof."""
        for number in range(1, self.repeats + 1):
            # Other seeds expose a test that holds the reference to an accidental order. The base
            # keeps the seed of grading, where a patch that leaves the bug in must fail as it does.
            gold = self._try(f"reference-{number}", self.exam.reference_patch, seed=number)
            self.golds.append(gold)
            if not (self.bases and self.bases[0].timed_out):
                self.bases.append(self._try(f"base-{number}", b""))
            reporting = [ran.number for ran in gold.commands]
            if gold.timed_out or gold.broken(reporting):
                return
            base = self.bases[-1]
            if not _has_failure(base) and base.tests(reporting) == gold.tests(reporting):
                return

    def _try(self, name: str, patch: bytes, seed: int = 1) -> Verified:
        with self.sandboxes.workspace(
            self.exam.environment, self.exam.grader.allow_hosts
        ) as workspace:
            if first := not self.golds:
                self.answers = answers_of(workspace, self.exam)
                self.warnings += second_copies(workspace, self.answers)
            trial = try_patch(workspace, self.exam, b"", patch, self.folder / f"{name}.log", seed)
        self.dropped = trial.overlay.restored if first else self.dropped
        assert trial.verified  # no link of the reference's is a violation
        return trial.verified

    def _before(self) -> Verified:
        """The tests as they were before the pull request."""
        exam, commands = self.exam, " ".join(self.exam.grader.commands)
        with self.sandboxes.workspace(exam.environment, exam.grader.allow_hosts) as workspace:
            # A runner that is given a file which is not there yet would run nothing.
            named = [
                path
                for path in self.answers.hidden.keys() - workspace.current.blobs.keys()
                if Path(path).stem in commands and not path.endswith(".go")
            ]
            write(workspace, {path: File(path, b"") for path in named})
            with Log(self.folder / "before.log") as log:
                return verify(workspace, exam.grader, self.answers.paths, log.write)

    def _draft(self) -> Proof:
        image = self.sandboxes.image(self.exam.environment)
        reporting = {ran.number for run in self.golds for ran in run.commands if ran.tests}
        return Proof(
            id=new_id(),
            grader=self.exam.grader.key,
            created_at=now(),
            image=image.digest,
            architecture=image.architecture,
            repeats=self.repeats,
            reporting=tuple(sorted(reporting)),
        )

    def _choose_tests(self, draft: Proof) -> Proof:
        golds, bases = ([r.tests(draft.reporting) for r in rs] for rs in (self.golds, self.bases))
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
            else:
                sets["pass_to_pass" if True in passed_at_base else "fail_to_pass"].append(name)

        # The rest stay among the expected tests, so that the reference is seen to miss them.
        suspects = [name for name in failing if not any(t.get(name) == "passed" for t in bases)]
        before = self._before().tests(draft.reporting) if suspects else {}
        sets["tolerated"] = [name for name in suspects if before.get(name) == "failed"]
        if not sets["fail_to_pass"] and not all(run.broken(draft.reporting) for run in self.bases):
            sets["tolerated"] = []  # the likelier story: these are the tests that it should fix
        sets["fail_to_pass"] += sorted(set(failing) - set(sets["tolerated"]))
        return draft.model_copy(update={kind: tuple(names) for kind, names in sets.items()})

    def _gold_fails(
        self, base_fail: bool, reason: str, run: Verified, confirming: bool
    ) -> Validation:
        cause, hint = likely_cause(run)
        if self.dropped:
            cause = f"grading puts back {listed(self.dropped)}, which the reference changes"
            hint = "Keep the fix out of the protected paths and out of the tests patch's files."
        elif confirming and not hint:
            hint = "It held on an earlier image, or by chance. Pin what the Dockerfile installs."
        lines = [f"The tests fail with the reference patch. {reason}"]
        lines += [f"Likely cause: {cause}."] if cause else []
        hint = (
            hint or "Check that the tests run the tree's code, and that the image has their needs."
        )
        return Validation(base_fail, False, None, _with_log(lines, run), hint)

    def _base_passes(self, proof: Proof, run: Verified) -> Validation:
        problem = "The tests pass at the base, so they cannot tell a fix from no change."
        hint = "Check that the command runs the new tests, on the tree's code and no other copy."
        if proof.flaky:
            problem = f"No stable test fails at the base. Flaky: {listed(proof.flaky)}."
            hint = "Make the tests deterministic, or choose another pull request."
        elif any(map(_has_failure, self.bases)):
            problem = "The tests do not always fail at the base, or only where they are set aside."
        elif skipped := _skipped(self.golds[0], proof):
            problem += f" Skipped even with the reference patch: {listed(skipped)}."
        return Validation(False, True, None, _with_log([problem], run), hint)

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
    """The names that it defines and that can be tests. A hidden test may be named as any other."""
    names = {
        name
        for file in exam.reference_patch.split(b"\n+++ ")
        for inline in [_INLINE_TESTS.search(file)]
        for name in _DEFINITION.findall(file)
        if inline or name.lower().startswith(b"test")
    }
    return {name.decode() for name in names.difference(_DEFINITION.findall(exam.tests_patch))}


def _meets_but_for_set_aside(proof: Proof, run: Verified) -> bool:
    return not (run.timed_out or not_passed(proof, run) or run.broken(proof.reporting))


def _has_failure(run: Verified) -> bool:
    return run.timed_out or any(r.code != 0 or "failed" in r.tests.values() for r in run.commands)


def _skipped(run: Verified, proof: Proof) -> list[str]:
    return [name for name, outcome in run.tests(proof.reporting).items() if outcome == "skipped"]


def _with_log(lines: list[str], run: Verified) -> str:
    end = printable(last_lines(run.tail, _LOG_LINES)).strip("\n").splitlines()
    return "\n".join([*lines, "The log ends:", *(f"  {line}" for line in end)])
