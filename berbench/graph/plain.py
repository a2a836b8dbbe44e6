"""The whole graph, for plain `doit` and `berbench doit`. Agents start only under cell and run."""

import atexit
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

from doit import doit_cmd
from doit.exceptions import InvalidDodoFile
from doit.task import Task

from berbench.config.challenge import Challenge, load_challenges
from berbench.config.experiment import experiment_paths
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.errors import EXIT_INTERRUPTED, EXIT_USAGE, BerbenchError, UserError, suggest
from berbench.graph.progress import Progress
from berbench.graph.record import Outcome, run_record
from berbench.graph.session import STOP_SIGNALS, Session
from berbench.graph.tasks import Node, cell_node, doit_tasks, task_name, validate_node
from berbench.graph.worker import Job
from berbench.plan.cells import MAX_CELLS, Cell, load_matrix
from berbench.plan.exam import Exam, dockerfile_path, exam_of
from berbench.plan.plan import Plan, PlannedCell, make_plan, pulled_plan, with_cache
from berbench.records.base import now
from berbench.report import artifacts, terminal
from berbench.report.build import report_of_plan
from berbench.store import Store
from berbench.store.address import open_cache
from berbench.store.store import counting_take
from berbench.text import plural

DOIT_CONFIG = {"default_tasks": ["report"], "continue": True, "par_type": "thread"}

_GROUPS = {
    "challenge": "Check a challenge's files.",
    "validate": "Prove that a challenge's hidden tests fail at the base and pass with its fix.",
    "cell": "Run one agent on one challenge, unless the store has the result. Costs money.",
    "report": "Write an experiment's report.json from the store. Starts no agent.",
}


class _Stopped(SystemExit):
    """doit makes a thread's exception anew from its text, which would lose the status."""

    def __init__(self, *_: object) -> None:
        super().__init__(EXIT_INTERRUPTED)


def load_tasks() -> list[Any]:
    try:
        tasks = doit_tasks(Graph(Project.find()).nodes())
    except BerbenchError as error:
        raise InvalidDodoFile(str(error)) from None
    groups = {name: Task(name, None, doc=doc, has_subtask=True) for name, doc in _GROUPS.items()}
    for task in tasks:
        if group := groups.get(task.name.partition(":")[0]):
            task.subtask_of = group.name
            group.task_dep.append(task.name)
    return [tasks[0], *groups.values(), *tasks[1:]]


