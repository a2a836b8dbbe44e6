"""`--fresh` measures a new generation. Until that is whole, repeating it resumes it.

The mark of an unfinished one is in the cache too, where a retried job with an empty store finds it.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from berbench.records.base import digest
from berbench.store import disk
from berbench.store.store import Store

if TYPE_CHECKING:
    from berbench.store.cache import Cache


class FreshGeneration:
    def __init__(self, store: Store, keys: Iterable[str], cache: "Cache | None" = None) -> None:
        self._store, self._cache = store, cache
        self._keys = sorted(set(keys))
        selection = digest(" ".join(self._keys))
        self._marker, self._shared = store.paths.unfinished_fresh(selection), f"fresh/{selection}"
        unfinished = max([self._unfinished_here(), *self._unfinished_elsewhere()])
        self.number = unfinished or 1 + max(self._measured_generations(), default=0)

    def _measured_generations(self) -> Iterable[int]:
        takes = (take for key in self._keys for take in self._store.takes(key))
        return (take.generation for take in takes if take.measured)

    def _unfinished_here(self) -> int:
        with suppress(FileNotFoundError, ValueError):
            return int(self._marker.read_text())
        return 0

    def _unfinished_elsewhere(self) -> list[int]:
        if not (cache := self._cache):
            return []
        marks = cache.attempt(lambda: cache.mirror.backend.list(self._shared)) or ()
        names = (mark.name.rpartition("/")[2] for mark in marks)
        return [int(name) for name in names if name.isdecimal()]

    def begin(self) -> None:
        self._store.create()
        disk.replace_file(self._marker, str(self.number).encode())
        if cache := self._cache:
            name = f"{self._shared}/{self.number}"
            cache.attempt(lambda: cache.mirror.backend.create(name, b"unfinished\n"), writing=True)

    def finish(self) -> None:
        self._marker.unlink(missing_ok=True)
        if not (cache := self._cache):
            return

        def unmark() -> None:
            for number in (each for each in self._unfinished_elsewhere() if each <= self.number):
                cache.mirror.backend.delete(f"{self._shared}/{number}")

        cache.attempt(unmark, writing=True)
