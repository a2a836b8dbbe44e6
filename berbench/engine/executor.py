"""Where an action executes: the protocol, and this machine. cluster.py has the other place."""

import logging
import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol, TypeVar

from berbench.agents import protocol as agents
from berbench.agents.folders import name_of
from berbench.config.project import Project
from berbench.engine import machine
from berbench.engine.budget import AskPrice
from berbench.engine.ensure import Results, Wanted
from berbench.engine.events import Progress
from berbench.engine.outcome import CellOutcome, stored_result
from berbench.errors import BerbenchError, InfrastructureError, Interrupted
from berbench.grading.trees import PatchError
from berbench.jobs.grade import grade
from berbench.jobs.sandboxes import SandboxFactory, provider_of
from berbench.jobs.solve import Job, salvage, solve
from berbench.jobs.step import ReadyStep
from berbench.jobs.suite import check_suite, measure_suite
from berbench.jobs.validate import Validation, conclude, prove
from berbench.models.ledger import Account
from berbench.paths import cache_dir
from berbench.plan.cells import Cell
from berbench.plan.configs import Config
from berbench.plan.exam import Exam
from berbench.quality.trial import Trial
from berbench.records.grade import Grade, Proof
from berbench.records.run import Status
from berbench.records.suite import Suite
from berbench.records.take import Take
from berbench.sandbox.source import Source
from berbench.store import Store, engine_items, layout
from berbench.store.engine_items import EngineItem, image_purpose, volume_purpose
from berbench.store.kinds import GRADE, PROOF, REGRADE, SUITE, TAKE, grade_id_after
from berbench.store.store import Claimed, counting_take

log = logging.getLogger(__name__)

_NOT_STARTED = {"declined": "budget", "halted": "adapter_error"}  # a cell's verdict, by the cause

T = TypeVar("T")

DEFAULT_REPEATS = 3


class Executor(Protocol):
    """Its methods may be called from any thread, and leave their results in the run's store."""

    def check(self, cells: Collection[Cell]) -> None:
        """Raises UserError for whatever would stop these cells' agents, or any sandbox."""

    def install(self, cells: Collection[Cell]) -> None:
        """Gets the cells' CLIs, so that one which cannot run is found before anything is spent."""

    def validate(self, exam: Exam, repeats: int | None = None) -> Validation:
        """Proves the challenge on today's image. Without `repeats`, a stored proof will do."""

    def measure(self, job: Job, quote: AskPrice) -> CellOutcome:
        """Finds the take that counts or makes one, and grades it. May raise Claimed."""

    def in_sandbox(self, exam: Exam, work: Callable[[Trial], T]) -> T:
        """Does free work on an image that has a proof. The work and its result must pickle."""

    def close(self) -> None: ...


def wanted_take(job: Job, store: Store, quote: AskPrice | None = None) -> Wanted[Take]:
    cell = job.cell

    def find() -> Take | None:
        take = counting_take(store.takes(cell.key))
        return take if take and take.generation >= job.generation else None

    return Wanted(
        TAKE,
        cell.key,
        str(cell),
        find=find,
        shared=cell.recipe_json,
        quote=quote,
        salvage=partial(salvage, job),
    )


def failure(job: Job, error: Exception, made: Sequence[Take] = ()) -> CellOutcome:
    """The outcome of a cell that `error` left unmeasured."""
    verdict = "infrastructure_error"
    if isinstance(error, BerbenchError) and error.cause in _NOT_STARTED:
        verdict = _NOT_STARTED[error.cause]
    elif isinstance(error, Interrupted):
        verdict = "interrupted"
    elif isinstance(error, PatchError):
        verdict = "patch_apply_failed"
    message = str(error)
    if not isinstance(error, BerbenchError | OSError):
        log.debug("%s met a bug:", job.cell, exc_info=error)
        message = f"{error!r}. --debug shows where."
    status: Status = "run" if job.may_spend else "regrade"
    return CellOutcome(status, made=tuple(made), error=verdict, message=message)


