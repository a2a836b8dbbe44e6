"""`berbench report`."""

from __future__ import annotations

import gc
import os
import shutil
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import cast

import click
import cloup
from cloup.constraints import mutually_exclusive

import berbench
from berbench import api
from berbench.cli import completion, output
from berbench.cli.params import challenge_option
from berbench.units import format_duration

_FILE_FLAGS = ("--html", "--markdown", "--json", "--csv")
_RANKING_FLAGS = ("--challenge", "--tolerance", "--race", "--no-race", "--seed")


@cloup.command(epilog="Example: berbench report smoke --html")
@click.argument("name", shell_complete=completion.experiments)
@click.argument("cell", nargs=-1, metavar="[CELL]...")
@challenge_option
@cloup.option(
    "--repo",
    "repositories",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    multiple=True,
    metavar="PATH",
    help="Rank over this repository too, in one leaderboard. Can be repeated.",
)
@cloup.option(
    "--tolerance",
    type=click.FloatRange(0, 100),
    metavar="POINTS",
    help="Pick the cheapest config this close to the leader. 5, unless the experiment says.",
)
@cloup.option(
    "--race/--no-race",
    default=None,
    help="Replay a race from the stored results, or do not, whatever the latest run did.",
)
@cloup.option("--seed", type=int, metavar="N", help="With --race: the seed that it was run with.")
@cloup.option("--attempt", type=click.IntRange(1), metavar="N", help="With cell: which to show.")
@cloup.option_group(
    "Write a file, and print its path",
    cloup.option("--html", is_flag=True, help="One page, with every patch, log and transcript."),
    cloup.option("--markdown", is_flag=True, help="For a pull request comment or a job summary."),
    cloup.option("--json", is_flag=True, help="All of the report, for scripts."),
    cloup.option("--csv", is_flag=True, help="One line a cell, for spreadsheets."),
    constraint=mutually_exclusive,
)
@cloup.option(
    "--summary", is_flag=True, help="With --html: two pages to print, with no code, prompt or log."
)
def report(
    name: str,
    cell: Sequence[str],
    *,
    only: Sequence[str],
    repositories: Sequence[Path],
    tolerance: float | None,
    race: bool | None,
    seed: int | None,
    attempt: int | None,
    summary: bool,
    **formats: bool,
) -> None:
    """Print a leaderboard from the stored results, and say which config to pick.

    \b
    berbench report NAME      all that is stored for this experiment
    berbench report RUN-ID    what one run measured or reused
    berbench report latest    the same for the last run
    berbench report list      the runs, newest first
    berbench report cell NAME CHALLENGE [CONFIG]
                              why it failed: prompt, assertion, patch, transcript
    berbench report cell KEY  the same, by a cell's key
    """
    kind = next((cast("api.reports.Format", each) for each in formats if formats[each]), None)
    choices = _choices(tolerance, race, seed)
    flags = [*_repeated("--challenge", only), *_repeated("--repo", repositories), *choices]
    switches = {**formats, "summary": summary, "attempt": bool(attempt)}
    _check_usage(name, cell, {*flags, *(f"--{each}" for each in switches if switches[each])})
    gc.disable()  # a report keeps all that it reads until the command ends
    if name == "list":
        _list_runs(api.reports.runs(berbench.open()))
        return
    if name == "cell":
        bench = berbench.open(*repositories[-1:])
        width, colour = screen()
        if len(cell) == 1:
            click.echo(api.reports.render_cell(bench, cell[0], width, colour))
            return
        built = bench.report(cell[0], only, tolerance=tolerance, race=race, seed=seed)
        config = cell[2] if cell[2:] else None
        click.echo(
            api.reports.render_challenge(
                bench, built, cell[1], config=config, attempt=attempt, width=width, colour=colour
            )
        )
        return
    if repositories:
        benches = api.reports.open_repositories(name, repositories)
        built = api.reports.pooled(benches, name, tolerance=tolerance, race=race, seed=seed)
        bench = benches[0]
    else:
        bench = berbench.open()
        built = api.reports.build(
            bench, name, only, tolerance=tolerance, race=race, seed=seed, brief=bool(kind)
        )
    if kind:
        click.echo(api.reports.write(bench, built, "summary" if summary else kind))
        return
    show(built)
    if built.cells:
        output.next_step(output.command(["report", name, *flags, "--html"]))


def _repeated(flag: str, values: Sequence[object]) -> list[str]:
    return [word for value in values for word in (flag, str(value))]


def _choices(tolerance: float | None, race: bool | None, seed: int | None) -> list[str]:
    """Gives the flags that make the same pick again."""
    flags = []
    if tolerance is not None:
        flags += ["--tolerance", f"{tolerance:g}"]
    if race is not None:
        flags.append("--race" if race else "--no-race")
    if seed is not None:
        flags += ["--seed", str(seed)]
    return flags


def _check_usage(name: str, cell: Sequence[str], given: Collection[str]) -> None:
    """Refuses the arguments and the flags that do not go with this kind of report."""
    if name == "cell" and not cell:
        raise click.UsageError(
            "Name the cell: report cell NAME CHALLENGE [CONFIG], or report cell KEY"
        )
    most = 3 if name == "cell" else 0
    if extra := cell[most:]:
        raise click.UsageError(f"Got unexpected extra argument ({extra[0]})")
    if "--summary" in given and "--html" not in given:
        raise click.UsageError("A summary is a page: give --html --summary.")
    if name == "list":
        usage = "report list"
        refused = [*_FILE_FLAGS, *_RANKING_FLAGS, "--attempt", "--repo"]
    elif len(cell) == 1:
        usage = "report cell KEY"
        refused = [*_FILE_FLAGS, *_RANKING_FLAGS, "--attempt"]
    elif cell:
        usage = "report cell"
        refused = [*_FILE_FLAGS]
    elif "--repo" in given:  # ids mean different challenges in different repositories
        usage = "report NAME --repo"
        refused = ["--challenge", "--attempt"]
    else:
        usage = "report NAME"
        refused = ["--attempt"]
    for flag in refused:
        if flag in given:
            raise click.UsageError(f"`{usage}` takes no {flag}.")


def _list_runs(runs: list[api.reports.Run]) -> None:
    rows = [
        [
            run.id,
            run.experiment,
            str(len(run.cells)),
            str(sum(len(cell.made) for cell in run.cells)),
            str(sum(bool(cell.error or not cell.take) for cell in run.cells)),
            format_duration(run.seconds) + (", interrupted" if run.interrupted else ""),
        ]
        for run in runs
    ]
    if not rows:
        output.note("There are no runs yet. Start one with: berbench run NAME")
        return
    output.table(["run", "experiment", "cells", "takes", "unmeasured", "time"], rows)
    output.next_step("berbench report latest")


def screen() -> tuple[int, bool]:
    """Gives the width to fill, and whether to use colour. A pipe always gets the same text."""
    if not sys.stdout.isatty():
        return 80, False
    return shutil.get_terminal_size().columns, not os.environ.get("NO_COLOR")


def show(report: berbench.Report) -> None:
    """Prints the leaderboard and the advice."""
    click.echo(api.reports.render(report, *screen()))
