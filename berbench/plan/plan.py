"""What a run would do with each cell, going by what the store and the cache hold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from berbench.plan.cells import Cell, Matrix
from berbench.plan.why import Explainer, InputChange
from berbench.records.run import Status
from berbench.records.summary import Summary
from berbench.store import Store, other_stores
from berbench.store.cache import NO_CACHE, Cache
from berbench.store.kinds import GRADE, PROOF, TAKE
from berbench.store.layout import GRADER_RECORD
from berbench.store.store import counting_take

_CACHED = "in the cache"


@dataclass(frozen=True, slots=True)
class PlannedCell:
    cell: Cell
    status: Status
    summary: Summary | None = None  # the result, if it is in the store
    changes: Sequence[InputChange] = ()  # since the nearest stored cell, or the last grade
    reason: str = ""  # when no input changed

    @property
    def why(self) -> list[str]:
        return [self.reason] if self.reason else [change.brief for change in self.changes]

    @property
    def why_in_full(self) -> str:
        return self.reason or "; ".join(map(str, self.changes))


@dataclass(frozen=True)
class Plan:
    matrix: Matrix
    cells: Sequence[PlannedCell]
    generation: int = 0  # a take of a lower one does not do

    @property
    def counts(self) -> dict[str, int]:
        counted = Counter(planned.status for planned in self.cells)
        return {"total": len(self.cells)} | {status: counted[status] for status in get_args(Status)}

    def having(self, *statuses: Status) -> list[Cell]:
        return [planned.cell for planned in self.cells if planned.status in statuses]


def with_cache(matrix: Matrix, store: Store, cache: Cache, pull: bool) -> Store:
    """Returns the store to plan from, with the matrix's results from wherever else they are.

    Those in the user's other stores are copied. Those in the cache are pulled, or only looked at.
    """
    other_stores.merge(store, matrix.earlier_stores)
    other_stores.find_missing(store, {cell.key: cell.exam.grader.key for cell in matrix.cells})
    if not cache.shared:
        return store
    from berbench.store.preview import Preview
    from berbench.store.shared_cache import SharedCache

    assert isinstance(cache, SharedCache)
    preview = Preview(cache, {cell.key for cell in matrix.cells})
    if pull:
        cache.pull(matrix.subjects)
        mend_recipes(matrix, store, cache)
    else:
        preview.look_ahead()
    return preview


def mend_recipes(matrix: Matrix, store: Store, cache: Cache) -> None:
    """Rewrites any damaged recipe that would keep one of the matrix's results out of the cache."""
    for cell in matrix.cells:
        if set(store.names(TAKE, cell.key)) - cache.names(TAKE.subject(cell.key)):
            store.mend(store.paths.recipe(cell.key), cell.recipe_json)
    for grader in (exam.grader for exam in matrix.exams):
        for name in set(store.names(PROOF, grader.key)) - cache.names(PROOF.subject(grader.key)):
            store.mend(store.paths.root / name / GRADER_RECORD, grader.canonical)


def make_plan(matrix: Matrix, store: Store, generation: int = 0, cache: Cache = NO_CACHE) -> Plan:
    """Decides what each cell needs. `store` is what `with_cache` gave."""
    explainer = Explainer(store, matrix.whole_keys or {cell.key for cell in matrix.cells})
    cells = [
        _plan(cell, store, explainer, generation=generation, cache=cache) for cell in matrix.cells
    ]
    if cache.emptiness_warning:
        matrix = replace(matrix, warnings=[*matrix.warnings, cache.emptiness_warning])
    return Plan(matrix, cells, generation)


def pulled_plan(matrix: Matrix, store: Store, cache: Cache) -> Plan:
    """For a report: every result that it names is in the store."""
    return make_plan(matrix, with_cache(matrix, store, cache, pull=True))


def _plan(
    cell: Cell, store: Store, explainer: Explainer, generation: int, cache: Cache
) -> PlannedCell:
    grader = cell.exam.grader.key
    summary = store.summary(cell.key, grader)
    has_others = summary and cache.absent(TAKE.subject(cell.key))
    if summary and has_others and counting_take(store.takes(cell.key)) != summary.take:
        summary = None
    if summary and summary.take.generation >= generation:
        if GRADE.name(cell.key, f"{summary.take.id}-{grader}") in cache.fetched:
            return PlannedCell(cell, "fetch", summary, reason=_CACHED)
        return PlannedCell(cell, "reused", summary)
    takes = store.takes(cell.key)
    take = counting_take(takes)
    if take and take.generation >= generation:
        if cache.shared and grader in store.graders_of(take):
            return PlannedCell(cell, "fetch", reason=_CACHED)
        changes = explainer.regrade(cell, take)
        return PlannedCell(cell, "regrade", None, changes, "" if changes else "not graded yet")
    if take:
        return PlannedCell(cell, "run", reason="--fresh")
    if takes and (fault := takes[-1].fault):
        return PlannedCell(cell, "run", reason=f"the last take ended in {fault.verdict}")
    if any(name.startswith(TAKE.parent(cell.key)) for name in cache.damaged):
        return PlannedCell(cell, "run", reason="its take in the cache is damaged")
    changes = explainer.rerun(cell)
    return PlannedCell(cell, "run", None, changes, "" if changes else "not measured yet")
