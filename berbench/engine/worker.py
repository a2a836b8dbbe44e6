"""A Dask worker's side. Each request is whole, so that it needs no checkout.

Requests hold no secret: a worker has its own credentials, for the agents and for the cache.
"""

import asyncio
import logging
import pickle
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from logging.handlers import BufferingHandler
from typing import Any

from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.config.settings import Settings
from berbench.engine import relay
from berbench.engine.ensure import Results
from berbench.engine.events import Event, Progress
from berbench.engine.executor import LocalExecutor, wanted_take
from berbench.engine.outcome import CellOutcome
from berbench.errors import BerbenchError, UserError
from berbench.jobs.solve import Job
from berbench.models.ledger import Account, Ledger
from berbench.paths import cache_dir, data_dir
from berbench.plan.cells import Cell
from berbench.plan.exam import Exam
from berbench.quality.trial import Trial
from berbench.records.base import digest, new_id
from berbench.records.ledger import Entry
from berbench.sandbox.source import Source
from berbench.store import Store, disk, folders
from berbench.store.address import open_cache
from berbench.store.store import Claimed
from berbench.text import printable

log = logging.getLogger(__name__)

_MAX_WARNINGS = 1000
_stops: dict[str, threading.Event] = defaultdict(threading.Event)  # by run


@dataclass(frozen=True)
class Request:
    """Asks a worker for a `job`'s cell, for `work`, for an `exam`'s proof, or else for a check."""

    run: str
    settings: Settings
    own_hosts: frozenset[str]
    files: Mapping[str, bytes]  # by name in .ber/bench: the pinned CLIs, and the prices
    follow: bool
    budget_usd: float | None
    dearest_request_usd: float = 0.0
    token: str = ""
    job: Job | None = None
    exam: Exam | None = None
    work: Callable[[Trial], object] | None = None
    repeats: int | None = None
    examples: Sequence[Cell] = ()  # to check: one of each config that is to run
    wants_claims: bool = False
    subjects: Sequence[str] = ()
    known: frozenset[str] = frozenset()  # the subjects' results that the client has
    results: folders.Packed = field(default_factory=dict)  # those of them that the work needs
    source: Mapping[str, bytes] | None = None  # sent only once a worker has asked for it


@dataclass(frozen=True)
class Message:
    """What a worker sends: its reply to a request or, before that, news of the cell."""

    answer: object = None  # what was asked for, or a BerbenchError
    results: folders.Packed = field(default_factory=dict)
    warnings: Sequence[str] = ()
    needs_source: bool = False
    account: str = ""  # whose ledger has a new `entry`
    entry: Entry | None = None
    saved: Mapping[str, bytes] = field(default_factory=dict)  # the account's folder


def interrupt(run: str) -> None:
    _stops[run].set()


async def serve_aside(version: str, request: bytes) -> Message:
    """Answers on a thread, for `Client.run`, which goes past the queue and onto the event loop."""
    return await asyncio.to_thread(serve, version, request)


def serve(version: str, pickled: bytes) -> Message:
    """Answers a request, which stays pickled until the versions are known to match."""
    if (own := metadata.version("berbench")) != version:
        return Message(UserError(f"A worker has berbench {own}, and this machine has {version}."))
    request: Request = pickle.loads(pickled)
    if request.exam:
        commit = request.exam.environment.base_commit
        skip = request.exam.environment.skip_submodules
        if request.source:
            Source.unpack(commit, request.source, skip)
        elif not Source.is_here(commit, skip):
            return Message(needs_source=True)
    store = Store(data_dir() / "worker")
    with _collecting_warnings() as records:
        try:
            folders.unpack(store, request.results)
            answer = _answer(request, store)
        except BerbenchError as error:
            answer = error
        warnings = [record.getMessage() for record in records]
    names = {name for subject in request.subjects for name in folders.names_in(store, subject)}
    return Message(answer, folders.pack(store, names - request.known), warnings)


@contextmanager
def _collecting_warnings() -> Iterator[list[logging.LogRecord]]:
    handler = BufferingHandler(_MAX_WARNINGS)
    handler.setLevel(logging.WARNING)
    logging.getLogger("berbench").addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logging.getLogger("berbench").removeHandler(handler)


