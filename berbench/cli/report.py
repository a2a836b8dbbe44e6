"""`berbench report`."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Sequence
from typing import cast

import click
import cloup
from cloup.constraints import mutually_exclusive

import berbench
from berbench import api
from berbench.cli import completion, output
from berbench.cli.params import challenge_option
from berbench.units import format_duration


@cloup.command(epilog="Example: berbench report smoke --html")
@click.argument("name", shell_complete=completion.experiments)
@click.argument("key", required=False)
@challenge_option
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
@cloup.option_group(
    "Write a file, and print its path",
    cloup.option("--html", is_flag=True, help="One page, with every patch, log and transcript."),
    cloup.option("--markdown", is_flag=True, help="For a pull request comment or a job summary."),
    cloup.option("--json", is_flag=True, help="All of the report, for scripts."),
    cloup.option("--csv", is_flag=True, help="One line a cell, for spreadsheets."),
    constraint=mutually_exclusive,
)
def report(
    name: str,
    key: str | None,
    *,
    only: Sequence[str],
    tolerance: float | None,
    race: bool | None,
    seed: int | None,
    **formats: bool,
) -> None:
    """Print a leaderboard from the stored results, and say which config to pick.

    \b
    berbench report NAME      all that is stored for this experiment
    berbench report RUN-ID    what one run measured or reused
    berbench report latest    the same for the last run
    berbench report list      the runs, newest first
    berbench report cell KEY  one cell's patch, tests, steps, cost and egress
    """
    kind = next((cast("api.reports.Format", each) for each in formats if formats[each]), None)
    if (name == "cell") != (key is not None):
        raise click.UsageError(
            f"Got unexpected extra argument ({key})" if key else "Name the cell: report cell KEY"
        )
    if name in ("list", "cell") and (kind or only):
        raise click.UsageError(f"`report {name}` takes no --{kind or 'challenge'}.")
    if name in ("list", "cell") and (tolerance, race, seed) != (None, None, None):
        raise click.UsageError(f"`report {name}` takes no --tolerance, --race or --seed.")
    bench = berbench.open()
    if key is not None:
        click.echo(api.reports.render_cell(bench, key, *screen()))
        return
    if name == "list":
        _list_runs(api.reports.runs(bench))
        return
    built = bench.report(name, only, tolerance=tolerance, race=race, seed=seed)
    if kind:
        click.echo(api.reports.write(bench, built, kind))
        return
    show(built)
    if built.cells:
        output.next_step(
            output.command(["report", name, *_flags(only, tolerance, race, seed=seed)])
        )


def _flags(
    only: Sequence[str], tolerance: float | None, race: bool | None, *, seed: int | None
) -> list[str]:
    """Gives the flags that write the same report as a page."""
    flags = [word for challenge in only for word in ("--challenge", challenge)]
    if tolerance is not None:
        flags += ["--tolerance", f"{tolerance:g}"]
    if race is not None:
        flags.append("--race" if race else "--no-race")
    if seed is not None:
        flags += ["--seed", str(seed)]
    return [*flags, "--html"]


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
