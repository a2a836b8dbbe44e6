"""`--fresh` measures a new generation. Until that is whole, repeating it resumes it."""

from collections.abc import Iterable
from contextlib import suppress

from berbench.records.base import digest
from berbench.store import disk
from berbench.store.store import Store


class FreshGeneration:
    def __init__(self, store: Store, keys: Iterable[str]) -> None:
        self._store = store
        self._keys = sorted(set(keys))
        self._marker = store.paths.unfinished_fresh(digest(" ".join(self._keys)))
        self.number = self._unfinished() or 1 + max(self._measured_generations(), default=0)

    def _measured_generations(self) -> Iterable[int]:
        takes = (take for key in self._keys for take in self._store.takes(key))
        return (take.generation for take in takes if take.measured)

    def _unfinished(self) -> int | None:
        with suppress(FileNotFoundError, ValueError):
            return int(self._marker.read_text())
        return None

    def begin(self) -> None:
        self._store.create()
        disk.replace_file(self._marker, str(self.number).encode())

    def finish(self) -> None:
        self._marker.unlink(missing_ok=True)
