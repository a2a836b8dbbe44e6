"""The rows of the challenge × config grid, and the evidence that opens from their squares.

The evidence is packed by challenge, and the page unpacks a challenge when it is first opened.
So a report of thousands of cells loads as fast as its grid does.
"""

import base64
import gzip
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from pathlib import Path

from berbench.records.recipe import Solver
from berbench.records.take import Take
from berbench.report import evidence, quality, squares, strengths
from berbench.report.assertion import LOG_BYTES, failing_assertion
from berbench.report.html.forked import map_forked
from berbench.report.model import CellResult, MissingCell, Report
from berbench.report.sections import step_table
from berbench.report.squares import Attempt, Square
from berbench.store import Store, layout

# Characters of evidence for the whole page, before packing, and the bounds on one cell's share.
_PAGE_ROOM = 120_000_000
_LEAST_ROOM = 2_000
_MOST_ROOM = 600_000
_WORTH_FORKING = 1_000  # cells

_Shown = dict[str, object]  # as page.js reads it, which sets every text as text, never as markup

_quality_in_words = lru_cache(maxsize=1024)(quality.of_cell)


@dataclass(frozen=True)
class GridRow:
    challenge: str
    caption: str
    remark: str
    tags: Sequence[str]  # what the page's filters look for
    squares: str  # markup, which holds no text of the user's
    packed: str


def grid_rows(report: Report, store: Store) -> list[GridRow]:
    configs = squares.columns(report)
    attempts = squares.attempts_by_square(report)
    count = len(report.cells) + len(report.missing)
    room = max(_LEAST_ROOM, min(_PAGE_ROOM // max(1, count), _MOST_ROOM))
    solvers = {label.name: solver for label, solver in report.definitions}
    stores: dict[str, Store] = {}
    for repository in report.repositories:
        stores |= dict.fromkeys(repository.challenges, Store(Path(repository.results)))
    groups = [set(group.challenges) for group in strengths.telling(report)]
    remarks = dict.fromkeys(report.unranked_challenges, "unranked")
    remarks |= dict.fromkeys(report.broken, "broken")

    def pack(challenge: str) -> str:
        own_store = stores.get(challenge, store)
        cells = [attempts[challenge, config] for config in configs]
        content = _task(report, challenge, cells, store=own_store, room=4 * room)
        content["squares"] = [
            [_attempt(cell, solvers.get(cell.config), own_store, room=room) for cell in each]
            for each in cells
        ]
        return _packed(content)

    challenges = (*report.ranked_challenges, *report.unranked_challenges)
    packs = map_forked(pack, challenges) if count >= _WORTH_FORKING else map(pack, challenges)
    rows = []
    for challenge, packed in zip(challenges, packs, strict=True):
        drawn = {config: squares.square_of(attempts[challenge, config]) for config in configs}
        member_of = (f"group-{n}" for n, group in enumerate(groups) if challenge in group)
        row = GridRow(
            challenge=challenge,
            caption=squares.caption(report, challenge),
            remark=remarks.get(challenge, ""),
            tags=[*_outcomes(report, drawn), *member_of],
            squares="".join(
                f'<td class="{shade}" aria-label="{meaning}">{text}</td>'
                for shade, text, meaning in drawn.values()
            ),
            packed=packed,
        )
        rows.append(row)
    return rows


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


def _packed(content: _Shown) -> str:
    data = json.dumps(content, separators=(",", ":"), check_circular=False).encode()
    return base64.b64encode(gzip.compress(data, compresslevel=2, mtime=0)).decode()


def _task(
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
        name: None if text is None else evidence.shortened(text, room)
        for name, text in texts.items()
    }


def _attempt(cell: Attempt, solver: Solver | None, store: Store, *, room: int) -> _Shown:
    shown: _Shown = {"number": cell.attempt, "key": cell.key}
    take = cell.record if isinstance(cell, CellResult) else None
    if not take and cell.take:
        take = store.take(cell.key, cell.take)
    grade = None
    if isinstance(cell, MissingCell):
        shown |= {"verdict": cell.error or "not measured", "command": cell.command}
        shown["remarks"] = [evidence.shortened(cell.message.encode(), room)] if cell.message else []
    else:
        steps = step_table(cell.steps)
        shown |= {"verdict": cell.verdict, "steps": [steps.header, *steps.rows]}
        if cell.quality and cell.verdict == "passed":
            shown["quality"] = _quality_in_words(cell.quality)
        grade, log = evidence.grade_of(cell, store)
        text = evidence.excerpt(log, room // 4)
        shown["log"] = text
        if grade and grade.verdict == "failed":
            failing = evidence.failing_tests(grade)
            if evidence.GAP in text:
                text = evidence.excerpt(log, LOG_BYTES)
            shown["assertion"] = failing_assertion(text, failing)[: room // 4]
            shown["failing"] = [n[:300] for n in evidence.capped(failing, max(5, room // 2000))]
    if take:
        folder = f"{store.paths.takes(take.key)}/{take.id}"
        shown["remarks"] = evidence.remarks(take, grade)
        shown["patch"] = evidence.excerpt(f"{folder}/{layout.PATCH}", room // 4)
        shown["egress"] = evidence.connections(folder)
        shown["transcripts"] = _transcripts(take, solver, folder, room=room // 2)
    return shown


def _transcripts(take: Take, solver: Solver | None, take_folder: str, *, room: int) -> list[_Shown]:
    found: list[_Shown] = []
    share = room // max(1, len(take.steps))
    for step, folder, kind in evidence.steps_in(take, solver, take_folder):
        events = evidence.transcript(folder, step.tool, kind, share)
        # Plain output comes a line at a time, and reads better as one block.
        blocks = [
            (what, "\n".join(event.text for event in run))
            for what, run in groupby(events, attrgetter("kind"))
        ]
        if errors := evidence.excerpt(f"{folder}/{layout.STDERR}", share // 8).strip():
            blocks.append(("stderr", errors))
        found.append({"step": step.name, "events": blocks})
    return found
