"""The verify commands, run as one shell script, with each one's exit code and tests kept apart."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

from berbench.errors import InfrastructureError, Interrupted
from berbench.grading.hidden import HiddenTests
from berbench.grading.log import Log
from berbench.grading.runners import is_report, read_reports, runners_for
from berbench.grading.runners.protocol import Runner, TestOutcome
from berbench.grading.workspace import Workspace
from berbench.sandbox.protocol import Command, Exit, File, Sandbox
from berbench.text import keep_tail, last_lines
from berbench.units import format_size

MAX_REPORT_BYTES = 128 * 1024**2  # of all commands together
MAX_REPORTS = 20_000
_TAIL_BYTES = 64 * 1024
_NO_EXIT = Exit(0)
_SCRIPT = "berbench-verify.sh"
_LAUNCH = """
export PYTHONHASHSEED=${PYTHONHASHSEED:-$2}
command -v bash >/dev/null && exec bash "$1"
exec sh "$1"
"""


@dataclass(frozen=True)
class CommandResult:
    number: int  # from 1
    command: str
    code: int | None  # None when the script ended before it
    tests: Mapping[str, TestOutcome]  # by id


@dataclass(frozen=True)
class VerifyResult:
    """One run of all the verify commands."""

    commands: Sequence[CommandResult]
    timed_out: bool
    timeout_seconds: float
    faults: Sequence[str]  # of the reports
    tail: bytes  # of the log
    shortened: Collection[str]  # the whole names of the tests whose ids are not their names
    exit: Exit = _NO_EXIT  # of the whole script
    broken_build: str | None = None  # how setup failed after the patch; then no command ran

    def tests(self, reporting: Collection[int]) -> dict[str, TestOutcome]:
        """The outcomes that these commands reported, by id.

        Two commands may run tests of one name, so with several an id starts with the number.
        """
        outcomes: dict[str, TestOutcome] = {}
        for ran in self.commands:
            if ran.number in reporting:
                prefix = f"{ran.number}: " if len(reporting) > 1 else ""
                outcomes |= {prefix + name: outcome for name, outcome in ran.tests.items()}
        return outcomes

    def broken(self, reporting: Collection[int]) -> CommandResult | None:
        """The first command whose failure no failed test accounts for."""
        for ran in self.commands:
            accounted = ran.number in reporting and "failed" in ran.tests.values()
            if ran.code != 0 and not accounted:
                return ran
        return None


def verify(
    workspace: Workspace,
    hidden: HiddenTests,
    log: Path,
    seed: int = 1,
    limit_seconds: float | None = None,
) -> VerifyResult:
    """Runs the verify commands on the workspace as it is, and reads their reports.

    `seed` fixes the order of Python's sets, so that one patch always gets one verdict.
    `limit_seconds` takes the place of the challenge's timeout.
    """
    if workspace.broken_build:
        return _not_built(workspace.broken_build, hidden, log)
    sandbox = workspace.sandbox
    timeout_seconds = limit_seconds or hidden.timeout_seconds
    runners = runners_for(hidden.paths)
    ours = f"{sandbox.fixed}/runners"
    reports = f"{sandbox.scratch}/{os.urandom(8).hex()}"
    texts = {path: text for runner in runners for path, text in runner.files.items()}
    texts[_SCRIPT] = _script(hidden.commands, runners, ours=ours, reports=reports)
    sandbox.write(ours, [File(p, os.fsencode(text), "executable") for p, text in texts.items()])

    tail = bytearray()
    progress = bytearray()
    with Log(log) as whole_log:

        def output(data: bytes) -> None:
            whole_log.write(data)
            keep_tail(tail, data, _TAIL_BYTES)

        exit = sandbox.run(
            Command(
                ["sh", "-c", _LAUNCH, "sh", f"{ours}/{_SCRIPT}", str(seed)],
                timeout_seconds,
                stdout=output,
                stderr=lambda data: progress.extend(data[: _TAIL_BYTES - len(progress)]),
                env={"CI": "true", **workspace.proxy_env},
                stop=workspace.stop,
            )
        )
    if exit.stopped:
        raise Interrupted
    # A command that started and has no code of its own took the shell with it.
    marks = re.findall(rb"^command (\d{1,9}) (\d{0,3})$", progress, re.MULTILINE)
    codes = {int(number): int(code or exit.code) for number, code in marks}
    if not codes:
        cause = last_lines(bytes(tail + progress), 5)
        raise InfrastructureError(f"The verify commands could not be started. {cause}".strip())

    files, faults = _reports(sandbox, reports)
    commands = []
    shortened: set[str] = set()
    for number, command in enumerate(hidden.commands, 1):
        own = (file for file in files if file.path.startswith(f"{number}/"))
        by_name, unread = read_reports(own, sandbox.workdir)
        by_id = {hidden.test_id(name): outcome for name, outcome in by_name.items()}
        commands.append(CommandResult(number, command, code=codes.get(number), tests=by_id))
        shortened |= by_name.keys() - by_id.keys()
        faults += unread
    return VerifyResult(
        commands,
        timed_out=exit.timed_out,
        timeout_seconds=timeout_seconds,
        faults=faults,
        tail=bytes(tail),
        shortened=shortened,
        exit=exit,
    )


def _not_built(error: str, hidden: HiddenTests, log: Path) -> VerifyResult:
    output = os.fsencode(f"{error}\n")
    with Log(log) as whole_log:
        whole_log.write(output)
    return VerifyResult(
        [CommandResult(n, each, code=None, tests={}) for n, each in enumerate(hidden.commands, 1)],
        timed_out=False,
        timeout_seconds=hidden.timeout_seconds,
        faults=(),
        tail=output,
        shortened=(),
        broken_build=error,
    )


def _reports(sandbox: Sandbox, folder: str) -> tuple[list[File], list[str]]:
    """Reads the reports in a folder. Returns them, or the fault of their being over a limit."""
    sizes = {
        path: stat.size
        for path, stat in sandbox.scan(folder).items()
        if stat.kind != "symlink" and stat.size and is_report(path)
    }
    if sum(sizes.values()) > MAX_REPORT_BYTES or len(sizes) > MAX_REPORTS:
        limit = f"{format_size(MAX_REPORT_BYTES)} or {MAX_REPORTS:,} files"
        return [], [f"The test reports are over the limit of {limit}."]
    if not sizes:
        return [], []
    return list(sandbox.read(folder, sorted(sizes))), []


def _script(commands: Sequence[str], runners: Sequence[Runner], ours: str, reports: str) -> str:
    """Writes the shell script that runs the commands.

    Output goes to stdout. Only the marks go to stderr, which the commands do not inherit.
    """
    numbers = range(1, len(commands) + 1)

    def enter(number: int) -> str:
        return f"export BERBENCH_REPORTS={quote(f'{reports}/{number}')}"

    lines = ["exec 9>&2 2>&1", "set -e", f"export BERBENCH_RUNNERS={quote(ours)}", "_workdir=$PWD"]
    for number in numbers:
        lines += [enter(number), 'mkdir -p "$BERBENCH_REPORTS"', *(r.prepare for r in runners)]
    lines += ["set +e", "(", "! (set -o pipefail) 2>/dev/null || set -o pipefail"]
    shims = [path[4:] for runner in runners for path in runner.files if path.startswith("bin/")]
    # As functions too, for a command that puts the real program first on PATH.
    lines += [f'{name}() {{ "$BERBENCH_RUNNERS/bin/{name}" "$@"; }}' for name in shims]
    for number, command in zip(numbers, commands, strict=True):
        lines += [enter(number), *(runner.before for runner in runners)]
        if shims:
            lines.append('export PATH="$BERBENCH_RUNNERS/bin:$PATH"')
        lines += [f"printf '\\n$ %s\\n' {quote(command)}", f"echo 'command {number} ' >&9"]
        lines += [_guarded(command), f'echo "command {number} $_code" >&9']
        lines += [runner.after for runner in runners]
    lines += [")", "_code=$?"]
    for number in numbers:
        lines += [enter(number), *(runner.finish for runner in runners)]
    return "\n".join(filter(None, [*lines, "wait", "exit $_code\n"]))


def _guarded(command: str) -> str:
    """Writes shell code that runs a command and sets $_code. As in CI, any line can fail it."""
    run = f"_code=; eval {quote(command)} 9>&-; _code=${{_code:-$?}}"
    if "\n" not in command:
        return run
    on_error = """[ -z "${BASH_VERSION-}" ] || trap %s ERR"""
    return "\n".join([on_error % "'_code=${_code:-$?}'", run, on_error % "-"])
