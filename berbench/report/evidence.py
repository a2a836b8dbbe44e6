"""What lies behind a verdict: the patch, the tests, the transcript and the connections.

The texts are as they were written: a view makes them safe. Paths are strings, since a page reads
six files a cell, and pathlib would take longer than the reading.
"""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import TypeVar

from berbench.agents.adapters import transcript_adapter
from berbench.agents.protocol import Event
from berbench.agents.reading import without_false_alarms
from berbench.records.base import Record
from berbench.records.grade import Grade
from berbench.records.recipe import Solver, ToolKind
from berbench.records.take import EgressEvent, StepResult, Take
from berbench.report.model import CellResult
from berbench.report.wording import listing, one_line
from berbench.store import Store, layout
from berbench.text import plural, printable
from berbench.units import format_size

GAP = "left out …]"

_USUAL_BYTES = 4096  # a smaller file takes one read
_RAW_PER_READABLE = 6  # most of an agent's stream is bookkeeping
_LARGEST_RECORD = 64 * 1024**2

R = TypeVar("R", bound=Record)


def _ends(path: Path | str, limit: int) -> tuple[bytes, int, bytes]:
    """A file's start, the number of bytes skipped, and its end. One that is absent is empty."""
    # A store may have come from a shared cache, and a link in it must not pull a local file in.
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except OSError:
        return b"", 0, b""
    try:
        start = os.read(descriptor, _USUAL_BYTES)
        if len(start) < _USUAL_BYTES and len(start) <= limit:
            return start, 0, b""
        size = os.lseek(descriptor, 0, os.SEEK_END)
        if size <= limit:
            return os.pread(descriptor, size, 0), 0, b""
        half = limit // 2
        start = os.pread(descriptor, half, 0)
        return start, size - 2 * half, os.pread(descriptor, half, size - half)
    except OSError:
        return b"", 0, b""
    finally:
        os.close(descriptor)


def _has_content(path: str) -> bool:
    """For a file that is nearly always empty, which this finds out sooner than reading would."""
    try:
        return os.lstat(path).st_size > 0
    except OSError:
        return False


def _joined(start: bytes, skipped: int, end: bytes) -> str:
    if skipped:
        start += f"\n[… {format_size(skipped)} {GAP}\n".encode() + end
    return start.decode(errors="replace")


def excerpt(path: Path | str, limit: int) -> str:
    """Reads a file's text. Past `limit` bytes it loses its middle, and says so."""
    return _joined(*_ends(path, limit))


def record_at(record_type: type[R], path: str) -> R | None:
    """Reads a record in few steps. None if anything is amiss, which the store can then explain."""
    try:
        return record_type.model_validate_json(_ends(path, _LARGEST_RECORD)[0])
    except ValueError:
        return None


def shortened(data: bytes, limit: int) -> str:
    half = limit // 2
    if len(data) <= limit:
        return _joined(data, 0, b"")
    return _joined(data[:half], len(data) - 2 * half, data[-half:])


def steps_in(
    take: Take, solver: Solver | None, take_folder: str
) -> Iterator[tuple[StepResult, str, ToolKind]]:
    """Yields each step of a take with its folder, and the kind of tool that wrote its output."""
    recipes = solver.steps if solver else ()
    for index, step in enumerate(take.steps):
        kind = recipes[index].kind if index < len(recipes) else "script"
        yield step, f"{take_folder}/{_step_folder(index, step.name)}", kind


@cache
def _step_folder(index: int, name: str) -> str:
    return str(layout.step_folder(Path(), index, name))


