"""`berbench experiment`."""

from __future__ import annotations

import click
import cloup

import berbench
from berbench import api
from berbench.cli import completion, output
from berbench.errors import UserError
from berbench.text import plural


@cloup.group(epilog="Example: berbench experiment create smoke claude-code/opus-5/high gold")
def experiment() -> None:
    """Choose the tools, models and efforts to compare."""


@experiment.command(
    epilog="Example: berbench experiment create smoke claude-code/opus-5/high "
    "codex/gpt-5.6-terra/medium --attempts 1"
)
@cloup.argument("name")
@cloup.argument("specs", nargs=-1, metavar="[TOOL/MODEL/EFFORT]...")
@cloup.option(
    "--attempts", type=click.IntRange(1, 10_000), metavar="N", help="Tries at each challenge."
)
def create(name: str, specs: tuple[str, ...], attempts: int | None) -> None:
    """Write a new experiment's file.

    Without specs, it lists every tool, model and effort for you to delete from.
    """
    path = api.experiments.create(berbench.open(), name, specs, attempts=attempts)
    output.say(f"Wrote {api.paths.shown(path)}")
    output.next_step(output.command(["experiment", "validate", name, "--verbose"]))


@experiment.command(epilog="Example: berbench experiment validate smoke --verbose")
@cloup.argument("name", shell_complete=completion.experiments)
@cloup.option("--verbose", "-v", is_flag=True, help="List each config as it resolves.")
def validate(name: str, verbose: bool) -> None:
    """Check an experiment's file, and count its cells."""
    bench = berbench.open()
    found = api.experiments.validate(bench, name)
    if verbose:
        for config in found.configs:
            _show_config(config)
            output.say(
                f"  can reach: {', '.join(api.experiments.hosts(bench, config)) or 'no host'}"
            )
    output.say(
        f"{found.title}: {plural(len(found.configs), 'config')} × "
        f"{plural(found.attempts, 'attempt')} = {found.cells_per_challenge} cells per challenge"
    )
    output.next_step(output.command(["run", name, "--dry-run"]))


def _show_config(config: api.experiments.Config) -> None:
    output.say(config.name, bold=True)
    for step in config.steps:
        recipe = step.recipe
        words = [f"{recipe.tool} {recipe.version}".strip(), recipe.model, recipe.effort]
        for option, value in step.options.items():
            if value != step.tool.options[option].default:
                words.append(f"{option}: {value}")
        label = f"{step.name}: " if config.label.kind == "workflow" else ""
        output.say(f"  {label}{', '.join(filter(None, words))}")


@experiment.command("list", epilog="Example: berbench experiment list")
def list_() -> None:
    """List the experiments, with the size of each."""
    bench = berbench.open()
    rows = []
    errors = []
    for name, path in sorted(api.experiments.paths(bench).items()):
        try:
            found = api.experiments.load(bench, name)
            sizes = [str(len(found.configs)), str(found.attempts), str(found.cells_per_challenge)]
        except UserError as error:
            errors.append(error)
            sizes = ["?", "?", "?"]
        rows.append([name, *sizes, api.paths.shown(path)])
    if not rows:
        output.say("There are no experiments yet.")
        output.next_step("berbench experiment create NAME TOOL/MODEL/EFFORT...")
        return
    output.table(["experiment", "configs", "attempts", "cells per challenge", "file"], rows)
    if errors:
        raise errors[0]
    output.next_step(output.command(["run", rows[0][0], "--dry-run"]))
