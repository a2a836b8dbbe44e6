"""The rows of the challenge × config grid, and the evidence that opens from their squares.

The evidence is packed by challenge, and the page unpacks a challenge when it is first opened.
So a report of thousands of cells loads as fast as its grid does.
"""

import base64
import gzip
import json
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from berbench.records.recipe import Solver
from berbench.records.take import Take
from berbench.report import evidence, quality, squares, strengths
from berbench.report.assertion import LOG_BYTES, failing_assertion
from berbench.report.html import forked
from berbench.report.html.markup import element, text
from berbench.report.model import CellResult, MissingCell, Report
from berbench.report.sections import STEP_HEADER, step_row
from berbench.report.squares import Attempt, Square
from berbench.store import Store, layout

# Characters of evidence for the whole page, before packing, and the bounds on one cell's share.
_PAGE_ROOM = 120_000_000
_LEAST_ROOM = 2_000
_MOST_ROOM = 600_000
_WORTH_FORKING = 1_000  # cells

_Shown = dict[str, object]  # as page.js reads it, which sets every text as text, never as markup

_KIND = attrgetter("kind")
_quality_in_words = lru_cache(maxsize=1024)(quality.of_cell)


def rows(report: Report) -> list[str]:
    """Gives the markup of each challenge's row. Its classes are what the filters look for."""
    configs = squares.columns(report)
    attempts = squares.attempts_by_square(report)
    groups = [set(group.challenges) for group in strengths.telling(report)]
    remarks = dict.fromkeys(report.unranked_challenges, "unranked")
    remarks |= dict.fromkeys(report.broken, "broken")
    found = []
    for challenge in (*report.ranked_challenges, *report.unranked_challenges):
        caption = squares.caption(report, challenge)
        words = [element("b", text(challenge)), text(caption)]
        if challenge in remarks:
            words.insert(1, element("small", f"({remarks[challenge]})"))
        head = element("th", " ".join(words), scope="row", title=caption)
        drawn = {config: squares.square_of(attempts[challenge, config]) for config in configs}
        cells = [_square(square) for square in drawn.values()]
        tags = _outcomes(report, drawn)
        tags += [f"group-{number}" for number, group in enumerate(groups) if challenge in group]
        found.append(element("tr", head, *cells, class_=" ".join(tags), data_name=challenge))
    return found


@lru_cache(maxsize=1024)
def _square(square: Square) -> str:
    shade, mark, meaning = square
    return element("td", text(mark), class_=shade, aria_label=meaning)


