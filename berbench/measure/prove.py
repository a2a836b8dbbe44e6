"""Evidence that a challenge's hidden tests fail at the base and pass with the reference patch."""

from dataclasses import dataclass
from pathlib import Path

from berbench.measure.grade import shortfall
from berbench.measure.lab import Lab
from berbench.measure.log import Log
from berbench.measure.overlay import lay
from berbench.measure.trees import PatchError
from berbench.measure.verify import Verified, verify
from berbench.plan.exam import Exam
from berbench.records.base import new_id, now
from berbench.records.grade import Proof
from berbench.text import last_lines, printable


@dataclass(frozen=True)
class Validation:
    base_fail: bool
    gold_pass: bool
    proof: Proof | None = None  # exactly when it holds
    problem: str = ""
    hint: str = ""
    warnings: tuple[str, ...] = ()


def prove(lab: Lab, exam: Exam, folder: Path, repeats: int, earliest: Proof | None) -> Validation:
    def run(name: str, patch: bytes) -> Verified:
        with lab.workspace(exam.environment, exam.grader.allow_hosts) as workspace:
            laid = lay(workspace, exam, b"", patch)
            with Log(folder / f"{name}.log") as log:
                return verify(workspace, exam.grader, laid.paths, log.write)

    try:
        golds = [run(f"reference-{n + 1}", exam.reference_patch) for n in range(repeats)]
        bases = [run(f"base-{n + 1}", b"") for n in range(repeats)]
    except PatchError as error:
        return Validation(False, False, None, f"A patch does not apply: {error.message}")
    image = lab.image(exam.environment)
    reporting = tuple(ran.number for ran in golds[0].commands if ran.tests)
    gold, base = golds[0].tests(reporting), bases[0].tests(reporting)
    expected = [name for name, outcome in gold.items() if outcome != "skipped"]
    proof = Proof(
        id=new_id(),
        grader=exam.grader.key,
        created_at=now(),
        image=image.digest,
        architecture=image.architecture,
        repeats=repeats,
        reporting=reporting,
        fail_to_pass=tuple(name for name in expected if base.get(name) != "passed"),
        pass_to_pass=tuple(name for name in expected if base.get(name) == "passed"),
    )
    if earliest:
        own = {"id", "created_at", "image", "architecture", "repeats"}
        proof = earliest.model_copy(update=proof.model_dump(include=own))
    base_fail = all(shortfall(exam, proof, each) for each in bases)
    for each in golds:
        if reason := shortfall(exam, proof, each):
            problem = f"With the reference patch: {reason}\n{printable(last_lines(each.tail))}"
            return Validation(base_fail, False, None, problem)
    if not base_fail:
        return Validation(False, True, None, "The tests pass at the base.")
    return Validation(True, True, proof)
