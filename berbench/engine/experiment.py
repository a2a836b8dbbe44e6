"""One experiment's part in a run: which of its cells to ask for, its record and its report."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from berbench.config.challenge import Challenge
from berbench.engine.engine import Engine
from berbench.engine.executor import failure
from berbench.engine.outcome import CellOutcome, run_record, stored_result
from berbench.jobs.solve import Job
from berbench.jobs.validate import Validation
from berbench.plan.cells import Cell
from berbench.plan.exam import Exam
from berbench.plan.plan import Plan, PlannedCell, make_plan, with_cache
from berbench.quality.stored import unassessed
from berbench.records.base import now
from berbench.records.run import Run, Skipped
from berbench.records.summary import Summary
from berbench.records.take import Take
from berbench.report import artifacts, details, racing
from berbench.report.build import report_of_plan
from berbench.report.model import Report
from berbench.stats.race import Race
from berbench.text import plural

log = logging.getLogger(__name__)

Selection = Callable[[Plan, Callable[[Cell], Summary | None]], Iterator[Sequence[PlannedCell]]]
"""Yields the cells to measure next. When it is resumed they have been tried, and the function
that it was given tells their results."""


def everything(plan: Plan, result: Callable[[Cell], Summary | None]) -> Iterator[list[PlannedCell]]:
    """Selects all of the plan's cells at once."""
    yield racing.in_seeded_order(plan)


