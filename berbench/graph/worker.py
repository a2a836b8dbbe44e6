"""The work behind the tasks. It looks in the store, under a lock, before it does anything."""

import shutil
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from berbench.agents.protocol import Event
from berbench.config.pricing import load_rates
from berbench.errors import BerbenchError, InfrastructureError, Interrupted
from berbench.grading.trees import PatchError
from berbench.graph.host import Host
from berbench.graph.progress import Progress
from berbench.graph.record import Outcome
from berbench.jobs.grade import grade
from berbench.jobs.sandboxes import SandboxFactory
from berbench.jobs.solve import Job as Job
from berbench.jobs.solve import salvage, solve
from berbench.jobs.validate import Validation, prove
from berbench.models.ledger import Ledger
from berbench.paths import cache_dir
from berbench.plan.cells import Cell
from berbench.plan.exam import Exam
from berbench.records.grade import Proof
from berbench.records.run import Status
from berbench.records.summary import Summary
from berbench.records.take import Take
from berbench.store import Store, engine_items
from berbench.store.engine_items import EngineItem, image_purpose, volume_purpose
from berbench.store.store import Claimed, counting_take

if TYPE_CHECKING:
    from berbench.store.cache import Cache

DEFAULT_REPEATS = 3


def status_of(job: Job) -> Status:
    return "run" if job.may_spend else "regrade"


class Declined(BerbenchError):
    """The cell needs a take, and may not have one now."""

    def __init__(self, verdict: str, message: str) -> None:
        super().__init__(message)
        self.verdict = verdict


@dataclass(frozen=True)
class Account:
    """Where a take's spend goes: `spent` as it happens, and `charge` once the take has ended."""

    charge: Callable[[Take], None] = field(default=lambda take: None)
    spent: Callable[[float], None] = field(default=lambda usd: None)
    budget_usd: float | None = None


Permit = Callable[[Cell], AbstractContextManager[Account]]
"""Entered before spending. It may raise Declined."""


def always_permit(cell: Cell) -> AbstractContextManager[Account]:
    return nullcontext(Account())


class Executor(Protocol):
    """A Worker, or a cluster of them."""

    def validate(self, exam: Exam, repeats: int | None = None) -> Validation: ...

    def settle(self, job: Job, permit: Permit = always_permit) -> Outcome: ...


