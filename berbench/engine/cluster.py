"""`--scheduler`: a Dask cluster's workers make the proofs and cells, which are stored here too.

Dask may start a job twice, and lets one run on after its client has gone. So a worker treats a
job as `run` would, with its own store, lock and claim. This side reserves the money, copies the
worker's ledger from the relay as it grows, and collects the results.
"""

import logging
import pickle
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, TypeVar, cast

from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.config.settings import CacheSettings, Settings
from berbench.engine import relay, worker
from berbench.engine.budget import AskPrice
from berbench.engine.connection import Connection
from berbench.engine.ensure import Results, Wanted
from berbench.engine.executor import failure, wanted_take
from berbench.engine.outcome import CellOutcome, stored_result
from berbench.engine.worker import Message, Request
from berbench.errors import BerbenchError, InfrastructureError, Interrupted, UserError
from berbench.jobs.solve import Job
from berbench.jobs.validate import Validation
from berbench.models.ledger import Account
from berbench.plan.cells import Cell
from berbench.plan.exam import Exam
from berbench.quality.trial import Trial
from berbench.records.base import canonical, new_id
from berbench.records.take import Take
from berbench.sandbox.source import Source
from berbench.store import disk, folders
from berbench.store.address import cache_address
from berbench.store.kinds import PROOF
from cache_backends import public_url

log = logging.getLogger(__name__)

T = TypeVar("T")

_MAX_LOST_WORKERS = 3  # on one cell
_POLL_SECONDS = 0.1
_STOP_SECONDS = 90  # for workers to end their agents and send what they have


class _MailboxReader:
    """Copies one cell's mailbox into this machine's ledger and store."""

    def __init__(self, connection: Connection, results: Results, wanted: Wanted[Take]) -> None:
        self.token = ""  # of the mailbox that is being copied
        self.state: relay.State | None = None  # None while there is no mailbox
        self.accounts: dict[str, Account] = {}
        self._connection = connection
        self._results = results
        self._wanted = wanted
        self._read = 0

    def update(self, own_token: str = "") -> None:
        """Reads what is new. Only the spend of `own_token`'s request is this run's."""
        found = self._connection.on_scheduler(relay.read, self._wanted.key, self._read)
        if not found or self.token not in ("", found.token):
            self.state = "ended" if self.token else None  # another client has closed it
            return
        self.token = found.token
        self.state = found.state
        self._read += len(found.messages)
        for message in found.messages:
            self._copy(pickle.loads(message), own=self.token == own_token)

    def _copy(self, news: Message, own: bool) -> None:
        folders.unpack(self._results.store, news.results)
        if not news.entry:
            return
        ledger = self._results.ledger
        key = self._wanted.key
        if news.account not in self.accounts:
            account = ledger.open(key, news.account) if own else Account(ledger, key, news.account)
            account.begin_copy()
            self.accounts[account.id] = account
        account = self.accounts[news.account]
        for name, content in news.saved.items():
            disk.replace_file(account.folder / name, content)
        account.add(news.entry)

    def close(self) -> None:
        """Stores what a lost worker had spent and finished, and then drops the mailbox."""
        for account in self.accounts.values():
            self._results.close(self._wanted, account)
        if self.token:
            self._connection.on_scheduler(relay.close, self._wanted.key, self.token)


