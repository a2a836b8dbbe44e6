"""`berbench report`."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import click
import cloup
from cloup.constraints import mutually_exclusive

from berbench.cli import completion, output
from berbench.cli.params import challenge_option
from berbench.config.experiment import experiment_paths
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.plan.cells import load_matrix
from berbench.plan.plan import pulled_plan
from berbench.records.run import Run
from berbench.report import artifacts, terminal
from berbench.report.build import report_of_plan, report_of_run
from berbench.report.model import Report
from berbench.store import Store
from berbench.store.address import open_cache
from berbench.units import format_duration


@cloup.command(epilog="Example: berbench report smoke --html")
@click.argument("name", shell_complete=completion.experiments)
@click.argument("key", required=False)
@challenge_option
@cloup.option_group(
    "Write a file, and print its path",
    cloup.option("--html", is_flag=True, help="One page, with every patch, log and transcript."),
    cloup.option("--markdown", is_flag=True, help="For a pull request comment or a job summary."),
    cloup.option("--json", is_flag=True, help="All of the report, for scripts."),
    cloup.option("--csv", is_flag=True, help="One line a cell, for spreadsheets."),
    constraint=mutually_exclusive,
)
def report(name: str, key: str | None, only: Sequence[str], **formats: bool) -> None:
    """Print a leaderboard from the stored results, and say which config to pick.

    \b
    berbench report NAME      all that is stored for this experiment
    berbench report RUN-ID    what one run measured or reused
    berbench report latest    the same for the last run
    berbench report list      the runs, newest first
    berbench report cell KEY  one cell's patch, tests, steps, cost and egress
    """
    kind = next((cast(artifacts.Format, each) for each in formats if formats[each]), None)
    if (name == "cell") != (key is not None):
        raise click.UsageError(
            f"Got unexpected extra argument ({key})" if key else "Name the cell: report cell KEY"
        )
    if name in ("list", "cell") and (kind or only):
        raise click.UsageError(f"`report {name}` takes no --{kind or 'challenge'}.")
    project = Project.find()
    store = open_store(project)
    if key is not None:
        _show_cell(project, store, key)
    elif name == "list":
        _list_runs(store)
    elif kind:
        click.echo(_write(project, store, load_report(project, store, name, only), kind))
    else:
        show(built := load_report(project, store, name, only))
        if built.cells:
            output.next_step(shlex.join(["berbench", "report", name, "--html"]))


def _write(project: Project, store: Store, report: Report, kind: artifacts.Format) -> Path:
    if kind == "html" and report.run:
        from berbench.report.evidence import references_of

        report = replace(report, references=references_of(report, project, store))
    return artifacts.write(report, store, kind)


def _show_cell(project: Project, store: Store, prefix: str) -> None:
    from berbench.report import cell

    key, page = cell.find_key(store, prefix), terminal.Page(*screen())
    click.echo(cell.render(project, store, load_rates(project), key, page))


def open_store(project: Project) -> Store:
    return Store(project.results, output.warn)


def load_report(project: Project, store: Store, name: str, only: Sequence[str] = ()) -> Report:
    """Of an experiment, a run, or the latest run."""
    rates = load_rates(project)
    if run := _find_run(project, store, name):
        return report_of_run(run, store, rates, only)
    matrix = load_matrix(project, name, only)
    plan = pulled_plan(matrix, store, open_cache(project, store))
    return report_of_plan(plan, store, rates, only)


def _find_run(project: Project, store: Store, name: str) -> Run | None:
    if name == "latest":
        if run := next(store.runs(), None):
            return run
        raise UserError("There are no runs yet.", "Start one with: berbench run NAME")
    if not re.match(r"\d{8}-\d{6}", name) or name in experiment_paths(project):
        return None
    ids = [each for each in store.run_ids() if each.startswith(name)]
    if len(ids) == 1 and (run := store.run(ids[0])):
        return run
    problem = f"{len(ids)} runs start with" if len(ids) > 1 else "There is no run"
    raise UserError(f"{problem} '{name}'.", "See them all with: berbench report list")


def _list_runs(store: Store) -> None:
    rows = [
        [
            run.id,
            run.experiment,
            str(len(run.cells)),
            str(sum(len(cell.made) for cell in run.cells)),
            str(sum(bool(cell.error or not cell.take) for cell in run.cells)),
            format_duration(run.seconds) + (", interrupted" if run.interrupted else ""),
        ]
        for run in store.runs()
    ]
    if not rows:
        output.note("There are no runs yet. Start one with: berbench run NAME")
        return
    output.table(["run", "experiment", "cells", "takes", "unmeasured", "time"], rows)
    output.next_step("berbench report latest")


def screen() -> tuple[int, bool]:
    """The width to fill, and whether to use colour. A pipe always gets the same text."""
    if not sys.stdout.isatty():
        return 80, False
    return shutil.get_terminal_size().columns, not os.environ.get("NO_COLOR")


def show(report: Report) -> None:
    click.echo(terminal.render(report, *screen()))
