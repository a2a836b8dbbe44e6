"""`cache verify` and `cache gc`: finding what is damaged, and what is no longer needed."""

import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from berbench.config.challenge import load_challenges
from berbench.config.experiment import experiment_paths
from berbench.config.project import Project
from berbench.errors import InfrastructureError, UserError
from berbench.plan.cells import Matrix, load_matrix
from berbench.plan.exam import exam_of
from berbench.plan.plan import mend_recipes
from berbench.records.base import NeedsUpgrade, parse
from berbench.store import Store, disk, engine_items, folders
from berbench.store.cache import Cache
from berbench.store.engine_items import EngineItem, image_purpose, volume_purpose
from berbench.store.kinds import KINDS, TAKE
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
    """Raises if the cache is out, which is an error for the commands that are about it."""
    if cache.outage:
        raise InfrastructureError(
            f"The cache {cache.label} {cache.trouble}: {cache.outage}.",
            "Check the URL, and the endpoint and keys in the environment. Then try again.",
        )


def push(project: Project, cache: SharedCache, subjects: Collection[str]) -> bool:
    """Uploads what the cache lacks, mending damaged recipes. False if anything is left."""
    whole = cache.push(subjects)
    if cache.unfit:
        for name in experiment_paths(project):
            with suppress(UserError):  # then its recipes stay damaged, and have been named
                matrix = load_matrix(project, name, include_unvalidated=True)
                mend_recipes(matrix, cache.store, cache)
        whole = cache.push_again(subjects)
    return whole and not cache.unfit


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


def find_garbage(
    project: Project, store: Store, cache: Cache, *, damaged: bool, takes_in: Collection[str]
) -> list[Garbage]:
    """Lists what `cache gc` would delete. `takes_in` may hold "store" and "cache"."""
    found = list(_on_the_engine(project, store))
    if damaged:
        found += _set_aside(store)
    if "store" in takes_in:
        found += _stored_cells(store, _used_keys(project))
    if isinstance(cache, SharedCache) and not cache.read_only:
        found += _abandoned(cache.load())
        if damaged:
            found += _damaged(cache)
        if "cache" in takes_in:
            found += _cached_cells(cache, _used_keys(project))
        require_answers(cache)
    return found


def _matrices(project: Project) -> list[Matrix]:
    names = experiment_paths(project)
    return [load_matrix(project, name, include_unvalidated=True) for name in names]


def _used_keys(project: Project) -> set[str]:
    keys = {cell.key for matrix in _matrices(project) for cell in matrix.cells}
    if not keys:
        raise UserError(
            "No experiment here has a cell, so every take would count as unused.",
            "Run this in a checkout that has the challenges and experiments.",
        )
    return keys


def _on_the_engine(project: Project, store: Store) -> Iterator[Garbage]:
    items = engine_items.noted(store)
    if not items:
        return
    from berbench.sandbox.docker import upkeep
    from berbench.sandbox.docker.engine import Engine

    exams = (exam_of(project, challenge) for challenge in load_challenges(project))
    configs = (config for matrix in _matrices(project) for config in matrix.configs)
    wanted = {image_purpose(exam.environment) for exam in exams}
    wanted |= {volume_purpose(step) for config in configs for step in config.solver.steps}
    try:
        engine = Engine()
    except UserError as error:
        store.warn(f"Images and volumes are left out. {error.message}")
        return

    def remove(item: EngineItem) -> None:
        upkeep.remove(engine, item.kind, item.name)
        engine_items.forget(store, item)

    for item in (item for item in items if item.purpose not in wanted):
        if (size := upkeep.idle_size(engine, item.kind, item.name)) is not None:
            name = item.name
            if item.kind == "image":
                name = name.removeprefix("sha256:")[:12]
            label = f"{name} ({item.purpose})"
            yield Garbage(f"unused {item.kind}", label, size, delete=partial(remove, item))


def _set_aside(store: Store) -> Iterator[Garbage]:
    for name in disk.names_in(store.paths.damaged):
        path = store.paths.damaged / name
        if _is_later_take(path / TAKE.record_file):  # an earlier release took it for damage
            continue
        delete = partial(shutil.rmtree, path) if path.is_dir() else path.unlink
        is_take = path.is_dir() and f"-{TAKE.subfolder}-" in name
        yield Garbage("damaged, in the store", name, _size(path), delete=delete, takes=is_take)


def _is_later_take(record: Path) -> bool:
    try:
        with suppress(OSError, ValueError):
            parse(TAKE.record_type, record.read_bytes(), record)
    except NeedsUpgrade:
        return True
    return False


def _stored_cells(store: Store, used_keys: set[str]) -> Iterator[Garbage]:
    def delete(key: str) -> None:
        with store.lock(key, threading.Event()), store.staging() as bin:
            (store.paths.cells / key).rename(bin / key)

    known = {kind.subfolder for kind in KINDS if kind.folder == TAKE.folder}
    for key in sorted(set(store.keys()) - used_keys):
        folder = store.paths.cells / key
        subfolders = {path.name for path in folder.glob("*") if path.is_dir()}
        records = (store.paths.root / name / TAKE.record_file for name in store.names(TAKE, key))
        if subfolders - known or any(map(_is_later_take, records)):
            continue  # only a later release can tell whether it is used
        takes = store.readable_takes(key)
        name = f"{key} ({takes[0].challenge} {takes[0].config})" if takes else key
        what = "unused cell, in the store"
        yield Garbage(what, name, _size(folder), delete=partial(delete, key), takes=len(takes))


def _abandoned(cache: SharedCache) -> Iterator[Garbage]:
    backend = cache.mirror.backend
    for what, find in (
        ("unfinished upload", lambda: [*cache.mirror.strays(), *backend.list(UNFINISHED)]),
        ("expired claim", lambda: backend.list(CLAIMS)),
    ):
        for entry in cache.attempt(find) or ():
            if time.time() - entry.modified > _ABANDONED_AFTER_SECONDS:
                delete = partial(backend.delete, entry.name)
                yield Garbage(what, entry.name, entry.size, delete=delete)


def _damaged(cache: SharedCache) -> Iterator[Garbage]:
    verify(cache)
    for name in sorted(cache.damaged):
        delete = partial(cache.mirror.remove, name)
        yield Garbage("damaged, in the cache", name, 0, delete=delete, takes=TAKE.has(name))


def _cached_cells(cache: SharedCache, used_keys: set[str]) -> Iterator[Garbage]:
    for key in cache.keys(TAKE):
        names = sorted(cache.names(TAKE.subject(key)))
        if key in used_keys or not names:
            continue
        takes = list(filter(TAKE.has, names))
        try:
            for take in takes:
                cache.peek(take, TAKE.read)
        except NeedsUpgrade:
            continue  # only a later release can tell whether it is used
        name = f"{key} ({plural(len(takes), 'take')})"
        delete = partial(in_parallel, cache.mirror.remove, names)
        yield Garbage("unused cell, in the cache", name, 0, delete=delete, takes=len(takes))


def _size(path: Path) -> int:
    return sum(each.lstat().st_size for each in (path, *path.rglob("*")) if each.is_file())