class Graph:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.progress = Progress()
        self.store = Store(project.results, self.progress.warn)
        self.cache = open_cache(project, self.store)
        self._plans: list[Plan] = []
        self._files: dict[str, list[Path]] = {}
        self._started = now()
        self._everything_selected = False
        self._lock = threading.Lock()
        self._session: Session | None = None
        self._working = 0
        self._stop = threading.Event()
        self._catching = False
        self._recorded: set[str] = set()

    def nodes(self) -> Iterator[Node]:
        # With no default_tasks, bare `doit` selects every task, and this hidden one first.
        yield Node("_berbench_everything", lambda: None, missing=self._notice_everything)
        for challenge in load_challenges(self.project):
            yield from self._challenge_nodes(challenge)
        for name in experiment_paths(self.project):
            matrix = load_matrix(self.project, name)
            known = with_cache(matrix, self.store, self.cache, pull=False)
            self._plans.append(plan := make_plan(matrix, known, cache=self.cache))
            yield from self._experiment_nodes(plan)

    def _notice_everything(self) -> str:
        self._everything_selected = True
        return ""

    def _challenge_nodes(self, challenge: Challenge) -> Iterator[Node]:
        def check() -> None:
            exam_of(self.project, challenge)

        node = Node(task_name("challenge", challenge.id), check, files=[challenge.path])
        try:
            exam = exam_of(self.project, challenge)
        except UserError:
            yield node  # which fails, and says why
            return
        files = [challenge.path, challenge.prompt_path, challenge.reference_path]
        files += [challenge.tests_path] if challenge.tests_path.exists() else []
        files += [dockerfile_path(self.project, challenge)] if exam.environment.dockerfile else []
        files += [file.path for file in (self.project.user_file, self.project.project_file) if file]
        self._files[exam.id] = files
        yield replace(node, files=files, missing=lambda: "")

        def unproved() -> str:
            proved = self.store.proofs(exam.grader.key)
            return "" if proved else self._needed("there is no proof for these inputs")

        validate = validate_node(exam, self.store, self._guarded(partial(self._validate, exam)))
        inputs = [path for path in files if path != challenge.prompt_path]
        yield replace(validate, missing=unproved, files=inputs, after=[node.name])

    def _experiment_nodes(self, plan: Plan) -> Iterator[Node]:
        name, path, cells = plan.matrix.name, plan.matrix.experiment.path, []
        for planned in plan.cells:
            cell = planned.cell
            node = cell_node(
                name, cell, self.store, self._guarded(partial(self._cell, name, planned))
            )
            cells.append(node.name)
            yield replace(
                node,
                missing=partial(self._cell_missing, planned),
                files=[*self._files[cell.exam.id], path, *cell.config.paths],
                after=[task_name("validate", cell.exam.id)],
                doc=cell.key,
            )
        report = partial(self._report, plan)
        target = str(artifacts.path(self.store, name, "json"))
        yield Node(task_name("report", name), report, target, files=[path])
        doc = f"Measure the {plural(len(cells), 'cell')} of {name}, and report. Costs money."
        yield Node(task_name("run", name), partial(self._run, plan), after_trying=cells, doc=doc)

    def _cell_missing(self, planned: PlannedCell) -> str:
        cell = planned.cell
        if planned.summary or (self._is_stored(cell) and not self._has_news(cell)):
            return ""
        return self._needed(f"{planned.status}: {planned.why_in_full}")

    def _is_stored(self, cell: Cell) -> bool:
        return bool(self.store.summary(cell.key, cell.exam.grader.key))

    def _has_news(self, cell: Cell) -> bool:
        return bool(self.cache and self.cache.absent(cell.subjects[0]))

    def _needed(self, reason: str) -> str:
        """doit asks just before it starts work, on the one thread that may catch signals."""
        if not self._catching and threading.current_thread() is threading.main_thread():
            self._catching = True
            for number in STOP_SIGNALS:
                if (before := signal.getsignal(number)) != signal.SIG_IGN:
                    signal.signal(number, partial(self._on_signal, before))
        return reason

    def _on_signal(self, before: Any, number: int, frame: FrameType | None) -> None:
        self._stop.set()
        if not self._working:  # the user's own tasks end as they always do
            signal.signal(number, before)
            signal.raise_signal(number)

    def _guarded(self, work: Callable[[], str | None]) -> Callable[[], str | None]:
        """After a signal, the last task to have saved its work ends doit."""

        def call() -> str | None:
            with self._lock:
                self._working += 1
            try:
                return "Interrupted." if self._stop.is_set() else work()
            finally:
                with self._lock:
                    self._working -= 1
                    if self._stop.is_set() and not self._working:
                        self.progress.say("Interrupted. Finished cells are saved.")
                        raise _Stopped

        return call

    def _open_session(self) -> Session:
        with self._lock:
            if not self._session:
                # doit's -n is the limit on concurrency here.
                session = Session(
                    self.project, self.store, self.progress, MAX_CELLS, self._stop, cache=self.cache
                )
                if self.cache and self.cache.why_no_claims:
                    self.progress.warn(self.cache.why_no_claims)
                cleanup = ExitStack()
                self._session = cleanup.enter_context(session)
                atexit.register(cleanup.close)
                atexit.register(self._record_the_rest)
            return self._session

    def _validate(self, exam: Exam) -> str | None:
        if self.cache and not self.store.proofs(exam.grader.key):
            self.cache.load().pull([f"validations/{exam.grader.key}"])
            if self.store.proofs(exam.grader.key):
                return None
        validation = self._open_session().worker.validate(exam)
        return None if validation.proof else f"{validation.problem}\n{validation.hint}"

    def _cell(self, experiment: str, planned: PlannedCell) -> str | None:
        cell = planned.cell
        if self.cache:
            self.cache.pull(cell.subjects)
        if self._is_stored(cell):  # fetched, or `doit -a`
            return None
        if self._everything_selected:
            return f"Not started, as no task was named. Name one, such as run:{experiment}"
        if stray := doit_cmd._CMDLINE_VARS:
            return (
                f"Not started: doit took {next(iter(stray))}=... for a variable, not a selection."
            )
        session = self._open_session()
        # A take that was to be fetched may have turned out damaged.
        may_spend = planned.status == "run" or (
            planned.status == "fetch" and not counting_take(self.store.takes(cell.key))
        )
        if may_spend:
            session.check([cell])
        outcome = session.measure(Job(cell, may_spend=may_spend))
        return None if outcome.summary else f"{outcome.error}: {outcome.message}"

    def _report(self, plan: Plan) -> None:
        current = pulled_plan(plan.matrix, self.store, self.cache)
        report = report_of_plan(current, self.store, load_rates(self.project))
        artifacts.write(report, self.store, "json")
        print(terminal.render(report))

    def _run(self, plan: Plan) -> str | None:
        unmeasured = self._record(plan)
        if self.cache:
            self.cache.flush(plan.matrix.subjects)
        self._report(plan)
        if not plan.cells:
            return "No challenge is validated. Run: berbench challenge validate"
        return f"{plural(unmeasured, 'cell')} could not be measured." if unmeasured else None

    def _record(self, plan: Plan) -> int:
        """Returns how many cells are unmeasured."""
        self._recorded.add(plan.matrix.name)
        outcomes = dict(self._session.outcomes) if self._session else {}
        for each in plan.cells:
            if not each.summary and each.cell not in outcomes:  # fetched, or another task's work
                summary = self.store.summary(each.cell.key, each.cell.exam.grader.key)
                shared = summary and each.status != "fetch"
                outcomes[each.cell] = Outcome("reused" if shared else each.status, summary)
        run = run_record(plan, outcomes, self._started, interrupted=self._stop.is_set())
        self.store.add_run(run)
        return sum(not cell.take for cell in run.cells)

    def _record_the_rest(self) -> None:
        """Cells that were selected one by one make a run too."""
        touched = self._session.outcomes if self._session else {}
        for plan in self._plans:
            cells = [each for each in plan.cells if each.cell in touched]
            if cells and plan.matrix.name not in self._recorded:
                self._record(replace(plan, cells=cells))


