"""An experiment's cells: challenge × config × attempt, each with its key."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from berbench.config.challenge import Challenge, load_challenges
from berbench.config.exclusion import Exclusion, exclusions_in
from berbench.config.experiment import ExperimentFile, load_experiment
from berbench.config.files import shown
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.git import Git
from berbench.paths import user_config_dir
from berbench.plan.configs import Config, configs_of
from berbench.plan.exam import Exam, exam_of
from berbench.records.base import digest
from berbench.records.recipe import Solver, recipe_json
from berbench.records.run import DEFAULT_TOLERANCE, Skipped
from berbench.store import Store
from berbench.store.address import open_cache
from berbench.store.kinds import GRADE, PROOF, QUALITY, SUITE, TAKE
from berbench.store.layout import Layout

MAX_CELLS = 200_000

_MEASURED_WITH_CRLF = (
    "Some results were measured while a tool's files had CRLF line ends from core.autocrlf, "
    "which breaks a shell script. They are reused. To measure them with LF, put "
    "`* text=auto eol=lf` in .ber/bench/.gitattributes and check those files out again."
)
_KEYED_SETTINGS = (
    ("sandbox",),
    ("dockerfile",),
    ("defaults", "cell_timeout"),
    *(("defaults", "resources", name) for name in ("cpus", "memory", "pids")),
)


@dataclass(frozen=True, slots=True, eq=False)
class Cell:
    key: str
    exam: Exam
    config: Config
    solver: Solver
    attempt: int

    @property
    def recipe_json(self) -> str:
        return recipe_json(self.exam.problem, self.solver, self.attempt)

    @property
    def subjects(self) -> tuple[str, ...]:
        """The store's folders of its takes and grades, of its proofs, and of its wider suite."""
        grader = self.exam.grader
        subjects = TAKE.subject(self.key), PROOF.subject(grader.key)
        if grader.suite:
            return *subjects, SUITE.subject(grader.key)
        return subjects

    def __str__(self) -> str:
        return f"{self.exam.id} {self.config.name} #{self.attempt}"


