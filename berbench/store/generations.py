"""`--fresh` measures a new generation. Until that is whole, repeating it resumes it.

An unfinished generation has a mark, which lists its experiment and its keys. The mark is in the
cache too, where a retried job with an empty store finds it.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from berbench.records.base import digest
from berbench.store import disk
from berbench.store.cache import NO_CACHE, Cache
from berbench.store.store import Store

_MARKS = "fresh"


class FreshGeneration:
    """The generation in which `--fresh` measures these keys.

    It resumes any unfinished one of the experiment that shares a key with them.
    """

    def __init__(
        self, store: Store, keys: Iterable[str], cache: Cache = NO_CACHE, experiment: str = ""
    ) -> None:
        self._store = store
        self._cache = cache
        self._experiment = experiment
        self._keys = frozenset(keys)
        self.number = max((number for number, _ in self._unfinished()), default=0)
        if not self.number:
            self.number = 1 + max(map(self._generation_of, self._keys), default=0)

    def begin(self) -> None:
        """Marks the generation as unfinished."""
        self._mark(self.number, self._keys)

    def finish(self) -> None:
        """Takes these keys off every mark. A wider run that is unfinished keeps its other keys."""
        for number, keys in set(self._unfinished()):
            if number > self.number:
                continue
            others = keys - self._keys
            if any(self._generation_of(key) < number for key in others):
                self._mark(number, others)
            self._unmark(number, keys)

    def _generation_of(self, key: str) -> int:
        takes = self._store.readable_takes(key)
        return max((take.generation for take in takes if take.measured), default=0)

    def _unfinished(self) -> Iterator[tuple[int, frozenset[str]]]:
        """The number and the keys of each mark that concerns this run."""
        own_selection = _selection(self._keys)
        for name, content in (self._marks_in_store() | self._cache.marks(_MARKS)).items():
            selection, _, number = name.removeprefix(f"{_MARKS}/").partition("/")
            if not number.isdecimal():
                continue
            keys = self._keys if selection == own_selection else self._keys_in(content)
            if keys & self._keys:
                yield int(number), keys

    def _keys_in(self, content: bytes) -> frozenset[str]:
        """Reads the keys that a mark lists. Another experiment's mark gives none."""
        with suppress(ValueError, TypeError, KeyError):
            fields = json.loads(content)
            if fields["experiment"] == self._experiment:
                return frozenset(map(str, fields["keys"]))
        return frozenset()

    def _marks_in_store(self) -> dict[str, bytes]:
        """Reads the store's marks, by the names that they have in a cache."""
        marks = {}
        for selection in disk.names_in(self._store.paths.root / _MARKS):
            marker = self._store.paths.unfinished_fresh(selection)
            with suppress(FileNotFoundError, ValueError):
                name = f"{_MARKS}/{selection}/{int(marker.read_text())}"
                marks[name] = b""
                marks[name] = marker.with_suffix(".json").read_bytes()
        return marks

    def _mark(self, number: int, keys: Collection[str]) -> None:
        selection = _selection(keys)
        content = json.dumps({"experiment": self._experiment, "keys": sorted(keys)}).encode()
        marker = self._store.paths.unfinished_fresh(selection)
        self._store.create()
        disk.replace_file(marker.with_suffix(".json"), content)
        disk.replace_file(marker, str(number).encode())
        self._cache.mark(f"{_MARKS}/{selection}/{number}", content)

    def _unmark(self, number: int, keys: Collection[str]) -> None:
        selection = _selection(keys)
        marker = self._store.paths.unfinished_fresh(selection)
        marker.unlink(missing_ok=True)
        marker.with_suffix(".json").unlink(missing_ok=True)
        self._cache.unmark(f"{_MARKS}/{selection}/{number}")


def _selection(keys: Collection[str]) -> str:
    return digest(" ".join(sorted(keys)))
