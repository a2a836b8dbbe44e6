"""The arguments and options that several commands share."""

import click
import cloup

from berbench.cli import completion

BUDGET_VARIABLE = "BERBENCH_BUDGET"

ids_argument = cloup.argument(
    "ids", nargs=-1, metavar="[ID]...", shell_complete=completion.challenges
)
challenge_option = cloup.option(
    "--challenge",
    "--task",
    "only",
    multiple=True,
    metavar="ID",
    shell_complete=completion.challenges,
    help="Use this challenge alone. Repeat it for more.",
)
budget_option = cloup.option(
    "--budget",
    type=click.FloatRange(0),
    envvar=BUDGET_VARIABLE,
    metavar="USD",
    help="Spend at most USD, and start no cell that is expected to need more than is left.",
)
