"""One experiment's part in a run: which of its cells to ask for, its record and its report."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from berbench.config.challenge import Challenge
from berbench.engine.engine import Engine
from berbench.engine.executor import failure
from berbench.engine.outcome import Outcome, run_record, stored_result
from berbench.jobs.solve import Job
from berbench.plan.cells import Cell
from berbench.plan.plan import Plan, PlannedCell, make_plan, with_cache
from berbench.records.base import now
from berbench.records.run import Run, Skipped
from berbench.records.summary import Summary
from berbench.report import artifacts
from berbench.report.build import report_of_plan
from berbench.report.model import Report

log = logging.getLogger(__name__)

Selection = Callable[[Plan, Callable[[Cell], Summary | None]], Iterator[Sequence[PlannedCell]]]
"""Yields the cells to measure next. When it is resumed they have been tried, and the function
that it was given tells their results."""


def everything(plan: Plan, result: Callable[[Cell], Summary | None]) -> Iterator[list[PlannedCell]]:
    """Selects all of the plan's cells at once."""
    yield list(plan.cells)


class ExperimentRun:
    """`only` names the challenges that the plan was narrowed to."""

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        *,
        only: Sequence[str] = (),
        extra_hosts: tuple[str, ...] = (),
        selection: Selection = everything,
    ) -> None:
        self.plan = plan
        self.task = ""  # the name of the task that carries it out, once a graph has one
        self.record: Run | None = None
        self.last_report: Report | None = None
        self.is_report_stale = False
        self._engine = engine
        self._planned = {planned.cell: planned for planned in plan.cells}
        self._only = only
        self._extra_hosts = extra_hosts
        self._selection = selection
        self._started_at = now()
        self._skipped: dict[str, Skipped] = {}
        self._asked_for = False

    def job(self, planned: PlannedCell) -> Job:
        # A take that was to be fetched may turn out to be damaged.
        may_spend = planned.status in ("run", "fetch")
        return Job(
            planned.cell,
            self.plan.generation,
            self._extra_hosts,
            may_spend=may_spend,
            supersedes=planned.supersedes,
        )

    def _result(self, cell: Cell) -> Summary | None:
        return stored_result(self.job(self._planned[cell]), self._engine.store)

    def selected(self) -> Iterator[list[PlannedCell]]:
        """The selection's rounds, without the cells that have a result."""
        self._asked_for = True
        cache = self._engine.cache
        cache.push(self.plan.matrix.subjects)  # what could not go up before, or others pay for it
        cache.pull(self.plan.matrix.subjects)
        for cells in self._selection(self.plan, self._result):
            if self._engine.stop.is_set():
                return
            if pending := [p for p in cells if not (p.summary or self._result(p.cell))]:
                yield pending

    def having_proofs(
        self, cells: Sequence[PlannedCell], challenges: Mapping[str, Challenge]
    ) -> list[PlannedCell]:
        """Those of the cells whose challenge has validated. The others get their outcome here."""
        engine = self._engine
        errors = {}
        for exam in dict.fromkeys(planned.cell.exam for planned in cells):
            error = engine.why_not_valid(exam)
            if not error and not challenges[exam.id].file.opted_in:
                challenges[exam.id].record_validation(True, True, exam.grader.key)
            if error and not engine.stop.is_set() and exam.id not in self._skipped:
                log.warning("Challenge %s is skipped, as it does not validate: %s", exam.id, error)
                reason = "validation failed: " + error.message.partition("\n")[0]
                self._skipped[exam.id] = Skipped(challenge=exam.id, reason=reason)
            errors[exam] = error
        for planned in cells:
            if error := errors[planned.cell.exam]:
                message = f"The challenge did not validate: {error.message}"
                outcome = failure(self.job(planned), error)
                engine.outcomes[planned.cell] = replace(outcome, message=message)
        return [planned for planned in cells if not errors[planned.cell.exam]]

    def finish(self) -> None:
        """Stores the run's record, once. Cells that were selected one by one make a run too."""
        engine = self._engine
        plan = self.plan
        if not self._asked_for:
            plan = replace(plan, cells=[p for p in plan.cells if p.cell in engine.outcomes])
        if self.record or not (self._asked_for or plan.cells):
            return
        engine.cache.flush(plan.matrix.subjects)
        outcomes = {p.cell: self._outcome(p) for p in plan.cells if not p.summary}
        self.record = run_record(
            plan,
            outcomes,
            self._started_at,
            skipped=list(self._skipped.values()),
            interrupted=engine.stop.is_set(),
        )
        engine.store.add_run(self.record)
        self.is_report_stale = self.last_report is not None

    def _outcome(self, planned: PlannedCell) -> Outcome:
        if outcome := self._engine.outcomes.get(planned.cell):
            return outcome
        if summary := self._result(planned.cell):  # fetched, or another task's work
            return Outcome("fetch" if planned.status == "fetch" else "reused", summary)
        if self._engine.stop.is_set():
            return Outcome(planned.status, error="interrupted", message="It did not start.")
        return Outcome(planned.status)

    @property
    def unmeasured(self) -> int:
        return sum(not cell.take for cell in self.record.cells) if self.record else 0

    def report(self) -> None:
        """Writes report.json from the store and the cache. It starts no agent."""
        engine = self._engine
        matrix = self.plan.matrix
        known = with_cache(matrix, engine.store, engine.cache, pull=True)
        plan = make_plan(matrix, known, self.plan.generation)
        report = report_of_plan(plan, engine.store, engine.ledger.rates, self._only)
        self.last_report = report
        self.is_report_stale = False
        path = artifacts.write(report, engine.store, "json")
        engine.progress.send("report", f"Wrote {path}", matrix.name, report=report)
