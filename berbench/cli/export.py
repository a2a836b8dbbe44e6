"""`berbench export`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
import cloup

from berbench.cli import completion, output
from berbench.cli.params import ids_argument
from berbench.errors import EXIT_CHECK_FAILED, BerbenchError, UserError
from berbench.text import listed, plural

if TYPE_CHECKING:
    from berbench.challenges.export.tasks import Omissions, Task
    from berbench.config.project import Project
    from berbench.store import Store

_MAX_LISTED = 5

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
    """Write challenges and patches in the formats of Harbor and SWE-bench.

    An export holds the hidden tests and the reference patches. Writing one needs no Docker.
    """


@export.command(epilog="Example: berbench export harbor 123 124 --output ../tasks")
@ids_argument
@_folder
@_dockerfile
def harbor(ids: Sequence[str], folder: Path, dockerfile: Path | None) -> None:
    """Write validated challenges as Harbor tasks."""
    from berbench.challenges.export.folder import replacing
    from berbench.challenges.export.harbor import LIMITS, write_task
    from berbench.challenges.export.tasks import Omissions
    from berbench.config.project import Project
    from berbench.plan.hosts import configured_hosts
    from berbench.store import Store

    project, omissions, written = Project.find(), Omissions(), []
    hosts, store = configured_hosts(project), Store(project.results, output.warn)
    with replacing(folder) as staged:
        for task in _tasks(project, store, ids, dockerfile, omissions):
            with omissions.of(f"challenge {task.exam.id}"):
                write_task(task, staged, hosts)
                written.append(task)
        _require_some(written, omissions)
    output.say(f"Wrote {plural(len(written), 'Harbor task')} to {folder}")
    check = shlex.join(["harbor", "run", "--path", str(folder), "--agent", "oracle"])
    _finish(written, omissions, LIMITS, check)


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
    from berbench.challenges.export import swebench as swe
    from berbench.challenges.export.folder import replacing
    from berbench.challenges.export.tasks import Omissions
    from berbench.config.project import Project
    from berbench.plan.cells import load_matrix
    from berbench.store import Store
    from berbench.store.address import open_cache

    project, omissions = Project.find(), Omissions()
    store = Store(project.results, output.warn)
    matrix = load_matrix(project, name, ids) if name else None
    with replacing(folder) as staged:
        tasks = _tasks(project, store, ids, dockerfile, omissions)
        written = swe.write_instances(tasks, staged, omissions)
        _require_some(written, omissions)
        if matrix:
            open_cache(project, store).load().pull(matrix.subjects)
        cells = matrix.cells if matrix else ()
        files, unmeasured = swe.write_predictions(cells, written, store, staged, omissions)

    output.say(f"Wrote {plural(len(written), 'instance')} to {folder / swe.INSTANCES}")
    for file, count in files.items():
        output.say(f"Wrote {plural(count, 'prediction')} to {folder / file}")
    if name and unmeasured:
        output.warn(
            f"No patch is stored for {plural(len(unmeasured), 'cell')}: "
            f"{listed([str(cell) for cell in unmeasured], _MAX_LISTED)}. "
            f"To measure what is missing: {output.command(['run', name])}"
        )
    evaluate = ["python", "-m", "swebench.harness.run_evaluation", "--run_id", "check"]
    evaluate += ["--dataset_name", str(folder / swe.INSTANCES), "--predictions_path", "gold"]
    build = shlex.join(["sh", str(folder / swe.BUILD)])
    _finish(written, omissions, swe.LIMITS, f"{build} && {shlex.join(evaluate)}")


def _tasks(
    project: "Project",
    store: "Store",
    ids: Sequence[str],
    dockerfile: Path | None,
    omissions: "Omissions",
) -> list["Task"]:
    from berbench.challenges.export.tasks import tasks_of
    from berbench.config.challenge import load_challenges
    from berbench.config.files import read_text

    if not (challenges := load_challenges(project, ids)):
        raise UserError("There are no challenges yet.", "Find some with: berbench challenge scan")
    if project.settings.sandbox == "local" and not dockerfile:
        raise UserError(
            f"{project.where('sandbox')}: the local sandbox has no Dockerfile, and an export "
            "needs an image.",
            "Write one that installs what the tests need and copies the tree, such as\n"
            "  FROM python:3.12\n  WORKDIR /workspace\n  COPY . .\n"
            "and name it with --dockerfile FILE.",
        )
    if not ids and (others := [each.id for each in challenges if not each.file.opted_in]):
        output.warn(f"Not validated, and so left out: {', '.join(others)}.")
        challenges = [each for each in challenges if each.file.opted_in]
    text = read_text(dockerfile) if dockerfile else None
    return tasks_of(project, store, challenges, text, omissions)


def _require_some(written: Sequence["Task"], omissions: "Omissions") -> None:
    if not written:
        _show(omissions)
        hint = "" if omissions.found else "Validate some with: berbench challenge validate"
        raise BerbenchError("No challenge can be exported, so nothing was written.", hint)


def _show(omissions: "Omissions") -> None:
    for each in omissions.found:
        output.error(f"Left out {each.what}: {each.why}", each.hint)


def _finish(written: Sequence["Task"], omissions: "Omissions", limits: str, check: str) -> None:
    output.note(f"The grader is berbench's own, but {limits}")
    if weak := [task.exam.id for task in written if task.proof.weak]:
        output.warn(f"Graded by exit code alone, there as here: {listed(weak, _MAX_LISTED)}.")
    if unproved := [t.exam.id for t in written if t.dockerfile != t.exam.environment.dockerfile]:
        output.warn(
            f"Not proved on this Dockerfile: {listed(unproved, _MAX_LISTED)}. "
            "Trust no verdict until the next command has passed."
        )
    _show(omissions)
    output.next_step(check)
    if omissions.found:
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)
