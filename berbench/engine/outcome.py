"""What became of each cell, and the record of a run. A run with nothing to do needs only this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from berbench.errors import BerbenchError
from berbench.plan.cells import Cell
from berbench.plan.plan import Plan, PlannedCell
from berbench.records.base import new_id, now
from berbench.records.run import Run, RunCell, Skipped, Status
from berbench.records.summary import Summary
from berbench.records.take import Take
from berbench.report.broken import remedies_for
from berbench.stats.race import Race
from berbench.store import Store
from berbench.text import plural

if TYPE_CHECKING:
    from berbench.jobs.solve import Job


@dataclass(frozen=True)
class CellOutcome:
    """What a run did with one cell."""

    status: Status
    summary: Summary | None = None  # None when the cell is left unmeasured
    made: tuple[Take, ...] = ()
    error: str = ""  # a verdict that is no measurement
    message: str = ""


def stored_result(job: "Job", store: Store) -> Summary | None:
    """The cell's verdict, if the store has one whose take and grade are new enough for the job."""
    summary = store.summary(job.cell.key, job.cell.exam.grader.key)
    if summary and summary.take.generation >= job.generation and job.accepts(summary.grade):
        return summary
    return None


def benchmark_error(
    experiment: str, broken: Mapping[str, str], race: Race | None
) -> BerbenchError | None:
    """What a run ends with if a control shows a challenge to be broken, or a race has none left."""
    if not broken and race and not race.order:
        return BerbenchError(
            "The race has no pick, as none of its challenges validates.",
            "See why with: berbench challenge validate",
        )
    if not broken:
        return None
    named = [f"  {challenge}: {symptom}" for challenge, symptom in broken.items()]
    steps = [f"{words}: {command}" for words, command in remedies_for(experiment, broken)]
    headline = f"The controls show {plural(len(broken), 'challenge')} to be broken:"
    return BerbenchError("\n".join([headline, *named]), "\n".join(steps))


def run_record(
    plan: Plan,
    outcomes: Mapping[Cell, CellOutcome],
    started_at: datetime,
    *,
    skipped: Sequence[Skipped] = (),
    interrupted: bool = False,
    race: Race | None = None,
) -> Run:
    """Makes the record of a run. A cell without an outcome is recorded as it was planned."""
    graders = {exam.id: exam.grader.key for exam in plan.matrix.exams}
    run = Run(
        id=new_id(),
        experiment=plan.matrix.name,
        started_at=started_at,
        seconds=(now() - started_at).total_seconds(),
        interrupted=interrupted,
        configs=tuple(config.label for config in plan.matrix.configs),
        skipped=(*plan.matrix.skipped, *skipped),
        cells=tuple(_run_cell(planned, outcomes.get(planned.cell)) for planned in plan.cells),
        tolerance=plan.matrix.tolerance,
        seed=plan.matrix.seed,
    )
    if not race:
        return run
    dropped = {challenge: graders[challenge] for challenge in race.dropped}
    return run.model_copy(
        update={"racers": race.configs, "challenges": tuple(graders), "dropped": dropped}
    )


def _run_cell(planned: PlannedCell, outcome: CellOutcome | None) -> RunCell:
    cell = planned.cell
    status = outcome.status if outcome else planned.status
    summary = outcome.summary if outcome else planned.summary
    record = RunCell(
        key=cell.key,
        grader=cell.exam.grader.key,
        challenge=cell.exam.id,
        config=cell.config.name,
        attempt=cell.attempt,
        status=status,
        take=summary.take.id if summary else "",
        grade=summary.grade if summary else "",
    )
    if not outcome:
        return record
    made = tuple(take.id for take in outcome.made)
    changes = {"made": made, "error": outcome.error, "message": outcome.message}
    return record.model_copy(update=changes)
