"""`berbench compare`."""

from collections.abc import Sequence

import click
import cloup

from berbench.cli import completion
from berbench.cli.params import challenge_option
from berbench.cli.report import load_report, open_store, screen
from berbench.config.project import Project
from berbench.errors import EXIT_CHECK_FAILED
from berbench.report import head_to_head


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
    project = Project.find()
    report = load_report(project, open_store(project), name, only)
    result = head_to_head.head_to_head(report, first, second)
    click.echo(head_to_head.render(result, *screen()))
    if fail_if_worse and result.first_is_worse:
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
