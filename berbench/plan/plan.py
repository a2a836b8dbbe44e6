"""What a run would do with each cell, going by what the store and the cache hold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from berbench.plan.cells import Cell, Matrix
from berbench.plan.why import Change, Explainer
from berbench.records.run import Status
from berbench.records.summary import Summary
from berbench.store import Store
from berbench.store.cache import NO_CACHE, Cache
from berbench.store.store import counting_take

_CACHED = "in the cache"


@dataclass(frozen=True, slots=True)
class PlannedCell:
    cell: Cell
    status: Status
    summary: Summary | None = None  # the result, if it is in the store
    changes: Sequence[Change] = ()  # since the nearest stored cell, or the last grade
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
    """What to plan from. It has the matrix's cached cells: pulled, or else only looked at."""
    if not cache.shared:
        return store
    from berbench.store.preview import Preview
    from berbench.store.shared_cache import SharedCache

    assert isinstance(cache, SharedCache)
    preview = Preview(cache, {cell.key for cell in matrix.cells})
    if pull:
        cache.pull(matrix.subjects)
    else:
        preview.look_ahead()
    return preview


def make_plan(matrix: Matrix, store: Store, generation: int = 0, cache: Cache = NO_CACHE) -> Plan:
    """With a cache, `store` is what `with_cache` gave."""
    explainer = Explainer(store, matrix.whole_keys or {cell.key for cell in matrix.cells})
    cells = [_plan(cell, store, explainer, generation, cache) for cell in matrix.cells]
    return Plan(matrix, cells, generation)


def pulled_plan(matrix: Matrix, store: Store, cache: Cache) -> Plan:
    """For a report: every result that it names is in the store."""
    return make_plan(matrix, with_cache(matrix, store, cache, pull=True))


def _plan(
    cell: Cell, store: Store, explainer: Explainer, generation: int, cache: Cache
) -> PlannedCell:
    grader, subject = cell.exam.grader.key, cell.subjects[0]
    summary = store.summary(cell.key, grader)
    if summary and cache.absent(subject):
        summary = summary if counting_take(store.takes(cell.key)) == summary.take else None
    if summary and summary.take.generation >= generation:
        if f"{subject}/grades/{summary.take.id}-{grader}" in cache.fetched:
            return PlannedCell(cell, "fetch", summary, reason=_CACHED)
        return PlannedCell(cell, "reused", summary)
    takes = store.takes(cell.key)
    take = counting_take(takes)
    if take and take.generation >= generation:
        if grader in store.graders_of(take):
            return PlannedCell(cell, "fetch", reason=_CACHED)
        changes = explainer.regrade(cell, take)
        return PlannedCell(cell, "regrade", None, changes, "" if changes else "not graded yet")
    if take:
        return PlannedCell(cell, "run", reason="--fresh")
    if takes and (fault := takes[-1].fault):
        return PlannedCell(cell, "run", reason=f"the last take ended in {fault.verdict}")
    if any(name.startswith(f"{subject}/takes/") for name in cache.damaged):
        return PlannedCell(cell, "run", reason="its take in the cache is damaged")
    changes = explainer.rerun(cell)
    return PlannedCell(cell, "run", None, changes, "" if changes else "not measured yet")
