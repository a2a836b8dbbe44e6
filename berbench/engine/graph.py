"""The doit graph: challenge:ID → validate:ID → cell:EXPERIMENT/ID/CONFIG/N → report:EXPERIMENT.

`berbench run`, `berbench doit` and a user's dodo.py all get their tasks here. `run:EXPERIMENT` has
no fixed edges. It asks a selection for tasks, round after round, through doit's `calc_dep`.
"""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from doit.dependency import UptodateCalculator
from doit.exceptions import TaskError, TaskFailed
from doit.task import Task

from berbench.config.challenge import Challenge
from berbench.config.project import Project
from berbench.engine.engine import Engine
from berbench.engine.experiment import ExperimentRun
from berbench.engine.outcome import benchmark_error, stored_result
from berbench.errors import BerbenchError, UserError
from berbench.plan.exam import Exam, dockerfile_path, exam_of
from berbench.plan.plan import PlannedCell
from berbench.records.take import Take
from berbench.report import artifacts
from berbench.store.kinds import PROOF
from berbench.text import plural

log = logging.getLogger(__name__)


def task_name(kind: str, *parts: object) -> str:
    """Joins a task's name. It escapes what doit would read as a variable or a glob."""
    plain = (re.sub(r"[=*?\[\]%]", lambda m: f"%{ord(m[0]):02X}", str(part)) for part in parts)
    return f"{kind}:{'/'.join(plain)}"


class _InStore(UptodateCalculator):  # type: ignore[misc]
    """Makes the store, not doit's database, say whether a task is done."""

    def __init__(self, graph: "Graph", missing: Callable[[], str], on_start: Callable[[], None]):
        super().__init__()
        self._graph = graph
        self._missing = missing
        self._on_start = on_start

    def setup(self, dep_manager: Any, tasks_dict: Any) -> None:
        self._database = dep_manager
        self._graph.tasks = tasks_dict  # so that a round can add the next

    def __call__(self, task: Any) -> bool:
        if self._missing():
            self._on_start()
            return False
        # Or a lost database, a `touch` or a `forget` would show the task as out of date.
        self._database.save_success(task)
        return True

    def __repr__(self) -> str:
        """What `doit info` gives as the reason."""
        return self._missing()


