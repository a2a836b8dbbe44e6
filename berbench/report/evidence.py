"""What lies behind a verdict: the patch, the tests, the transcript and the connections."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from berbench.agents.adapters import transcript_adapter
from berbench.agents.protocol import Event
from berbench.config.challenge import load_challenges
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.records.base import digest
from berbench.records.grade import Grade
from berbench.records.recipe import ToolKind
from berbench.records.take import EgressEvent, Take
from berbench.report.model import Report
from berbench.report.wording import listing, one_line
from berbench.store import Store, layout
from berbench.text import plural, printable
from berbench.units import format_size

_RAW_PER_READABLE = 6  # most of an agent's stream is bookkeeping


def _ends(path: Path, limit: int) -> tuple[bytes, int, bytes]:
    """A file's start, the number of bytes skipped, and its end. One that is absent is empty."""
    # A store may have come from a shared cache, and a link in it must not pull a local file in.
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= limit:
            return file.read(), 0, b""
        start = file.read(limit // 2)
        file.seek(size - limit // 2)
        return start, size - limit // 2 * 2, file.read()
    return b"", 0, b""


def _joined(start: bytes, skipped: int, end: bytes) -> str:
    gap = f"\n[… {format_size(skipped)} left out …]\n".encode() if skipped else b""
    return printable((start + gap + end).decode(errors="replace"))


def excerpt(path: Path, limit: int) -> str:
    """Safe to print. Past `limit` bytes it loses its middle, and says so."""
    return _joined(*_ends(path, limit))


def shortened(data: bytes, limit: int) -> str:
    half = limit // 2
    if len(data) <= limit:
        return _joined(data, 0, b"")
    return _joined(data[:half], len(data) - 2 * half, data[-half:])


def transcript(folder: Path, tool: str, kind: ToolKind, limit: int) -> list[Event]:
    """What one step's agent did, from its start and its end, in about `limit` characters."""
    start, skipped, end = _ends(folder / layout.STDOUT, limit * _RAW_PER_READABLE)
    adapter = transcript_adapter(tool, kind)
    longest = max(200, min(limit // 10, 8000))

    def events(lines: Sequence[bytes]) -> Iterator[Event]:
        for line in lines:
            for event in adapter.events(line.decode(errors="replace")):
                text = shortened(event.text.encode(errors="backslashreplace"), longest)
                yield Event(event.kind, text)

    def within(room: int, found: Iterator[Event]) -> list[Event]:
        kept = []
        for event in found:
            if (room := room - len(event.text) - 16) < 0:
                break
            kept.append(event)
        return kept

    first = start.splitlines()
    last = end.splitlines()
    if skipped:  # each window has cut a line in two
        head = within(limit // 2, events(first[:-1]))
        every = list(events(last[1:]))
        gap = "The middle of the transcript is left out."
    else:
        every = list(events(first))
        head = within(limit // 2, iter(every))
        every = every[len(head) :]
        gap = ""
    tail = within(limit // 2, reversed(every))[::-1]
    if not gap and len(tail) < len(every):
        gap = f"{plural(len(every) - len(tail), 'event')} left out."
    if gap:
        head.append(Event("result", f"[… {gap} …]"))
    return head + tail


def connections(take_folder: Path) -> list[str]:
    """One line for each host and decision, denials first."""
    counts: dict[tuple[bool, str, str], int] = {}
    for line in _ends(take_folder / layout.EGRESS_LOG, 8 * 1024**2)[0].splitlines():
        with suppress(ValueError):
            event = EgressEvent.model_validate_json(line)
            place = event.allowed, f"{event.host}:{event.port}", event.reason
            counts[place] = counts.get(place, 0) + 1
    lines = [
        f"{'allowed' if allowed else 'denied'} {host}, {plural(count, 'time')}"
        + (f" ({reason})" if reason else "")
        for (allowed, host, reason), count in sorted(counts.items())
    ]
    return capped([printable(line[:400]) for line in lines], 30)


def capped(lines: Sequence[str], most: int) -> list[str]:
    """The first lines, and one that says how many were left out."""
    if len(lines) <= most:
        return list(lines)
    return [*lines[:most], f"and {len(lines) - most} more"]


def failing_tests(grade: Grade) -> tuple[str, ...]:
    return grade.not_passed or grade.broken


def log_of(grade: Grade, key: str, store: Store) -> Path:
    """The log of the run that decided the grade."""
    folder = store.paths.grade(key, grade.take, grade.grader, grade.id)
    return folder / (layout.SUITE_LOG if grade.broken else layout.TEST_LOG)


def references_of(report: Report, project: Project, store: Store) -> dict[str, bytes]:
    """For the report of a run: those of today's reference patches that it was graded with."""
    found = {}
    for name, key in {cell.challenge: cell.grader for cell in report.cells}.items():
        with suppress(UserError):  # a run outlives its challenges' files
            patch = load_challenges(project, [name])[0].reference_patch
            grader = store.grader(key)
            if grader and grader.reference_patch == digest(patch):
                found[name] = patch
    return found


_LIMITS = {"max_turns": "max_turns", "max_cost": "max_cost", "context": "context window"}


def remarks(take: Take, grade: Grade | None) -> list[str]:
    """All that is unusual about a take and its grade."""
    found = [take.fault.message if take.fault else "", take.guard_violation]
    if take.timed_out:
        found.append("The agent ran out of time. What it had written counts.")
    endings = (step.ending for step in take.steps)
    found += [f"The agent reached its {_LIMITS[end]}." for end in endings if end in _LIMITS]
    if not take.isolated:
        found.append("Not isolated: the agent could read this machine.")
    for step in take.steps:
        if step.paid_by:
            found.append(
                f"Step {step.name} was taken over from take {step.paid_by}, and paid once."
            )
    found += [note for step in take.steps for note in step.notes]
    lists = {
        "Extra hosts allowed": take.extra_hosts,
        "Ignored, so not in the patch": take.ignored_files,
    }
    if grade:
        found += [grade.reason, "Weaker grading: by exit code alone." if grade.weak else ""]
        if grade.suite_problem:
            found.append(f"Graded without the wider suite, as {grade.suite_problem}.")
        lists["Put back before grading"] = grade.restored
        lists["Kept, but could affect the test runner"] = grade.flagged
    found += [f"{what}: {listing(names)}." for what, names in lists.items() if names]
    return [one_line(remark, 1000) for remark in dict.fromkeys(found) if remark]
