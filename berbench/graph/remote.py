"""A cluster worker's side: each request is whole, so it needs no checkout.

Requests hold no secret: a worker has its own credentials, for the agents and for the cache.
"""

import pickle
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from berbench.config.project import Project
from berbench.config.settings import Settings
from berbench.errors import BerbenchError, Interrupted, UserError
from berbench.graph.progress import Progress
from berbench.graph.record import Outcome
from berbench.graph.session import Session
from berbench.graph.worker import Job
from berbench.jobs.validate import Validation
from berbench.paths import cache_dir, data_dir
from berbench.plan.cells import Cell
from berbench.plan.exam import Exam
from berbench.records.base import digest, new_id
from berbench.sandbox.source import Source
from berbench.store import Store, disk, folders
from berbench.store.address import open_cache
from berbench.store.folders import Packed, pack, unpack
from berbench.store.store import Claimed

_NO_CACHE = "It has no cache, and so takes no claims. Set BERBENCH_CACHE for it."

_stops: dict[str, threading.Event] = defaultdict(threading.Event)  # by run


@dataclass(frozen=True)
class Setting:
    """What a worker has in place of the project."""

    run: str
    settings: Settings
    own_hosts: frozenset[str]
    files: Mapping[str, bytes]  # by name in .ber/bench: the pinned CLIs, and the prices
    follow: bool


@dataclass(frozen=True)
class Check:
    cells: Sequence[Cell]  # one of each config that is to run
    wants_claims: bool


@dataclass(frozen=True)
class Proving:
    exam: Exam
    repeats: int | None


@dataclass(frozen=True)
class Request:
    setting: Setting
    work: Check | Proving | Job
    subjects: Sequence[str] = ()
    known: frozenset[str] = frozenset()  # the subjects' folders that the client has
    parcel: Packed = field(default_factory=dict)  # those of them that the work needs
    source: Mapping[str, bytes] | None = None  # sent only once a worker has asked for it


@dataclass(frozen=True)
class Reply:
    result: Validation | Outcome | BerbenchError | None = None
    parcel: Packed = field(default_factory=dict)
    warnings: Sequence[str] = ()
    needs_source: bool = False


def interrupt(run: str) -> None:
    _stops[run].set()


async def serve_aside(version: str, request: bytes) -> Reply:
    """For `Client.run`, which calls on the worker's event loop, past the jobs that are queued."""
    import asyncio

    return await asyncio.to_thread(serve, version, request)


def serve(version: str, pickled: bytes) -> Reply:
    """The request stays pickled until the versions are known to match."""
    if (own := metadata.version("berbench")) != version:
        return Reply(UserError(f"A worker has berbench {own}, and this machine has {version}."))
    request: Request = pickle.loads(pickled)
    progress = _Relayed(request.setting.follow)
    store = Store(data_dir() / "worker", progress.warn)
    result: Validation | Outcome | BerbenchError | None = None
    if isinstance(request.work, Proving | Job):
        exam = request.work.cell.exam if isinstance(request.work, Job) else request.work.exam
        if request.source:
            Source.unpack(exam.environment.base_commit, request.source)
        elif not Source.is_here(exam.environment.base_commit):
            return Reply(needs_source=True)
    try:
        unpack(store, request.parcel)
        result = _work(request, store, progress)
    except BerbenchError as error:
        result = error
    names = {name for subject in request.subjects for name in folders.names_in(store, subject)}
    return Reply(result, pack(store, names - request.known), progress.warnings)


def _work(request: Request, store: Store, progress: Progress) -> Validation | Outcome | None:
    project, work, stop = _project(request.setting), request.work, _stops[request.setting.run]
    cache = open_cache(project, store)
    session = Session(project, store, progress, 1, stop, cache=cache)
    if isinstance(work, Check):
        session.check(work.cells)
        session.host.provider.check()
        if work.wants_claims:
            with cache.claimed(f"trials/{new_id()}"):
                pass
            if why := cache.why_no_claims if cache.shared else _NO_CACHE:
                progress.warn(why)
        return None
    with session:
        if isinstance(work, Proving):
            return session.worker.validate(work.exam, work.repeats)
        while not stop.is_set():
            try:
                return session.worker.settle(work)
            except Claimed:
                session.await_claim(work.cell)
    raise Interrupted


class _Relayed(Progress):
    """Warnings go back to the client. The rest is in the worker's log."""

    def __init__(self, follow: bool) -> None:
        super().__init__(follow)
        self.warnings: list[str] = []

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        super().warn(text)


@dataclass(frozen=True)
class _Absent(Project):
    hosts: frozenset[str]

    @property
    def own_hosts(self) -> frozenset[str]:
        return self.hosts

    @property
    def results(self) -> Path:
        return data_dir() / "worker"


def _project(setting: Setting) -> Project:
    """The client's settings, but for those of the worker's user that describe its machine."""
    own = Project.load(cache_dir() / "projects" / digest(repr(setting.files)))
    for name, content in setting.files.items():
        if not (own.folder / name).exists():
            disk.replace_file(own.folder / name, content)
    local, sent = own.settings, setting.settings
    agent = {"ca_bundle": local.agent.ca_bundle or sent.agent.ca_bundle}
    changes = {
        "credentials": local.credentials,
        "sandbox_mounts": local.sandbox_mounts or sent.sandbox_mounts,
        "agent": sent.agent.model_copy(update=agent),
        "cache": sent.cache.model_copy(update={"url": local.cache.url or sent.cache.url}),
    }
    settings = sent.model_copy(update=changes)
    return _Absent(own.root, settings, own.user_file, None, setting.own_hosts)
