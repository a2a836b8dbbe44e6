"""What a run gives back, and the run that has nothing to do, which loads no engine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from berbench.api.plans import RunPlan
from berbench.engine.events import OnEvent, Progress
from berbench.engine.outcome import run_record
from berbench.models.ledger import Ledger, Total
from berbench.records.base import now
from berbench.records.run import Run
from berbench.report.build import report_of_plan
from berbench.report.model import Report

if TYPE_CHECKING:
    from berbench.api.bench import Bench
    from berbench.engine.experiment import ExperimentRun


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
    _report: Callable[[], Report] = field(repr=False)

    @cached_property
    def report(self) -> Report:
        """The leaderboard after the run."""
        return self._report()

    @property
    def interrupted(self) -> bool:
        return self.record.interrupted

    @property
    def unmeasured(self) -> int:
        """How many cells are left without a result. The same run tries only those again."""
        return sum(not cell.take for cell in self.record.cells)

    def causes(self) -> list[tuple[int, str, str]]:
        """Why cells are unmeasured, the commonest first: how many, the error and its message."""
        unmeasured = (cell for cell in self.record.cells if not cell.take)
        counts = Counter((cell.error, cell.message.partition("\n")[0]) for cell in unmeasured)
        return [(count, error, message) for (error, message), count in counts.most_common()]

    def as_json(self) -> dict[str, object]:
        """What `run --json` prints."""
        spent = {
            "cost_usd": self.spent.usd if self.spent.exact else None,
            "cost_at_least_usd": self.spent.usd,
        }
        return {**self.plan.as_json(self.record), "spent": spent}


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
        Progress(on_event).send("plan", "\n".join(plan.summary()), plan.matrix.name)


def reuse_all(plan: RunPlan, budget: float | None) -> RunResult:
    """Records a run in which every cell has a result already."""
    plan.cache.push(plan.matrix.subjects)  # what an earlier run could not upload
    record = run_record(plan.plan, {}, now())
    plan.store.add_run(record)
    if plan.generation:
        plan.generation.finish()
    return RunResult(plan, record, Total(), budget, _report=lambda: _report_of(plan))


def result(plan: RunPlan, run: ExperimentRun, ledger: Ledger) -> RunResult:
    assert run.record

    def report() -> Report:
        return run.last_report or _report_of(replace(plan))  # a copy plans anew

    return RunResult(plan, run.record, ledger.total, ledger.budget_usd, _report=report)


def _report_of(plan: RunPlan) -> Report:
    if plan.regrade:  # its plan has no results, and leaves cells out
        plan = replace(plan, regrade=False)
    return report_of_plan(plan.plan, plan.store, plan.rates, plan.only)
