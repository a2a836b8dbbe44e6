"""One invocation's actions, and all that they share. `run`, plain doit and Dask all use it."""

import logging
import os
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

from berbench.agents.lock import write_lock
from berbench.config.files import shown
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.engine.accounts import account_namer
from berbench.engine.budget import Quote
from berbench.engine.ensure import Results
from berbench.engine.events import OnEvent, Progress
from berbench.engine.executor import Executor, LocalExecutor, failure, wanted_take
from berbench.engine.machine import warn_of_memory
from berbench.engine.outcome import CellOutcome, stored_result
from berbench.engine.quality import Assessments
from berbench.engine.quotes import Costs, past_costs, quote_for, require_prices
from berbench.engine.scheduler import Halts, Scheduler
from berbench.errors import BerbenchError, Interrupted
from berbench.jobs.refusals import remember
from berbench.jobs.solve import Job
from berbench.jobs.validate import Validation
from berbench.models.ledger import Account, Ledger
from berbench.plan.cells import MAX_CELLS, Cell
from berbench.plan.configs import Config
from berbench.plan.exam import Exam
from berbench.records.ledger import Entry
from berbench.records.take import Take
from berbench.store import Store
from berbench.store.cache import Cache
from berbench.store.store import Claimed
from berbench.text import plural
from berbench.units import format_duration, seconds_from

log = logging.getLogger(__name__)

MAX_REQUEUES = 2
_SAID_ONCE = ("adapter_error", "budget")  # of cells that a halt or the budget kept from starting
_STATUS_NOTES = {"regrade": "regraded", "reused": "reused", "fetch": "fetched"}


