"""`berbench run`."""

import math
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import click
import cloup

from berbench.cli import completion, output
from berbench.cli.params import challenge_option
from berbench.errors import BerbenchError, Interrupted
from berbench.text import plural

if TYPE_CHECKING:
    from berbench.cli.plan_view import PlanView
    from berbench.graph.budget import Budget


def _shard(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise click.BadParameter(f"'{text}' is not a shard. Of four, they are 1/4 to 4/4.")
    return int(match[1]), int(match[2])


@cloup.command(epilog="Example: berbench run smoke --challenge 123 --dry-run")
@cloup.argument("name", shell_complete=completion.experiments)
@challenge_option
@cloup.option("--dry-run", is_flag=True, help="Print the plan, and start nothing.")
@cloup.option("--json", "as_json", is_flag=True, help="Print the plan, or what was done, as JSON.")
@cloup.option("--follow", is_flag=True, help="Stream what the agents do.")
@cloup.option("--fresh", is_flag=True, help="Measure every cell again. Earlier takes are kept.")
@cloup.option("--yes", "-y", is_flag=True, help="Do not ask before starting paid cells.")
@cloup.option("--concurrency", type=click.IntRange(1), metavar="N", help="Cells at a time.")
@cloup.option(
    "--allow-host",
    "allow_hosts",
    multiple=True,
    metavar="HOST",
    help="Let agents reach this host too. Repeatable. Code forges are refused.",
)
@cloup.option(
    "--budget",
    type=click.FloatRange(0),
    metavar="USD",
    help="Start no cell that is expected to take this run's spend past USD.",
)
@cloup.option("--include-unvalidated", is_flag=True, help="Validate the others first.")
@cloup.option("--verbose-build", is_flag=True, help="Show the output of image builds.")
@cloup.option("--shard", callback=_shard, metavar="I/N", help="Only the I-th of N equal parts.")
@cloup.option("--scheduler", default="", metavar="ADDRESS", help="Run cells on this Dask cluster.")
def run(
    name: str,
    only: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    follow: bool,
    fresh: bool,
    yes: bool,
    concurrency: int | None,
    allow_hosts: tuple[str, ...],
    budget: float | None,
    include_unvalidated: bool,
    verbose_build: bool,
    shard: tuple[int, int] | None,
    scheduler: str,
) -> None:
    """Measure the cells of experiment NAME that have no result yet, and print the leaderboard.

    A cell is one attempt of one config at one challenge. Results are stored by the fingerprint
    of their inputs, so the same command resumes after Ctrl-C and pays for nothing twice.
    """
    from berbench.cli.plan_view import PlanView
    from berbench.cli.report import show
    from berbench.config.pricing import load_rates
    from berbench.config.project import Project
    from berbench.graph.progress import Progress
    from berbench.graph.run import Options, execute
    from berbench.plan.cells import load_matrix
    from berbench.plan.hosts import checked_hosts
    from berbench.plan.plan import make_plan, with_cache
    from berbench.report.build import report_of_plan
    from berbench.store import Store
    from berbench.store.address import open_cache
    from berbench.store.generations import FreshGeneration

    project = Project.find()
    extra_hosts = checked_hosts(project, allow_hosts, "--allow-host")
    matrix = load_matrix(project, name, only, include_unvalidated)
    matrix = matrix.part(*shard) if shard else matrix
    rates, progress = load_rates(project), Progress(follow, verbose_build)
    store = Store(project.results, progress.warn)
    cache = open_cache(project, store)
    known = with_cache(matrix, store, cache, pull=not dry_run)
    generation = FreshGeneration(known, (c.key for c in matrix.cells), cache) if fresh else None
    plan = make_plan(matrix, known, generation.number if generation else 0, cache)
    whole_cluster = scheduler and not project.origin("defaults", "concurrency")
    default = 0 if whole_cluster else project.settings.defaults.concurrency
    concurrency = concurrency or matrix.experiment.concurrency or default
    view = PlanView(project, known, plan, rates, extra_hosts, concurrency or 1)
    limit = None if budget is None else _budget(budget, view, progress.warn)
    for warning in view.warnings():
        output.warn(warning)

    if dry_run or not matrix.exams:
        if as_json:
            output.say_json(view.as_json())
        elif matrix.exams:
            output.say("\n".join(view.details()))
        if not matrix.exams:
            raise BerbenchError(
                "No validated challenge is selected, so there is nothing to run.",
                "Validate some with `berbench challenge validate`, or add --include-unvalidated."
                if matrix.skipped
                else "Find some with: berbench challenge scan",
            )
        output.next_step(output.command(arg for arg in sys.argv[1:] if arg != "--dry-run"))
        return

    output.note("\n".join(view.summary()))
    paid = sum(cell.config.paid for cell in plan.having("run"))
    confirm = partial(_ask, 0 if yes else paid)
    options = Options(
        concurrency, extra_hosts, generation, limit, output.in_demo(), confirm, cache, scheduler
    )
    finished = execute(project, store, plan, options, progress)
    if as_json:
        output.say_json(view.as_json(finished.run))
    elif shard:  # a ranking of part of the cells would mislead
        measured = len(matrix.cells) - finished.unmeasured
        output.say(f"Shard {matrix.shard}: {measured} of {len(matrix.cells)} cells have a result.")
    else:
        output.note()
        show(report_of_plan(finished.plan, store, rates, only))
    if limit:
        output.note(f"Spent ${limit.spent:,.2f} of the budget of ${limit.usd:,.2f}.")
    if finished.run.interrupted:
        raise Interrupted(hint="Finished cells are saved: the same command resumes.")
    if finished.unmeasured:
        raise BerbenchError(
            f"{plural(finished.unmeasured, 'cell')} could not be measured.",
            "\n".join([*view.causes(finished.run), "The same command tries only those again."]),
        )
    output.next_step(output.command(["report", name]))


def _budget(usd: float, view: "PlanView", warn: Callable[[str], None]) -> "Budget":
    from berbench.graph.budget import Budget, require_prices

    if not math.isfinite(usd):
        raise click.BadParameter(f"{usd} is not an amount.", param_hint="--budget")
    require_prices(dict.fromkeys(cell.config for cell in view.plan.having("run")), view.rates)
    return Budget(usd, view.rates, lambda cell: view.estimator.expected(cell).cost_usd, warn)


def _ask(paid: int) -> None:
    if not (paid and sys.stdin.isatty() and sys.stderr.isatty()):
        return
    if not click.confirm(f"Start {plural(paid, 'cell')} that may cost money?", err=True):
        raise BerbenchError("Nothing was started.")
