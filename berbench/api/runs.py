"""What a run gives back, and the run that has nothing to do, which loads no engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from berbench.api.plans import RunPlan, race_as_json
from berbench.engine.events import OnEvent, Progress
from berbench.engine.outcome import benchmark_error, run_record
from berbench.errors import BerbenchError
from berbench.models.ledger import Ledger, Total
from berbench.records.base import now
from berbench.records.run import Run
from berbench.report import racing
from berbench.report.broken import broken_in_plan
from berbench.report.build import report_of_plan
from berbench.report.model import Report
from berbench.stats.race import Race

if TYPE_CHECKING:
    from berbench.api.bench import Bench
    from berbench.engine.experiment import ExperimentRun

__all__ = ["RunResult"]


@dataclass(frozen=True)
class RunResult:
    """What `Bench.run` did."""

    plan: RunPlan
    """As it was before the run."""
    record: Run = field(repr=False)
    """The stored run, with each cell's status, take and error."""
    spent: Total
    """By this run, errors included."""
    budget: float | None
    race: Race | None
    """As the run left it, with its `pick`. None if the run was no race."""
    broken: Mapping[str, str]
    """The challenges that `gold` fails or `noop` passes, and which of the two."""
    _report: Callable[[], Report] = field(repr=False)

    @cached_property
    def leaderboard(self) -> Report:
        """The report after the run, less the sections that take time to work out."""
        return self._report()

    @cached_property
    def report(self) -> Report:
        """The whole report after the run."""
        from berbench.report.details import complete

        return complete(self.leaderboard, self.plan.project, self.plan.store)

    @property
    def interrupted(self) -> bool:
        return self.record.interrupted

    @property
    def unmeasured(self) -> int:
        """How many cells are left without a result. The same run tries only those again."""
        return len(self.record.unmeasured)

    def causes(self) -> list[tuple[int, str, str]]:
        """Why cells are unmeasured, the commonest first: how many, the error and its message."""
        unmeasured = self.record.unmeasured
        counts = Counter((cell.error, cell.message.partition("\n")[0]) for cell in unmeasured)
        return [(count, error, message) for (error, message), count in counts.most_common()]

    @property
    def benchmark_error(self) -> BerbenchError | None:
        """What is wrong with the challenges, if anything, and what to do about it."""
        return benchmark_error(self.plan.matrix.name, self.broken, self.race)

    def as_json(self) -> dict[str, object]:
        """What `run --json` prints."""
        spent = {
            "cost_usd": self.spent.usd if self.spent.exact else None,
            "cost_at_least_usd": self.spent.usd,
        }
        return {
            **self.plan.as_json(self.record),
            "race": race_as_json(self.race),
            "broken": dict(self.broken),
            "spent": spent,
        }


def to_run(bench: Bench, experiment: str | RunPlan, budget: float | None) -> RunPlan:
    """The plan with the cache's results fetched. Raises if it cannot be run."""
    if isinstance(experiment, str):
        plan = bench.plan(experiment, fetch=True)
    elif experiment.fetch:
        plan = experiment
    else:
        plan = replace(experiment, fetch=True)
    if budget is not None:
        plan.check_budget(budget)
    plan.require_challenges()
    return plan


def announce(plan: RunPlan, on_event: OnEvent | None) -> None:
    if on_event:
        progress = Progress(on_event)
        progress.send("plan", "\n".join(plan.summary()), plan.matrix.name)
        progress.flush()


def reuse_all(plan: RunPlan, budget: float | None) -> RunResult:
    """Records a run that wants no cell without a result."""
    if plan.cache.shared:
        plan.cache.push(plan.matrix.subjects)  # what an earlier run could not upload
    race = plan.race
    skipped = racing.left_out(race, plan.invalid) if race else []
    record = run_record(plan.wanted, {}, now(), skipped=skipped, race=race)
    plan.store.add_run(record)
    if plan.generation:
        plan.generation.finish()
    return RunResult(
        plan,
        record,
        Total(),
        budget=budget,
        race=race,
        broken=broken_in_plan(plan.plan.cells),
        _report=lambda: _report_of(plan),
    )


def result(plan: RunPlan, run: ExperimentRun, ledger: Ledger) -> RunResult:
    assert run.record

    def report() -> Report:
        return run.last_report or _report_of(replace(plan))  # a copy plans anew

    return RunResult(
        plan,
        run.record,
        ledger.total,
        budget=ledger.budget_usd,
        race=run.race,
        broken=run.broken,
        _report=report,
    )


def _report_of(plan: RunPlan) -> Report:
    if plan.regrade:  # its plan has no results, and leaves cells out
        plan = replace(plan, regrade=False)
    return report_of_plan(plan.plan, plan.store, plan.rates, plan.only)
