"""`berbench cache`."""

from __future__ import annotations

import sys

import click
import cloup

import berbench
from berbench import api
from berbench.cli import completion, output
from berbench.text import plural
from berbench.units import format_size

_experiments = cloup.argument(
    "names", nargs=-1, metavar="[EXPERIMENT]...", shell_complete=completion.experiments
)


@cloup.group(epilog="Example: BERBENCH_CACHE=s3://bucket/prefix berbench cache push")
def cache() -> None:
    """Share results through a cache: a folder, S3, Google Cloud Storage or Azure.

    `run` and `report` use the cache by themselves. Name it with `cache: {url: ...}` in
    config.yaml, or with BERBENCH_CACHE.
    """


@cache.command(epilog="Example: berbench cache push smoke")
@_experiments
def push(names: tuple[str, ...]) -> None:
    """Upload the stored results that the cache lacks."""
    sent = api.cache.push(berbench.open(), names)
    output.say(f"Uploaded {api.cache.counted(sent.folders)} to {sent.cache}.")
    if sent.error:
        raise sent.error
    output.next_step("berbench cache verify")


@cache.command(epilog="Example: berbench cache pull smoke")
@_experiments
def pull(names: tuple[str, ...]) -> None:
    """Download the cached results that the store lacks."""
    fetched = api.cache.pull(berbench.open(), names)
    output.say(f"Downloaded {api.cache.counted(fetched.folders)} from {fetched.cache}.")
    if fetched.error:
        raise fetched.error
    output.next_step(output.command(["report", names[0] if names else "NAME"]))


@cache.command(epilog="Example: berbench cache verify")
def verify() -> None:
    """Check all of the cache against its manifests and keys."""
    checked = api.cache.verify(berbench.open())
    whole = len(checked.folders)
    output.say(f"{whole} of {whole + len(checked.damaged)} folders in {checked.cache} are whole.")
    if checked.error:
        raise checked.error
    output.next_step("berbench cache gc")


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
def gc(damaged: bool, takes_in: tuple[api.cache.Location, ...], yes: bool) -> None:
    """List what is no longer needed, and delete it on confirmation.

    That is the images and volumes which this project's runs made and no longer use, and the
    uploads and claims that were abandoned in the cache. No take, unless an option asks for it.
    """
    found = api.cache.find_garbage(berbench.open(), damaged=damaged, unused_takes=takes_in)
    if not found:
        output.say("There is nothing to delete.")
        return
    rows = [[each.what, format_size(each.size) if each.size else "", each.name] for each in found]
    output.table(["what", "size", "name"], rows)
    takes = sum(each.takes for each in found)
    amount = plural(len(found), "item")
    if takes:
        amount += f", with {plural(takes, 'take')}"
    if not (yes or (sys.stdin.isatty() and click.confirm(f"Delete {amount}?", err=True))):
        output.note(f"Nothing was deleted. --yes deletes {amount}.")
        return
    api.cache.delete(found)
    output.say(f"Deleted {amount}.")