@dataclass(frozen=True)
class Matrix:
    """An experiment's file, with its lists multiplied out and its defaults filled in."""

    experiment: ExperimentFile
    configs: Sequence[Config]
    attempts: int
    exams: Sequence[Exam] = ()
    cells: Sequence[Cell] = ()  # attempt by attempt, then by challenge, as they are listed
    skipped: Sequence[Skipped] = ()
    warnings: Sequence[str] = ()
    shard: str = ""  # I/N, when `cells` is only that part
    whole_keys: frozenset[str] = frozenset()  # then, those of all the shards
    earlier_stores: Sequence[Path] = ()  # the repository's others, which may hold its results
    race: bool | None = None  # None where no run is planned, as for a report
    tolerance: float = DEFAULT_TOLERANCE  # in points
    seed: int = 0  # of the order in which challenges are run
    exclusions: Mapping[str, Exclusion] = field(default_factory=dict)  # all the project's
    git: Git | None = None  # holds the base commits

    @property
    def name(self) -> str:
        return self.experiment.name

    @property
    def title(self) -> str:
        return self.experiment.id or self.name

    @property
    def cells_per_challenge(self) -> int:
        return len(self.configs) * self.attempts

    @property
    def racers(self) -> list[str]:
        """The names of the configs that compete, which is all but the controls."""
        return [config.name for config in self.configs if config.paid]

    @property
    def subjects(self) -> list[str]:
        """What it shares through a cache."""
        quality = [QUALITY.subject(exam.grader.key) for exam in self.exams]
        return [subject for cell in self.cells for subject in cell.subjects] + quality

    def part(self, index: int, count: int) -> "Matrix":
        """One of `count` equal shards, from 1, going by the experiment's files alone.

        Each is a stretch of challenges, so it builds few images and has its share of each config.
        """
        place = {exam: number for number, exam in enumerate(self.exams)}
        by_challenge = sorted(self.cells, key=lambda cell: place[cell.exam])
        keys = list(dict.fromkeys(cell.key for cell in by_challenge))
        own = {key for n, key in enumerate(keys) if n * count // len(keys) == index - 1}
        cells = [cell for cell in self.cells if cell.key in own]
        return replace(self, cells=cells, shard=f"{index}/{count}", whole_keys=frozenset(keys))


def attempts_of(project: Project, experiment: ExperimentFile) -> int:
    return experiment.attempts or project.settings.defaults.attempts


def load_matrix(
    project: Project, name: str, only: Sequence[str] = (), include_unvalidated: bool = False
) -> Matrix:
    experiment = load_experiment(project, name)
    configs = configs_of(project, experiment)
    attempts = attempts_of(project, experiment)
    exams = []
    skipped = []
    seen: dict[str, str] = {}
    exclusions = exclusions_in(project)
    for challenge in load_challenges(project, only):
        if exclusion := exclusions.get(challenge.id):
            skipped.append(Skipped(challenge=challenge.id, reason=exclusion.as_skip_reason))
            continue
        if not (challenge.file.opted_in or include_unvalidated):
            skipped.append(Skipped(challenge=challenge.id, reason="not validated"))
            continue
        exam = _exam(project, challenge)
        # A copy shares every take with its original: counting both would inflate the sample.
        if (original := seen.setdefault(exam.problem.key + exam.grader.key, exam.id)) != exam.id:
            skipped.append(Skipped(challenge=exam.id, reason=f"a copy of {original}"))
        else:
            exams.append(exam)
    if (size := len(configs) * len(exams) * attempts) > MAX_CELLS:
        raise UserError(
            f"{experiment.where()}: {size:,} cells are over the limit of {MAX_CELLS:,}.",
            "Lower `attempts`, or split the experiment.",
        )
    pairs = [(exam, config, config.solver_for(exam)) for exam in exams for config in configs]
    cells = [
        Cell(digest(recipe_json(exam.problem, solver, attempt)), exam, config, solver, attempt)
        for attempt in range(1, attempts + 1)
        for exam, config, solver in pairs
    ]
    warnings = warnings_of(project, configs)
    if converted := {config for config in configs if config.has_converted_files}:
        usual = cells
        cells = _with_paid_keys(project, usual, converted, Config.keyed_on_disk)
        if cells != usual:
            warnings.append(_MEASURED_WITH_CRLF)
    if respelled := {config for config in configs if config.former_efforts}:
        cells = _with_paid_keys(project, cells, respelled, Config.first_spelled)
    return Matrix(
        experiment=experiment,
        configs=configs,
        exams=exams,
        attempts=attempts,
        cells=cells,
        skipped=skipped,
        warnings=warnings,
        earlier_stores=project.earlier_results,
        tolerance=experiment.tolerance,
        exclusions=exclusions,
        git=project.git,
    )


def _with_paid_keys(
    project: Project,
    cells: list[Cell],
    configs: set[Config],
    respell: Callable[[Config, Solver], Solver],
) -> list[Cell]:
    """Gives a cell the key of another spelling, if it has been paid for under that key alone."""
    store = Store(project.results)
    cache = open_cache(project, store).load()

    def is_paid_for(key: str) -> bool:
        stored = any(take.measured for take in store.readable_takes(key))
        return stored or any(map(GRADE.has, cache.names(GRADE.subject(key))))

    def chosen(cell: Cell) -> Cell:
        if cell.config not in configs or is_paid_for(cell.key):
            return cell
        solver = respell(cell.config, cell.solver)
        key = digest(recipe_json(cell.exam.problem, solver, cell.attempt))
        return replace(cell, key=key, solver=solver) if is_paid_for(key) else cell

    return [chosen(cell) for cell in cells]


def _exam(project: Project, challenge: Challenge) -> Exam:
    """Reads a challenge or raises, since to leave it out would quietly change the ranking."""
    try:
        return exam_of(project, challenge)
    except UserError as error:
        if not Layout(project.results).runs.is_dir():
            raise
        raise UserError(
            error.message,
            f"{error.hint}\nResults are found by the content of these files, so put back what "
            "was measured. A run's own report needs none of them: berbench report list".strip(),
        ) from None


def warnings_of(project: Project, configs: Sequence[Config]) -> list[str]:
    warnings = [warning for config in configs for warning in config.warnings]
    steps = (step for config in configs for step in config.steps if step.tool.kind == "builtin")
    # A built-in as it comes works everywhere, so a usual plan loads no adapter.
    for step in steps:
        if not (step.tool.layers or step.recipe.options):
            continue
        from berbench.agents.adapters import adapter_for

        try:
            adapter_for(step.tool.name, step.tool.kind).check(step, project.settings.sandbox)
        except UserError as error:  # stored results can still be reused and reported
            warnings.append(f"{error.message} {error.hint}")
    for source in _user_inputs(project, configs):
        warnings.append(
            f"The user-level file {source} enters the keys: "
            "teammates without it will not share these results."
        )
    return list(dict.fromkeys(warnings))


def _user_inputs(project: Project, configs: Sequence[Config]) -> list[str]:
    paths = (path for config in configs for path in config.paths)
    found = [shown(path) for path in paths if path.is_relative_to(user_config_dir())]
    if user := project.user_file:
        names = [".".join(name) for name in _KEYED_SETTINGS if project.origin(*name) is user]
        if user.agent.allow_hosts:
            names.append("agent.allow_hosts")
        if names:
            found.append(f"{shown(user.path)} ({', '.join(names)})")
    return found
