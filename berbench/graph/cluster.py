"""`--scheduler`: proofs and cells are made by a Dask cluster's workers, and stored here too.

Dask may start a job twice, and lets one run on after its client has gone. So a worker treats a
job as `run` would, with its own store, lock and claim, and this side only orders and collects.
"""

import logging
import pickle
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import metadata
from typing import Any, Self

from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.config.settings import CacheSettings, Settings
from berbench.errors import BerbenchError, InfrastructureError, Interrupted, UserError
from berbench.graph import remote
from berbench.graph.progress import Progress
from berbench.graph.record import Outcome
from berbench.graph.remote import Check, Proving, Reply, Request, Setting
from berbench.graph.session import Session
from berbench.graph.worker import Job, Permit, always_permit, result_of, status_of, verdict_of
from berbench.jobs.validate import Validation
from berbench.plan.cells import Cell
from berbench.plan.exam import Exam
from berbench.records.base import canonical, new_id
from berbench.sandbox.source import Source
from berbench.store import Store, folders
from berbench.store.address import cache_address
from berbench.store.cache import Cache
from berbench.store.store import counting_take
from berbench.text import plural
from berbench.units import seconds_from
from cache_backends import public_url

_STOP_SECONDS = 90  # for workers to end their agents and send what they have


class Cluster:
    def __init__(self, client: Any, address: str, patience_seconds: float) -> None:
        self.client, self.address, self.patience_seconds = client, address, patience_seconds
        self.version = metadata.version("berbench")

    def threads(self) -> dict[str, int]:
        """By worker."""
        with self.errors():
            return dict(self.client.nthreads(callback_timeout=self.patience_seconds))

    @contextmanager
    def errors(self) -> Iterator[None]:
        from distributed.client import FutureCancelledError

        try:
            yield
        except BerbenchError:
            raise
        except FutureCancelledError:
            raise InfrastructureError(
                f"The scheduler at {self.address} is gone, or dropped the job.",
                "Start the cluster again: the next run collects what its workers finished.",
            ) from None
        except Exception as error:
            raise InfrastructureError(
                f"The cluster at {self.address} failed: {type(error).__name__}: {error}",
                "See the logs of the scheduler and the workers. All need this berbench.",
            ) from error

    def require_workers(self, progress: Progress) -> None:
        deadline = time.monotonic() + self.patience_seconds
        if not self.threads():
            progress.say(f"Waiting for a worker to join {self.address}")
        while not self.threads():
            if time.monotonic() > deadline:
                raise UserError(
                    f"The cluster at {self.address} has no worker.",
                    f"Start one with: dask worker {self.address} --nthreads 2",
                )
            time.sleep(0.25)
        with self.errors():  # a function that a worker without berbench can load too
            found = self.client.run(metadata.version, "berbench", on_error="return")
        for worker, version in found.items():
            if version != self.version:
                has = f"berbench {version}" if isinstance(version, str) else "no berbench"
                raise UserError(
                    f"The worker {worker} has {has}, and this machine has {self.version}.",
                    f"Install the same there: pip install 'berbench[all]=={self.version}'",
                )


@contextmanager
def connect(address: str, progress: Progress) -> Iterator[Cluster]:
    try:
        from distributed import Client
    except ImportError:
        raise UserError("--scheduler needs Dask.", "pip install 'berbench[dask]'") from None
    for name in ("distributed", "distributed.client"):  # they log tracebacks of what we report
        logging.getLogger(name).setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")
    patience = seconds_from("BERBENCH_CLUSTER_TIMEOUT", 30)
    open_client: Any = Client
    try:
        client = open_client(address, timeout=patience, set_as_default=False)
    except Exception as error:
        raise UserError(
            f"No Dask scheduler answers at {address}: {error}",
            "Check the address. For tls://, set the certificates as docs/ci.md shows.",
        ) from None
    try:
        cluster = Cluster(client, address, patience)
        cluster.require_workers(progress)
        yield cluster
    finally:
        with suppress(Exception):
            client.close(timeout=5)


def _setting(project: Project, follow: bool) -> Setting:
    """Built field by field, since the files' own text may hold a URL with a password."""
    settings, cache = project.settings, CacheSettings(url="off")
    if address := cache_address(project):
        url = address.url if public_url(address.url) == address.url else "off"
        cache = CacheSettings(url=url, mode="read-only" if address.read_only else "read-write")
    sent = Settings.model_construct(
        sandbox=settings.sandbox,
        sandbox_mounts=settings.sandbox_mounts,
        defaults=settings.defaults,
        agent=settings.agent,
        cache=cache,
    )
    rates = {name: own.model_dump(exclude_unset=True) for name, own in load_rates(project).items()}
    files = {"pricing.yaml": canonical({"models": rates}).encode()}
    if project.lock_path.exists():
        files[project.lock_path.name] = project.lock_path.read_bytes()
    return Setting(new_id(), sent, project.own_hosts, files, follow)