class Graph:
    """Tasks by name. None has a `clean` action: a result is never thrown away."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.tasks: dict[str, Any] = {}
        self.errors: list[Exception] = []  # that were no cell's or challenge's own
        self.refusal: Callable[[], str] = lambda: ""  # why no agent may start
        self.after_action: Callable[[], None] = lambda: None
        self._challenges: dict[str, Challenge] = {}
        self._files: dict[str, list[Path]] = {}  # by challenge
        self._owners: dict[str, str] = {}  # by target
        self._to_validate: set[str] = set()  # on today's image, whatever proofs there are
        self._reporting: set[str] = set()  # the report tasks that doit has started

    def add(
        self,
        name: str,
        *actions: Callable[[], object],
        missing: Callable[[], str] = lambda: "it always runs",
        on_start: Callable[[], None] = lambda: None,
        target: str = "",
        files: Sequence[Path] = (),
        after: Sequence[str] = (),
        **more: Any,
    ) -> None:
        """Adds a task. `missing` gives its reason to run, or "" if it is done."""
        # Two experiments may share a cell. A target has one task, so the other follows that.
        targets = []
        if target:
            owner = self._owners.setdefault(target, name)
            if owner == name:
                targets.append(target)
            else:
                after = [*after, owner]
        self.tasks[name] = Task(
            name,
            actions,
            file_dep=files,
            task_dep=after,
            targets=targets,
            uptodate=[_InStore(self, missing, on_start)],
            io={"capture": False},  # capturing swaps sys.stdout, which threads cannot share
            **more,
        )

    def _guarded(self, work: Callable[[], object]) -> Callable[[], object]:
        """An action whose error fails its task, and is kept for whoever runs the graph."""

        def action() -> object:
            try:
                with self.engine.working():
                    return work()
            except BerbenchError as error:
                self.errors.append(error)
                if isinstance(error, UserError):
                    return TaskError(str(error))
                return TaskFailed(str(error))
            except Exception as error:
                self.errors.append(error)
                raise
            finally:
                self.after_action()

        return action

    def add_broken(self, names: Sequence[str], error: BerbenchError) -> None:
        """Adds tasks whose files cannot be read. They fail, and hold up no others."""

        def fail() -> None:
            raise error

        for name in names:
            self.add(name, self._guarded(fail), missing=lambda: error.message)

    # Challenges

    def add_challenge(self, challenge: Challenge, exam: Exam | None = None) -> None:
        """Adds challenge:ID and validate:ID."""
        project = self.engine.project
        names = [task_name("challenge", challenge.id), task_name("validate", challenge.id)]
        try:
            exam = exam or exam_of(project, challenge)
        except UserError as error:
            self.add_broken(names, error)
            return
        self._challenges[exam.id] = challenge
        files = self._files[exam.id] = _files_of(project, challenge, exam)
        self.add(names[0], lambda: None, missing=lambda: "", files=files)
        self.add(
            names[1],
            self._guarded(partial(self._validate, exam)),
            missing=partial(self._proof_missing, exam),
            target=str(self.engine.store.paths.validations / exam.grader.key),
            files=[path for path in files if path != challenge.prompt_path],
            after=names[:1],
        )

    def validations(self, exams: Sequence[Exam]) -> list[str]:
        """Begins a phase that validates on today's images, and gives its tasks."""
        self._to_validate.update(exam.id for exam in exams)
        title = f"Validating {plural(len(exams), 'challenge')}"
        if all(self.engine.store.proofs(exam.grader.key) for exam in exams):
            title += " again, in case an image has changed"
        self.engine.progress.begin(title, [""] * len(exams))
        return [task_name("validate", exam.id) for exam in exams]

    def _proof_missing(self, exam: Exam) -> str:
        if not self.engine.store.proofs(exam.grader.key):
            return "there is no proof for these inputs"
        return "today's image may need a proof" if exam.id in self._to_validate else ""

    def _validate(self, exam: Exam) -> object:
        if exam.id not in self._to_validate:  # a proof from the cache will do, with no sandbox
            self.engine.cache.load().pull([PROOF.subject(exam.grader.key)])
            if self.engine.store.proofs(exam.grader.key):
                return None
        error = self.engine.why_not_valid(exam)
        return TaskFailed(str(error)) if error else None

    # Experiments

    def add_experiment(self, run: ExperimentRun, cells: Sequence[PlannedCell]) -> None:
        """Adds the tasks of these cells, whose challenges must be added, and report: and run:."""
        matrix = run.plan.matrix
        for planned in cells:
            self._add_cell(run, planned)
        report = task_name("report", matrix.name)
        self.add(
            report,
            self._guarded(run.report),
            on_start=partial(self._reporting.add, report),
            target=str(artifacts.path(self.engine.store, matrix.name, "json")),
            files=[matrix.experiment.path],
        )
        run.task = task_name("run", matrix.name)
        self.add(
            run.task,
            self._guarded(partial(self._conclude, run)),
            calc_dep=[self._add_round(run, self._rounds(run), number=1, chosen=[])],
            doc=f"Measure the {plural(len(matrix.cells), 'cell')} of {matrix.name}, and report. "
            "Costs money.",
        )

    def _add_cell(self, run: ExperimentRun, planned: PlannedCell) -> None:
        cell = planned.cell
        engine = self.engine
        job = run.job(planned)

        def refusal() -> str:
            if planned.status == "fetch" or not missing():
                return ""
            return self.refusal()

        def missing() -> str:
            news = engine.cache.absent(cell.subjects[0])
            if planned.summary or (stored_result(job, engine.store) and not news):
                return ""
            return f"{planned.status}: {planned.why_in_full}"

        def take_place() -> None:
            if not refusal():
                engine.scheduler.expect(cell)

        def refuse() -> object:
            why = refusal()
            return TaskFailed(why) if why else None

        def judge() -> object:
            self.after_action()
            outcome = engine.outcomes[cell]
            return None if outcome.summary else TaskFailed(f"{outcome.error}: {outcome.message}")

        self.add(
            _cell_name(run, planned),
            refuse,
            partial(engine.measure, job),
            judge,
            missing=missing,
            on_start=take_place,
            target=engine.store.paths.verdict(cell.key, cell.exam.grader.key),
            files=[*self._files[cell.exam.id], run.plan.matrix.experiment.path, *cell.config.paths],
            after=[task_name("validate", cell.exam.id)],
            doc=cell.key,
        )

    def _add_round(
        self, run: ExperimentRun, rounds: Iterator[list[str]], *, number: int, chosen: list[str]
    ) -> str:
        """Adds a hidden task that waits for `chosen`, failed or not, and then adds the next."""

        def choose() -> object:
            more = next(rounds, None)
            if more is None:
                return None
            return {"calc_dep": [self._add_round(run, rounds, number=number + 1, chosen=more)]}

        name = task_name("_round", run.plan.matrix.name, number)
        self.add(name, self._guarded(choose), setup=chosen)
        return name

    def _rounds(self, run: ExperimentRun) -> Iterator[list[str]]:
        """The tasks of each round. Cells come only after all that they need has been checked."""
        if why := self.refusal():
            raise BerbenchError(why)
        engine = self.engine
        measured: list[str] = []
        for cells in run.selected():
            engine.check(run.to_check(cells))
            exams = list(dict.fromkeys(each.cell.exam for each in cells))
            if new := [exam for exam in exams if exam.id not in engine.validations]:
                yield self.validations(new)
            cells = run.having_proofs(cells, self._challenges)
            if engine.stop.is_set() or not cells:
                continue
            engine.install([each.cell for each in cells if each.status == "run"])
            title = f"Measuring {plural(len(cells), 'cell')}"
            engine.progress.begin(title, (each.cell.config.name for each in cells))
            names = [_cell_name(run, each) for each in cells]
            measured += names
            yield names
        run.finish()
        if not engine.stop.is_set() and (takes := run.unassessed()):
            yield self.assessments(run.plan.matrix.name, takes)
        if not run.plan.matrix.shard:  # a ranking of part of the cells would mislead
            name = task_name("report", run.plan.matrix.name)
            if name not in self._reporting:  # it waits for the cells of this run, and no others
                self.tasks[name].setup_tasks += measured
            yield [name]

    def assessments(self, experiment: str, takes: Mapping[Exam, Sequence[Take]]) -> list[str]:
        """Adds a hidden task for the quality of each challenge's takes. None of them can fail."""
        self.engine.assessments.expect(sum(map(len, takes.values())))
        names = [task_name("_quality", experiment, exam.id) for exam in takes]
        for name, exam in zip(names, takes, strict=True):
            self.add(name, self._guarded(partial(self.engine.assess, exam, takes[exam])))
        return names

    def _conclude(self, run: ExperimentRun) -> object:
        if run.is_report_stale:  # another task had asked for it before the cells were measured
            run.report()
        if not run.plan.cells:
            return TaskFailed("No challenge is validated. Run: berbench challenge validate")
        problems = []
        if run.unmeasured:
            problems.append(f"{plural(run.unmeasured, 'cell')} could not be measured.")
        if error := benchmark_error(run.plan.matrix.name, run.broken, run.race):
            problems.append(str(error))
        return TaskFailed("\n".join(problems)) if problems else None


def _cell_name(run: ExperimentRun, planned: PlannedCell) -> str:
    cell = planned.cell
    return task_name("cell", run.plan.matrix.name, cell.exam.id, cell.config.name, cell.attempt)


def _files_of(project: Project, challenge: Challenge, exam: Exam) -> list[Path]:
    files = [challenge.path, challenge.prompt_path, challenge.reference_path]
    if challenge.tests_path.exists():
        files.append(challenge.tests_path)
    if exam.environment.dockerfile:
        files.append(dockerfile_path(project, challenge))
    settings = (project.user_file, project.project_file)
    return [*files, *(file.path for file in settings if file)]
