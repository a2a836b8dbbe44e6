"""The challenge × config grid, and the evidence that opens from its squares.

The evidence is packed by challenge, and the page unpacks a challenge when it is first opened.
So a report of thousands of cells loads as fast as its grid does.
"""

import base64
import gzip
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from berbench.records.recipe import Recipe
from berbench.records.take import Take
from berbench.report import evidence
from berbench.report.model import CellResult, MissingCell, Report
from berbench.report.sections import step_table
from berbench.report.wording import one_line
from berbench.store import Store, layout

# Characters of evidence for the whole page, before packing, and the bounds on one cell's share.
_PAGE_ROOM = 120_000_000
_LEAST_ROOM, _MOST_ROOM = 2_000, 600_000

_Attempt = CellResult | MissingCell
# Its shade (all, most, some, none, error or missing), its text, and its meaning in words.
_Square = tuple[str, str, str]


@dataclass(frozen=True)
class GridRow:
    challenge: str
    ranked: bool
    telling: bool  # the configs, controls apart, do not all fare alike
    squares: Sequence[_Square]
    packed: str


def grid_columns(report: Report) -> list[str]:
    """The configs by rank, and then those that are not measured."""
    return list(dict.fromkeys([*(row.config for row in report.leaderboard), *report.configs]))


def grid_rows(report: Report, store: Store) -> list[GridRow]:
    configs = grid_columns(report)
    every: list[_Attempt] = [*report.cells, *report.missing]
    attempts: dict[tuple[str, str], list[_Attempt]] = defaultdict(list)
    for cell in sorted(every, key=attrgetter("attempt")):
        attempts[cell.challenge, cell.config].append(cell)
    room = max(_LEAST_ROOM, min(_PAGE_ROOM // max(1, len(every)), _MOST_ROOM))
    ranked = set(report.ranked_challenges)
    rows = []
    for challenge in (*report.ranked_challenges, *report.unranked_challenges):
        cells = [attempts[challenge, config] for config in configs]
        squares = [_square(each) for each in cells]
        shades = {
            shade
            for (shade, _, _), config in zip(squares, configs, strict=True)
            if report.configs[config] != "control"
        }
        rows.append(
            GridRow(
                challenge=challenge,
                ranked=challenge in ranked,
                telling=len(shades - {"error", "missing"}) > 1,
                squares=squares,
                packed=_packed(cells, report.references.get(challenge), store, room=room),
            )
        )
    return rows


def _square(attempts: Sequence[_Attempt]) -> _Square:
    verdicts = [cell.verdict for cell in attempts if isinstance(cell, CellResult)]
    if not verdicts:
        if attempts and all(isinstance(cell, MissingCell) and cell.stopped for cell in attempts):
            return "missing", "·", "not needed by the race"
        if any(isinstance(cell, MissingCell) and cell.error for cell in attempts):
            return "error", "!", "error"
        return "missing", "·", "not measured"
    passed = verdicts.count("passed")
    made = len(verdicts)
    text = f"{passed}/{made}"
    if len(attempts) == 1:
        text = "✓" if passed else "✗"
    return _shade(passed, made), text, f"{passed} of {made} passed"


def _shade(passed: int, made: int) -> str:
    if passed == made:
        return "all"
    if 2 * passed > made:
        return "most"
    return "some" if passed else "none"


def _packed(
    cells: Sequence[Sequence[_Attempt]], reference: bytes | None, store: Store, room: int
) -> str:
    # One config's attempts differ in nothing that is shown from a recipe.
    recipes = [next(filter(None, (store.recipe(c.key) for c in each)), None) for each in cells]
    prompt = next((recipe.problem.prompt for recipe in recipes if recipe), "")
    content = {
        "prompt": evidence.shortened(prompt.encode(errors="backslashreplace"), 4 * room),
        "reference": None if reference is None else evidence.shortened(reference, 4 * room),
        "squares": [
            [_attempt(cell, recipe, store, room) for cell in each]
            for each, recipe in zip(cells, recipes, strict=True)
        ],
    }
    data = json.dumps(content, separators=(",", ":")).encode()
    return base64.b64encode(gzip.compress(data, compresslevel=5, mtime=0)).decode()


def _attempt(
    cell: _Attempt, recipe: Recipe | None, store: Store, room: int
) -> Mapping[str, object]:
    """As page.js reads it. Every text here is set as text there, never as markup."""
    shown: dict[str, object] = {"number": cell.attempt, "key": cell.key}
    take = store.take(cell.key, cell.take) if cell.take else None
    grade = None
    if isinstance(cell, MissingCell):
        shown |= {"verdict": cell.error or "not measured", "command": cell.command}
        shown["remarks"] = [evidence.shortened(cell.message.encode(), room)] if cell.message else []
    else:
        steps = step_table(cell.steps)
        shown |= {"verdict": cell.verdict, "steps": [steps.header, *steps.rows]}
        if grade := store.grade_by_id(cell.key, cell.take, cell.grader, cell.grade):
            log = evidence.log_of(grade, cell.key, store)
            shown["log"] = evidence.excerpt(log, room // 4)
            failing = evidence.capped(evidence.failing_tests(grade), max(5, room // 2000))
            shown["failing"] = [one_line(name) for name in failing]
    if take:
        folder = store.paths.take(take.key, take.id)
        shown["remarks"] = evidence.remarks(take, grade)
        shown["patch"] = evidence.excerpt(folder / layout.PATCH, room // 4)
        shown["egress"] = evidence.connections(folder)
        shown["transcripts"] = _transcripts(take, recipe, store, room // 2)
    return shown


def _transcripts(take: Take, recipe: Recipe | None, store: Store, room: int) -> list[object]:
    found: list[object] = []
    for index, step in enumerate(take.steps):
        folder = layout.step_folder(store.paths.take(take.key, take.id), index, step.name)
        kind = recipe.solver.steps[index].kind if recipe else "script"
        share = room // len(take.steps)
        events = evidence.transcript(folder, step.tool, kind, share)
        # Plain output comes a line at a time, and reads better as one block.
        blocks = [
            (what, "\n".join(event.text for event in run))
            for what, run in groupby(events, attrgetter("kind"))
        ]
        if errors := evidence.excerpt(folder / layout.STDERR, share // 8).strip():
            blocks.append(("stderr", errors))
        found.append({"step": step.name, "events": blocks})
    return found
