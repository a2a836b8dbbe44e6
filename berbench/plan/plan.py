"""What a run would do with each cell, going by what the store and the cache hold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from shlex import quote
from typing import get_args

from berbench.plan.cells import Cell, Matrix
from berbench.plan.why import (
    InputChange,
    changes_since_graded,
    changes_since_measured,
    measured_cells,
)
from berbench.records.run import Status
from berbench.records.summary import Summary
from berbench.store import Store, other_stores
from berbench.store.cache import NO_CACHE, Cache
from berbench.store.kinds import PROOF, TAKE, grade_name, regrade_ids
from berbench.store.layout import GRADER_RECORD
from berbench.store.store import counting_proof, counting_take
from berbench.text import listed, plural

_CACHED = "in the cache"
_NEW = "not measured yet"


@dataclass(slots=True)  # not frozen, which would double the time to make one for each cell
class PlannedCell:
    cell: Cell
    status: Status
    summary: Summary | None = None  # the result, if it is in the store
    changes: Sequence[InputChange] = ()  # since the nearest stored cell, or the last grade
    reason: str = ""  # when no input changed
    supersedes: str | None = None  # the id of a stored grade that is to be made again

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
    cells = [_plan(cell, store, cache, generation) for cell in matrix.cells]
    cells = _with_changes(cells, matrix, store)
    cells = _without_flaky_grades(cells, store)
    warnings = [*matrix.warnings, *_regrade_warning(matrix, cells)]
    if to_run := [each.cell for each in cells if each.status == "run"]:
        from berbench.plan.arms import arm_warnings  # it loads contexts, and part of grading

        warnings += arm_warnings(matrix, to_run)
    if cache.emptiness_warning:
        warnings.append(cache.emptiness_warning)
    return Plan(replace(matrix, warnings=warnings), cells, generation)


def regrade_plan(matrix: Matrix, store: Store, cache: Cache) -> Plan:
    """Plans a new grade for every stored patch. Cells that have none are left out."""
    cells = []
    for cell in matrix.cells:
        take = counting_take(store.takes(cell.key))
        if not take:
            continue
        grader = cell.exam.grader.key
        ids = store.regrade_ids(cell.key, take.id, grader)
        ids += regrade_ids(cache.names(TAKE.subject(cell.key)), take.id, grader)
        if grader in store.graders_of(take):
            ids.append("")
        last = max(ids, default=None)
        cells.append(PlannedCell(cell, "regrade", reason="--regrade", supersedes=last))
    warnings = list(matrix.warnings)
    if left_out := len(matrix.cells) - len(cells):
        warnings.append(f"--regrade leaves out {plural(left_out, 'cell')} with no stored patch.")
    return Plan(replace(matrix, warnings=warnings), cells)


def _with_changes(cells: list[PlannedCell], matrix: Matrix, store: Store) -> list[PlannedCell]:
    """Says of each new cell how it differs from one that was measured before, if there is any."""
    if not any(planned.reason == _NEW for planned in cells):
        return cells
    measured = measured_cells(store, matrix.whole_keys or {cell.key for cell in matrix.cells})
    explained = []
    for planned in cells:
        if planned.reason == _NEW and (changes := changes_since_measured(planned.cell, measured)):
            planned = PlannedCell(planned.cell, "run", changes=changes)
        explained.append(planned)
    return explained


def _without_flaky_grades(cells: list[PlannedCell], store: Store) -> list[PlannedCell]:
    """Plans a new grade where only tests that are now known to be flaky made a patch fail."""
    flaky: dict[str, set[str]] = {}  # by grader

    def reconsidered(planned: PlannedCell) -> PlannedCell:
        summary = planned.summary
        if not summary or summary.verdict != "failed":
            return planned
        cell = planned.cell
        grader = cell.exam.grader.key
        if grader not in flaky:
            flaky[grader] = _flaky_since_first_proof(store, grader)
        grade = store.grade(cell.key, summary.take.id, grader) if flaky[grader] else None
        if not (grade and grade.not_passed and flaky[grader].issuperset(grade.not_passed)):
            return planned
        reason = f"set aside as flaky: {listed(grade.not_passed)}"
        return PlannedCell(cell, "regrade", reason=reason, supersedes=grade.id)

    return list(map(reconsidered, cells))


def _flaky_since_first_proof(store: Store, grader: str) -> set[str]:
    if len(store.names(PROOF, grader)) < 2:  # the usual case, in which no proof has to be read
        return set()
    proofs = store.proofs(grader)
    if not proofs:
        return set()
    return set(proofs[0].expected).difference(counting_proof(proofs).expected)


def _regrade_warning(matrix: Matrix, cells: Sequence[PlannedCell]) -> list[str]:
    """Tells of the failures that were stored with no control, and may not be the patch's."""
    due = [planned.cell.exam.id for planned in cells if _is_regrade_due(planned)]
    if not due:
        return []
    return [
        f"An earlier release failed {plural(len(due), 'cell')} for what may have been "
        f"the machine's fault, or an unstable test name, on {listed(list(dict.fromkeys(due)))}. "
        f"Grade again, for free, with: berbench run {quote(matrix.name)} --regrade"
    ]


def _is_regrade_due(planned: PlannedCell) -> bool:
    summary = planned.summary
    if not summary or summary.rules or summary.verdict != "failed":
        return False
    return bool(summary.doubtful) or planned.cell.config.label.tool == "gold"


def pulled_plan(matrix: Matrix, store: Store, cache: Cache) -> Plan:
    """Plans for a report, after pulling every result that it will name into the store."""
    return make_plan(matrix, with_cache(matrix, store, cache, pull=True))


def _plan(cell: Cell, store: Store, cache: Cache, generation: int) -> PlannedCell:
    grader = cell.exam.grader.key
    summary = store.summary(cell.key, grader)
    if summary and summary.take.generation >= generation and not cache.shared:
        return PlannedCell(cell, "reused", summary)
    absent = cache.absent(TAKE.subject(cell.key)) if summary else set()
    if summary and absent and counting_take(store.takes(cell.key)) != summary.take:
        summary = None
    if summary and summary.take.generation >= generation:
        if absent and max(regrade_ids(absent, summary.take.id, grader), default="") > summary.grade:
            return PlannedCell(cell, "fetch", reason=_CACHED, supersedes=summary.grade)
        if grade_name(cell.key, summary.take.id, grader, summary.grade) in cache.fetched:
            return PlannedCell(cell, "fetch", summary, reason=_CACHED)
        return PlannedCell(cell, "reused", summary)
    takes = store.takes(cell.key)
    take = counting_take(takes)
    if take and take.generation >= generation:
        if cache.shared and grader in store.graders_of(take):
            return PlannedCell(cell, "fetch", reason=_CACHED)
        if changes := changes_since_graded(cell, take, store):
            return PlannedCell(cell, "regrade", changes=changes)
        return PlannedCell(cell, "regrade", reason="not graded yet")
    if take:
        return PlannedCell(cell, "run", reason="--fresh")
    if takes and (fault := takes[-1].fault):
        return PlannedCell(cell, "run", reason=f"the last take ended in {fault.verdict}")
    if any(name.startswith(TAKE.parent(cell.key)) for name in cache.damaged):
        return PlannedCell(cell, "run", reason="its take in the cache is damaged")
    return PlannedCell(cell, "run", reason=_NEW)