class ClusterExecutor:
    """Has Dask's workers do the work, so this machine needs no sandbox and no credentials."""

    def __init__(self, address: str, project: Project, results: Results, follow: bool) -> None:
        self._project = project
        self._results = results
        self._store = results.store
        self._blank = _blank_request(project, follow, results.ledger.budget_usd)
        self._warned: set[str] = set()
        self._connection = Connection(address)
        threads = self._connection.threads()
        self.workers = len(threads)
        self.threads = max(1, sum(threads.values()))
        if follow:
            log.warning("What the agents do goes to the workers' logs.")

    def close(self) -> None:
        self._connection.close()

    def check(self, cells: Collection[Cell]) -> None:
        """Has every worker check the cells, and collects what they did for a client that went."""
        cache = self._results.cache
        self._store.sweep()
        request = replace(
            self._blank,
            examples=list({cell.config: cell for cell in cells}.values()),
            wants_claims=bool(cells) and cache.shared and not cache.read_only,
        )
        self._ask_all(request, list({cell.subjects[0] for cell in cells}))

    def install(self, cells: Collection[Cell]) -> None:
        """Does nothing: each worker installs what it needs before its first take."""

    def validate(self, exam: Exam, repeats: int | None = None) -> Validation:
        request = replace(self._blank, exam=exam, repeats=repeats)
        answer = self._ask_one(request, [PROOF.subject(exam.grader.key)], watch=lambda: True)
        assert isinstance(answer, Validation)
        return answer

    def in_sandbox(self, exam: Exam, work: Callable[[Trial], T]) -> T:
        request = replace(self._blank, exam=exam, work=work)
        return cast(T, self._ask_one(request, [PROOF.subject(exam.grader.key)], watch=lambda: True))

    def measure(self, job: Job, quote: AskPrice) -> CellOutcome:
        cell = job.cell
        wanted = wanted_take(job, self._store, quote)
        before = len(self._results.ledger.accounts(cell.key))
        try:
            with self._results.locking(wanted):
                for _ in range(_MAX_LOST_WORKERS):
                    self._wait_for_earlier_job(job, wanted)
                    if outcome := self._try(job, wanted):
                        break
                else:
                    raise InfrastructureError(f"{_MAX_LOST_WORKERS} workers died on this cell.")
        except (BerbenchError, OSError) as error:
            outcome = failure(job, error)
        paid = {account.id for account in self._results.ledger.accounts(cell.key)[before:]}
        paid -= {take.id for take in outcome.made}
        lost = [take for take in self._store.takes(cell.key) if take.id in paid]
        return replace(outcome, made=(*lost, *outcome.made))

    def _wait_for_earlier_job(self, job: Job, wanted: Wanted[Take]) -> None:
        """Follows to its end any job that another client, living or dead, began on the cell."""
        mailbox = _MailboxReader(self._connection, self._results, wanted)
        mailbox.update()
        if mailbox.state == "running":
            log.info("%s: waiting for the job that an earlier run began", job.cell)
        while mailbox.state == "running":
            if self._results.stop.wait(_POLL_SECONDS):
                raise Interrupted
            mailbox.update()
        if mailbox.token:
            self._ask_all(self._blank, job.cell.subjects[:1])
        mailbox.close()
        self._results.salvage(wanted)

    def _try(self, job: Job, wanted: Wanted[Take]) -> CellOutcome | None:
        """Has a worker measure the cell. None if the worker was lost, or another job came first."""
        cell = job.cell
        if summary := stored_result(job, self._store):
            return CellOutcome("reused", summary)
        spends = job.may_spend and not wanted.find()
        mailbox = _MailboxReader(self._connection, self._results, wanted)
        token = new_id()

        def watch() -> bool:
            mailbox.update(token)
            return not (mailbox.token == token and mailbox.state == "lost")

        with ExitStack() as stack:
            if spends:
                stack.enter_context(self._results.reserving(wanted))
            request = replace(
                self._blank,
                token=token,
                job=replace(job, may_spend=spends),
                exam=cell.exam,
                dearest_request_usd=self._results.ledger.dearest_request_usd,
            )
            answer = self._ask_one(request, cell.subjects, watch)
            if mailbox.token == token:
                mailbox.close()
        if self._results.cache.shared and spends:  # in case that the worker could not
            self._results.cache.look(cell.subjects[0])
            self._results.cache.push(cell.subjects[:1])
        if not isinstance(answer, CellOutcome):
            return None
        summary = stored_result(job, self._store)
        if not answer.summary:
            return answer
        if not summary:
            raise InfrastructureError("The worker's result did not arrive whole.")
        return replace(answer, summary=summary)

    def _ask_all(self, request: Request, subjects: Sequence[str]) -> None:
        request = replace(request, subjects=subjects, known=self._names(subjects))
        replies = self._connection.on_workers(worker.serve_aside, pickle.dumps(request))
        for address, reply in replies.items():
            if isinstance(error := self._receive(reply), BerbenchError):
                raise UserError(f"On the worker {address}: {error.message}", error.hint)

    def _ask_one(
        self, request: Request, subjects: Sequence[str], watch: Callable[[], bool]
    ) -> object:
        """A worker's answer. `watch` is called while it works, and gives up by returning False."""
        known = self._names(subjects)
        packed = folders.pack(self._store, known)
        request = replace(request, subjects=subjects, known=known, results=packed)
        reply = self._wait(self._connection.submit(worker.serve, pickle.dumps(request)), watch)
        if reply.needs_source and request.exam:
            needs = request.exam.environment
            source = Source.of(self._project.git, needs.base_commit, needs.skip_submodules)
            request = replace(request, source=source.packed())
            reply = self._wait(self._connection.submit(worker.serve, pickle.dumps(request)), watch)
        if isinstance(answer := self._receive(reply), BerbenchError):
            raise answer
        return answer

    def _wait(self, future: Any, watch: Callable[[], bool]) -> Message:
        give_up_at: float | None = None
        with self._connection.errors():
            while not future.done():
                time.sleep(_POLL_SECONDS)
                if not watch():
                    future.cancel()
                    return Message()
                self._connection.require_any_worker()
                if self._results.stop.is_set() and give_up_at is None:
                    self._connection.client.run(
                        worker.interrupt, self._blank.run, on_error="ignore"
                    )
                    give_up_at = time.monotonic()
                    if self._connection.threads():
                        give_up_at += _STOP_SECONDS
                if give_up_at is not None and time.monotonic() > give_up_at:
                    raise Interrupted
            watch()
            reply: Message = future.result()
            return reply

    def _names(self, subjects: Sequence[str]) -> frozenset[str]:
        return frozenset(name for each in subjects for name in folders.names_in(self._store, each))

    def _receive(self, reply: Message) -> object:
        folders.unpack(self._store, reply.results)
        for warning in reply.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("On a worker: %s", warning)
        return reply.answer


def _blank_request(project: Project, follow: bool, budget_usd: float | None) -> Request:
    """What all of a run's requests have in common.

    The settings are copied field by field, since the files' text may hold a URL with a password.
    """
    cache = CacheSettings(url="off")
    if address := cache_address(project):
        url = address.url if public_url(address.url) == address.url else "off"
        cache = CacheSettings(url=url, mode="read-only" if address.read_only else "read-write")
    settings = Settings.model_construct(
        sandbox=project.settings.sandbox,
        sandbox_mounts=project.settings.sandbox_mounts,
        defaults=project.settings.defaults,
        agent=project.settings.agent,
        cache=cache,
    )
    rates = {name: own.model_dump(exclude_unset=True) for name, own in load_rates(project).items()}
    files = {"pricing.yaml": canonical({"models": rates}).encode()}
    if project.lock_path.exists():
        files[project.lock_path.name] = project.lock_path.read_bytes()
    for path in sorted(project.folder.glob("locks/*.lock")):
        files[f"locks/{path.name}"] = path.read_bytes()
    return Request(
        new_id(), settings, project.own_hosts, files=files, follow=follow, budget_usd=budget_usd
    )
