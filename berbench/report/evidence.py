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

from berbench.agents.adapters import transcript_adapter
from berbench.agents.protocol import Event
from berbench.records.grade import Grade
from berbench.records.recipe import Solver, ToolKind
from berbench.records.take import EgressEvent, StepResult, Take
from berbench.report.model import CellResult
from berbench.report.wording import listing, one_line
from berbench.store import Store, disk, layout
from berbench.text import plural, printable
from berbench.units import format_size

GAP = "left out …]"

_USUAL_BYTES = 4096  # a smaller file takes one read
_RAW_PER_READABLE = 6  # most of an agent's stream is bookkeeping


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


def _joined(start: bytes, skipped: int, end: bytes) -> str:
    if skipped:
        start += f"\n[… {format_size(skipped)} {GAP}\n".encode() + end
    return start.decode(errors="replace")


def excerpt(path: Path | str, limit: int) -> str:
    """Reads a file's text. Past `limit` bytes it loses its middle, and says so."""
    return _joined(*_ends(path, limit))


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

    def take_from(lines: deque[bytes], order: int) -> list[Event]:
        """Reads lines from one end until half the room is full. No other line is parsed."""
        room = limit // 2
        kept: list[Event] = []
        while lines:
            line = lines.popleft() if order > 0 else lines.pop()
            for event in adapter.events(line.decode(errors="replace"))[::order]:
                if len(event.text) > longest:
                    text = shortened(event.text.encode(errors="backslashreplace"), longest)
                    event = Event(event.kind, text)
                room -= len(event.text) + 16
                kept.append(event)
            if room < longest:
                break
        return kept[::order]

    first = deque(start.splitlines())
    last = first
    if skipped:  # each window has cut a line in two
        first.pop()
        last = deque(end.splitlines()[1:])
    head = take_from(first, 1)
    tail = take_from(last, -1)
    if skipped or last:
        head.append(Event("result", "[… The middle of the transcript is left out. …]"))
    return head + tail


def connections(take_folder: Path | str) -> list[str]:
    """One line for each host and decision, denials first."""
    log = _ends(f"{take_folder}/{layout.EGRESS_LOG}", 8 * 1024**2)[0]
    if not log:
        return []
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
    try:
        grade = Grade.model_validate_json(disk.read(f"{folder}/{layout.GRADE_RECORD}"))
    except (OSError, ValueError):
        return store.grade_by_id(cell.key, cell.take, cell.grader, cell.grade), ""  # which warns
    return grade, f"{folder}/{layout.SUITE_LOG if grade.broken else layout.TEST_LOG}"


def log_of(grade: Grade, key: str, store: Store) -> Path:
    """The log of the run that decided the grade."""
    folder = store.paths.grade(key, grade.take, grade.grader, grade.id)
    return folder / (layout.SUITE_LOG if grade.broken else layout.TEST_LOG)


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