def main(args: list[str]) -> int:
    """`berbench doit`: the same tasks, with no dodo.py and no database."""
    from doit.cmd_base import TaskLoader2

    class Loader(TaskLoader2):  # type: ignore[misc]
        def load_doit_config(self) -> dict[str, Any]:
            return {**DOIT_CONFIG, "backend": "none"}

        def load_tasks(self, cmd: Any, pos_args: list[str]) -> list[Any]:
            tasks = load_tasks()
            names = [task.name for task in tasks if not task.name.startswith("_")]
            for name in pos_args if cmd.name == "info" else ():  # doit would give a traceback
                if name not in names:
                    raise InvalidDodoFile(f"There is no task '{name}'. {suggest(name, names)}")
            return tasks

    if args[:1] in (["ignore"], ["dumpdb"]):
        raise UserError(
            f"`{args[0]}` needs doit's database, and `berbench doit` keeps none.",
            "Use plain doit, with `from berbench.dodo import *` in a dodo.py.",
        )
    for arg in args:
        if "=" in arg and not arg.startswith("-"):
            raise UserError(
                f"doit would read '{arg}' as a variable, not as a task.",
                "Select by name or glob, as in 'cell:smoke/123/*'. See: berbench doit list --all",
            )
    backends = {"BACKEND": {"none": "berbench.graph.embedded:NoDatabase"}}
    runner = doit_cmd.DoitMain(Loader(), config_filenames=(), extra_config=backends)
    runner.BIN_NAME = "berbench doit"
    return min(int(runner.run(args) or 0), EXIT_USAGE)  # doit has 3 for bad usage and files
