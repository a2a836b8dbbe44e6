"""`berbench report` and `berbench compare`: views of the stored results. They run nothing."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from berbench.api.arguments import require_choice
from berbench.api.bench import Bench, as_names
from berbench.api.bench import open as open_bench
from berbench.config.exclusion import exclusions_in
from berbench.config.experiment import experiment_paths
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.errors import UserError, suggest
from berbench.plan.cells import load_matrix
from berbench.plan.plan import pulled_plan
from berbench.records.run import Run
from berbench.report import artifacts, terminal
from berbench.report.artifacts import Format
from berbench.report.build import report_of_plan, report_of_run
from berbench.report.exclusions import with_late_exclusions, without_excluded
from berbench.report.model import Report
from berbench.report.page import Page
from berbench.store import Store
from berbench.store.address import open_cache

__all__ = [
    "Format",
    "HeadToHead",
    "Run",
    "build",
    "compare",
    "open_repositories",
    "path",
    "pooled",
    "render",
    "render_cell",
    "render_challenge",
    "render_comparison",
    "runs",
    "write",
]

if TYPE_CHECKING:
    from berbench.report.head_to_head import HeadToHead
else:

    def __getattr__(name: str) -> object:
        """Loads the comparison on its first use: every run ends by importing this module."""
        if name != "HeadToHead":
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        from berbench.report.head_to_head import HeadToHead

        return HeadToHead


def build(
    bench: Bench,
    name: str,
    challenges: Iterable[str] = (),
    *,
    tolerance: float | None = None,
    race: bool | None = None,
    seed: int | None = None,
    brief: bool = False,
) -> Report:
    """Builds the report of an experiment, a run, or "latest". This is `Bench.report`.

    A `brief` report of an experiment has only the leaderboard, and `write` adds the rest.
    """
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance <= 100):
        raise UserError(f"A tolerance of {tolerance!r} is not possible.", "Give 0 to 100 points.")
    if seed is not None and not race:
        raise UserError("A seed only says which race to replay.", "Add --race, or leave it out.")
    project = bench.project
    store = Store(project.results)
    rates = load_rates(project)
    only = as_names(challenges)
    if run := _find_run(project, store, name):
        if race is not None:
            raise UserError(
                f"Run {run.id} is reported as it was run, as a race or not.",
                f"To choose, name its experiment: {run.experiment}",
            )
        exclusions = exclusions_in(project)
        run = without_excluded(run, exclusions)
        report = report_of_run(run, store, rates, only, tolerance=tolerance)
        return complete(with_late_exclusions(report, exclusions, store), project)
    matrix = replace(load_matrix(project, name, only), race=race, seed=seed or 0)
    plan = pulled_plan(matrix, store, open_cache(project, store))
    report = report_of_plan(plan, store, rates, only, tolerance=tolerance)
    return report if brief else complete(report, project)


def complete(report: Report, project: Project) -> Report:
    """Adds all that the leaderboard at the end of a run leaves out, unless `report` has it."""
    from berbench.report import details

    return details.complete(report, project, Store(project.results))


def open_repositories(name: str, paths: Sequence[Path]) -> list[Bench]:
    """Opens the repositories at `paths`, after the current one if that has the experiment."""
    from berbench.report.pooling import MOST_REPOSITORIES

    if len(paths) > MOST_REPOSITORIES:
        raise UserError(
            f"{len(paths)} repositories are over the limit of {MOST_REPOSITORIES}.", "Name fewer."
        )
    here = None
    with suppress(UserError):
        here = Project.find()
    roots = [here.root] if here and name in experiment_paths(here) else []
    return [open_bench(path) for path in (*roots, *paths)]


def pooled(
    benches: Iterable[Bench],
    name: str,
    *,
    tolerance: float | None = None,
    race: bool | None = None,
    seed: int | None = None,
) -> Report:
    """Builds one report of the experiment `name` over several repositories, each counted once."""
    from berbench.report import pooling

    sources = []
    for bench in {each.project.root: each for each in benches}.values():
        project = bench.project
        experiments = experiment_paths(project)
        if name not in experiments:
            raise UserError(
                f"{project.root} has no experiment '{name}'.",
                f"Each repository needs one of that name. {suggest(name, experiments)}".strip(),
            )
        sources.append((project, build(bench, name, tolerance=tolerance, race=race, seed=seed)))
    if not sources:
        raise UserError("No repository is named.", "Give at least one.")
    return pooling.pooled(sources) if len(sources) > 1 else sources[0][1]


def _find_run(project: Project, store: Store, name: str) -> Run | None:
    """Gives the run that `name` means, or None if it means an experiment."""
    if name == "latest":
        if run := next(store.runs(), None):
            return run
        raise UserError("There are no runs yet.", "Start one with: berbench run NAME")
    if not re.match(r"\d{8}-\d{6}", name) or name in experiment_paths(project):
        return None
    hint = "See them all with: berbench report list"
    ids = [each for each in store.run_ids() if each.startswith(name)]
    if len(ids) > 1:
        raise UserError(f"{len(ids)} runs start with '{name}'.", hint)
    if ids and (run := store.run(ids[0])):
        return run
    raise UserError(f"There is no run '{name}'.", hint)


def runs(bench: Bench) -> list[Run]:
    """Lists the records of the runs so far, newest first."""
    return list(Store(bench.project.results).runs())


def write(bench: Bench, report: Report, format: Format = "json") -> Path:
    """Writes `report` into the results directory, and gives the file's path."""
    require_choice("format", format, Format)
    project = bench.project
    if format != "html":  # which completes it while it reads the evidence
        report = complete(report, project)
    return artifacts.write(report, Store(project.results), format, project)


def path(bench: Bench, name: str, format: Format = "json") -> Path:
    """Gives the path at which `write` puts the whole report of an experiment or a run."""
    require_choice("format", format, Format)
    return artifacts.path(Store(bench.project.results), name, format)


def compare(report: Report, first: str, second: str) -> "HeadToHead":
    """Compares two of a report's configs, over the challenges that both were measured on."""
    from berbench.report import head_to_head

    return head_to_head.head_to_head(report, first, second)


def render(report: Report, width: int = 80, colour: bool = False) -> str:
    """Gives the leaderboard and the advice as text for a terminal."""
    return terminal.render(report, width, colour)


def render_comparison(comparison: "HeadToHead", width: int = 80, colour: bool = False) -> str:
    """Gives what `compare` found as text for a terminal."""
    from berbench.report import head_to_head

    return head_to_head.render(comparison, width, colour)


def render_cell(bench: Bench, key: str, width: int = 80, colour: bool = False) -> str:
    """Gives one cell's prompt, failure, patch and transcript as text. The key's start will do."""
    from berbench.report import cell

    project = bench.project
    store = Store(project.results)
    page = Page(width, colour)
    key = cell.find_key(store, key)
    cell.add_by_key(page, key, project, store=store, rates=load_rates(project))
    return str(page)


def render_challenge(
    bench: Bench,
    report: Report,
    challenge: str,
    *,
    config: str | None = None,
    attempt: int | None = None,
    width: int = 80,
    colour: bool = False,
) -> str:
    """Gives the same as `render_cell` for a square of the grid, or for a challenge's first failure.

    `config` is a name, a part of only one name, or a number in the report.
    """
    from berbench.report import cell

    project = bench.project
    page = Page(width, colour)
    cell.add_by_challenge(
        page,
        report,
        challenge,
        config=config,
        attempt=attempt,
        store=Store(project.results),
        rates=load_rates(project),
    )
    return str(page)