class Engine:
    """Validates, measures and assesses, from any thread. Close it when the work has ended.

    The keywords say how to carry the work out, and none of them is in a key. A `concurrency` of
    None leaves the limit to doit's threads, or to those of the Dask cluster at `scheduler`.
    `repeats` proves each challenge again, with that many runs of its tests. `history` is the store
    to learn past costs from, if it knows more than `store`.
    """

    def __init__(
        self,
        project: Project,
        store: Store,
        cache: Cache,
        *,
        concurrency: int | None = None,
        validations_at_a_time: int | None = None,
        repeats: int | None = None,
        budget_usd: float | None = None,
        scheduler: str = "",
        follow: bool = False,
        trust_scripts: bool = False,
        on_event: OnEvent | None = None,
        stop: threading.Event | None = None,
        history: Store | None = None,
    ) -> None:
        self.project = project
        self.store = store
        self.cache = cache
        self.stop = stop or threading.Event()
        self.ledger = Ledger(store.paths, load_rates(project), budget_usd)
        self.ledger.on_entry = self._on_entry
        self.progress = Progress(on_event, lambda: self.ledger.known)
        self.results = Results(store, cache, self.ledger, self.stop)
        self._account_of = account_namer(project.settings)
        self.scheduler = Scheduler(
            concurrency or MAX_CELLS,
            self.stop,
            one_by_one=budget_usd is not None,
            account_of=self._account_of,
        )
        self.results.on_under_way = self.scheduler.under_way
        self.outcomes: dict[Cell, CellOutcome] = {}
        self.validations: dict[str, Validation | BerbenchError] = {}  # by challenge
        # Validation is free, so it uses the machine whatever the agents' concurrency is.
        usual = max(2, min(8, (os.cpu_count() or 2) // 2))
        self.validations_at_a_time = validations_at_a_time or usual
        self._validating = threading.Semaphore(self.validations_at_a_time)
        self._concurrency = concurrency
        self._repeats = repeats
        self._executor = self._make_executor(scheduler, follow=follow, trust_scripts=trust_scripts)
        self.assessments = Assessments(project, self.results, self._executor, self.progress)
        self._halts = Halts(self._account_of)
        self._history = history or store
        self._backoff_seconds = seconds_from("BERBENCH_BACKOFF", 15)
        self._measuring: dict[str, Cell] = {}  # by key
        self._checked: set[Config] | None = None  # None until the sandbox is checked
        self._checking = threading.Lock()
        self._working = 0
        self._idle = threading.Condition()

    def _make_executor(self, scheduler: str, *, follow: bool, trust_scripts: bool) -> Executor:
        if not scheduler:
            return LocalExecutor(
                self.project,
                self.results,
                self.progress,
                follow=follow,
                trust_scripts=trust_scripts,
            )
        from berbench.engine.cluster import ClusterExecutor

        cluster = ClusterExecutor(scheduler, self.project, self.results, follow)
        self.scheduler.limit = self._concurrency or cluster.threads
        workers = plural(cluster.workers, "worker")
        log.info("Cluster: %s, %s at a time", workers, plural(self.scheduler.limit, "cell"))
        return cluster

    def close(self) -> None:
        self._executor.close()
        self.progress.flush()
        self.assessments.warn()

    @property
    def is_working(self) -> bool:
        return self._working > 0

    @contextmanager
    def working(self) -> Iterator[None]:
        """Marks an action that has to save its work before the process may end."""
        with self._idle:
            self._working += 1
        try:
            yield
        finally:
            with self._idle:
                self._working -= 1
                self._idle.notify_all()

    def wait_until_idle(self) -> None:
        with self._idle:
            self._idle.wait_for(lambda: not self._working)

    # Before spending

    def check(self, cells: Collection[Cell]) -> None:
        """Raises UserError for whatever would stop these cells' agents, or any sandbox."""
        with self._checking:
            checked = self._checked or set()
            new = [cell for cell in cells if cell.config not in checked]
            if self._checked is not None and not new:
                return
            if self.ledger.budget_usd is not None:
                require_prices(dict.fromkeys(cell.config for cell in new), self.ledger.rates)
            self._executor.check(new)
            concurrency = self._concurrency
            if new and concurrency and isinstance(self._executor, LocalExecutor):
                warn_of_memory(self._executor.provider, cells, concurrency)
            if new and not checked and self.cache.why_no_claims:
                log.warning("%s", self.cache.why_no_claims)
            self._checked = checked | {cell.config for cell in new}

    def install(self, cells: Collection[Cell]) -> None:
        self._executor.install(cells)

    # Actions

    def validate(self, exam: Exam) -> None:
        """Leaves a Validation in `validations`, or the error that kept the tests from a try."""
        with self.working(), self._validating:
            started = time.monotonic()
            try:
                if self.stop.is_set():
                    raise Interrupted
                validation = self._executor.validate(exam, self._repeats)
                self.validations[exam.id] = validation
                result = "valid" if validation.proof else "not valid"
            except BerbenchError as error:
                self.validations[exam.id] = error
                result = "could not be tried"
            if self.stop.is_set() and result != "valid":
                self.progress.skip("")
                return
            remember(self.store, exam.grader.key, self.validations[exam.id])
            seconds = time.monotonic() - started
            self.progress.finish(exam.id, result, f"{exam.id}: {result}", group="", seconds=seconds)

    def assess(self, exam: Exam, takes: Sequence[Take]) -> None:
        """Works out the quality of these takes. Like validation, it is free and runs tests."""
        with self._validating:
            self.assessments.assess(exam, takes)

    def why_not_valid(self, exam: Exam) -> BerbenchError | None:
        """Validates the challenge, unless this run has, and gives the reason if that failed."""
        if exam.id not in self.validations:
            self.validate(exam)
        validation = self.validations[exam.id]
        if isinstance(validation, BerbenchError):
            return validation
        if not validation.proof:
            return BerbenchError(validation.problem, validation.hint)
        return None

    def measure(self, job: Job) -> None:
        """Leaves the cell's outcome in `outcomes`. A throttled cell is queued again."""
        cell = job.cell
        made: list[Take] = []
        requeues = 0
        with self.working():
            while True:
                try:
                    with self.scheduler.turn(cell), self._at_work(cell):
                        started = time.monotonic()
                        outcome = self._without_work(job)
                        if not outcome:
                            outcome = self._executor.measure(job, partial(self._quote, job))
                        made += outcome.made
                        if not self._backs_off(cell, outcome, requeues):
                            break
                    requeues += 1
                except Claimed:  # its turn goes to the next cell meanwhile
                    with suppress(Interrupted):
                        self.results.wait_for_claim(wanted_take(job, self.store))
            self.outcomes[cell] = replace(outcome, made=tuple(made))
            self._announce(cell, time.monotonic() - started)

    @contextmanager
    def _at_work(self, cell: Cell) -> Iterator[None]:
        self._measuring[cell.key] = cell
        if self.stop.is_set():
            yield
            return
        with self.progress.activity(str(cell)):
            yield

    def _without_work(self, job: Job) -> CellOutcome | None:
        """The outcome of a cell that is finished already, or that may not start."""
        cell = job.cell
        try:
            if self.stop.is_set():
                raise Interrupted("It did not start.")
            fetched = bool(self.cache.absent(cell.subjects[0]))
            self.cache.pull(cell.subjects)
            if summary := stored_result(job, self.store):
                return CellOutcome("fetch" if fetched else "reused", summary)
            if job.may_spend and not wanted_take(job, self.store).find():
                self._halts.check(cell)
                self.check([cell])
                self._pin_versions(cell)
            else:
                self.scheduler.under_way(cell.key)
        except (BerbenchError, OSError) as error:
            return failure(job, error)
        return None

    def _quote(self, job: Job) -> Quote | None:
        """Tells the budget the cell's price, or raises if it is halted by now."""
        self._halts.check(job.cell)
        if not job.cell.config.paid:
            return None
        return quote_for(job, self._past_costs, self.store, rates=self.ledger.rates)

    @cached_property
    def _past_costs(self) -> dict[str, Costs]:
        """What the takes from before this run have cost. The budget learns the others' itself."""
        return past_costs(self._history, self.ledger.rates)

    def _pin_versions(self, cell: Cell) -> None:
        """Writes tools.lock if there is none, so that an upgrade does not change the keys."""
        if not any(step.tool.builtin for step in cell.config.steps):
            return
        with self._checking, suppress(OSError):  # the checkout may be read-only
            if write_lock(self.project):
                log.info("Wrote %s. Commit it to keep the keys.", shown(self.project.lock_path))

    def _backs_off(self, cell: Cell, outcome: CellOutcome, requeues: int) -> bool:
        """Learns from the cell's last take. Returns whether to queue the cell again."""
        if not outcome.made:
            return False
        take = outcome.made[-1]
        if not take.fault:
            self.scheduler.recover(cell)
            self._halts.went_well(cell)
            return False
        step = cell.config.steps[max(0, len(take.steps) - 1)]
        if not take.fault.throttled:
            self._halts.note(cell, step, take.fault)
            return False
        seconds = self._backoff_seconds * 4 ** min(requeues, MAX_REQUEUES - 1)
        self.scheduler.pause(self._account_of(step), seconds)
        if requeues < MAX_REQUEUES:
            log.info("%s: rate-limited, queued again in %s", cell, format_duration(seconds))
            return True
        if any(account.known.usd for account in self.ledger.accounts(cell.key)):
            self._halts.note(cell, step, take.fault)
        return False

    def _on_entry(self, account: Account, entry: Entry) -> None:
        """Backs off at a provider's first refusal, so that no new cell starts into an overload."""
        if entry.event not in ("ended", "used"):
            return
        self.progress.send("spend", f"Spent ${self.ledger.known.usd:,.2f} so far.")
        cell = self._measuring.get(account.key)
        if not cell or not entry.request:
            return
        billed_to = self._account_of(cell.config.steps[entry.step])
        if entry.request.throttled:
            self.scheduler.throttled(billed_to, self._backoff_seconds)
        elif not entry.request.error:
            self.scheduler.answered(billed_to)

    def _announce(self, cell: Cell, seconds: float) -> None:
        outcome = self.outcomes[cell]
        if summary := outcome.summary:
            result: str = summary.verdict
            notes = [_STATUS_NOTES.get(outcome.status) or format_duration(summary.take.seconds)]
            if summary.take.timed_out:
                notes.append("timed out")
            text = f"{cell}: {result} ({', '.join(notes)})"
        elif not self.stop.is_set() and (outcome.made or outcome.error not in _SAID_ONCE):
            result = outcome.error
            text = f"{cell}: {result}: {outcome.message}"
        else:
            self.progress.skip(cell.config.name)
            return
        self.progress.finish(str(cell), result, text, group=cell.config.name, seconds=seconds)
