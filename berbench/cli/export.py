"""`berbench export`."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

import click
import cloup

import berbench
from berbench import api
from berbench.cli import completion, output
from berbench.cli.params import challenge_option, ids_argument
from berbench.errors import EXIT_CHECK_FAILED
from berbench.text import listed, plural

_MAX_LISTED = 5
_ATIF_VALIDATOR = "harbor.utils.trajectory_validator"

_folder = cloup.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A new or empty folder, or an earlier export to replace.",
)
_dockerfile = cloup.option(
    "--dockerfile",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Build the images from this file. Challenges of the local sandbox need one.",
)


@cloup.group(epilog="Example: berbench export harbor --output ../tasks")
def export() -> None:
    """Write challenges, patches and trajectories for Harbor and SWE-bench.

    Exported challenges hold the hidden tests and the reference patches. No export needs Docker.
    """


@export.command(epilog="Example: berbench export harbor 123 124 --output ../tasks")
@ids_argument
@_folder
@_dockerfile
def harbor(ids: Sequence[str], folder: Path, dockerfile: Path | None) -> None:
    """Write validated challenges as Harbor tasks."""
    written = api.export.harbor(berbench.open(), folder, ids, dockerfile=dockerfile)
    output.say(f"Wrote {plural(len(written.challenges), 'Harbor task')} to {written.path}")
    _finish(written)


@export.command(epilog="Example: berbench export swebench --experiment smoke --output ../swe")
@ids_argument
@_folder
@_dockerfile
@cloup.option(
    "--experiment",
    "--evaluation",
    "name",
    metavar="NAME",
    shell_complete=completion.experiments,
    help="Write its stored patches too, as a predictions file for each config and attempt.",
)
def swebench(ids: Sequence[str], folder: Path, dockerfile: Path | None, name: str | None) -> None:
    """Write validated challenges as SWE-bench instances, and patches as predictions."""
    written = api.export.swebench(
        berbench.open(), folder, ids, dockerfile=dockerfile, experiment=name
    )
    output.say(f"Wrote {plural(len(written.challenges), 'instance')} to {written.path}")
    for file, count in written.predictions.items():
        output.say(f"Wrote {plural(count, 'prediction')} to {file}")
    if name and written.unmeasured:
        output.warn(
            f"No patch is stored for {plural(len(written.unmeasured), 'cell')}: "
            f"{listed(written.unmeasured, _MAX_LISTED)}. "
            f"To measure what is missing: {output.command(['run', name])}"
        )
    _finish(written)


@export.command(epilog="Example: berbench export atif smoke --output ../trajectories")
@cloup.argument("name", shell_complete=completion.experiments)
@_folder
@challenge_option
def atif(name: str, folder: Path, only: Sequence[str]) -> None:
    """Write what the agents of experiment NAME did, as a trajectory in ATIF for each cell."""
    files = api.export.atif(berbench.open(), folder, name, only)
    what = "trajectory" if len(files) == 1 else "trajectories"
    output.say(f"Wrote {len(files)} {what} to {folder}")
    output.next_step(shlex.join(["python", "-m", _ATIF_VALIDATOR, str(files[0])]))


def _finish(written: api.export.Export) -> None:
    output.note(f"The grader is berbench's own, but {written.limits}")
    if written.weak:
        output.warn(
            f"Graded by exit code alone, there as here: {listed(written.weak, _MAX_LISTED)}."
        )
    if written.unproved:
        output.warn(
            f"Not proved on this Dockerfile: {listed(written.unproved, _MAX_LISTED)}. "
            "Trust no verdict until the next command has passed."
        )
    for error in written.left_out:
        output.error(error.message, error.hint)
    output.next_step(written.check_command)
    if written.left_out:
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
