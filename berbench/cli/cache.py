"""`berbench cache`."""

import sys
from collections.abc import Sequence

import click
import cloup

from berbench import upkeep
from berbench.cli import completion, output
from berbench.config.project import Project
from berbench.errors import BerbenchError, UserError
from berbench.plan.cells import load_matrix
from berbench.store import Store, folders
from berbench.store.address import open_cache
from berbench.store.shared_cache import SharedCache
from berbench.text import plural
from berbench.units import format_size
from cache_backends import CacheError

_REPAIR = (
    "Delete them with: berbench cache gc --damaged\n"
    "Then put them back, from a machine that has them, with: berbench cache push"
)
_experiments = cloup.argument(
    "names", nargs=-1, metavar="[EXPERIMENT]...", shell_complete=completion.experiments
)


@cloup.group(epilog="Example: BERBENCH_CACHE=s3://bucket/prefix berbench cache push")
def cache() -> None:
    """Share results through a cache: a folder, S3, Google Cloud Storage or Azure.

    `run` and `report` use the cache by themselves. Name it with `cache: {url: ...}` in
    config.yaml, or with BERBENCH_CACHE.
    """


def _open(writing: bool = False) -> tuple[Project, SharedCache]:
    project = Project.find()
    shared = upkeep.require_shared(open_cache(project, Store(project.results, output.warn)))
    if writing:
        _require_writable(shared)
    upkeep.require_answers(shared.load())
    return project, shared


def _require_writable(shared: SharedCache) -> None:
    if shared.read_only:
        raise UserError(
            f"The cache {shared.label} is read-only.",
            "See `cache:` in config.yaml, BERBENCH_CACHE and BERBENCH_CACHE_MODE.",
        )


def _subjects(project: Project, names: Sequence[str]) -> list[str]:
    return [subject for name in names for subject in load_matrix(project, name).subjects]


@cache.command(epilog="Example: berbench cache push smoke")
@_experiments
def push(names: tuple[str, ...]) -> None:
    """Upload the stored results that the cache lacks."""
    project, shared = _open(writing=True)
    subjects = _subjects(project, names) if names else folders.subjects_in(shared.store)
    whole = shared.push(subjects)
    output.say(f"Uploaded {folders.counted(shared.sent)} to {shared.label}.")
    upkeep.require_answers(shared)
    if shared.unfit or not whole:
        raise BerbenchError("Not everything was uploaded.", "The warnings above say why.")
    output.next_step("berbench cache verify")


@cache.command(epilog="Example: berbench cache pull smoke")
@_experiments
def pull(names: tuple[str, ...]) -> None:
    """Download the cached results that the store lacks."""
    project, shared = _open()
    shared.pull(_subjects(project, names) if names else shared.subjects())
    output.say(f"Downloaded {folders.counted(shared.fetched)} from {shared.label}.")
    upkeep.require_answers(shared)
    _require_whole(shared)
    output.next_step(output.command(["report", names[0] if names else "NAME"]))


@cache.command(epilog="Example: berbench cache verify")
def verify() -> None:
    """Check all of the cache against its manifests and keys."""
    _, shared = _open()
    total = upkeep.verify(shared)
    output.say(f"{total - len(shared.damaged)} of {total} folders in {shared.label} are whole.")
    _require_whole(shared)
    output.next_step("berbench cache gc")


def _require_whole(shared: SharedCache) -> None:
    if shared.damaged:
        raise BerbenchError(f"Damaged in the cache: {folders.counted(shared.damaged)}.", _REPAIR)


@cache.command(epilog="Example: berbench cache gc --damaged")
@cloup.option("--damaged", is_flag=True, help="Also what is damaged, takes included.")
@cloup.option(
    "--unused-takes",
    "takes_in",
    type=click.Choice(["store", "cache"]),
    multiple=True,
    help="Also the cells there that no experiment of this checkout has. They were paid for.",
)
@cloup.option("--yes", "-y", is_flag=True, help="Delete without asking.")
def gc(damaged: bool, takes_in: tuple[str, ...], yes: bool) -> None:
    """List what is no longer needed, and delete it on confirmation.

    That is the images and volumes which this project's runs made and no longer use, and the
    uploads and claims that were abandoned in the cache. No take, unless an option asks for it.
    """
    project = Project.find()
    store = Store(project.results, output.warn)
    shared = open_cache(project, store)
    if "cache" in takes_in:
        _require_writable(upkeep.require_shared(shared))
    elif isinstance(shared, SharedCache) and shared.read_only:
        output.note(f"The cache {shared.label} is read-only, and is left alone.")
    found = upkeep.Collector(project, store, shared).find(damaged, takes_in)
    if not found:
        output.say("There is nothing to delete.")
        return
    rows = [[each.what, format_size(each.size) if each.size else "", each.name] for each in found]
    output.table(["what", "size", "name"], rows)
    takes = sum(each.takes for each in found)
    amount = plural(len(found), "item") + (f", with {plural(takes, 'take')}" if takes else "")
    if not (yes or (sys.stdin.isatty() and click.confirm(f"Delete {amount}?", err=True))):
        output.note(f"Nothing was deleted. --yes deletes {amount}.")
        return
    kept = 0
    for each in found:
        try:
            each.delete()
        except (BerbenchError, CacheError) as error:
            cause = shared.cause_of(error) if isinstance(shared, SharedCache) else error
            output.warn(f"{each.name} stays: {cause}")
            kept += 1
    if kept:
        raise BerbenchError(f"{kept} of {len(found)} could not be deleted.")
    output.say(f"Deleted {amount}.")
