"""Which cache a project uses. Without one, nothing of the backends is imported."""

import os

from berbench.config.project import Project
from berbench.config.settings import CacheSettings
from berbench.errors import UserError
from berbench.store.cache import NO_CACHE, Cache
from berbench.store.store import Store


def cache_address(project: Project) -> CacheSettings | None:
    """The cache's settings in force, with a folder's path made absolute. None without a cache."""
    settings = project.settings.cache
    url = _variable("BERBENCH_CACHE") or settings.url
    if url in ("", "off"):
        return None
    mode = _variable("BERBENCH_CACHE_MODE") or settings.mode
    if mode not in ("read-write", "read-only"):
        raise UserError(f"BERBENCH_CACHE_MODE is '{mode}'.", "Set it to read-only or read-write.")
    if "://" not in url or url.startswith("file://"):
        folder = (project.root / os.path.expanduser(url.removeprefix("file://"))).resolve()
        if folder.is_relative_to(project.results.resolve()):
            raise UserError(
                f"{_where(project)}: the cache {folder} is in the results directory.",
                "Give it a folder of its own.",
            )
        url = str(folder)
    return settings.model_copy(update={"url": url, "mode": mode})


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _where(project: Project) -> str:
    """The setting that gives the cache's URL."""
    return "BERBENCH_CACHE" if _variable("BERBENCH_CACHE") else project.where("cache", "url")


def open_cache(project: Project, store: Store) -> Cache:
    """The configured cache, or one that holds nothing. It reaches no storage yet."""
    address = cache_address(project)
    if not address:
        return NO_CACHE
    from berbench.store.shared_cache import SharedCache

    return SharedCache.at(address, store, _where(project))