def _answer(request: Request, store: Store) -> object:
    project = _project(request)
    ledger = Ledger(store.paths, load_rates(project), request.budget_usd)
    ledger.dearest_request_usd = request.dearest_request_usd
    results = Results(store, open_cache(project, store), ledger, _stops[request.run])
    executor = LocalExecutor(project, results, Progress(_to_log), follow=request.follow)
    with closing(executor):
        if request.job:
            return _measure(request, request.job, executor, results)
        if request.exam and request.work:
            return executor.in_sandbox(request.exam, request.work)
        if request.exam:
            return executor.validate(request.exam, request.repeats)
        if request.wants_claims:
            _try_claims(results)
        executor.check(request.examples)
        return None


def _to_log(event: Event) -> None:
    if event.kind == "agent":
        logging.getLogger("distributed.worker").info(
            "%s | %s", event.subject, printable(event.text)
        )


def _try_claims(results: Results) -> None:
    with results.cache.claimed(f"trials/{new_id()}"):
        pass
    if not results.cache.shared:
        log.warning("It has no cache, and so takes no claims. Set BERBENCH_CACHE for it.")
    elif results.cache.why_no_claims:
        log.warning("%s", results.cache.why_no_claims)


def _measure(
    request: Request, job: Job, executor: LocalExecutor, results: Results
) -> CellOutcome | None:
    """Measures the cell. None if its mailbox is taken: the client reads that, and asks again."""
    from distributed import get_client, get_worker

    on_scheduler: Callable[..., Any] = get_client().run_on_scheduler
    key = job.cell.key
    ledger = results.ledger

    def post(news: Message) -> None:
        with suppress(Exception):  # this machine's own ledger has it too
            message = pickle.dumps(news)
            on_scheduler(relay.post, key, request.token, message, request.run, ledger.charged_usd)

    def on_entry(account: Account, entry: Entry) -> None:
        saved = _files_of(account) if entry.event == "saved" else {}
        post(Message(account=account.id, entry=entry, saved=saved))

    def charged_elsewhere() -> float:
        with suppress(Exception):
            return float(on_scheduler(relay.charged_elsewhere, request.run, request.token))
        return float("inf")  # the cap cannot be kept without the scheduler

    if not on_scheduler(relay.begin, key, request.token, get_worker().address):
        return None
    ledger.on_entry = on_entry
    ledger.charged_elsewhere = charged_elsewhere
    results.on_paid = lambda name: post(Message(results=folders.pack(results.store, [name])))
    try:
        while True:
            try:
                return executor.measure(job, quote=lambda: None)  # the client holds the money
            except Claimed:
                results.wait_for_claim(wanted_take(job, results.store))
    finally:
        with suppress(Exception):
            on_scheduler(relay.end, key, request.token)


def _files_of(account: Account) -> dict[str, bytes]:
    paths = (path for path in account.folder.rglob("*") if path.is_file())
    paths = (path for path in paths if not path.name.startswith(".new-"))  # unfinished
    return {path.relative_to(account.folder).as_posix(): path.read_bytes() for path in paths}


def _project(request: Request) -> Project:
    """The client's settings, but for those of the worker's user that describe its machine."""
    own = Project.load(cache_dir() / "projects" / digest(repr(request.files)))
    for name, content in request.files.items():
        if not (own.folder / name).exists():
            disk.replace_file(own.folder / name, content)
    local = own.settings
    sent = request.settings
    agent = {"ca_bundle": local.agent.ca_bundle or sent.agent.ca_bundle}
    changes = {
        "credentials": local.credentials,
        "sandbox_mounts": local.sandbox_mounts or sent.sandbox_mounts,
        "agent": sent.agent.model_copy(update=agent),
        "cache": sent.cache.model_copy(update={"url": local.cache.url or sent.cache.url}),
    }
    project = replace(own, settings=sent.model_copy(update=changes))
    # With no checkout to work them out from, these two cached properties are given.
    vars(project).update(own_hosts=request.own_hosts, results=data_dir() / "worker")
    return project
