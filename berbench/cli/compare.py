"""`berbench compare`."""

from collections.abc import Sequence

import click
import cloup

import berbench
from berbench import api
from berbench.cli import completion
from berbench.cli.params import challenge_option
from berbench.cli.report import screen
from berbench.errors import EXIT_CHECK_FAILED


@cloup.command(epilog="Example: berbench compare nightly new-prompt old-prompt --fail-if-worse")
@click.argument("name", shell_complete=completion.experiments)
@click.argument("first", metavar="CONFIG-A")
@click.argument("second", metavar="CONFIG-B")
@challenge_option
@cloup.option(
    "--fail-if-worse", is_flag=True, help="Exit 1 if the data shows that CONFIG-A is worse."
)
def compare(name: str, first: str, second: str, only: Sequence[str], fail_if_worse: bool) -> None:
    """Compare two configs over the challenges that both were measured on.

    NAME is an experiment, a run id or `latest`. Name the configs as the report does.
    """
    result = api.reports.compare(berbench.open().report(name, only), first, second)
    click.echo(api.reports.render_comparison(result, *screen()))
    if fail_if_worse and result.first_is_worse:
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
