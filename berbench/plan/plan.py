"""What a run would do with each cell, going by what the store holds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from berbench.plan.cells import Cell, Matrix
from berbench.plan.why import Change, Explainer
from berbench.records.run import Status
from berbench.records.summary import Summary
from berbench.store import Store
from berbench.store.store import counting_take


@dataclass(frozen=True, slots=True)
class PlannedCell:
    cell: Cell
    status: Status
    summary: Summary | None = None  # the result that is reused
    changes: Sequence[Change] = ()  # since the nearest stored cell, or the last grade
    reason: str = ""  # when no input changed

    @property
    def why(self) -> list[str]:
        return [self.reason] if self.reason else [change.brief for change in self.changes]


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


def make_plan(matrix: Matrix, store: Store, generation: int = 0) -> Plan:
    explainer = Explainer(store, {cell.key for cell in matrix.cells})
    return Plan(matrix, [_plan(c, store, explainer, generation) for c in matrix.cells], generation)


def _plan(cell: Cell, store: Store, explainer: Explainer, generation: int) -> PlannedCell:
    summary = store.summary(cell.key, cell.exam.grader.key)
    if summary and summary.take.generation >= generation:
        return PlannedCell(cell, "reused", summary)
    takes = store.takes(cell.key)
    take = counting_take(takes)
    if take and take.generation >= generation:
        changes = explainer.regrade(cell, take)
        return PlannedCell(cell, "regrade", None, changes, "" if changes else "not graded yet")
    if take:
        return PlannedCell(cell, "run", reason="--fresh")
    if takes and (fault := takes[-1].fault):
        return PlannedCell(cell, "run", reason=f"the last take ended in {fault.verdict}")
    changes = explainer.rerun(cell)
    return PlannedCell(cell, "run", None, changes, "" if changes else "not measured yet")
