"""`berbench cache`: sharing results through a cache, checking it, and clearing up."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from berbench import upkeep
from berbench.api.arguments import require_choice
from berbench.api.bench import Bench, as_names
from berbench.config.project import Project
from berbench.errors import BerbenchError, InfrastructureError, UserError
from berbench.plan.cells import load_matrix
from berbench.store import Store, folders
from berbench.store.address import open_cache
from berbench.store.cache import Cache
from berbench.store.folders import counted
from berbench.store.shared_cache import SharedCache
from berbench.upkeep import Garbage
from cache_backends import CacheError

__all__ = [
    "Garbage",
    "Location",
    "Transfer",
    "counted",
    "delete",
    "find_garbage",
    "pull",
    "push",
    "verify",
]

log = logging.getLogger(__name__)

Location = Literal["store", "cache"]

_REPAIR = (
    "Delete them with: berbench cache gc --damaged\n"
    "Then put them back, from a machine that has them, with: berbench cache push"
)


@dataclass(frozen=True)
class Transfer:
    """What a push, a pull or a check of the cache got done. Each result is one folder."""

    cache: str  # its URL, without secrets
    folders: list[str]  # those that were uploaded, downloaded, or found whole
    damaged: list[str]  # those in the cache that cannot be used
    error: BerbenchError | None  # why it is incomplete


def push(bench: Bench, experiments: Iterable[str] = ()) -> Transfer:
    """Uploads the stored results that the cache lacks: those of `experiments`, or all."""
    project = bench.project
    cache = _reach(project, writing=True)
    if names := as_names(experiments):
        whole = upkeep.push(project, cache, _subjects(project, names))
    else:
        whole = upkeep.push(project, cache, folders.subjects_in(cache.store))
    error = _outage(cache)
    if not error and (cache.unfit or not whole):
        error = BerbenchError("Not everything was uploaded.", "The warnings above say why.")
    return _transfer(cache, cache.sent, error)


def pull(bench: Bench, experiments: Iterable[str] = ()) -> Transfer:
    """Downloads the cached results that the store lacks: those of `experiments`, or all."""
    project = bench.project
    cache = _reach(project)
    if names := as_names(experiments):
        cache.pull(_subjects(project, names))
    else:
        cache.pull(cache.subjects())
    return _transfer(cache, cache.fetched, _outage(cache) or _damage(cache))


def verify(bench: Bench) -> Transfer:
    """Checks all of the cache against its manifests and keys. It changes nothing."""
    cache = _reach(bench.project)
    upkeep.verify(cache)
    whole = (name for subject in cache.subjects() for name in cache.names(subject))
    return _transfer(cache, whole, _damage(cache))


def find_garbage(
    bench: Bench, *, damaged: bool = False, unused_takes: Iterable[Location] = ()
) -> list[Garbage]:
    """Lists unused images and volumes, and abandoned uploads and claims. It deletes nothing.

    `damaged` adds what is damaged, takes included. `unused_takes` adds the cells in the "store"
    or the "cache" that no experiment of this checkout has. Those were paid for.
    """
    locations = as_names(unused_takes)
    for location in locations:
        require_choice("unused_takes", location, Location)
    project = bench.project
    store = Store(project.results)
    cache = open_cache(project, store)
    if "cache" in locations:
        _require_writable(upkeep.require_shared(cache))
    elif isinstance(cache, SharedCache) and cache.read_only:
        log.info(f"The cache {cache.label} is read-only, and is left alone.")
    found = upkeep.find_garbage(project, store, cache, damaged=damaged, takes_in=locations)
    return [replace(each, delete=partial(_delete_one, each, cache)) for each in found]


def delete(garbage: Sequence[Garbage]) -> None:
    """Deletes what `find_garbage` listed. It tries every item, and then raises if any stayed."""
    kept = 0
    for each in garbage:
        try:
            each.delete()
        except BerbenchError as error:
            log.warning(f"{each.name} stays: {error}")
            kept += 1
    if kept:
        raise BerbenchError(f"{kept} of {len(garbage)} could not be deleted.")


def _delete_one(garbage: Garbage, cache: Cache) -> None:
    """Deletes it, and keeps the secrets of the cache's URL out of any error."""
    try:
        garbage.delete()
    except (BerbenchError, CacheError) as error:
        cause = cache.cause_of(error) if isinstance(cache, SharedCache) else str(error)
        raise InfrastructureError(cause) from None


def _reach(project: Project, writing: bool = False) -> SharedCache:
    """Opens and lists the cache. It must be configured, and it must answer."""
    cache = upkeep.require_shared(open_cache(project, Store(project.results)))
    if writing:
        _require_writable(cache)
    upkeep.require_answers(cache.load())
    return cache


def _require_writable(cache: SharedCache) -> None:
    if cache.read_only:
        raise UserError(
            f"The cache {cache.label} is read-only.",
            "See `cache:` in config.yaml, BERBENCH_CACHE and BERBENCH_CACHE_MODE.",
        )


def _subjects(project: Project, experiments: Sequence[str]) -> list[str]:
    return [subject for name in experiments for subject in load_matrix(project, name).subjects]


def _outage(cache: SharedCache) -> BerbenchError | None:
    try:
        upkeep.require_answers(cache)
    except InfrastructureError as error:
        return error
    return None


def _damage(cache: SharedCache) -> BerbenchError | None:
    if cache.damaged:
        return BerbenchError(f"Damaged in the cache: {counted(cache.damaged)}.", _REPAIR)
    return None


def _transfer(cache: SharedCache, names: Iterable[str], error: BerbenchError | None) -> Transfer:
    return Transfer(cache.label, sorted(names), sorted(cache.damaged), error=error)