class ExperimentRun:
    """Selects a plan's cells round by round, and then records and reports what became of them.

    `only` names the challenges that the plan was narrowed to. Without a `selection`, it races if
    the plan's matrix does, and otherwise selects everything.
    """

    def __init__(
        self,
        engine: Engine,
        plan: Plan,
        *,
        only: Sequence[str] = (),
        extra_hosts: tuple[str, ...] = (),
        selection: Selection | None = None,
    ) -> None:
        self.plan = plan
        self.task = ""  # the name of the task that carries it out, once a graph has one
        self.record: Run | None = None
        self.race: Race | None = None  # once it has begun
        self.last_report: Report | None = None
        self.is_report_stale = False
        self._engine = engine
        self._planned = {planned.cell: planned for planned in plan.cells}
        self._only = only
        self._extra_hosts = extra_hosts
        self._selection = selection
        self._started_at = now()
        self._skipped: dict[str, Skipped] = {}
        self._invalid: dict[str, str] = {}  # the challenges that leave a race, with the reasons
        self._selected: set[Cell] = set()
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
        planned = self._planned[cell]
        return planned.summary or stored_result(self.job(planned), self._engine.store)

    def selected(self) -> Iterator[list[PlannedCell]]:
        """The selection's rounds, without the cells that have a result."""
        self._asked_for = True
        cache = self._engine.cache
        cache.push(self.plan.matrix.subjects)  # what could not go up before, or others pay for it
        cache.pull(self.plan.matrix.subjects)
        selection = self._selection or self._own_selection()
        for cells in selection(self.plan, self._result):
            self._selected.update(planned.cell for planned in cells)
            if self._engine.stop.is_set():
                return
            if pending := self._pending(cells):
                self._announce_rung()
                yield pending

    def _own_selection(self) -> Selection:
        self.race = racing.race_of(self.plan.matrix)
        if not self.race:
            return everything
        self._invalid = racing.invalid_challenges(self.plan, self._engine.store)
        rates = self._engine.ledger.rates
        return partial(racing.rounds, self.race, rates=rates, invalid=self._invalid)

    def _pending(self, cells: Sequence[PlannedCell]) -> list[PlannedCell]:
        lacking = (planned for planned in cells if not self._result(planned.cell))
        return [planned for planned in lacking if planned.cell.exam.id not in self._invalid]

    def _announce_rung(self) -> None:
        race = self.race
        if race and race.provisional:
            size = min(size for size in race.rungs if size > max(race.rates, default=0))
            alive = f"{len(race.alive)} of {plural(len(race.configs), 'config')}"
            log.info("Race: %s still in, until challenge %d of %d", alive, size, len(race.order))

    def to_check(self, cells: Sequence[PlannedCell]) -> list[Cell]:
        """The cells whose agents must be able to start before this round may spend."""
        if self.race:  # a config whose first rungs are stored may need its key for a later one
            cells = self._pending(racing.within_reach(self.race, self.plan, self._selected))
        return [planned.cell for planned in cells if planned.status == "run"]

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
        if self.race:
            self._leave_race([exam.id for exam in errors])
        for planned in cells:
            if error := errors[planned.cell.exam]:
                message = f"The challenge did not validate: {error.message}"
                outcome = failure(self.job(planned), error)
                engine.outcomes[planned.cell] = replace(outcome, message=message)
        return [planned for planned in cells if not errors[planned.cell.exam]]

    def _leave_race(self, tried: Sequence[str]) -> None:
        """Takes out those of a round's challenges that did not validate.

        If none could even be tried, the machine may be at fault: they stay, and the race halts.
        """
        if any(isinstance(self._engine.validations[id], Validation) for id in tried):
            self._invalid |= {id: self._skipped[id].reason for id in tried if id in self._skipped}

    def finish(self) -> None:
        """Stores the run's record, once. Cells that were selected one by one make a run too."""
        engine = self._engine
        if self.record:
            return
        plan = replace(self.plan, cells=self._recorded_cells())
        if not (self._asked_for or plan.cells):
            return
        engine.cache.flush(plan.matrix.subjects)
        outcomes = {p.cell: self._outcome(p) for p in plan.cells if not p.summary}
        earlier = racing.left_out(self.race, self._invalid) if self.race else []
        self.record = run_record(
            plan,
            outcomes,
            self._started_at,
            skipped=list(dict.fromkeys([*earlier, *self._skipped.values()])),
            interrupted=engine.stop.is_set(),
            race=self.race,
        )
        engine.store.add_run(self.record)
        self.is_report_stale = self.last_report is not None

    def _recorded_cells(self) -> Sequence[PlannedCell]:
        """The cells for the run's record. What a race did not need is left out, as no error."""
        cells = self.plan.cells
        if not self._asked_for:
            return [planned for planned in cells if planned.cell in self._engine.outcomes]
        if not self.race:
            return cells
        dropped = set(self.race.dropped)

        def is_kept(cell: Cell) -> bool:
            outcome = self._engine.outcomes.get(cell)
            was_paid_for = bool(outcome and outcome.made)
            return cell.exam.id not in dropped or was_paid_for or bool(self._result(cell))

        return [p for p in cells if p.cell in self._selected and is_kept(p.cell)]

    def unassessed(self) -> dict[Exam, list[Take]]:
        """The run's graded takes whose quality is not known, be they new or old."""
        engine = self._engine
        cells = (planned.cell for planned in self._recorded_cells())
        results = ((cell.exam, self._result(cell)) for cell in cells)
        return unassessed(engine.store, engine.project.settings, results)

    def _outcome(self, planned: PlannedCell) -> CellOutcome:
        if outcome := self._engine.outcomes.get(planned.cell):
            return outcome
        if summary := self._result(planned.cell):  # fetched, or another task's work
            return CellOutcome("fetch" if planned.status == "fetch" else "reused", summary)
        if self._engine.stop.is_set():
            return CellOutcome(planned.status, error="interrupted", message="It did not start.")
        return CellOutcome(planned.status)

    @property
    def unmeasured(self) -> int:
        return len(self.record.unmeasured) if self.record else 0

    @property
    def broken(self) -> dict[str, str]:
        """The challenges that `gold` fails or `noop` passes, and which of the two."""
        return racing.broken_among(self.plan.cells, self._result)

    def report(self) -> None:
        """Writes report.json from the store and the cache. It starts no agent."""
        engine = self._engine
        matrix = self.plan.matrix
        if not self._asked_for:  # as under `berbench report`, the latest run says if it raced
            matrix = replace(matrix, race=None)
        known = with_cache(matrix, engine.store, engine.cache, pull=True)
        plan = make_plan(matrix, known, self.plan.generation)
        report = report_of_plan(plan, engine.store, engine.ledger.rates, self._only)
        report = details.complete(report, engine.project, engine.store)
        self.last_report = report
        self.is_report_stale = False
        path = artifacts.write(report, engine.store, "json")
        engine.progress.send("report", f"Wrote {path}", matrix.name, report=report)
