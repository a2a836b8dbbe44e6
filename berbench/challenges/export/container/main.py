"""The commands of `/berbench/export/run`. One that fails gives no verdict, never a wrong one."""

import json
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from berbench.challenges.export.container import CHANGE, OWN, VERDICT, swebench_id
from berbench.challenges.export.container.sandbox import ContainerSandbox
from berbench.errors import BerbenchError
from berbench.git import Git
from berbench.grading.hidden import HiddenTests
from berbench.grading.judge import Expected, lay_patch
from berbench.grading.snapshot import Snapshot, TooLarge
from berbench.grading.trees import Trees
from berbench.grading.verify import verify
from berbench.grading.workspace import Workspace
from berbench.sandbox.local.folder import remove
from berbench.text import printable

_BASELINE = Path(OWN, "baseline")
_LOG = Path(OWN, "tests.log")
_PATCH = Path(CHANGE, "agent.patch")
_VIOLATION = Path(CHANGE, "violation.txt")
_LOGS = Path("/logs/verifier")


def _workspace(sandbox: ContainerSandbox) -> Workspace:
    """The workspace as it was after setup, which runs now if it has not yet."""
    facts = json.loads(Path(OWN, "environment.json").read_text())
    trees = Trees(Git(Path(OWN, "base"), private=True))
    tree = facts["tree"]
    start = Snapshot(tree, trees.blobs(tree))
    workspace = Workspace(
        sandbox, trees, start, base_tree=tree, setup=facts["environment"]["setup"]
    )
    if _BASELINE.exists():
        workspace.current = pickle.loads(_BASELINE.read_bytes())
        return workspace
    workspace.set_up()
    sandbox.hand_over()
    seen = workspace.snapshot()
    # A time to the second could hide an edit, so what the tree holds is always read again.
    stats = dict(seen.stats)
    for path in stats.keys() & seen.blobs:
        stats[path] = replace(stats[path], stamp="")
    workspace.current = replace(seen, stats=stats)
    _BASELINE.write_bytes(pickle.dumps(workspace.current))
    return workspace


def _change(workspace: Workspace, keep: Callable[[str], bool]) -> bytes:
    baseline = workspace.current
    workspace.current = workspace.peek(keep, limited=True)
    return workspace.trees.diff(baseline.tree, workspace.current.tree)


def _grade(workspace: Workspace, exam: Mapping[str, Any], patch: bytes) -> tuple[bool, set[str]]:
    """Prints the log and the verdict. Returns whether the patch passed, and the tests that did."""
    if not patch:
        _say("The agent changed nothing.")
        return False, set()
    grader = exam["grader"]
    hidden = HiddenTests(
        workspace,
        challenge=exam["id"],
        tests_patch=exam["tests_patch"].encode("latin-1"),
        reference_patch=exam["reference_patch"].encode("latin-1"),
        commands=grader["commands"],
        timeout_seconds=grader["timeout_seconds"],
        protected=grader["protected"],
        test_id=lambda name: exam["long_ids"].get(name, name),
    )
    laid = lay_patch(workspace, hidden, patch, setup=exam["proof"]["setup_again"] or ())
    for path in laid.restored:
        _say(f"Put back: {path}")
    if laid.violation:
        _say(laid.violation)
        return False, set()
    run = verify(workspace, hidden, _LOG)
    _say(_LOG.read_text(errors="replace"))
    expected = Expected(**exam["expected"])
    reason = expected.shortfall(run)
    _say(reason or "Passed.")
    return reason is None, set(expected.tests).difference(expected.not_passed(run))


def _say(text: str) -> None:
    print(printable(text).replace(">>>>>", "> > > > >"))  # SWE-bench's markers start so


def prepare(sandbox: ContainerSandbox) -> None:
    """Runs the setup commands, unless they have run."""
    _workspace(sandbox)


def bake(sandbox: ContainerSandbox) -> None:
    """Runs setup in the build, since SWE-bench runs nothing before it patches /testbed."""
    if os.path.realpath("/testbed") != sandbox.workdir:
        os.symlink(sandbox.workdir, "/testbed")
    before = _processes()
    _workspace(sandbox)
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


def capture(sandbox: ContainerSandbox, *needed: str) -> None:
    """Saves the agent's change as a patch. `needed` paths, in hexadecimal, are never ignored."""
    Path(CHANGE).mkdir(exist_ok=True)
    keep = {os.fsdecode(bytes.fromhex(path)) for path in needed}
    try:
        _PATCH.write_bytes(_change(_workspace(sandbox), keep.__contains__))
    except TooLarge as error:
        _VIOLATION.write_text(printable(str(error)))


def harbor(sandbox: ContainerSandbox, folder: str) -> None:
    """Grades what `capture` saved, in a fresh container, and writes the reward."""
    os.chmod(folder, 0o700)
    exam = json.loads(Path(folder, "exam.json").read_text())
    try:
        if _VIOLATION.exists():
            _say(_VIOLATION.read_text())
            passed = False
        elif _PATCH.exists():
            passed, _ = _grade(_workspace(sandbox), exam, _PATCH.read_bytes())
        else:
            raise BerbenchError("The agent's change was not collected: see the trial's log.")
    finally:
        for name in ("reward.json", "reward.txt"):  # the tests could write there too
            remove(_LOGS / name)
    (_LOGS / "reward.txt").write_text("1\n" if passed else "0\n")


def swebench(sandbox: ContainerSandbox, script: str) -> None:
    """Undoes the prediction that the harness applied, grades it, and prints the results."""
    os.chmod(script, 0o600)
    exam = json.load(sys.stdin)
    workspace = _workspace(sandbox)
    baseline = workspace.current
    try:
        patch = _change(workspace, lambda _: True)
    except TooLarge as error:
        _say(str(error))
        passed = False
        passed_tests: set[str] = set()
    else:
        workspace.put(baseline.tree)
        workspace.current = baseline
        passed, passed_tests = _grade(workspace, exam, patch)
    print(">>>>> Start Test Output")
    for test in exam["expected"]["tests"]:
        # Never SKIPPED, which SWE-bench would count as a pass.
        print("PASSED" if test in passed_tests else "FAILED", swebench_id(test))
    print("PASSED" if passed else "FAILED", VERDICT)
    print(">>>>> End Test Output")


def main() -> None:
    commands: dict[str, Callable[..., None]] = {
        each.__name__: each for each in (prepare, bake, capture, harbor, swebench)
    }
    name, *arguments = sys.argv[1:]
    sandbox = ContainerSandbox()
    os.umask(0o022)
    os.chdir("/")
    os.environ["PATH"] = "/usr/local/bin:/usr/bin:/bin"  # the image's may lead into the tree
    try:
        commands[name](sandbox, *arguments)
    except BerbenchError as error:
        _say(f"berbench: {error}")
        sys.exit(1)
