"""Builds the graph: for one run, for validation, or whole for doit's own commands."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

from berbench.api.plans import RunPlan, check_budget
from berbench.config.challenge import challenge_paths, load_challenges
from berbench.config.exclusion import is_excluded
from berbench.config.experiment import experiment_paths
from berbench.config.project import Project
from berbench.engine import runner
from berbench.engine.engine import Engine
from berbench.engine.events import OnEvent
from berbench.engine.experiment import ExperimentRun
from berbench.engine.graph import Graph, task_name
from berbench.engine.runner import DOIT_CONFIG, loaded, run_command_line
from berbench.errors import BerbenchError, UserError
from berbench.jobs.validate import Validation, name_cause
from berbench.models.ledger import Total
from berbench.plan.cells import load_matrix
from berbench.plan.exam import exam_of
from berbench.plan.plan import make_plan, with_cache
from berbench.store import Store
from berbench.store.address import open_cache

__all__ = ["DOIT_CONFIG", "DoitTasks", "loaded", "run_command_line"]

log = logging.getLogger(__name__)


@contextmanager
def for_run(
    plan: RunPlan, engine: Engine, confirm: Callable[[RunPlan], object] | None
) -> Iterator[tuple[Graph, ExperimentRun]]:
    """The graph of the plan's unfinished cells, once it is checked and confirmed.

    It closes the engine in the end.
    """
    pending = [planned for planned in plan.plan.cells if not planned.summary]
    exams = {planned.cell.exam.id: planned.cell.exam for planned in pending}
    with closing(engine):
        engine.check(plan.wanted.having("run"))
        graph = Graph(engine)
        for challenge in load_challenges(plan.project, list(exams)):
            graph.add_challenge(challenge, exams[challenge.id])
        run = ExperimentRun(engine, plan.plan, only=plan.only, extra_hosts=plan.extra_hosts)
        graph.add_experiment(run, pending)
        if confirm:
            confirm(plan)
        if plan.generation:
            plan.generation.begin()
        try:
            yield graph, run
        finally:
            if engine.outcomes:  # even if the graph broke off
                run.finish()
        if plan.generation and not run.unmeasured:
            plan.generation.finish()


def validate(
    project: Project,
    ids: Sequence[str],
    *,
    repeat: int | None,
    concurrency: int | None,
    on_event: OnEvent | None,
    stop: threading.Event,
) -> dict[str, Validation | BerbenchError]:
    """Does the work of `Bench.validate`."""
    challenges = load_challenges(project, ids)
    if not challenges:
        raise UserError("There are no challenges yet.", "Find some with: berbench challenge scan")
    if not ids:
        challenges = [each for each in challenges if not is_excluded(each)]
    if not challenges:
        raise UserError("Every challenge is excluded.", "See why with: berbench challenge list")
    exams = [exam_of(project, challenge) for challenge in challenges]
    store = Store(project.results)
    engine = Engine(
        project,
        store,
        open_cache(project, store),
        concurrency=1,
        validations_at_a_time=concurrency,
        repeats=repeat,
        on_event=on_event,
        stop=stop,
    )
    with closing(engine):
        engine.check([])
        graph = Graph(engine)
        for challenge, exam in zip(challenges, exams, strict=True):
            graph.add_challenge(challenge, exam)
        runner.run_tasks(graph, graph.validations(exams))
    for challenge, exam in zip(challenges, exams, strict=True):
        found = engine.validations[exam.id]
        if isinstance(found, BerbenchError):
            name_cause(found)
        elif found.proof or challenge.file.opted_in:
            # Two true values are the opt-in, so they are written only with a proof.
            gold_pass = found.gold_pass and (bool(found.proof) or not found.base_fail)
            challenge.record_validation(found.base_fail, gold_pass, exam.grader.key)
    return {exam.id: engine.validations[exam.id] for exam in exams}


class DoitTasks:
    """Every challenge and experiment as doit tasks, in `tasks`. Call `close` when doit has ended.

    Once `stop` is set and all running actions have saved their work, `on_stopped` is called in
    one of doit's threads. It ends doit by raising SystemExit.
    """

    def __init__(
        self,
        project: Project,
        *,
        budget: float | None = None,
        on_event: OnEvent | None = None,
        stop: threading.Event | None = None,
        on_stopped: Callable[[], object] = lambda: None,
    ) -> None:
        if budget is not None:
            check_budget(budget)
        store = Store(project.results)
        cache = open_cache(project, store)
        self._engine = Engine(
            project, store, cache, budget_usd=budget, on_event=on_event, stop=stop
        )
        self._on_stopped = on_stopped
        self._runs: list[ExperimentRun] = []
        graph = Graph(self._engine)
        graph.after_action = self._end_if_stopped
        for id in challenge_paths(project):
            self._add_challenge(graph, id)
        for name in experiment_paths(project):
            self._add_experiment(graph, name)
        self.tasks: list[Any] = runner.for_plain_doit(graph)

    def _add_challenge(self, graph: Graph, id: str) -> None:
        try:
            (challenge,) = load_challenges(self._engine.project, [id])
            if not is_excluded(challenge):
                graph.add_challenge(challenge)
        except UserError as error:
            graph.add_broken([task_name("challenge", id), task_name("validate", id)], error)

    def _add_experiment(self, graph: Graph, name: str) -> None:
        engine = self._engine
        try:
            matrix = load_matrix(engine.project, name)
        except UserError as error:
            log.warning("The experiment %s cannot be used: %s", name, error)
            graph.add_broken([task_name("report", name), task_name("run", name)], error)
            return
        matrix = replace(matrix, race=matrix.experiment.race)
        known = with_cache(matrix, engine.store, engine.cache, pull=False)
        run = ExperimentRun(engine, make_plan(matrix, known, cache=engine.cache))
        self._runs.append(run)
        graph.add_experiment(run, run.plan.cells)

    def _end_if_stopped(self) -> None:
        if self._engine.stop.is_set():
            self._engine.wait_until_idle()
            self._on_stopped()

    @property
    def is_working(self) -> bool:
        """Whether ending the process now would lose work."""
        return self._engine.is_working

    @property
    def spent(self) -> Total:
        return self._engine.ledger.total

    def close(self) -> None:
        """Records the runs, and clears up."""
        with closing(self._engine):
            for run in self._runs:
                run.finish()
