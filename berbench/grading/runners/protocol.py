"""What berbench needs to know of a test runner to get named results from it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from berbench.loose_json import Json

TestOutcome = Literal["passed", "failed", "skipped"]
NamedOutcomes = Iterable[tuple[str, TestOutcome]]

# Reports in this folder count only for a command that gives no other. A proof may rest on a
# command's other report and on its exit code, which a test that failed here must not excuse.
RESERVE = "reserve"
_OUTCOMES: dict[str, TestOutcome] = {"passed": "passed", "failed": "failed"}


@dataclass(frozen=True)
class Runner:
    """Its shell code finds a command's own folder in $BERBENCH_REPORTS, and `files` in
    $BERBENCH_RUNNERS. A file under `bin/` stands in for the program of that name."""

    parsers: Mapping[str, Callable[[bytes], NamedOutcomes]]
    """By the report's suffix. Each may raise ValueError."""
    sources: tuple[str, ...] = ()
    """The runner is set up only in a tree that has a file ending in one of these."""
    files: Mapping[str, str] = field(default_factory=dict)
    prepare: str = ""
    """Runs for each command before any starts, outside the commands' shell."""
    before: str = ""
    after: str = ""
    """These two run around each command, in its shell."""
    finish: str = ""
    """Runs for each command once all have ended, and ends what `prepare` started."""


def events(report: bytes) -> Iterator[Json]:
    """Reads one object a line. Any other line is a build's output, or the end of a crash."""
    lines = report.decode(errors="replace").split("\n")
    return filter(None, (Json.parse(line) for line in lines if line.startswith("{")))


def outcome_of(status: str) -> TestOutcome:
    return _OUTCOMES.get(status, "skipped")


def named_events(report: bytes) -> NamedOutcomes:
    """Reads what berbench's own reporters write: a file, a name and a status on each line."""
    for event in events(report):
        yield f"{event['file'].text}::{event['name'].text}", outcome_of(event["status"].text)


def shim(program: str, body: str) -> dict[str, str]:
    """A stand-in for `program`. In `body`, $real is the program and $plain a PATH without shims."""
    return {
        f"bin/{program}": f"""#!/bin/sh
plain= IFS=:
set -f
for folder in $PATH; do
    [ -e "$folder/../berbench-verify.sh" ] || plain=${{plain:+$plain:}}$folder
done
unset IFS
real=$(PATH=$plain; command -v {program}) || {{ echo "sh: {program}: not found" >&2; exit 127; }}
[ -d "${{BERBENCH_REPORTS-}}" ] || PATH=$plain exec "$real" "$@"
{body}"""
    }