class ClusterSession(Session):
    """Needs no sandbox and no credentials here. It is its own Executor."""

    def __init__(
        self,
        cluster: Cluster,
        project: Project,
        store: Store,
        progress: Progress,
        concurrency: int,
        cache: Cache | None,
    ) -> None:
        threads = cluster.threads()
        self.concurrency = concurrency or max(1, sum(threads.values()))
        super().__init__(project, store, progress, self.concurrency, cache=cache)
        self.worker = self
        self._cluster, self._project = cluster, project
        self._setting = _setting(project, progress.follow)
        self._warned: set[str] = set()
        self._gone: BerbenchError | None = None
        at_a_time = plural(self.concurrency, "cell")
        progress.say(f"Cluster: {plural(len(threads), 'worker')}, {at_a_time} at a time")
        if progress.follow:
            progress.warn("What the agents do goes to the workers' logs.")

    def __enter__(self) -> Self:
        self.store.sweep()
        return self

    def install(self, cells: Sequence[Cell]) -> None:
        """Each worker does, before its first take."""

    def check(self, cells: Sequence[Cell]) -> None:
        """Also collects what the workers finished for a client that had gone."""
        examples = list({cell.config: cell for cell in cells}.values())
        work = Check(
            examples, bool(cells and self.cache and self.cache.shared and not self.cache.read_only)
        )
        request = self._request(work, list({cell.subjects[0] for cell in cells}))
        with self._cluster.errors():
            arguments = self._cluster.version, pickle.dumps(request)
            replies = self._cluster.client.run(remote.serve_aside, *arguments)
        for worker, reply in replies.items():
            if isinstance(error := self._receive(reply), BerbenchError):
                raise UserError(f"On the worker {worker}: {error.message}", error.hint)

    def validate(self, exam: Exam, repeats: int | None = None) -> Validation:
        result = self._call(Proving(exam, repeats), exam, [f"validations/{exam.grader.key}"])
        assert isinstance(result, Validation)
        return result

    def settle(self, job: Job, permit: Permit = always_permit) -> Outcome:
        cell = job.cell
        try:
            with self.store.lock(cell.key, self.stop):
                if summary := result_of(job, self.store):
                    return Outcome("reused", summary)
                take = counting_take(self.store.takes(cell.key))
                spends = job.may_spend and not (take and take.generation >= job.generation)
                self.store.require_room()
                with (permit if spends else always_permit)(cell) as account:
                    outcome = self._call(replace(job, may_spend=spends), cell.exam, cell.subjects)
                    assert isinstance(outcome, Outcome)
                    for made in outcome.made:
                        account.charge(made)
                if self.cache and outcome.made:  # in case that the worker could not
                    self.cache.look(cell.subjects[0])
                    self.cache.push(cell.subjects[:1])
                summary = result_of(job, self.store)
                if outcome.summary and not summary:
                    raise InfrastructureError("The worker's result did not arrive whole.")
                return replace(outcome, summary=summary if outcome.summary else None)
        except (BerbenchError, OSError) as error:
            return Outcome(status_of(job), None, (), verdict_of(error), str(error))

    def _request(self, work: Check | Proving | Job, subjects: Sequence[str]) -> Request:
        known = frozenset(name for each in subjects for name in folders.names_in(self.store, each))
        parcel = {} if isinstance(work, Check) else folders.pack(self.store, known)
        return Request(self._setting, work, subjects, known, parcel)

    def _call(self, work: Proving | Job, exam: Exam, subjects: Sequence[str]) -> object:
        request = self._request(work, subjects)
        with self.progress.activity(str(work.cell) if isinstance(work, Job) else exam.id):
            reply = self._submit(request)
            if reply.needs_source:
                source = Source.of(self._project.git, exam.environment.base_commit)
                reply = self._submit(replace(request, source=source.packed()))
        if isinstance(result := self._receive(reply), BerbenchError):
            raise result
        return result

    def _receive(self, reply: Reply) -> object:
        folders.unpack(self.store, reply.parcel)
        for warning in (each for each in reply.warnings if each not in self._warned):
            self._warned.add(warning)
            self.progress.warn(f"On a worker: {warning}")
        return reply.result

    def _submit(self, request: Request) -> Reply:
        cluster, client = self._cluster, self._cluster.client
        if self._gone:
            raise self._gone
        with cluster.errors():
            arguments = cluster.version, pickle.dumps(request)
            future = client.submit(remote.serve, *arguments, key=f"berbench-{new_id()}")
            staffed = looked = time.monotonic()
            while not _ends(future, 0.25) and not self.stop.is_set():
                if (now := time.monotonic()) - looked > cluster.patience_seconds / 10:
                    looked, staffed = now, now if self._has_workers() else staffed
                if now - staffed > cluster.patience_seconds:
                    self._gone = InfrastructureError(
                        f"The cluster at {cluster.address} has no worker left, or is gone."
                    )
                    raise self._gone
            if not future.done():
                client.run(remote.interrupt, self._setting.run, on_error="ignore")
                if not (self._has_workers() and _ends(future, _STOP_SECONDS)):
                    raise Interrupted
            reply: Reply = future.result()
            return reply

    def _has_workers(self) -> bool:
        with suppress(BerbenchError):
            return bool(self._cluster.threads())
        return False


def _ends(future: Any, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not future.done() and time.monotonic() < deadline:
        time.sleep(0.05)
    return bool(future.done())
