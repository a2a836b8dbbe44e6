"""The store as it would be with the cache pulled into it. Only small records are read."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache, cached_property

from berbench.records.base import NeedsUpgrade
from berbench.records.recipe import Grader, Recipe
from berbench.records.summary import Summary
from berbench.records.take import Take
from berbench.store import layout
from berbench.store.kinds import GRADE, PROOF, TAKE, Read, id_of, key_of, read_keyed
from berbench.store.shared_cache import SharedCache, in_parallel
from berbench.store.store import Store

_OTHER_CELLS = 500


class Preview(Store):
    """Has the cached cells among `keys`, and the newest others, to explain and estimate by."""

    def __init__(self, shared: SharedCache, keys: Collection[str]) -> None:
        super().__init__(shared.store.paths.root, shared.store.warn)
        self._cache = shared.load()
        self._keys = keys
        self._cached_takes: dict[str, dict[str, Take | NeedsUpgrade]] = {}  # by key and id
        self._cached_recipes: dict[str, Recipe] = {}
        self._cached_grader = cache(self._read_grader)

    def look_ahead(self) -> None:
        """Reads the cached takes of `keys`. Not needed once those are pulled."""
        self._read_cells(self._keys)

    def _absent_takes(self, key: str) -> list[str]:
        return list(filter(TAKE.has, self._cache.absent(TAKE.subject(key))))

    def _read_cells(self, keys: Iterable[str]) -> None:
        names = [name for key in keys for name in self._absent_takes(key)]
        in_parallel(lambda name: self._cache.peek(name, self._read_take), names)

    def _read_take(self, name: str, read: Read) -> None:
        key = key_of(name)
        take: Take | NeedsUpgrade
        try:
            take = TAKE.read(name, read)
        except NeedsUpgrade as error:
            take = error
        with suppress(NeedsUpgrade):
            self._cached_recipes[key] = read_keyed(Recipe, layout.RECIPE, key, read)
        self._cached_takes.setdefault(key, {})[id_of(name)] = take

    @cached_property
    def _all_keys(self) -> list[str]:
        def newest_take(key: str) -> str:
            return max(map(id_of, self._absent_takes(key)), default="")  # ids start with the time

        others = set(self._cache.keys(TAKE)) - set(self._keys)
        newest_first = sorted(others, key=newest_take, reverse=True)
        self._read_cells(newest_first[: _OTHER_CELLS + 2 * len(self._keys)])
        return sorted({*super().keys(), *self._cached_takes})

    def keys(self) -> list[str]:
        return self._all_keys

    def recipe(self, key: str) -> Recipe | None:
        return self._cached_recipes.get(key) or super().recipe(key)

    def _takes_by_id(self, key: str) -> dict[str, Take | NeedsUpgrade]:
        return dict(sorted((super()._takes_by_id(key) | self._cached_takes.get(key, {})).items()))

    def summary(self, key: str, grader: str) -> Summary | None:
        return self._cache.store.summary(key, grader)  # a verdict file tells of the store alone

    def graders_of(self, take: Take) -> list[str]:
        start = GRADE.name(take.key, f"{take.id}-")
        names = self._cache.names(GRADE.subject(take.key))
        cached = (name.removeprefix(start) for name in names if name.startswith(start))
        return sorted({*super().graders_of(take), *cached})

    def grader(self, key: str) -> Grader | None:
        return super().grader(key) or self._cached_grader(key)

    def _read_grader(self, key: str) -> Grader | None:
        def read_grader(name: str, read: Read) -> Grader:
            return read_keyed(Grader, layout.GRADER_RECORD, key, read)

        for name in sorted(self._cache.names(PROOF.subject(key))):
            with suppress(NeedsUpgrade):
                if grader := self._cache.peek(name, read_grader):
                    return grader
        return None
