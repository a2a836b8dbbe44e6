"""Which cache a project uses. Without one, nothing of the backends is imported."""

import os
from dataclasses import dataclass, field

from berbench.config.project import Project
from berbench.errors import UserError
from berbench.store.cache import NO_CACHE, Cache
from berbench.store.store import Store


@dataclass(frozen=True)
class Address:
    url: str = field(repr=False)
    read_only: bool
    where: str  # the setting that gave the URL


def cache_address(project: Project) -> Address | None:
    settings, override = project.settings.cache, os.environ.get("BERBENCH_CACHE", "").strip()
    url = override or settings.url
    if url in ("", "off"):
        return None
    mode = os.environ.get("BERBENCH_CACHE_MODE", "").strip() or settings.mode
    if mode not in ("read-write", "read-only"):
        raise UserError(f"BERBENCH_CACHE_MODE is '{mode}'.", "Set it to read-only or read-write.")
    where = "BERBENCH_CACHE" if override else project.where("cache", "url")
    if "://" not in url or url.startswith("file://"):
        folder = (project.root / os.path.expanduser(url.removeprefix("file://"))).resolve()
        if folder.is_relative_to(project.results.resolve()):
            raise UserError(
                f"{where}: the cache {folder} is in the results directory.",
                "Give it a folder of its own.",
            )
        url = str(folder)
    return Address(url, mode == "read-only", where)


def open_cache(project: Project, store: Store) -> Cache:
    """The configured cache, or one that holds nothing. It reaches no storage yet."""
    address = cache_address(project)
    if not address:
        return NO_CACHE
    from berbench.store.shared_cache import SharedCache

    return SharedCache.at(address, store)