class LocalExecutor:
    """Works in this machine's sandboxes. `follow` sends what the agents do as events.

    `trust_scripts` lets script tools run where nothing confines them: for the demo's own.
    """

    def __init__(
        self,
        project: Project,
        results: Results,
        progress: Progress,
        *,
        follow: bool = False,
        trust_scripts: bool = False,
    ) -> None:
        self.provider = provider_of(project)
        self._project = project
        self._results = results
        self._store = results.store
        self._progress = progress
        self._follow = follow
        self._trust_scripts = trust_scripts
        self._sandboxes = SandboxFactory(
            self.provider,
            partial(Source.of, project.git),
            project.own_hosts,
            results.stop,
            self._on_build_output,
        )
        self._validations: dict[str, Validation] = {}  # by grader, as are the locks
        self._validating: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._unused_suites: set[str] = set()  # the graders that have been warned of
        self._starting = threading.Lock()
        self._cleanup: ExitStack | None = None

    def check(self, cells: Collection[Cell]) -> None:
        configs = dict.fromkeys(cell.config for cell in cells)
        for config in configs:
            self._require_confinement(config)
        machine.require_credentials(self._project, configs, self._results.ledger.rates)
        self._start()

    def _require_confinement(self, config: Config) -> None:
        if not self._trust_scripts:
            machine.require_confinement(self.provider, config)

    def _ready_steps(self, config: Config, exam: Exam) -> list[ReadyStep]:
        image = self._sandboxes.image(exam.environment)
        self._require_confinement(config)
        return machine.ready_steps(self._project, config, image, rates=self._results.ledger.rates)

    def _start(self) -> None:
        """Checks the sandbox and clears up after dead runs, the first time."""
        with self._starting:
            if self._cleanup:
                return
            self.provider.check()
            if not self.provider.isolated:
                log.warning("bubblewrap does not work here, so commands are not isolated.")
            self.provider.sweep()
            self._store.sweep()
            cleanup = ExitStack()
            cleanup.enter_context(self._sandboxes)
            self._cleanup = cleanup

    def close(self) -> None:
        if self._cleanup:
            self._cleanup.close()

    def install(self, cells: Collection[Cell]) -> None:
        for config, exam in dict.fromkeys((cell.config, cell.exam) for cell in cells):
            if self._results.stop.is_set():
                return
            if any(step.tool.kind == "builtin" or step.tool.is_downloaded for step in config.steps):
                self._ready_steps(config, exam)

    # Proofs

    def validate(self, exam: Exam, repeats: int | None = None) -> Validation:
        self._start()
        key = exam.grader.key
        with self._validating[key]:
            if key not in self._validations:
                self._ensure_proof(exam, repeats)
            return self._validations[key]

    def _ensure_proof(self, exam: Exam, repeats: int | None) -> None:
        """Leaves the validation in `_validations`, with the proof that counts."""
        key = exam.grader.key
        with self._progress.activity(f"{exam.id}: building the image"):
            image = self._sandboxes.image(exam.environment)
        if image.built:
            item = EngineItem(
                kind="image", name=image.digest, purpose=image_purpose(exam.environment)
            )
            engine_items.note(self._store, item)

        # Another machine's proof may be the earliest, though this one has a proof of its own.
        self._results.cache.look(PROOF.subject(key))
        self._results.cache.pull([PROOF.subject(key)])

        def find() -> Proof | None:
            if repeats:
                return None
            proofs = self._store.proofs(key)
            return next((proof for proof in proofs if proof.image == image.digest), None)

        validation = Validation(base_fail=True, gold_pass=True)

        def make(account: Account) -> Proof | None:
            nonlocal validation
            validation = self._prove(exam, repeats or DEFAULT_REPEATS, account.folder)
            return validation.proof

        proof, _ = self._results.ensure(Wanted(PROOF, key, exam.id, find), make)
        if proof:
            validation = conclude(validation, exam, self._store.proofs(key))
        self._results.cache.push([PROOF.subject(key)])
        self._validations[key] = validation

    def _prove(self, exam: Exam, repeats: int, folder: Path) -> Validation:
        earliest = next(iter(self._store.proofs(exam.grader.key)), None)
        with self._progress.activity(f"{exam.id}: testing"):
            validation = prove(self._sandboxes, exam, folder, repeats, earliest)
        if validation.proof:
            (folder / layout.GRADER_RECORD).write_text(exam.grader.canonical, encoding="utf-8")
            return validation
        # The store holds proofs only, so the logs of a failed one go to the cache folder.
        kept = cache_dir() / "logs" / exam.grader.key
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(folder, kept)
        hint = f"{validation.hint}\nThe whole logs are in {kept}"
        return replace(validation, hint=hint, log=kept)

    def _proof(self, exam: Exam) -> Proof:
        """Gives the proof for today's image, or raises: no take or grade runs without one."""
        validation = self.validate(exam)
        if not validation.proof:
            raise InfrastructureError(
                f"Challenge {exam.id} does not validate: {validation.problem}", validation.hint
            )
        return validation.proof

    def in_sandbox(self, exam: Exam, work: Callable[[Trial], T]) -> T:
        return work(Trial(self._sandboxes, exam, self._proof(exam)))

    # Takes and grades

    def measure(self, job: Job, quote: AskPrice) -> CellOutcome:
        cell = job.cell
        wanted = wanted_take(job, self._store, quote)
        made: list[Take] = []
        try:
            with self._results.holding(wanted, patient=False):
                take = wanted.find()
                if not take:
                    take, _ = self._results.ensure(wanted, self._solver(job))
                    made.append(take)
                if fault := take.fault:
                    return CellOutcome(
                        "run", made=(take,), error=fault.verdict, message=fault.message
                    )
                graded = self._ensure_grade(job, take)
                summary = stored_result(job, self._store)
                return CellOutcome(self._status(cell, bool(made), graded), summary, tuple(made))
        except Claimed:
            raise
        except Exception as error:
            return failure(job, error, made)

    def _status(self, cell: Cell, solved: bool, graded: bool) -> Status:
        if solved:
            return "run"
        if graded:
            return "regrade"
        cache = self._results.cache
        if cache.names(TAKE.subject(cell.key)) & cache.fetched:
            return "fetch"
        return "reused"

    def _solver(self, job: Job) -> Callable[[Account], Take]:
        """Gets everything ready for the cell's agents, so that all they need is an account."""
        cell = job.cell
        if not job.may_spend:
            raise InfrastructureError("Its take is gone.", "The next run will measure it again.")
        self._proof(cell.exam)
        steps = self._ready_steps(cell.config, cell.exam)
        for ready in steps:
            if ready.installed and cell.exam.environment.sandbox == "docker":
                purpose = volume_purpose(ready.step.recipe)
                item = EngineItem(kind="volume", name=name_of(ready.installed), purpose=purpose)
                engine_items.note(self._store, item)
        on_output = partial(self._on_agent_output, cell) if self._follow else None
        return partial(solve, job, steps, self._sandboxes, self._store, on_output)

    def _ensure_grade(self, job: Job, take: Take) -> bool:
        """Has the take graded, and returns whether no stored grade would do."""
        cell = job.cell

        def find() -> Grade | None:
            stored = self._store.grade(cell.key, take.id, cell.exam.grader.key)
            return stored if stored and job.accepts(stored.id) else None

        def make(account: Account) -> Grade:
            new = self._grade(cell, take, account.folder)
            if job.supersedes is None:
                return new
            return new.model_copy(update={"id": grade_id_after(job.supersedes)})

        kind = GRADE if job.supersedes is None else REGRADE
        _, made = self._results.ensure(Wanted(kind, cell.key, str(cell), find), make)
        return made

    def _grade(self, cell: Cell, take: Take, folder: Path) -> Grade:
        """Judges the take by the hidden tests and, if it passes those, by the wider suite."""
        exam = cell.exam
        proof = self._proof(exam)
        pre_patch, patch = self._store.patches(take)
        is_gold = cell.config.label.tool == "gold"
        graded = grade(
            self._sandboxes,
            exam,
            proof,
            take,
            pre_patch=pre_patch,
            patch=patch,
            folder=folder,
            is_gold=is_gold,
        )
        if graded.verdict != "passed" or not exam.grader.suite:
            return graded
        return check_suite(
            self._sandboxes,
            exam,
            proof,
            graded,
            suite=self._ensure_suite(exam, proof),
            pre_patch=pre_patch,
            patch=patch,
            folder=folder,
            is_gold=is_gold,
        )

    def _ensure_suite(self, exam: Exam, proof: Proof) -> Suite:
        """The reference's result on today's image. Of several, the earliest counts."""
        key = exam.grader.key
        image = self._sandboxes.image(exam.environment)

        def find() -> Suite | None:
            stored = self._store.records(SUITE, key)
            return next((suite for suite in stored if suite.image == image.digest), None)

        def make(account: Account) -> Suite:
            with self._progress.activity(f"{exam.id}: running the wider suite on the reference"):
                return measure_suite(self._sandboxes, exam, proof, account.folder)

        suite, _ = self._results.ensure(Wanted(SUITE, key, exam.id, find), make)
        if suite.problem and key not in self._unused_suites:
            self._unused_suites.add(key)
            log.warning(
                "Challenge %s is graded without its wider suite, as %s.", exam.id, suite.problem
            )
        return suite

    def _on_agent_output(self, cell: Cell, step: str, events: Sequence[agents.Event]) -> None:
        who = f"{cell} {step}" if len(cell.config.steps) > 1 else str(cell)
        for event in events:
            self._progress.send("agent", event.text, who, event.kind)

    def _on_build_output(self, data: bytes) -> None:
        if data.strip():
            self._progress.send("build", data.decode(errors="replace").rstrip())
