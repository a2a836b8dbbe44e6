"""`berbench run`."""

import math
import re
import sys
import threading
from contextlib import ExitStack

import click
import cloup

import berbench
from berbench.cli import completion, output
from berbench.cli.memory import keeping_everything
from berbench.cli.params import budget_option, challenge_option
from berbench.cli.progress import Display, spend_in_words
from berbench.cli.report import show
from berbench.cli.signals import stopping_on_signals
from berbench.errors import BerbenchError, Interrupted
from berbench.text import plural

_BUDGET_MARGIN = 1.25  # over the price, since a cell starts only if what is left will cover it
_MAX_CAUSES = 5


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
@cloup.option("--regrade", is_flag=True, help="Grade stored patches again. It starts no agent.")
@cloup.option(
    "--race/--no-race",
    default=None,
    help="Stop configs that have plainly lost. By default, as the experiment says.",
)
@cloup.option(
    "--tolerance",
    type=float,
    metavar="POINTS",
    help="Pick the cheapest config this close to the best. By default, the experiment's, or 5.",
)
@cloup.option("--seed", default=0, metavar="N", help="Meet the challenges in another order.")
@cloup.option("--yes", "-y", is_flag=True, help="Do not ask before starting paid cells.")
@cloup.option("--concurrency", type=click.IntRange(1), metavar="N", help="Cells at a time.")
@cloup.option(
    "--allow-host",
    "allow_hosts",
    multiple=True,
    metavar="HOST",
    help="Let agents reach this host too. Repeatable. Code forges are refused.",
)
@budget_option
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
    regrade: bool,
    race: bool | None,
    tolerance: float | None,
    seed: int,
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

    A cell is one attempt of one config at one challenge. Results are stored by a hash
    of their inputs, so the same command resumes after Ctrl-C and reuses every finished cell.
    """
    bench = berbench.open()
    with keeping_everything():
        plan = bench.plan(
            name,
            challenges=only,
            include_unvalidated=include_unvalidated,
            shard=shard,
            allow_hosts=allow_hosts,
            fresh=fresh,
            regrade=regrade,
            race=race,
            tolerance=tolerance,
            seed=seed,
            concurrency=concurrency,
            fetch=not dry_run,
        )
    if dry_run or not plan.matrix.exams:
        _show_plan(plan, budget, as_json)
        return

    stop = threading.Event()
    with ExitStack() as stack:

        def confirm(plan: "berbench.RunPlan") -> None:
            if not yes:
                _ask(plan)
            stack.enter_context(stopping_on_signals(stop))

        result = bench.run(
            plan,
            budget=budget,
            scheduler=scheduler,
            follow=follow,
            on_event=stack.enter_context(Display(verbose_build)).show,
            confirm=confirm,
            stop=stop,
        )
    show_result(result, as_json)
    output.next_step(output.command(["report", name, "--html"]))


def _show_plan(plan: "berbench.RunPlan", budget: float | None, as_json: bool) -> None:
    if budget is not None:
        plan.check_budget(budget)
    if as_json:
        output.say_json(plan.as_json())
    elif plan.matrix.exams:
        output.say(str(plan))
    plan.require_challenges()
    args = [arg for arg in sys.argv[1:] if arg != "--dry-run"]
    if budget is None and plan.paid_cells and plan.price:
        _, most = plan.price
        args += ["--budget", str(math.floor(most * _BUDGET_MARGIN) + 1)]
    output.next_step(output.command(args))


def _ask(plan: "berbench.RunPlan") -> None:
    if not (plan.paid_cells and sys.stdin.isatty() and sys.stderr.isatty()):
        return
    cells = plural(plan.paid_cells, "cell")
    if plan.race:
        cells = f"up to {cells}"
    if not click.confirm(f"Start {cells} that may cost money?", err=True):
        raise BerbenchError("Nothing was started.")


def show_result(result: "berbench.RunResult", as_json: bool = False) -> None:
    """Prints the leaderboard and the spend. Raises if the run is unfinished or unsound."""
    cells = len(result.record.cells)
    measured = f"{cells - result.unmeasured} of {cells} cells have a result"
    if as_json:
        output.say_json(result.as_json())
    elif shard := result.plan.matrix.shard:  # a ranking of part of the cells would mislead
        output.say(f"Shard {shard}: {measured}.")
    elif not result.interrupted:  # whoever pressed Ctrl-C wants only the summary below
        output.note()
        show(result.leaderboard)
    if spend := spend_in_words(result.spent, result.budget):
        output.note(spend)
    if result.interrupted:
        raise Interrupted(f"Interrupted: {measured}.", "They are saved: the same command resumes.")
    problems = [each for each in (_unmeasured_error(result), result.benchmark_error) if each]
    if problems:
        *others, last = problems
        raise BerbenchError("\n".join([*map(str, others), last.message]), last.hint)


def _unmeasured_error(result: "berbench.RunResult") -> BerbenchError | None:
    if not result.unmeasured:
        return None
    causes = result.causes()[:_MAX_CAUSES]
    lines = [f"  {count} × {error}: {message}" for count, error, message in causes]
    again = "The same command tries only those again."
    if result.race and result.race.provisional:
        again = "The race waits for them. The same command tries them again, and goes on."
    message = f"{plural(result.unmeasured, 'cell')} could not be measured."
    return BerbenchError(message, "\n".join([*lines, again]))
