"""The store's mirror in a cache backend. Trouble there is a warning, and never an exception."""

import os
import socket
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import cache_backends
from berbench.config.settings import CacheSettings
from berbench.errors import UserError
from berbench.records.base import digest
from berbench.store import folders
from berbench.store.cache import Cache
from berbench.store.kinds import Kind, Read, is_paid, key_of, kind_of, subject_of
from berbench.store.store import Claimed, Store
from berbench.units import seconds_from
from cache_backends import Backend, BadUrl, Claim, Claims, Damaged, Denied, Mirror, Unavailable

T = TypeVar("T")

_THREADS = 16
_OUTAGE_TRIES = 6
_FIRST_REST_SECONDS = 15.0
_LONGEST_REST_SECONDS = 300.0
_MAX_MARK_BYTES = 8 * 1024**2  # the keys of the largest experiment


def in_parallel(work: Callable[[str], T], names: Iterable[str]) -> list[T]:
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return list(pool.map(work, names))
    finally:
        pool.shutdown(cancel_futures=True)


class SharedCache(Cache):
    """A cache in a backend."""

    shared = True

    def __init__(self, store: Store, backend: Backend, url: str, read_only: bool = False) -> None:
        self.store = store
        self.mirror = Mirror(backend)
        self.read_only = read_only
        self.label = cache_backends.public_url(url)
        self.outage = ""  # why the last request failed
        self.denied = False  # whether that was for its keys
        self.emptiness_warning = ""
        self.fetched: set[str] = set()
        self.sent: set[str] = set()
        self.damaged: set[str] = set()  # in the cache
        self.unfit: set[str] = set()  # damaged in the store
        self._url = url
        self._names: dict[str, set[str]] = defaultdict(set)  # by subject
        self._listed = False
        self._lease_seconds = seconds_from("BERBENCH_CLAIM_LEASE", 60)
        self._lock = threading.Lock()
        self._resting_until = 0.0
        self._rest_seconds = _FIRST_REST_SECONDS

    @classmethod
    def at(cls, address: CacheSettings, store: Store, where: str) -> Self:
        """Opens the cache. `where` names the setting that gave its URL, for an error."""
        url = address.url
        try:
            backend = cache_backends.open_backend(url, seconds_from("BERBENCH_CACHE_TIMEOUT", 6))
        except BadUrl as error:
            problem = cache_backends.without_secrets(f"{url} cannot be used: {error}", url)
            raise UserError(
                f"{where}: the cache {problem}.",
                "Name a folder, s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or az://CONTAINER/PREFIX.",
            ) from None
        return cls(store, backend, url, address.read_only)

    def attempt(self, request: Callable[[], T], name: str = "", writing: bool = False) -> T | None:
        """Makes the request, or gives None if it fails. After an outage it rests for a while."""
        if time.monotonic() < self._resting_until or (writing and self.read_only):
            return None
        try:
            result = request()
        except (Damaged, Unavailable) as error:
            with self._lock:
                self._note(error, name, writing)
            return None
        if self.outage and time.monotonic() >= self._resting_until:
            self.outage = ""
            self._rest_seconds = _FIRST_REST_SECONDS
        return result

    def cause_of(self, error: Exception) -> str:
        return cache_backends.without_secrets(str(error), self._url)

    @property
    def trouble(self) -> str:
        """What to say of the cache while `outage` is set."""
        return "has denied access" if self.denied else "is unavailable"

    def _note(self, error: Exception, name: str, writing: bool) -> None:
        cause = self.cause_of(error)
        if isinstance(error, Damaged) and name:
            self._note_damage(name, cause, writing)
        elif isinstance(error, Denied) and writing:
            if not self.read_only:
                self.store.warn(
                    f"The cache {self.label} cannot be written: access is denied ({cause}). "
                    "Results stay on this machine, and there are no claims."
                )
            self.read_only = True
        elif time.monotonic() >= self._resting_until:
            self._note_outage(cause, denied=isinstance(error, Denied))

    def _note_damage(self, name: str, cause: str, writing: bool) -> None:
        if writing and name not in self.unfit:
            self.unfit.add(name)
            self.store.warn(f"{self.store.paths.root / name} is not uploaded: {cause}.")
        elif not writing and name not in self.damaged:
            self.damaged.add(name)
            self.store.warn(
                f"{name} in the cache {self.label} is damaged, and is not used: {cause}."
            )

    def _note_outage(self, cause: str, denied: bool) -> None:
        self.denied = denied
        if not self.outage:
            until = "its keys are renewed or given access" if denied else "it is back"
            self.store.warn(
                f"The cache {self.label} {self.trouble} ({cause}). Until {until}, "
                "its results are missed, new ones stay here, and there are no claims."
            )
        self.outage = cause
        self._resting_until = time.monotonic() + self._rest_seconds
        self._rest_seconds = min(2 * self._rest_seconds, _LONGEST_REST_SECONDS)

    # What it holds

    def load(self) -> Self:
        if self._listed:
            return self
        self._listed = True
        names = self.attempt(self.mirror.names)
        self._remember(names or ())
        if names == []:
            is_missing = "://" not in self._url and not os.path.isdir(self._url)
            state = "does not exist" if is_missing else "is empty"
            self.emptiness_warning = (
                f"The cache {self.label} {state}, "
                "so nothing is reused from it. Unless it is new, check its name, "
                "and that it is mounted or restored."
            )
        return self

    def look(self, subject: str) -> None:
        self._remember(self.attempt(lambda: self.mirror.names(subject)) or ())

    def _remember(self, names: Iterable[str]) -> None:
        for name in filter(kind_of, names):
            self._names[subject_of(name)].add(name)

    def peek(self, name: str, use: Callable[[str, Read], T]) -> T | None:
        """Calls `use` with the folder's name and a reader of its files. None if that fails."""

        def request() -> T:
            with folders.as_damage():
                return use(name, partial(self.mirror.read, self.mirror.manifest(name)))

        return self.attempt(request, name)

    def subjects(self) -> list[str]:
        return list(self._names)

    def keys(self, kind: Kind[Any]) -> list[str]:
        return sorted(key_of(each) for each in self._names if each == kind.subject(key_of(each)))

    def names(self, subject: str) -> set[str]:
        return self._names.get(subject, set()) - self.damaged

    def absent(self, subject: str) -> set[str]:
        names = self.names(subject)
        if not names:
            return set()
        return names - folders.names_in(self.store, subject)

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
        if self.read_only:
            return True
        unsent = {
            name
            for subject in set(subjects)
            for name in folders.names_in(self.store, subject) - self._names.get(subject, set())
        }
        self.send(unsent - self.unfit)
        return unsent <= self.sent | self.unfit

    def push_again(self, subjects: Iterable[str]) -> bool:
        """Pushes, and gives the folders that were damaged in the store another try."""
        self.send(self.unfit)
        self.unfit -= self.sent
        return self.push(subjects)

    def send(self, names: Iterable[str]) -> None:
        def upload(name: str) -> None:
            self.mirror.upload(name, folders.files_of(self.store, name))
            self._names[subject_of(name)].add(name)
            self.sent.add(name)

        paid_first = sorted(names, key=is_paid, reverse=True)
        in_parallel(lambda name: self.attempt(lambda: upload(name), name, writing=True), paid_first)

    def flush(self, subjects: Iterable[str]) -> None:
        if not self.push(subjects):
            self.store.warn(
                f"Some results are not in the cache {self.label} yet. "
                "The next run uploads them, as does: berbench cache push"
            )

    # Marks

    def marks(self, folder: str) -> dict[str, bytes]:
        backend = self.mirror.backend

        def read_all() -> dict[str, bytes]:
            marks = {entry.name: b"" for entry in backend.list(folder)}
            for name in marks:
                with suppress(Damaged):
                    marks[name] = backend.read(name, _MAX_MARK_BYTES) or b""
            return marks

        return self.attempt(read_all) or {}

    def mark(self, name: str, content: bytes) -> None:
        self.attempt(lambda: self.mirror.backend.create(name, content), writing=True)

    def unmark(self, name: str) -> None:
        self.attempt(lambda: self.mirror.backend.delete(name), writing=True)

    # Claims

    @cached_property
    def _claims(self) -> Claims:
        return Claims(self.mirror.backend, _holder(self.store), self._lease_seconds)

    @property
    def why_no_claims(self) -> str:
        if not (self.outage or self.read_only):
            return ""
        state = self.trouble if self.outage else "is read-only"
        return (
            f"The cache {self.label} {state}, so this run takes no claims: "
            "another machine may pay for the same cells."
        )

    @contextmanager
    def claimed(self, subject: str) -> Iterator[None]:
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
        def on_lost() -> None:
            self.store.warn(
                f"The claim on {subject} in the cache {self.label} was lost, so another machine "
                "may pay for the same work. If this machine or its network often stalls, "
                "raise BERBENCH_CLAIM_LEASE."
            )

        if claim := self._claims.take(subject, on_lost):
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
        """Waits for a claim. Somebody is paying, so only an outage that lasts ends the wait."""
        for _ in range(_OUTAGE_TRIES):
            with suppress(Damaged, Unavailable):
                self._claims.wait(subject, stop)
                self._resting_until = 0
                return
            stop.wait(self._lease_seconds / _OUTAGE_TRIES)


def _holder(store: Store) -> str:
    """Names the processes that share the store's locks. A copy of the store has another name."""
    store.create()
    marker = os.stat(store.paths.marker)
    marks = [socket.gethostname(), marker.st_dev, marker.st_ino, marker.st_ctime_ns]
    with suppress(OSError):
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text())
    return digest(repr(marks))
