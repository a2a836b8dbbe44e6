"""The store's mirror in a cache backend. Trouble there is a warning, and never an exception."""

import os
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

import cache_backends
from berbench.errors import UserError
from berbench.records.base import digest
from berbench.store import folders
from berbench.store.address import Address
from berbench.store.kinds import is_paid, kind_of, subject_of
from berbench.store.store import Claimed, Store
from berbench.units import seconds_from
from cache_backends import Backend, BadUrl, Claim, Claims, Damaged, Denied, Mirror, Unavailable

T = TypeVar("T")

_THREADS = 16
_OUTAGE_TRIES = 6
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 15.0, 300.0


def in_parallel(work: Callable[[str], T], names: Iterable[str]) -> list[T]:
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(work, names))
    finally:
        pool.shutdown(cancel_futures=True)


class SharedCache:
    """A `Cache` in a backend. That protocol describes its methods."""

    shared = True

    def __init__(self, store: Store, backend: Backend, url: str, read_only: bool = False) -> None:
        self.store, self.mirror, self.read_only = store, Mirror(backend), read_only
        self.label, self._url = cache_backends.public_url(url), url
        self.outage = ""  # why the last request failed
        self.fetched: set[str] = set()
        self.sent: set[str] = set()
        self.damaged: set[str] = set()  # in the cache
        self.unfit: set[str] = set()  # in the store
        self._names: dict[str, set[str]] = defaultdict(set)  # by subject
        self._listed = False
        self._lease_seconds = seconds_from("BERBENCH_CLAIM_LEASE", 60)
        self._lock = threading.Lock()
        self._resting_until, self._rest_seconds = 0.0, _FIRST_REST_SECONDS

    @classmethod
    def at(cls, address: Address, store: Store) -> Self:
        url = address.url
        try:
            backend = cache_backends.open_backend(url, seconds_from("BERBENCH_CACHE_TIMEOUT", 6))
        except BadUrl as error:
            problem = cache_backends.without_secrets(f"{url} cannot be used: {error}", url)
            raise UserError(
                f"{address.where}: the cache {problem}.",
                "Name a folder, s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX.",
            ) from None
        return cls(store, backend, url, address.read_only)

    def attempt(self, request: Callable[[], T], name: str = "", writing: bool = False) -> T | None:
        """None if it failed. After an outage the cache is left alone for a while."""
        if time.monotonic() < self._resting_until or (writing and self.read_only):
            return None
        try:
            result = request()
        except (Damaged, Unavailable) as error:
            with self._lock:
                self._note(error, name, writing)
            return None
        if self.outage and time.monotonic() >= self._resting_until:
            self.outage, self._rest_seconds = "", _FIRST_REST_SECONDS
        return result

    def cause_of(self, error: Exception) -> str:
        return cache_backends.without_secrets(str(error), self._url)

    def _note(self, error: Exception, name: str, writing: bool) -> None:
        cause = self.cause_of(error)
        if isinstance(error, Damaged) and name:
            known = self.unfit if writing else self.damaged
            if name not in known:
                self.store.warn(
                    f"{self.store.paths.root / name} is not uploaded: {cause}."
                    if writing
                    else f"{name} in the cache {self.label} is damaged, and is not used: {cause}."
                )
            known.add(name)
        elif isinstance(error, Denied) and writing:
            if not self.read_only:
                self.store.warn(
                    f"The cache {self.label} cannot be written ({cause}). "
                    "Results stay on this machine, and there are no claims."
                )
            self.read_only = True
        elif time.monotonic() >= self._resting_until:
            if not self.outage:
                self.store.warn(
                    f"The cache {self.label} is unavailable ({cause}). Until it is back, "
                    "its results are missed, new ones stay here, and there are no claims."
                )
            self.outage, self._resting_until = cause, time.monotonic() + self._rest_seconds
            self._rest_seconds = min(2 * self._rest_seconds, _LONGEST_REST_SECONDS)

    # What it holds

    def load(self) -> Self:
        """Lists the whole cache, the first time."""
        if not self._listed:
            self._listed = True
            self.look("")
        return self

    def look(self, subject: str) -> None:
        """Lists one subject anew."""
        for name in filter(kind_of, self.attempt(lambda: self.mirror.names(subject)) or ()):
            self._names[subject_of(name)].add(name)

    def subjects(self) -> list[str]:
        return list(self._names)

    def names(self, subject: str) -> set[str]:
        return self._names.get(subject, set()) - self.damaged

    def absent(self, subject: str) -> set[str]:
        """What the cache has and the store lacks."""
        names = self.names(subject)
        return names and names - folders.names_in(self.store, subject)

    # Moving folders

    def pull(self, subjects: Iterable[str]) -> None:
        def fetch(name: str) -> None:
            with self.store.staging() as staged:
                self.mirror.download(name, staged)
                folders.admit(self.store, name, staged)
            self.fetched.add(name)

        wanted = [name for subject in set(subjects) for name in self.absent(subject)]
        in_parallel(lambda name: self.attempt(lambda: fetch(name), name), wanted)

    def push(self, subjects: Iterable[str]) -> bool:
        """False if something is left that a later try could upload."""
        if self.read_only:
            return True
        unsent = {
            name
            for subject in set(subjects)
            for name in folders.names_in(self.store, subject) - self._names.get(subject, set())
        }
        self.send(unsent - self.unfit)
        return unsent <= self.sent | self.unfit

    def send(self, names: Iterable[str]) -> None:
        def upload(name: str) -> None:
            self.mirror.upload(name, folders.files_of(self.store, name))
            self._names[subject_of(name)].add(name)
            self.sent.add(name)

        paid_first = sorted(names, key=is_paid, reverse=True)
        in_parallel(lambda name: self.attempt(lambda: upload(name), name, writing=True), paid_first)

    def flush(self, subjects: Iterable[str]) -> None:
        """A run's last push."""
        if not self.push(subjects):
            self.store.warn(
                f"Some results are not in the cache {self.label} yet. "
                "The next run uploads them, as does: berbench cache push"
            )

    # Marks

    def marks(self, folder: str) -> list[str]:
        entries = self.attempt(lambda: self.mirror.backend.list(folder))
        return [entry.name for entry in entries or ()]

    def mark(self, name: str) -> None:
        self.attempt(lambda: self.mirror.backend.create(name, b"unfinished\n"), writing=True)

    def unmark(self, name: str) -> None:
        self.attempt(lambda: self.mirror.backend.delete(name), writing=True)

    # Claims

    @cached_property
    def _claims(self) -> Claims:
        return Claims(self.mirror.backend, _holder(self.store), self._lease_seconds)

    @property
    def why_no_claims(self) -> str:
        state = "unavailable" if self.outage else "read-only" if self.read_only else ""
        return state and (
            f"The cache {self.label} is {state}, so this run takes no claims: "
            "another machine may pay for the same cells."
        )

    @contextmanager
    def claimed(self, subject: str) -> Iterator[None]:
        """Fetches what others have made of the subject, and in the end uploads what is new.

        The caller holds the store's lock on it. Raises Claimed while another machine has it.
        """
        if self.absent(subject):  # it has what is about to be paid for, so it is worth a try
            self._resting_until = 0
        claim = self.attempt(lambda: self._take(subject), writing=True)
        try:
            self.look(subject)
            self.pull([subject])
            yield
        finally:
            if claim:
                self._resting_until = 0  # others are waiting, so it is worth a try
            if self.push([subject]):
                self._release(claim)
            elif claim:
                threading.Thread(target=self._keep, args=[subject, claim], daemon=True).start()

    def _take(self, subject: str) -> Claim:
        if claim := self._claims.take(subject):
            return claim
        raise Claimed

    def _keep(self, subject: str, claim: Claim) -> None:
        """Holds the claim until the upload succeeds, or the process ends and it expires."""
        with suppress(RuntimeError):  # no new threads once Python is exiting
            while not self.push([subject]):
                time.sleep(self._lease_seconds / 4)
            self._release(claim)

    def _release(self, claim: Claim | None) -> None:
        if claim:
            with suppress(Damaged, Unavailable):  # it expires
                claim.release()

    def wait(self, subject: str, stop: threading.Event) -> None:
        """Somebody is known to be paying, so an outage ends the wait only once it has lasted."""
        for _ in range(_OUTAGE_TRIES):
            with suppress(Damaged, Unavailable):
                self._claims.wait(subject, stop)
                self._resting_until = 0
                return
            stop.wait(self._lease_seconds / _OUTAGE_TRIES)


def _holder(store: Store) -> str:
    """The same for processes that share the store's locks, and not for a copy of the store."""
    store.create()
    marker = os.stat(store.paths.marker)
    marks = [socket.gethostname(), marker.st_dev, marker.st_ino, marker.st_ctime_ns]
    with suppress(OSError):
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text())
    return digest(repr(marks))
