"""`berbench doctor`."""

import textwrap
from dataclasses import asdict

import click
import cloup

from berbench.cli import output
from berbench.errors import EXIT_CHECK_FAILED

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@cloup.command(epilog="Example: berbench doctor --json")
@cloup.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
def doctor(as_json: bool) -> None:
    """Check git, the sandbox, the Dockerfile, the store, tools, credentials and prices.

    It spends nothing and reaches no model. A tool that no experiment uses is only a warning.
    """
    from berbench.config.experiment import experiment_paths
    from berbench.config.project import Project
    from berbench.doctor import examine

    project, checks = Project.find(), []
    for check in examine(project):
        checks.append(check)
        if not as_json:
            status = output.styled(check.status.ljust(8), fg=_COLOURS[check.status])
            click.echo(status + output.styled(f"{check.name}: {check.detail}"))
            if check.fix:
                output.say(textwrap.indent(check.fix, " " * 8), dim=True)
    healthy = all(check.status != "failed" for check in checks)
    if as_json:
        output.say_json({"ok": healthy, "checks": [asdict(check) for check in checks]})
    if not healthy:
        output.next_step("fix what failed, then: berbench doctor")
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
    step = ["experiment", "list"] if experiment_paths(project) else ["challenge", "scan"]
    output.next_step(output.command(step))
