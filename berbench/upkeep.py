"""`cache verify` and `cache gc`: finding what is damaged, and what is no longer needed."""

import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from berbench.config.challenge import load_challenges
from berbench.config.experiment import experiment_paths
from berbench.config.project import Project
from berbench.errors import InfrastructureError, UserError
from berbench.plan.cells import Matrix, load_matrix
from berbench.plan.exam import exam_of
from berbench.store import Store, disk, engine_items, folders
from berbench.store.cache import Cache
from berbench.store.engine_items import EngineItem, image_purpose, volume_purpose
from berbench.store.kinds import TAKE, is_paid
from berbench.store.shared_cache import SharedCache, in_parallel
from berbench.text import plural
from cache_backends.claims import CLAIMS
from cache_backends.folder import UNFINISHED

# Far longer than an upload or a lease lasts, and than two clocks differ.
_ABANDONED_AFTER_SECONDS = 48 * 3600


def require_shared(cache: Cache) -> SharedCache:
    """Returns the cache, if one is configured."""
    if not isinstance(cache, SharedCache):
        raise UserError(
            "No cache is configured.",
            "Put `cache: {url: s3://BUCKET/PREFIX}` in config.yaml, or set BERBENCH_CACHE.",
        )
    return cache


def require_answers(cache: SharedCache) -> None:
    """These commands are about the cache, so for them an outage is an error."""
    if cache.outage:
        raise InfrastructureError(
            f"The cache {cache.label} is unavailable: {cache.outage}.",
            "Check the URL, and the endpoint and keys in the environment. Then try again.",
        )


def verify(cache: SharedCache) -> int:
    """Downloads every folder, and returns their number. The damaged go into `cache.damaged`."""

    def check(name: str) -> None:
        with tempfile.TemporaryDirectory(prefix="berbench-verify-") as folder:
            cache.mirror.download(name, Path(folder))
            folders.check_folder(name, Path(folder))

    names = [name for subject in cache.load().subjects() for name in cache.names(subject)]
    in_parallel(lambda name: cache.attempt(partial(check, name), name), names)
    require_answers(cache)
    return len(names)


@dataclass(frozen=True)
class Garbage:
    what: str
    name: str
    size: int  # 0 when unknown
    delete: Callable[[], object]
    takes: int = 0  # that go with it


class Collector:
    """Finds garbage, and deletes none of it."""

    def __init__(self, project: Project, store: Store, cache: Cache) -> None:
        self.project, self.store = project, store
        self.cache = cache

    def find(self, damaged: bool, takes_in: Collection[str]) -> list[Garbage]:
        found = list(self._on_the_engine())
        found += self._set_aside() if damaged else ()
        found += self._stored_cells() if "store" in takes_in else ()
        cache = self.cache
        if isinstance(cache, SharedCache) and not cache.read_only:
            cache.load()
            found += self._abandoned(cache)
            found += self._damaged(cache) if damaged else ()
            found += self._cached_cells(cache) if "cache" in takes_in else ()
            require_answers(cache)
        return found

    @cached_property
    def _matrices(self) -> list[Matrix]:
        names = experiment_paths(self.project)
        return [load_matrix(self.project, name, include_unvalidated=True) for name in names]

    @cached_property
    def _keys(self) -> set[str]:
        if not (keys := {cell.key for matrix in self._matrices for cell in matrix.cells}):
            raise UserError(
                "No experiment here has a cell, so every take would count as unused.",
                "Run this in a checkout that has the challenges and experiments.",
            )
        return keys

    def _on_the_engine(self) -> Iterator[Garbage]:
        if not (items := engine_items.noted(self.store)):
            return
        from berbench.sandbox.docker import upkeep
        from berbench.sandbox.docker.engine import Engine

        exams = (exam_of(self.project, each) for each in load_challenges(self.project))
        steps = (s for matrix in self._matrices for c in matrix.configs for s in c.solver.steps)
        wanted = {*(image_purpose(exam.environment) for exam in exams), *map(volume_purpose, steps)}
        try:
            engine = Engine()
        except UserError as error:
            self.store.warn(f"Images and volumes are left out. {error.message}")
            return

        def remove(item: EngineItem) -> None:
            upkeep.remove(engine, item.kind, item.name)
            engine_items.forget(self.store, item)

        for item in (item for item in items if item.purpose not in wanted):
            if (size := upkeep.idle_size(engine, item.kind, item.name)) is not None:
                name = item.name.removeprefix("sha256:")[:12] if item.kind == "image" else item.name
                what = f"unused {item.kind}"
                yield Garbage(what, f"{name} ({item.purpose})", size, partial(remove, item))

    def _set_aside(self) -> Iterator[Garbage]:
        for name in disk.names_in(self.store.paths.damaged):
            path = self.store.paths.damaged / name
            delete = partial(shutil.rmtree, path) if path.is_dir() else path.unlink
            is_take = path.is_dir() and "-takes-" in name
            yield Garbage("damaged, in the store", name, _size(path), delete, is_take)

    def _stored_cells(self) -> Iterator[Garbage]:
        def delete(key: str) -> None:
            with self.store.lock(key, threading.Event()), self.store.staging() as bin:
                (self.store.paths.cells / key).rename(bin / key)

        for key in sorted(set(self.store.keys()) - self._keys):
            takes = self.store.takes(key)
            name = f"{key} ({takes[0].challenge} {takes[0].config})" if takes else key
            size = _size(self.store.paths.cells / key)
            yield Garbage("unused cell, in the store", name, size, partial(delete, key), len(takes))

    def _abandoned(self, cache: SharedCache) -> Iterator[Garbage]:
        backend = cache.mirror.backend
        for what, find in (
            ("unfinished upload", lambda: [*cache.mirror.strays(), *backend.list(UNFINISHED)]),
            ("expired claim", lambda: backend.list(CLAIMS)),
        ):
            for entry in cache.attempt(find) or ():
                if time.time() - entry.modified > _ABANDONED_AFTER_SECONDS:
                    yield Garbage(what, entry.name, entry.size, partial(backend.delete, entry.name))

    def _damaged(self, cache: SharedCache) -> Iterator[Garbage]:
        verify(cache)
        for name in sorted(cache.damaged):
            delete = partial(cache.mirror.remove, name)
            yield Garbage("damaged, in the cache", name, 0, delete, is_paid(name))

    def _cached_cells(self, cache: SharedCache) -> Iterator[Garbage]:
        for subject in sorted(cache.subjects()):
            kind, _, key = subject.partition("/")
            if (
                kind == "cells"
                and key not in self._keys
                and (names := sorted(cache.names(subject)))
            ):
                delete = partial(in_parallel, cache.mirror.remove, names)
                takes = sum(map(TAKE.has, names))
                name = f"{key} ({plural(takes, 'take')})"
                yield Garbage("unused cell, in the cache", name, 0, delete, takes)


def _size(path: Path) -> int:
    return sum(each.lstat().st_size for each in (path, *path.rglob("*")) if each.is_file())
