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


@dataclass(frozen=True, slots=True)
class Square:
    shade: str  # all, most, some, none, error or missing
    text: str
    meaning: str


@dataclass(frozen=True)
class GridRow:
    challenge: str
    ranked: bool
    telling: bool  # the configs, controls apart, do not all fare alike
    squares: Sequence[Square]
    packed: str


@dataclass(frozen=True)
class Grid:
    configs: Sequence[str]
    rows: Sequence[GridRow]


def grid_of(report: Report, store: Store) -> Grid:
    configs = list(dict.fromkeys([*(row.config for row in report.leaderboard), *report.configs]))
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
        rivals = (
            s for s, c in zip(squares, configs, strict=True) if report.configs[c] != "control"
        )
        telling = len({square.shade for square in rivals} - {"error", "missing"}) > 1
        packed = _packed(cells, report.references.get(challenge), store, room)
        rows.append(GridRow(challenge, challenge in ranked, telling, squares, packed))
    return Grid(configs, rows)


def _square(attempts: Sequence[_Attempt]) -> Square:
    verdicts = [cell.verdict for cell in attempts if isinstance(cell, CellResult)]
    if not verdicts:
        if any(isinstance(cell, MissingCell) and cell.error for cell in attempts):
            return Square("error", "!", "error")
        return Square("missing", "·", "not measured")
    passed, made = verdicts.count("passed"), len(verdicts)
    shade = (
        "all" if passed == made else "most" if 2 * passed > made else "some" if passed else "none"
    )
    text = f"{passed}/{made}" if len(attempts) > 1 else "✓" if passed else "✗"
    return Square(shade, text, f"{passed} of {made} passed")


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
    take, grade = store.take(cell.key, cell.take) if cell.take else None, None
    if isinstance(cell, MissingCell):
        shown |= {"verdict": cell.error or "not measured", "command": cell.command}
        shown["remarks"] = [evidence.shortened(cell.message.encode(), room)] if cell.message else []
    else:
        steps = step_table(cell.steps)
        shown |= {"verdict": cell.verdict, "steps": [steps.header, *steps.rows]}
        if grade := store.grade(cell.key, cell.take, cell.grader):
            log = store.paths.grade(cell.key, cell.take, cell.grader) / layout.TEST_LOG
            shown["log"] = evidence.excerpt(log, room // 4)
            failing = evidence.capped(grade.not_passed, max(5, room // 2000))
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
        kind, share = (
            recipe.solver.steps[index].kind if recipe else "script",
            room // len(take.steps),
        )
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