def packing(
    report: Report, store: Store, add_quality: Callable[[Iterable[CellResult]], None] | None
) -> AbstractContextManager[Callable[[], list[bytes]]]:
    """Begins to pack the evidence of each of the `rows`. The function that it gives ends that.

    `add_quality` is for a report that is not complete yet.
    """
    configs = squares.columns(report)
    attempts = squares.attempts_by_square(report)
    count = len(report.cells) + len(report.missing)
    room = max(_LEAST_ROOM, min(_PAGE_ROOM // max(1, count), _MOST_ROOM))
    solvers = {label.name: solver for label, solver in report.definitions}
    stores: dict[str, Store] = {}
    flags: dict[str, str] = {}
    for repository in report.repositories:
        flags |= dict.fromkeys(repository.challenges, f" --repo {shlex.quote(repository.path)}")
        stores |= dict.fromkeys(repository.challenges, Store(Path(repository.results)))

    def pack(challenge: str) -> bytes:
        own_store = stores.get(challenge, store)
        cells = [attempts[challenge, config] for config in configs]
        if add_quality:
            measured = (cell for each in cells for cell in each if isinstance(cell, CellResult))
            add_quality(cell for cell in measured if cell.verdict == "passed")
        content = _texts(report, challenge, cells, store=own_store, room=4 * room)
        content["stepHeader"] = STEP_HEADER
        content["flags"] = flags.get(challenge, "")  # of the command that shows a cell
        content["squares"] = [
            [_attempt(cell, solvers.get(cell.config), own_store, room=room) for cell in each]
            for each in cells
        ]
        return _packed(content)

    challenges = (*report.ranked_challenges, *report.unranked_challenges)
    return forked.mapping(pack, challenges, in_parallel=count >= _WORTH_FORKING)


def _outcomes(report: Report, drawn: Mapping[str, Square]) -> list[str]:
    shades = {square[0] for name, square in drawn.items() if report.configs[name] != "control"}
    verdicts = shades - {"error", "missing"}
    pick = report.recommendation.pick
    holds = {
        "differ": len(verdicts) > 1,
        "unsolved": verdicts == {"none"},
        "error": "error" in shades,
        "pick-failed": pick is not None and squares.has_failure(drawn[pick]),
    }
    return [tag for tag in holds if holds[tag]]


def _packed(content: _Shown) -> bytes:
    data = json.dumps(content, separators=(",", ":"), check_circular=False).encode()
    return base64.b64encode(gzip.compress(data, compresslevel=1, mtime=0))


def _texts(
    report: Report, challenge: str, cells: Sequence[Sequence[Attempt]], *, store: Store, room: int
) -> _Shown:
    prompt = report.prompts.get(challenge)
    if prompt is None:  # a run's report, which shows what the agents were given then
        recipes = (store.recipe(cell.key) for each in cells for cell in each)
        prompt = next((recipe.problem.prompt for recipe in recipes if recipe), "")
    texts = {
        "prompt": prompt.encode(errors="backslashreplace"),
        "reference": report.references.get(challenge),
        "tests": report.hidden_tests.get(challenge),
    }
    return {
        name: None if data is None else evidence.shortened(data, room)
        for name, data in texts.items()
    }


def _attempt(cell: Attempt, solver: Solver | None, store: Store, *, room: int) -> _Shown:
    if isinstance(cell, MissingCell):
        return _missing(cell, solver, store, room=room)
    grade, log_path = evidence.grade_of(cell, store)
    log = evidence.excerpt(log_path, room // 4)
    shown: _Shown = {
        "number": cell.attempt,
        "key": cell.key,
        "verdict": cell.verdict,
        "steps": list(map(step_row, cell.steps)),
        "log": log,
    }
    if cell.quality and cell.verdict == "passed":
        shown["quality"] = [*_quality_in_words(cell.quality), *cell.quality_notes]
    if grade and grade.verdict == "failed":
        failing = evidence.failing_tests(grade)
        names = evidence.capped(failing, max(5, room // 2000))
        shown["failing"] = [name[:300] for name in names]
        if evidence.GAP in log:
            log = evidence.excerpt(log_path, LOG_BYTES)
        if log:
            shown["assertion"] = failing_assertion(log, failing)[: room // 4]
    if take := cell.record or store.take(cell.key, cell.take):
        shown["remarks"] = evidence.remarks(take, grade)
        shown |= _work(take, solver, cell.path, room=room)
    return shown


def _missing(cell: MissingCell, solver: Solver | None, store: Store, *, room: int) -> _Shown:
    shown: _Shown = {
        "number": cell.attempt,
        "key": cell.key,
        "verdict": cell.error or "not measured",
        "command": cell.command,
    }
    if cell.take and (take := store.take(cell.key, cell.take)):
        shown["remarks"] = evidence.remarks(take, None)
        shown |= _work(take, solver, str(store.paths.take(take.key, take.id)), room=room)
    elif cell.message:
        shown["remarks"] = [evidence.shortened(cell.message.encode(), room)]
    return shown


def _work(take: Take, solver: Solver | None, take_folder: str, *, room: int) -> _Shown:
    """Reads what the agent left in its take's folder."""
    share = room // 2 // max(1, len(take.steps))
    transcripts = []
    for step, folder, kind in evidence.steps_in(take, solver, take_folder):
        events = evidence.transcript(folder, step.tool, kind, share)
        blocks = []
        # Plain output comes a line at a time, and reads better as one block.
        for what, run in groupby(events, _KIND):
            blocks.append((what, "\n".join([event.text for event in run])))
        if errors := evidence.errors_of(folder, share // 8):
            blocks.append(("stderr", errors))
        transcripts.append({"step": step.name, "events": blocks})
    return {
        "patch": evidence.excerpt(f"{take_folder}/{layout.PATCH}", room // 4),
        "egress": evidence.connections(take_folder),
        "transcripts": transcripts,
    }
