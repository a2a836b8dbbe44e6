"""What the adapters share in reading output."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from berbench.agents.protocol import AgentResult, Output
from berbench.loose_json import Json
from berbench.records.take import Fault, FaultKind
from berbench.records.usage import Usage
from berbench.text import last_lines

# Codex tries a WebSocket first. The gateway declines that, and Codex goes on over HTTP.
_NO_ERROR = re.compile(r"(?m)^.*: failed to connect to Responses WebSocket.*\n?")


def without_false_alarms(stderr: str) -> str:
    """Drops the lines that only look like errors, for what a person is shown."""
    return _NO_ERROR.sub("", stderr)


def json_lines(lines: Iterable[bytes]) -> Iterator[Json]:
    return (Json.parse(line) for line in lines if line.startswith(b"{"))


def stdout_events(output: Output) -> Iterator[Json]:
    return json_lines(output.stdout.split(b"\n"))


def session_files(output: Output, pattern: str) -> Iterator[Iterator[Json]]:
    for file in output.files:
        if fnmatchcase(file.path, pattern):
            yield json_lines(file.content.split(b"\n"))


def last_words(output: Output) -> str:
    """The exit status and the end of stderr, for a fault's message."""
    said = last_lines(output.stderr[-4096:], 4)
    return f"exit status {output.exit.code}{': ' if said else ''}{said}"


def faulted(kind: FaultKind, message: str, usage: Usage, notes: Iterable[str] = ()) -> AgentResult:
    return AgentResult("fault", usage, Fault(kind=kind, message=message[:1000]), notes=tuple(notes))