class Worker:
    def __init__(
        self,
        host: Host,
        sandboxes: SandboxFactory,
        store: Store,
        progress: Progress,
        cache: "Cache | None" = None,
    ) -> None:
        self.host, self.sandboxes, self.store, self.progress = host, sandboxes, store, progress
        self.cache = cache
        self._permits: dict[str, Account] = {}
        self._validations: dict[str, Validation] = {}
        self._proving: dict[str, threading.Lock] = defaultdict(threading.Lock)

    @cached_property
    def _ledger(self) -> Ledger:
        ledger = Ledger(self.store.paths, load_rates(self.host.project))
        ledger.on_entry = lambda account, _: self._permits[account.key].spent(account.known.usd)
        return ledger

    def _salvage(self, job: Job) -> None:
        for account in self._ledger.unfinished([job.cell.key]):
            if account.id not in self.store.take_ids(account.key):
                account.folder.mkdir(parents=True, exist_ok=True)
                self.store.add_take(job.cell.recipe_json, salvage(job, account), account.folder)
            account.remove()

    def validate(self, exam: Exam, repeats: int | None = None) -> Validation:
        """Proves the challenge on today's image, unless the store has that proof.

        `repeats` proves it again in any case.
        """
        key = exam.grader.key
        with self._proving[key]:
            if key not in self._validations:
                with self.store.lock(key, self.sandboxes.stop):
                    self._validations[key] = self._validate(exam, repeats)
            return self._validations[key]

    def _claimed(self, subject: str) -> AbstractContextManager[None]:
        return self.cache.claimed(subject) if self.cache else nullcontext()

    def _validate(self, exam: Exam, repeats: int | None) -> Validation:
        with self.progress.activity(f"{exam.id}: building the image"):
            image = self.sandboxes.image(exam.environment)
        if image.built:
            purpose = image_purpose(exam.environment)
            item = EngineItem(kind="image", name=image.digest, purpose=purpose)
            engine_items.note(self.store, item)
        if not (cache := self.cache):
            return self._prove(exam, image.digest, repeats)
        cache.look(subject := f"validations/{exam.grader.key}")
        cache.pull([subject])
        # The first proof chooses the expected tests for everyone, so only one machine makes it.
        while not self.store.proofs(exam.grader.key):
            try:
                with cache.claimed(subject):
                    return self._prove(exam, image.digest, repeats)
            except Claimed:
                self.progress.say(f"{exam.id}: waiting for another machine that is validating it")
                cache.wait(subject, self.sandboxes.stop)
            if self.sandboxes.stop.is_set():
                raise Interrupted
        validation = self._prove(exam, image.digest, repeats)
        cache.push([subject])
        return validation

    def _prove(self, exam: Exam, image: str, repeats: int | None) -> Validation:
        proofs = self.store.proofs(exam.grader.key)
        if not repeats and any(proof.image == image for proof in proofs):
            return Validation(base_fail=True, gold_pass=True, proof=proofs[0])
        with self.store.staging() as folder, self.progress.activity(f"{exam.id}: testing"):
            earliest = proofs[0] if proofs else None
            validation = prove(self.sandboxes, exam, folder, repeats or DEFAULT_REPEATS, earliest)
            if not validation.proof:
                hint = f"{validation.hint}\nThe whole logs are in {_keep_logs(exam, folder)}"
                return replace(validation, hint=hint.strip())
            self.store.add_proof(exam.grader, validation.proof, folder)
            return replace(validation, proof=earliest or validation.proof)

    def _proof(self, exam: Exam) -> Proof:
        validation = self.validate(exam)
        if not validation.proof:
            raise InfrastructureError(
                f"Challenge {exam.id} does not validate: {validation.problem}", validation.hint
            )
        return validation.proof

    def settle(self, job: Job, permit: Permit = always_permit) -> Outcome:
        """Finds the take that counts or makes one, and grades it. May raise Claimed."""
        cell, status, made = job.cell, status_of(job), list[Take]()

        def on_wait() -> None:
            self.progress.say(f"{cell}: waiting for another run that is measuring it")

        try:
            with self.store.lock(cell.key, self.sandboxes.stop, on_wait), ExitStack() as stack:
                self._salvage(job)
                if summary := result_of(job, self.store):
                    return Outcome("reused", summary)
                stack.enter_context(self._claimed(cell.subjects[0]))
                if summary := result_of(job, self.store):
                    return Outcome("fetch", summary)
                take = counting_take(self.store.takes(cell.key))
                if take and take.generation >= job.generation:
                    status = "regrade"
                else:
                    made.append(take := self._make(job, permit))
                    if self.cache:  # now, since this machine may not outlive the grading
                        self.cache.push(cell.subjects[:1])
                    if take.fault:
                        fault = take.fault
                        return Outcome(status, None, (take,), fault.verdict, fault.message)
                self._grade(cell, take)
                summary = self.store.summary(cell.key, cell.exam.grader.key)
                return Outcome(status, summary, tuple(made))
        except (BerbenchError, OSError) as error:
            return Outcome(status, None, tuple(made), verdict_of(error), str(error))

    def _make(self, job: Job, permit: Permit) -> Take:
        cell = job.cell
        if not job.may_spend:
            raise InfrastructureError("Its take is gone.", "The next run will measure it again.")
        self._proof(cell.exam)
        steps = self.host.ready(cell.config, self.sandboxes.image(cell.exam.environment))
        for ready in steps:
            if ready.installed and cell.exam.environment.sandbox == "docker":
                name, purpose = ready.installed.name, volume_purpose(ready.step.recipe)
                engine_items.note(self.store, EngineItem(kind="volume", name=name, purpose=purpose))

        def on_event(step: str, events: Sequence[Event]) -> None:
            self.progress.events(f"{cell} {step}" if len(steps) > 1 else str(cell), events)

        with permit(cell) as permitted:
            if self.sandboxes.stop.is_set():
                raise Interrupted
            with self.store.staging_a_take() as folder, self.progress.activity(str(cell)):
                self._permits[cell.key] = permitted
                self._ledger.budget_usd = permitted.budget_usd or self._ledger.budget_usd
                account = self._ledger.open(cell.key, folder.name)
                on_output = on_event if self.progress.follow else None
                take = solve(job, steps, self.sandboxes, self.store, on_output, account)
                permitted.charge(take)
                self.store.add_take(cell.recipe_json, take, folder)
                account.remove()
        return take

    def _grade(self, cell: Cell, take: Take) -> None:
        proof, patches = self._proof(cell.exam), self.store.patches(take)
        with self.store.staging() as folder, self.progress.activity(f"{cell}: grading"):
            graded = grade(self.sandboxes, cell.exam, proof, take, *patches, folder)
            self.store.add_grade(cell.key, graded, folder)


def result_of(job: Job, store: Store) -> Summary | None:
    summary = store.summary(job.cell.key, job.cell.exam.grader.key)
    return summary if summary and summary.take.generation >= job.generation else None


def verdict_of(error: Exception) -> str:
    if isinstance(error, Declined):
        return error.verdict
    if isinstance(error, Interrupted):
        return "interrupted"
    return "patch_apply_failed" if isinstance(error, PatchError) else "infrastructure_error"


def _keep_logs(exam: Exam, folder: Path) -> Path:
    """The store holds proofs only, so the logs of a failed one go to the cache folder."""
    kept = cache_dir() / "logs" / exam.grader.key
    shutil.rmtree(kept, ignore_errors=True)
    return Path(shutil.copytree(folder, kept))
