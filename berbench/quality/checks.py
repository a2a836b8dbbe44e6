"""The project's lint and type checks, run on a patch and held against the base and reference."""

import re
from collections.abc import Mapping, Sequence

from berbench.errors import InfrastructureError, Interrupted
from berbench.grading.workspace import Workspace
from berbench.quality.trial import Trial, edits_of
from berbench.records.quality import CheckRun
from berbench.sandbox.protocol import Command
from berbench.text import keep_tail

Runs = Mapping[str, CheckRun]
"""By the check's name."""

_MAX_OUTPUT_BYTES = 8 * 1024**2
_LOGGED_BYTES = 64 * 1024  # of each check
_FIRST_CODE_OF_THE_SHELL = 126  # from here on a command could not start, or met a signal
_LAUNCH = 'command -v bash >/dev/null && exec bash -e -o pipefail -c "$1"; exec sh -e -c "$1"'
_COLOUR = re.compile(rb"\x1b\[[0-9;]*[A-Za-z]")
# As in `a.py:3:`, `a.ts(3,1)`, `A.java:[3,1]`, a bare `a.go`, and eslint's `  3:1  error`.
_FINDING = re.compile(rb"\w\.[A-Za-z]\w{0,6}(?::|\(\d|\s*$)|^\s*\d+:\d+\s")


def run_checks(
    checks: Mapping[str, str], pre_patch: bytes, patch: bytes, trial: Trial
) -> tuple[str, Runs, bytes]:
    """Runs the checks in a fresh sandbox. Gives the image's digest, their ends and their log."""
    runs = {}
    log = b""
    with trial.workspace() as workspace:
        pre, changes = edits_of(workspace, pre_patch, patch)
        trial.lay(workspace, {**pre, **changes})
        for name, command in checks.items():
            runs[name], output = _run(workspace, command, trial.exam.grader.timeout_seconds)
            log += f"\n$ {command}\n".encode(errors="replace") + output[-_LOGGED_BYTES:]
        return workspace.image.digest, runs, log


def _run(workspace: Workspace, command: str, timeout_seconds: float) -> tuple[CheckRun, bytes]:
    output = bytearray()

    def sink(data: bytes) -> None:
        keep_tail(output, data, _MAX_OUTPUT_BYTES)

    exit = workspace.sandbox.run(
        Command(
            ["sh", "-c", _LAUNCH, "sh", command],
            timeout_seconds,
            stdout=sink,
            stderr=sink,
            env={"CI": "true", "NO_COLOR": "1", **workspace.proxy_env},
            stop=workspace.stop,
        )
    )
    if exit.stopped:
        raise Interrupted
    if exit.code and (exit.disk_full or exit.machine_out_of_memory):
        raise InfrastructureError("The machine ran out of disk space or memory during a check.")
    if exit.timed_out or _FIRST_CODE_OF_THE_SHELL <= exit.code < 255:  # some linters exit with -1
        return CheckRun(code=None), bytes(output)
    lines = _COLOUR.sub(b"", output).splitlines()
    findings = sum(bool(_FINDING.search(line[:1000])) for line in lines)
    return CheckRun(code=exit.code, findings=findings), bytes(output)


def new_failures(own: Runs, controls: Sequence[Runs]) -> tuple[list[str], list[str]]:
    """The checks that fail as they do in none of the controls, and those that cannot be judged.

    Where a control fails too, as at a commit that is older than the linter's rules, the patch is
    blamed only for having more findings than any of them.
    """
    failures = []
    unknown = []
    for name, run in own.items():
        if run.code == 0:
            continue
        others = [control[name] for control in controls]
        if run.code is None or any(other.code is None for other in others):
            unknown.append(name)
        elif all(not other.code or 0 < other.findings < run.findings for other in others):
            failures.append(name)
    return failures, unknown
