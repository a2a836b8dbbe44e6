"""`berbench init`."""

from __future__ import annotations

from pathlib import Path

import click
import cloup

import berbench
from berbench import api
from berbench.cli import output


@cloup.command("init")
@click.option(
    "--sandbox",
    type=click.Choice(["docker", "local"]),
    help="Where agents and tests run.  [default: docker]",
)
@click.option("--remote", metavar="NAME", help="The remote that has the pull requests.")
def init(sandbox: api.repository.SandboxKind | None, remote: str | None) -> None:
    """Set up this repository. It replaces no file, so it is safe to repeat.

    \b
    Example:
      berbench init --remote upstream
    """
    bench = berbench.open()
    api.repository.init(bench, sandbox=sandbox, remote=remote, on_file=_show_file)
    dockerfile = bench.project.settings.dockerfile
    if (bench.root / dockerfile).exists():
        output.note(f"Make {dockerfile} install all that your tests need.")
    output.next_step("berbench doctor")


def _show_file(path: Path, written: bool) -> None:
    output.say(f"{'Wrote' if written else 'Kept'} {api.paths.shown(path)}")
