"""One invocation's shared state, and what it does about rate limits, bad keys and signals."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

from berbench.agents.lock import write_lock
from berbench.agents.step import Step
from berbench.config.files import shown
from berbench.config.project import Project
from berbench.egress.hosts import Forges
from berbench.graph.host import Host
from berbench.graph.progress import Progress
from berbench.graph.record import Outcome
from berbench.graph.slots import Slots, provider_of_step
from berbench.graph.worker import (
    Account,
    Declined,
    Executor,
    Job,
    Permit,
    Worker,
    always_permit,
    status_of,
)
from berbench.jobs.sandboxes import SandboxFactory
from berbench.plan.cells import Cell
from berbench.records.take import Take
from berbench.sandbox.source import Source
from berbench.store import Store
from berbench.store.store import Claimed
from berbench.units import format_duration, seconds_from

if TYPE_CHECKING:
    from berbench.store.cache import Cache

MAX_REQUEUES = 2
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_STATUS_NOTES = {"run": [], "regrade": ["regraded"], "reused": ["reused"], "fetch": ["fetched"]}


class Session:
    def __init__(
        self,
        project: Project,
        store: Store,
        progress: Progress,
        concurrency: int,
        stop: threading.Event | None = None,
        trust_scripts: bool = False,
        cache: "Cache | None" = None,
    ) -> None:
        self.progress, self.store, self.concurrency = progress, store, concurrency
        self.cache = cache
        self.stop = stop or threading.Event()
        self.host = Host(project, progress.say, trust_scripts)
        self.slots = Slots(concurrency, self.stop)
        self.budget: Permit = always_permit
        self.outcomes: dict[Cell, Outcome] = {}
        source_of, forges = partial(Source.of, project.git), Forges(project.own_hosts)
        self.sandboxes = SandboxFactory(
            self.host.provider, source_of, forges, self.stop, progress.build_output
        )
        self.worker: Executor = Worker(self.host, self.sandboxes, store, progress, cache)
        self._halted: dict[tuple[str, str], str] = {}  # (provider, model or ""): why
        self._backoff = seconds_from("BERBENCH_BACKOFF", 15)
        self._pinning = threading.Lock()
        self._cleanup = ExitStack()

    def check(self, cells: Sequence[Cell]) -> None:
        """Names everything that would stop these cells, before anything is spent."""
        self.host.check(dict.fromkeys(cell.config for cell in cells))

    def install(self, cells: Sequence[Cell]) -> None:
        """Before the first cell, so that a CLI which cannot run here costs nothing."""
        for config, exam in dict.fromkeys((cell.config, cell.exam) for cell in cells):
            if any(step.tool.kind == "builtin" for step in config.steps) and not self.stop.is_set():
                self.host.ready(config, self.sandboxes.image(exam.environment))

    def __enter__(self) -> Self:
        provider = self.host.provider
        provider.check()
        if not provider.isolated:
            self.progress.warn("bubblewrap does not work here, so commands are not isolated.")
        provider.sweep()
        self.store.sweep()
        self._cleanup.enter_context(self.sandboxes)
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Left to doit, Ctrl-C would abandon running agents, and what they had cost."""

        def on_signal(number: int, frame: object) -> None:
            self.stop.set()

        wanted = [each for each in STOP_SIGNALS if signal.getsignal(each) != signal.SIG_IGN]
        previous = {each: signal.signal(each, on_signal) for each in {*wanted, signal.SIGINT}}
        try:
            yield
        finally:
            for each, handler in previous.items():
                signal.signal(each, handler)

    def measure(self, job: Job) -> Outcome:
        cell, made, retry = job.cell, tuple[Take, ...](), 0
        while retry <= MAX_REQUEUES:
            try:
                with self.slots.turn(cell):
                    if self.stop.is_set():
                        outcome = Outcome(
                            status_of(job), None, (), "interrupted", "It did not start."
                        )
                        break
                    outcome = self.worker.settle(job, self._permit)
                    made += outcome.made
                    if not self._rate_limited(cell, outcome, retry):
                        break
                retry += 1
            except Claimed:  # its slot goes to the next cell meanwhile
                self.await_claim(cell)
        self.outcomes[cell] = outcome = replace(outcome, made=made)
        self._announce(cell, outcome)
        return outcome

    def await_claim(self, cell: Cell) -> None:
        assert self.cache
        self.progress.say(f"{cell}: waiting for another machine that is measuring it")
        self.cache.wait(cell.subjects[0], self.stop)

    def _rate_limited(self, cell: Cell, outcome: Outcome, retry: int) -> bool:
        """Also halts what a bad key, a spent quota or an unknown model makes hopeless."""
        take = outcome.made[-1] if outcome.made else None
        if not take or not take.fault or not take.steps:
            self.slots.recover(cell)
            return False
        fault, step = take.fault, cell.config.steps[len(take.steps) - 1]
        provider = provider_of_step(step)
        if fault.kind in ("credentials", "quota", "unknown_model"):
            scope = provider, step.recipe.model if fault.kind == "unknown_model" else ""
            if scope not in self._halted:
                self.progress.warn(f"No more cells of {' '.join(scope).strip()} will start.")
            self._halted[scope] = fault.message
        if fault.kind != "rate_limit":
            return False
        self.slots.slow(provider, seconds := self._backoff * 4 ** min(retry, MAX_REQUEUES - 1))
        if retry < MAX_REQUEUES:
            self.progress.say(f"{cell}: rate-limited, queued again in {format_duration(seconds)}")
        return True

    def _halt_of(self, step: Step) -> str | None:
        provider = provider_of_step(step)
        return self._halted.get((provider, "")) or self._halted.get((provider, step.recipe.model))

    @contextmanager
    def _permit(self, cell: Cell) -> Iterator[Account]:
        for step in cell.config.steps:
            if reason := self._halt_of(step):
                raise Declined("adapter_error", f"Not started, as an earlier cell met: {reason}")
        with self.budget(cell) as account:
            if any(step.tool.builtin for step in cell.config.steps):
                self._pin_versions()
            yield account

    def _pin_versions(self) -> None:
        """With no lock, `latest` is this release's choice, and an upgrade would change the keys."""
        project = self.host.project
        with self._pinning, suppress(OSError):  # the checkout may be read-only
            if write_lock(project):
                self.progress.say(f"Wrote {shown(project.lock_path)}. Commit it to keep the keys.")

    def _announce(self, cell: Cell, outcome: Outcome) -> None:
        if summary := outcome.summary:
            notes = [format_duration(summary.take.seconds)] if outcome.status == "run" else []
            notes += _STATUS_NOTES[outcome.status]
            notes += ["timed out"] if summary.take.timed_out else []
            style = "green" if summary.verdict == "passed" else ""
            self.progress.done(f"{cell}: {summary.verdict} ({', '.join(notes)})", style)
        elif outcome.made or outcome.error not in ("interrupted", "adapter_error", "budget"):
            self.progress.done(f"{cell}: {outcome.error}: {outcome.message}", "red")
        else:  # it never started, for a reason that was given once
            self.progress.done("")
