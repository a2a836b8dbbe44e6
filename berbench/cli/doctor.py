"""`berbench doctor`."""

from __future__ import annotations

import textwrap
from dataclasses import asdict

import click
import cloup

import berbench
from berbench import api
from berbench.cli import completion, output
from berbench.errors import EXIT_CHECK_FAILED, UserError
from berbench.text import plural

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@cloup.command(epilog="Example: berbench doctor --live smoke")
@click.argument("experiment", required=False, shell_complete=completion.experiments)
@cloup.option(
    "--live",
    is_flag=True,
    help="Also send one tiny, paid request for each key and model of EXPERIMENT (or of all "
    "experiments), and one to the forge.",
)
@cloup.option("--yes", "-y", is_flag=True, help="With --live, do not ask first.")
@cloup.option("--json", "as_json", is_flag=True, help="Print the checks as JSON.")
def doctor(experiment: str | None, live: bool, yes: bool, as_json: bool) -> None:
    """Check git, the sandbox, the Dockerfile, the store, tools, credentials and prices.

    Without --live, it spends nothing and reaches no model. A tool that no experiment uses is only
    a warning.
    """
    if experiment is not None and not live:
        command = output.command(["doctor", "--live", experiment])
        raise UserError("Only --live takes an experiment.", f"To try its models: {command}")
    bench = berbench.open()
    if experiment is not None:
        api.experiments.load(bench, experiment)  # a wrong name is refused before any check

    def confirm(probes: list[api.repository.Probe], summary: str) -> None:
        output.note(f"\n{summary}")
        if probes and not yes:
            output.confirm(f"Send {plural(len(probes), 'request')}?", "sent")

    def show(diagnosis: api.repository.Diagnosis) -> None:
        if not as_json:
            _show(diagnosis)

    diagnoses = api.repository.doctor(bench, on_diagnosis=show)
    cost = {}
    if live:
        found, spent = api.repository.check_live(
            bench, experiment, confirm=confirm, on_diagnosis=show
        )
        diagnoses += found
        output.note(f"That cost {api.repository.in_words(spent)}.")
        cost = {"cost_usd": spent.usd if spent.exact else None, "cost_at_least_usd": spent.usd}
    healthy = all(each.status != "failed" for each in diagnoses)
    if as_json:
        output.say_json({"ok": healthy, "checks": [asdict(each) for each in diagnoses], **cost})
    if not healthy:
        again = ["doctor"]
        if live:
            again.append("--live")
        if experiment:
            again.append(experiment)
        output.next_step(f"fix what failed, then: {output.command(again)}")
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
    if names := list(api.experiments.paths(bench)):
        name = experiment or (names[0] if len(names) == 1 else "EXPERIMENT")
        output.next_step(output.command(["run", name, "--dry-run"]))
    else:
        output.next_step("berbench challenge scan")


def _show(diagnosis: api.repository.Diagnosis) -> None:
    status = output.styled(diagnosis.status.ljust(8), fg=_COLOURS[diagnosis.status])
    click.echo(status + output.styled(f"{diagnosis.name}: {diagnosis.detail}"))
    if diagnosis.fix:
        output.say(textwrap.indent(diagnosis.fix, " " * 8), dim=True)
