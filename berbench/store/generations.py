"""`--fresh` measures a new generation. Until that is whole, repeating it resumes it.

The mark of an unfinished one is in the cache too, where a retried job with an empty store finds it.
"""

from collections.abc import Iterable
from contextlib import suppress

from berbench.records.base import digest
from berbench.store import disk
from berbench.store.cache import NO_CACHE, Cache
from berbench.store.store import Store


class FreshGeneration:
    def __init__(self, store: Store, keys: Iterable[str], cache: Cache = NO_CACHE) -> None:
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
        names = (mark.rpartition("/")[2] for mark in self._cache.marks(self._shared))
        return [int(name) for name in names if name.isdecimal()]

    def begin(self) -> None:
        self._store.create()
        disk.replace_file(self._marker, str(self.number).encode())
        self._cache.mark(f"{self._shared}/{self.number}")

    def finish(self) -> None:
        self._marker.unlink(missing_ok=True)
        for number in self._unfinished_elsewhere():
            if number <= self.number:
                self._cache.unmark(f"{self._shared}/{number}")
