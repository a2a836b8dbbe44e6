"""`berbench run`: carries out a plan. With nothing to do, it loads neither doit nor a sandbox."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from berbench.config.project import Project
from berbench.errors import BerbenchError
from berbench.graph.progress import Progress
from berbench.graph.record import Outcome, run_record
from berbench.plan.cells import Cell
from berbench.plan.plan import Plan, PlannedCell
from berbench.records.base import now
from berbench.records.run import Run, Skipped
from berbench.store import Store
from berbench.store.generations import FreshGeneration
from berbench.text import plural

if TYPE_CHECKING:
    from berbench.graph.budget import Budget
    from berbench.graph.session import Session
    from berbench.store.cache import Cache

_WAITING_THREADS = 256  # so that cells which wait for a rate limit hold up no other provider's


@dataclass(frozen=True)
class Options:
    concurrency: int
    extra_hosts: tuple[str, ...] = ()
    fresh: FreshGeneration | None = None
    budget: "Budget | None" = None
    trust_scripts: bool = False
    confirm: Callable[[], None] = lambda: None  # asked once all checks have passed
    cache: "Cache | None" = None
    scheduler: str = ""  # with it, a concurrency of 0 means all of the cluster's threads


@dataclass(frozen=True)
class Finished:
    run: Run
    plan: Plan  # as it stands afterwards

    @property
    def unmeasured(self) -> int:
        return sum(not cell.take for cell in self.run.cells)


def execute(
    project: Project, store: Store, plan: Plan, options: Options, progress: Progress
) -> Finished:
    started, skipped, interrupted = now(), list[Skipped](), False
    outcomes: Mapping[Cell, Outcome] = {}
    if cache := options.cache:  # what an earlier run could not upload, before others pay for it
        cache.push(plan.matrix.subjects)
    with ExitStack() as stack:
        if pending := [planned for planned in plan.cells if not planned.summary]:
            session = _session(project, store, options, progress, stack)
            session.check(plan.having("run"))
            if options.budget:
                session.budget = options.budget.permit
            stack.enter_context(session)
            if cache and cache.why_no_claims and plan.having("run"):
                progress.warn(cache.why_no_claims)
            options.confirm()
            stack.enter_context(session.catching_signals())
            if options.fresh:
                options.fresh.begin()
            pending, skipped = _validate(project, session, pending)
            _measure(session, plan, pending, options)
            outcomes, interrupted = session.outcomes, session.stop.is_set()
            if cache:
                cache.flush(plan.matrix.subjects)
        run = run_record(plan, outcomes, started, skipped, interrupted)
        store.add_run(run)
    if outcomes:
        plan = replace(plan, cells=[_after(each, outcomes.get(each.cell)) for each in plan.cells])
    finished = Finished(run, plan)
    if options.fresh and not finished.unmeasured:
        options.fresh.finish()
    return finished


def _session(
    project: Project, store: Store, options: Options, progress: Progress, stack: ExitStack
) -> "Session":
    concurrency, cache = options.concurrency, options.cache
    if options.scheduler:
        from berbench.graph.cluster import ClusterSession, connect

        cluster = stack.enter_context(connect(options.scheduler, progress))
        return ClusterSession(cluster, project, store, progress, concurrency, cache)
    from berbench.graph.session import Session

    return Session(project, store, progress, concurrency, None, options.trust_scripts, cache)


def _after(planned: PlannedCell, outcome: Outcome | None) -> PlannedCell:
    measured = outcome and outcome.summary
    return replace(planned, status="reused", summary=measured) if measured else planned


def _validate(
    project: Project, session: "Session", pending: Sequence[PlannedCell]
) -> tuple[list[PlannedCell], list[Skipped]]:
    """No take or grade runs on an image without a proof."""
    from berbench.config.challenge import load_challenges
    from berbench.graph.validate import validate_all
    from berbench.graph.worker import verdict_of

    exams = list(dict.fromkeys(planned.cell.exam for planned in pending))
    results = validate_all(session, exams)
    failures: dict[str, BerbenchError] = {}
    for challenge in load_challenges(project, [exam.id for exam in exams]):
        result = results[challenge.id]
        if isinstance(result, BerbenchError):
            failures[challenge.id] = result
        elif not result.proof:
            failures[challenge.id] = BerbenchError(result.problem, result.hint)
        elif not challenge.file.opted_in:
            challenge.record_validation(True, True, result.proof.grader)
    if not session.stop.is_set():
        for name, error in failures.items():
            session.progress.warn(f"Challenge {name} is skipped, as it does not validate: {error}")
    for planned in pending:
        if failure := failures.get(planned.cell.exam.id):
            message = f"The challenge did not validate: {failure.message}"
            outcome = Outcome(planned.status, error=verdict_of(failure), message=message)
            session.outcomes[planned.cell] = outcome
    reasons = {name: error.message.partition("\n")[0] for name, error in failures.items()}
    skipped = [Skipped(challenge=k, reason=f"validation failed: {v}") for k, v in reasons.items()]
    valid = [planned for planned in pending if planned.cell.exam.id not in failures]
    return valid, [] if session.stop.is_set() else skipped


def _measure(
    session: "Session", plan: Plan, pending: Sequence[PlannedCell], options: Options
) -> None:
    from berbench.graph.embedded import run_nodes
    from berbench.graph.tasks import cell_node
    from berbench.graph.worker import Job

    if not pending:
        return
    session.install([planned.cell for planned in pending if planned.status == "run"])

    def measure(each: PlannedCell) -> None:
        session.measure(Job(each.cell, plan.generation, options.extra_hosts, each.status == "run"))

    name, store = plan.matrix.name, session.store
    nodes = [cell_node(name, each.cell, store, partial(measure, each)) for each in pending]
    session.slots.expect(planned.cell for planned in pending)
    with session.progress.phase(f"Measuring {plural(len(pending), 'cell')}", len(pending)):
        run_nodes(nodes, session.concurrency + _WAITING_THREADS, session.stop)
