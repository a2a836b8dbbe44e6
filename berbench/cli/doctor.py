"""`berbench doctor`."""

from __future__ import annotations

import textwrap
from dataclasses import asdict

import click
import cloup

import berbench
from berbench import api
from berbench.cli import output
from berbench.errors import EXIT_CHECK_FAILED

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@cloup.command(epilog="Example: berbench doctor --json")
@cloup.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
def doctor(as_json: bool) -> None:
    """Check git, the sandbox, the Dockerfile, the store, tools, credentials and prices.

    It spends nothing and reaches no model. A tool that no experiment uses is only a warning.
    """
    bench = berbench.open()
    if as_json:
        diagnoses = api.repository.doctor(bench)
    else:
        diagnoses = api.repository.doctor(bench, on_diagnosis=_show)
    healthy = all(each.status != "failed" for each in diagnoses)
    if as_json:
        output.say_json({"ok": healthy, "checks": [asdict(each) for each in diagnoses]})
    if not healthy:
        output.next_step("fix what failed, then: berbench doctor")
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
    if api.experiments.paths(bench):
        output.next_step("berbench experiment list")
    else:
        output.next_step("berbench challenge scan")


def _show(diagnosis: api.repository.Diagnosis) -> None:
    status = output.styled(diagnosis.status.ljust(8), fg=_COLOURS[diagnosis.status])
    click.echo(status + output.styled(f"{diagnosis.name}: {diagnosis.detail}"))
    if diagnosis.fix:
        output.say(textwrap.indent(diagnosis.fix, " " * 8), dim=True)
