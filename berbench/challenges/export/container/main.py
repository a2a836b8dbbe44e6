"""The commands of `/berbench/export/run`. One that fails gives no verdict, never a wrong one."""

import json
import os
import pickle
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from berbench.challenges.export.container.here import Here
from berbench.challenges.export.container.places import CHANGE, OWN, VERDICT, swebench_id
from berbench.errors import BerbenchError
from berbench.git import Git
from berbench.grading.redact import Redactor
from berbench.grading.snapshot import Guard, Snapshot, TooLarge
from berbench.grading.trees import Trees
from berbench.grading.trial import shortfall, try_patch
from berbench.grading.workspace import Workspace
from berbench.plan.exam import Exam
from berbench.records.grade import Proof
from berbench.records.recipe import Environment, Grader, Problem
from berbench.sandbox.local.folder import remove
from berbench.sandbox.protocol import Image
from berbench.sandbox.source import Source
from berbench.text import printable

_BASELINE = Path(OWN, "baseline")
_LOG = Path(OWN, "tests.log")
_PATCH, _VIOLATION = Path(CHANGE, "agent.patch"), Path(CHANGE, "violation.txt")
_LOGS = Path("/logs/verifier")


@dataclass(frozen=True)
class _Result:
    reason: str  # empty for a pass
    tests: Mapping[str, str] = field(default_factory=dict)


def _workspace(here: Here) -> Workspace:
    """As it was after setup, which runs now if it has not yet."""
    facts = json.loads(Path(OWN, "environment.json").read_text())
    source = Source(Git(Path(OWN, "base"), private=True), facts["tree"])
    environment, trees = Environment.model_validate(facts["environment"]), Trees(source.git)
    image = Image(environment, source, "", "x86_64", "unknown")  # grading reads only the source
    if _BASELINE.exists():
        baseline = pickle.loads(_BASELINE.read_bytes())
        return Workspace(here, image, trees, baseline, {}, threading.Event())
    start = Snapshot(source.tree, trees.blobs(source.tree))
    workspace = Workspace(here, image, trees, start, {}, threading.Event())
    workspace.set_up()
    here.hand_over()
    seen = workspace.snapshot()
    # A time to the second could hide an edit, so what the tree holds is always read again.
    stats = {p: replace(s, stamp="") if p in seen.blobs else s for p, s in seen.stats.items()}
    workspace.current = replace(seen, stats=stats)
    _BASELINE.write_bytes(pickle.dumps(workspace.current))
    return workspace


def _change(workspace: Workspace, keep: Callable[[str], bool]) -> bytes:
    baseline = workspace.current
    changed = workspace.snapshot(Guard(baseline, Redactor(), keep))
    return workspace.trees.diff(baseline.tree, changed.tree).data


def _grade(workspace: Workspace, sheet: Mapping[str, Any], patch: bytes) -> _Result:
    if not patch:
        return _Result("The agent changed nothing.")
    proof = Proof.model_validate(sheet["proof"])
    exam = Exam(
        id=sheet["id"],
        prompt="",
        problem=Problem(environment=workspace.image.environment, prompt="", timeout_seconds=0),
        grader=Grader.model_validate(sheet["grader"]),
        tests_patch=sheet["tests_patch"].encode("latin-1"),
        reference_patch=sheet["reference_patch"].encode("latin-1"),
    )
    trial = try_patch(workspace, exam, b"", patch, _LOG)
    _say(_LOG.read_text(errors="replace") if trial.verified else "")
    for path in trial.overlay.restored:
        _say(f"Put back: {path}")
    if not trial.verified:
        return _Result(trial.overlay.violation)
    return _Result(shortfall(exam, proof, trial.verified), trial.verified.tests(proof.reporting))


def _say(text: str) -> None:
    print(printable(text).replace(">>>>>", "> > > > >"))  # SWE-bench's markers start so


def prepare(here: Here) -> None:
    _workspace(here)


def bake(here: Here) -> None:
    """For SWE-bench, whose harness runs nothing before it applies a patch in /testbed."""
    if os.path.realpath("/testbed") != here.workdir:
        os.symlink(here.workdir, "/testbed")
    before = _processes()
    _workspace(here)
    if _processes() - before:
        raise BerbenchError(
            "A setup command left a process running, which an image cannot keep.",
            "Start it in the verify commands instead, or export this challenge to Harbor.",
        )


def _processes() -> set[str]:
    living = set()
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if b"(zombie)" not in status.read_bytes():
                living.add(status.parent.name)
    return living


def capture(here: Here, *needed: str) -> None:
    """In the agent's container, once it is done. `needed` is kept even where it is ignored."""
    Path(CHANGE).mkdir(exist_ok=True)
    keep = {os.fsdecode(bytes.fromhex(path)) for path in needed}
    try:
        _PATCH.write_bytes(_change(_workspace(here), keep.__contains__))
    except TooLarge as error:
        _VIOLATION.write_text(printable(str(error)))


def harbor(here: Here, folder: str) -> None:
    """In a fresh container, which has been given what `capture` wrote."""
    os.chmod(folder, 0o700)
    sheet = json.loads(Path(folder, "exam.json").read_text())
    try:
        if _VIOLATION.exists():
            result = _Result(_VIOLATION.read_text())
        elif _PATCH.exists():
            result = _grade(_workspace(here), sheet, _PATCH.read_bytes())
        else:
            raise BerbenchError("The agent's change was not collected: see the trial's log.")
    finally:
        for name in ("reward.json", "reward.txt"):  # the tests could write there too
            remove(_LOGS / name)
    _say(result.reason or "Passed.")
    (_LOGS / "reward.txt").write_text("0\n" if result.reason else "1\n")


def swebench(here: Here, script: str) -> None:
    """The harness has applied the prediction. That is undone, to lay it by our own rules."""
    os.chmod(script, 0o600)
    sheet, workspace = json.load(sys.stdin), _workspace(here)
    baseline = workspace.current
    try:
        patch = _change(workspace, lambda _: True)
    except TooLarge as error:
        result = _Result(str(error))
    else:
        workspace.put(baseline.tree)
        workspace.current = baseline
        result = _grade(workspace, sheet, patch)
    _say(result.reason or "Passed.")
    print(">>>>> Start Test Output")
    for test in Proof.model_validate(sheet["proof"]).expected:
        # Never SKIPPED, which SWE-bench would count as a pass.
        print("PASSED" if result.tests.get(test) == "passed" else "FAILED", swebench_id(test))
    print("FAILED" if result.reason else "PASSED", VERDICT)
    print(">>>>> End Test Output")


def main() -> None:
    commands: list[Callable[..., None]] = [prepare, bake, capture, harbor, swebench]
    here = Here()
    os.umask(0o022)
    os.chdir("/")
    os.environ["PATH"] = "/usr/local/bin:/usr/bin:/bin"  # the image's may lead into the tree
    try:
        next(each for each in commands if each.__name__ == sys.argv[1])(here, *sys.argv[2:])
    except BerbenchError as error:
        _say(f"berbench: {error}")
        sys.exit(1)
