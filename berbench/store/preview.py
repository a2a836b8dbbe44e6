"""The store as it would be with the cache pulled into it. Only small records are read."""

from collections.abc import Callable, Collection, Iterable
from functools import cache, cached_property, partial
from typing import TypeVar

from berbench.records.recipe import Grader, Recipe
from berbench.records.summary import Summary
from berbench.records.take import Take
from berbench.store import folders, layout
from berbench.store.kinds import TAKE, Read, key_of, read_keyed
from berbench.store.shared_cache import SharedCache, in_parallel
from berbench.store.store import Store

T = TypeVar("T")

_OTHER_CELLS = 500


def _take_of(name: str, read: Read) -> tuple[Take, Recipe]:
    with folders.as_damage():
        return TAKE.read(name, read), read_keyed(Recipe, layout.RECIPE, key_of(name), read)


def _grader_of(name: str, read: Read) -> Grader:
    with folders.as_damage():
        return read_keyed(Grader, layout.GRADER_RECORD, key_of(name), read)


class Preview(Store):
    """Has the cached cells among `keys`, and the newest others, to explain and estimate by."""

    def __init__(self, shared: SharedCache, keys: Collection[str]) -> None:
        super().__init__(shared.store.paths.root, shared.store.warn)
        self._cache, self._keys = shared.load(), keys
        self._cells: dict[str, list[tuple[Take, Recipe]]] = {}
        self._cached_grader = cache(self._read_grader)

    def look_ahead(self) -> None:
        """Reads the cached takes of `keys`. Not needed once those are pulled."""
        self._read_cells(self._keys)

    def _peek(self, record: Callable[[str, Read], T], name: str) -> T | None:
        mirror = self._cache.mirror
        return self._cache.attempt(
            lambda: record(name, partial(mirror.read, mirror.manifest(name))), name
        )

    def _cached_takes(self, key: str) -> list[str]:
        return list(filter(TAKE.has, self._cache.absent(f"cells/{key}")))

    def _read_cells(self, keys: Iterable[str]) -> None:
        names = [name for key in keys for name in self._cached_takes(key)]
        for take, recipe in filter(None, in_parallel(partial(self._peek, _take_of), names)):
            self._cells.setdefault(take.key, []).append((take, recipe))

    @cached_property
    def _all_keys(self) -> list[str]:
        cached = (each.partition("/") for each in self._cache.subjects())
        others = {key for kind, _, key in cached if kind == "cells"} - set(self._keys)
        # A take's id starts with its time.
        newest = {key: max(self._cached_takes(key), default="").split("/")[-1] for key in others}
        chosen = sorted(others, key=newest.__getitem__, reverse=True)
        self._read_cells(chosen[: _OTHER_CELLS + 2 * len(self._keys)])
        return sorted({*super().keys(), *self._cells})

    def keys(self) -> list[str]:
        return self._all_keys

    def recipe(self, key: str) -> Recipe | None:
        return self._cells[key][0][1] if key in self._cells else super().recipe(key)

    def takes(self, key: str) -> list[Take]:
        both = [*super().takes(key), *(take for take, _ in self._cells.get(key, ()))]
        return sorted({take.id: take for take in both}.values(), key=lambda take: take.id)

    def summary(self, key: str, grader: str) -> Summary | None:
        return self._cache.store.summary(key, grader)  # a verdict file tells of the store alone

    def graders_of(self, take: Take) -> list[str]:
        start = f"cells/{take.key}/grades/{take.id}-"
        names = (name for name in self._cache.names(f"cells/{take.key}") if name.startswith(start))
        return sorted({*super().graders_of(take), *(name[len(start) :] for name in names)})

    def grader(self, key: str) -> Grader | None:
        return super().grader(key) or self._cached_grader(key)

    def _read_grader(self, key: str) -> Grader | None:
        names = sorted(self._cache.names(f"validations/{key}"))
        return next(filter(None, (self._peek(_grader_of, name) for name in names)), None)
