"""`berbench report`."""

import os
import shutil
import sys
from collections.abc import Sequence
from typing import cast

import click
import cloup

from berbench.cli import output
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.plan.cells import load_matrix
from berbench.plan.plan import make_plan
from berbench.records.run import Run
from berbench.report import artifacts, terminal
from berbench.report.build import report_of_plan, report_of_run
from berbench.report.model import Report
from berbench.store import Store
from berbench.units import format_duration


@cloup.command(epilog="Example: berbench report smoke --html")
@click.argument("name", metavar="NAME|RUN-ID|latest|list")
@cloup.option(
    "--challenge", "--task", "only", multiple=True, metavar="ID", help="Rank over these alone."
)
@cloup.option("--json", is_flag=True, help="Write report.json and print its path.")
def report(name: str, only: Sequence[str], **formats: bool) -> None:
    """Print a leaderboard from the stored results."""
    project = Project.find()
    store = open_store(project)
    if name == "list":
        _list_runs(store)
        return
    built = load_report(project, store, name, only)
    if kinds := [cast(artifacts.Format, kind) for kind, wanted in formats.items() if wanted]:
        click.echo(artifacts.write(built, store, kinds[0]))
    else:
        show(built)


def open_store(project: Project) -> Store:
    return Store(project.results, output.warn)


def load_report(project: Project, store: Store, name: str, only: Sequence[str] = ()) -> Report:
    """Of an experiment, a run, or the latest run."""
    rates = load_rates(project)
    if run := _find_run(store, name):
        return report_of_run(run, store, rates, only)
    matrix = load_matrix(project, name, only)
    return report_of_plan(make_plan(matrix, store), store, rates, only)


def _find_run(store: Store, name: str) -> Run | None:
    if name == "latest":
        if run := next(store.runs(), None):
            return run
        raise UserError("There are no runs yet.", "Start one with: berbench run NAME")
    return store.run(name) if name in store.run_ids() else None


def _list_runs(store: Store) -> None:
    rows = [[run.id, run.experiment, format_duration(run.seconds)] for run in store.runs()]
    output.table(["run", "experiment", "time"], rows)


def screen() -> tuple[int, bool]:
    """The width to fill, and whether to use colour. A pipe always gets the same text."""
    if not sys.stdout.isatty():
        return 80, False
    return shutil.get_terminal_size().columns, not os.environ.get("NO_COLOR")


def show(report: Report) -> None:
    click.echo(terminal.render(report, *screen()))
