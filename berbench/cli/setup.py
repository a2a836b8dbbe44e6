"""`berbench setup`."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import click
import cloup

import berbench
from berbench import api
from berbench.cli import output
from berbench.cli.params import no_api_option, since_option, until_option
from berbench.cli.progress import Display
from berbench.cli.signals import stopping_on_signals
from berbench.errors import EXIT_CHECK_FAILED, BerbenchError, Interrupted
from berbench.text import listed, plural


@cloup.command("setup")
@click.argument("names", nargs=-1, metavar="[NUMBER]...")
@click.option(
    "--want",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="Stop when N challenges are valid.  [default: 100, or all that are named]",
)
@since_option
@until_option
@no_api_option
@click.option(
    "--concurrency", type=click.IntRange(1, 256), metavar="N", help="Try N challenges at a time."
)
@click.option("--verbose-build", is_flag=True, help="Show the output of image builds.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def setup(
    names: tuple[str, ...],
    want: int | None,
    since: datetime | None,
    until: datetime | None,
    no_api: bool,
    concurrency: int | None,
    verbose_build: bool,
    as_json: bool,
) -> None:
    """Turn the newest pull requests, or those named, into valid challenges.

    It derives each commit's environment from its own files. It is free, it resumes, and it leaves
    a valid challenge alone.

    \b
    Example:
      berbench setup
      berbench setup --want 30 --since '2 years ago'
    """
    stop = threading.Event()
    bench = berbench.open()
    with Display(verbose_build) as display, stopping_on_signals(stop):
        funnel = api.setup.run(
            bench,
            names,
            want=want,
            since=since,
            until=until,
            use_api=not no_api,
            concurrency=concurrency,
            on_event=display.show,
            on_file=_show_file,
            stop=stop,
        )
    if as_json:
        output.say_json(funnel.as_json())
    else:
        _show_funnel(funnel)
    if stop.is_set():
        raise Interrupted(hint="What is finished is saved: the same command resumes.")
    if not funnel.valid:
        output.next_step(_way_on(funnel))
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
    output.note(f"\n{prompt_hint(bench, funnel)}")
    _offer_to_write(bench)
    output.next_step("berbench experiment create controls gold noop && berbench run controls")


def prompt_hint(bench: berbench.Bench, funnel: api.setup.Funnel) -> str:
    """Gives the closing line on the prompts, which are the pull requests' own words."""
    flawed = [id for id in funnel.flawed_prompts if id in funnel.valid]
    if flawed:
        return (
            f"The prompts of {listed(flawed)} may give the fix away: see `berbench challenge lint`."
        )
    return (
        "The prompts are the pull requests' own words: check them with `berbench challenge lint`."
    )


def _offer_to_write(bench: berbench.Bench) -> None:
    with suppress(BerbenchError):  # the challenges are made, and `challenge write` will say why
        if offer := api.prompts.offer(bench):
            sentence, command = offer
            output.note(f"{sentence} It asks before it spends:\n  {command}")


def _show_file(path: Path, written: bool) -> None:
    if written:
        output.note(f"Wrote {api.paths.shown(path)}")


def _show_funnel(funnel: api.setup.Funnel) -> None:
    refused = defaultdict(list)
    for id, refusal in funnel.refused.items():
        refused[refusal.cause].append(id)

    _stage(funnel.pull_requests, "pull request")
    for cause, count in Counter(funnel.left_out.values()).most_common():
        output.say(f"{_less(count)}  {cause}: {api.setup.explain(cause)}")
    _stage(funnel.candidates, "candidate")
    for cause, ids in sorted(refused.items(), key=lambda entry: -len(entry[1])):
        refusal = funnel.refused[ids[0]]
        output.say(f"{_less(len(ids))}  {cause}: {listed(ids, most=6)}")
        whose = f"For example, {ids[0]}: " if ids[1:] else ""
        advice = [whose + _gist(refusal.message), *refusal.hint.splitlines()]
        output.say("\n".join(f"{'':15}{line}" for line in advice if line), dim=True)
    shared = f", with {plural(funnel.environments, 'Dockerfile')}" if funnel.environments else ""
    _stage(len(funnel.valid), "valid challenge", shared)

    if gap := funnel.detectable_gap:
        output.say(
            f"\nThat many can detect a gap of about {gap * 100:.0f} points between two configs."
        )
    elif funnel.valid:
        output.say("\nThat is too few to detect any gap between two configs.")


def _less(count: int) -> str:
    return f"less {count}".rjust(13)


def _stage(count: int, noun: str, more: str = "") -> None:
    output.say(f"{count:>6} {plural(count, noun).partition(' ')[2]}{more}", bold=True)


def _gist(message: str) -> str:
    """Picks the line of a refusal that says most."""
    first, *rest = message.splitlines() or [""]
    telling = [line for line in rest if line.startswith("Likely cause")]
    if first.endswith(":"):  # a log follows
        telling += [line for line in rest if "error" in line.lower()] + rest[-1:]
    return [*telling, first][0].strip()[:200]


def _way_on(funnel: api.setup.Funnel) -> str:
    if funnel.refused:
        return "berbench challenge list"
    if funnel.left_out:
        return "berbench challenge scan --verbose"
    return "berbench challenge create --commit REV"
