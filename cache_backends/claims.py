"""Expiring claims, from create-only objects: claims/<name>/<number>.

The holder renews by creating the next number. Whoever has watched the same objects for a whole
lease, on their own clock, takes over by creating that same next number. So only one of the two
succeeds, and no two clocks are ever compared.
"""

import json
import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from cache_backends.protocol import Backend, CacheError, Damaged

CLAIMS = "claims"
MAX_LEASE_SECONDS = 3600.0
_RENEWALS_PER_LEASE = 4
_MAX_BYTES = 4096

Contents = dict[int, bytes]
"""Of one claim's objects, by number."""


def _create(backend: Backend, name: str, content: bytes) -> bool:
    """Creates the object. A request that is sent again, its answer lost, finds its own."""
    return backend.create(name, content) or _read(backend, name) == content


def _read(backend: Backend, name: str) -> bytes | None:
    try:
        return backend.read(name, _MAX_BYTES)
    except Damaged:
        return b""  # expires like any other


class Claim:
    """Renews itself until it is released, or the process ends."""

    def __init__(
        self,
        backend: Backend,
        folder: str,
        number: int,
        content: bytes,
        lease_seconds: float,
        on_lost: Callable[[], None] = lambda: None,
    ) -> None:
        self.lost = False
        self._backend = backend
        self._folder = folder
        self._number = number
        self._content = content
        self._on_lost = on_lost
        self._released = threading.Event()
        self._lock = threading.Lock()
        interval = lease_seconds / _RENEWALS_PER_LEASE
        threading.Thread(target=self._keep_renewing, args=[interval], daemon=True).start()

    def _keep_renewing(self, interval: float) -> None:
        while not self.lost and not self._released.wait(interval):
            with self._lock, suppress(CacheError):
                if not self._released.is_set():
                    self._renew()

    def _renew(self) -> None:
        previous = f"{self._folder}/{self._number}"
        if not _create(self._backend, f"{self._folder}/{self._number + 1}", self._content):
            self._lose()
            return
        self._number += 1
        # A rival that took over meanwhile has deleted it, and may have moved on or finished.
        if _read(self._backend, previous) == self._content:
            self._backend.delete(previous)
        else:
            self._lose()

    def _lose(self) -> None:
        if not self.lost:
            self.lost = True
            self._on_lost()

    def release(self) -> None:
        with self._lock:
            if self._released.is_set():
                return
            self._released.set()
            name = f"{self._folder}/{self._number}"
            if _read(self._backend, name) == self._content:
                self._backend.delete(name)
            else:
                self._lose()


class Claims:
    """Those who share a `holder` must exclude each other by other means, such as a file lock.
    Then a claim in that name is a dead process's, and need not be waited for."""

    def __init__(self, backend: Backend, holder: str, lease_seconds: float) -> None:
        self.lease_seconds = lease_seconds
        self._backend = backend
        self._holder = holder
        self._watched: dict[str, tuple[Contents, float]] = {}

    def take(self, name: str, on_lost: Callable[[], None] = lambda: None) -> Claim | None:
        """Takes the claim, or returns None while somebody else has it.

        `on_lost` is called, on any thread, if it turns out to have been taken over.
        """
        before = self._look(name)
        if not self._is_free(name, before):
            return None
        folder = f"{CLAIMS}/{name}"
        number = max(before, default=-1) + 1
        fields = {"holder": self._holder, "lease": self.lease_seconds, "id": os.urandom(12).hex()}
        content = json.dumps(fields).encode()
        if not _create(self._backend, f"{folder}/{number}", content):
            return None
        # Numbers come free again, so a rival who was quicker may hold a different one.
        others = {n: seen for n, seen in self._look(name).items() if n != number}
        if not others.items() <= before.items():
            self._backend.delete(f"{folder}/{number}")
            return None
        for expired in others:
            self._backend.delete(f"{folder}/{expired}")
        self._watched.pop(name, None)
        return Claim(
            self._backend,
            folder,
            number,
            content=content,
            lease_seconds=self.lease_seconds,
            on_lost=on_lost,
        )

    def wait(self, name: str, stop: threading.Event) -> None:
        """Waits until the claim is released or has expired, or `stop` is set."""
        pause = min(2.0, self.lease_seconds / 10)
        while not stop.wait(pause * random.uniform(0.5, 1)):
            if self._is_free(name, self._look(name)):
                return

    def _look(self, name: str) -> Contents:
        contents = {}
        for entry in self._backend.list(f"{CLAIMS}/{name}"):
            number = entry.name.removeprefix(f"{CLAIMS}/{name}/")
            if number.isascii() and number.isdigit():
                # One that went since the listing may have been renewed, so it is still in the way.
                content = _read(self._backend, entry.name)
                contents[int(number)] = os.urandom(8) if content is None else content
        return contents

    def _is_free(self, name: str, contents: Contents) -> bool:
        if not contents:
            return True
        seen, since = self._watched.get(name, ({}, 0.0))
        if seen != contents:
            since = time.monotonic()
            self._watched[name] = (contents, since)
        return time.monotonic() - since >= max(map(self._lease_of, contents.values()))

    def _lease_of(self, content: bytes) -> float:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            fields = json.loads(content)
            if fields["holder"] == self._holder:
                return 0
            if fields["lease"] > 0:
                return float(min(fields["lease"], MAX_LEASE_SECONDS))
        return self.lease_seconds
