"""The ways in which several commands name challenges."""

import cloup

from berbench.cli import completion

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