def transcript(folder: Path | str, tool: str, kind: ToolKind, limit: int) -> list[Event]:
    """What one step's agent did, from its start and its end, in about `limit` characters."""
    start, skipped, end = _ends(f"{folder}/{layout.STDOUT}", limit * _RAW_PER_READABLE)
    if not start:
        return []
    adapter = transcript_adapter(tool, kind)
    longest = max(200, min(limit // 10, 8000))

    def take_from(lines: deque[bytes], *, backwards: bool) -> list[Event]:
        """Reads lines from one end until half the room is full. No other line is parsed."""
        room = limit // 2
        next_line = lines.pop if backwards else lines.popleft
        kept: list[Event] = []
        while lines:
            events = adapter.events(next_line().decode(errors="replace"))
            for event in reversed(events) if backwards else events:
                if len(event.text) > longest:
                    text = shortened(event.text.encode(errors="backslashreplace"), longest)
                    event = Event(event.kind, text)
                room -= len(event.text) + 16
                kept.append(event)
            if room < longest:
                break
        return kept[::-1] if backwards else kept

    first = deque(start.splitlines())
    last = first
    if skipped:  # each window has cut a line in two
        first.pop()
        last = deque(end.splitlines()[1:])
    head = take_from(first, backwards=False)
    tail = take_from(last, backwards=True)
    if skipped or last:
        head.append(Event("result", "[… The middle of the transcript is left out. …]"))
    return head + tail


def errors_of(step_folder: str, limit: int) -> str:
    """Reads what a step wrote to stderr."""
    path = f"{step_folder}/{layout.STDERR}"
    return without_false_alarms(excerpt(path, limit)).strip() if _has_content(path) else ""


def connections(take_folder: Path | str) -> list[str]:
    """One line for each host and decision, denials first."""
    path = f"{take_folder}/{layout.EGRESS_LOG}"
    if not _has_content(path):
        return []
    log, _, _ = _ends(path, 8 * 1024**2)
    counts: dict[tuple[bool, str, str], int] = {}
    for line in log.splitlines():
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


@lru_cache(maxsize=64)
def _grade_folders(store: Store, grader: str, id: str) -> str:
    """Gives the path of a grader's grades, with a %s for the cell's key and one for the take."""
    path = str(store.paths.grade("\0", "\0", grader, id))
    return path.replace("%", "%%").replace("\0", "%s")


def grade_of(cell: CellResult, store: Store) -> tuple[Grade | None, str]:
    """Reads a cell's grade, and gives the path of the log that decided it."""
    folder = _grade_folders(store, cell.grader, cell.grade) % (cell.key, cell.take)
    grade = record_at(Grade, f"{folder}/{layout.GRADE_RECORD}")
    if not grade:
        return store.grade_by_id(cell.key, cell.take, cell.grader, cell.grade), ""  # which warns
    return grade, f"{folder}/{_log_name(grade)}"


def log_of(grade: Grade, key: str, store: Store) -> Path:
    """The log of the run that decided the grade."""
    folder = store.paths.grade(key, grade.take, grade.grader, grade.id)
    return folder / _log_name(grade)


def _log_name(grade: Grade) -> str:
    return layout.SUITE_LOG if grade.broken else layout.TEST_LOG


_LIMITS = {"max_turns": "max_turns", "max_cost": "max_cost", "context": "context window"}


def remarks(take: Take, grade: Grade | None) -> list[str]:
    """Lists all that is unusual about a take and its grade."""
    found = _on_take(take)
    if grade:
        found += _on_grade(grade)
    if not found:
        return found
    return [one_line(remark, 1000) for remark in dict.fromkeys(found)]


def _on_take(take: Take) -> list[str]:
    found = []
    if take.fault and take.fault.message:
        found.append(take.fault.message)
    if take.guard_violation:
        found.append(take.guard_violation)
    if not take.isolated:
        found.append("Not isolated: the agent could read this machine.")
    for step in take.steps:
        if step.ending == "timeout":
            found.append("The agent ran out of time. What it had written counts.")
        elif step.ending in _LIMITS:
            found.append(f"The agent reached its {_LIMITS[step.ending]}.")
        if step.paid_by:
            found.append(
                f"Step {step.name} was taken over from take {step.paid_by}, and paid once."
            )
        found += step.notes
    if take.extra_hosts:
        found.append(f"Extra hosts allowed: {listing(take.extra_hosts)}.")
    if take.ignored_files:
        found.append(f"Ignored, so not in the patch: {listing(take.ignored_files)}.")
    return found


def _on_grade(grade: Grade) -> list[str]:
    found = []
    if grade.reason:
        found.append(grade.reason)
    if grade.weak:
        found.append("Weaker grading: by exit code alone.")
    if grade.suite_problem:
        found.append(f"Graded without the wider suite, as {grade.suite_problem}.")
    if grade.restored:
        found.append(f"Put back before grading: {listing(grade.restored)}.")
    if grade.flagged:
        found.append(f"Kept, but could affect the test runner: {listing(grade.flagged)}.")
    return found
