"""`berbench export`: challenges, patches and trajectories in the formats of other harnesses."""

import logging
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from berbench.api.bench import Bench, as_names
from berbench.challenges.export import atif as atif_format
from berbench.challenges.export import harbor as harbor_format
from berbench.challenges.export import swebench as swebench_format
from berbench.challenges.export.folder import replacing
from berbench.challenges.export.tasks import Task, leaving_out, tasks_of
from berbench.config.challenge import load_challenges
from berbench.config.exclusion import is_excluded
from berbench.config.files import read_text
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.errors import BerbenchError, UserError
from berbench.plan.cells import load_matrix
from berbench.plan.hosts import configured_hosts
from berbench.plan.plan import pulled_plan
from berbench.store import Store
from berbench.store.address import open_cache
from berbench.text import listed

__all__ = ["Export", "atif", "harbor", "swebench"]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Export:
    """What an export holds, what it lacks, and how far to trust it."""

    path: Path  # the folder of Harbor's tasks, or the file of SWE-bench's instances
    challenges: list[str]
    left_out: list[BerbenchError]  # one for each thing that could not be written
    weak: list[str]  # the challenges that are graded by exit code alone
    unproved: list[str]  # those whose proof was made on another Dockerfile
    limits: str  # how the other harness differs from a run here
    check_command: str  # grades the reference patches in the other harness
    predictions: dict[Path, int] = field(default_factory=dict)  # the patches in each file
    unmeasured: list[str] = field(default_factory=list)  # the cells that have no patch yet


def harbor(
    bench: Bench,
    folder: str | os.PathLike[str],
    ids: Iterable[str] = (),
    *,
    dockerfile: str | os.PathLike[str] | None = None,
) -> Export:
    """Writes the challenges that `ids` name, or all validated ones, as Harbor tasks.

    `folder` is new, empty, or an earlier export, which is replaced. `dockerfile` builds the
    images in place of each challenge's own. Raises if no challenge can be written.
    """
    folder = Path(folder)
    project = bench.project
    hosts = configured_hosts(project)
    store = Store(project.results)
    left_out: list[BerbenchError] = []
    written = []
    with replacing(folder) as staged:
        for task in _tasks(project, store, ids, dockerfile=dockerfile, left_out=left_out):
            with leaving_out(f"challenge {task.exam.id}", left_out):
                harbor_format.write_task(task, staged, hosts)
                written.append(task)
        _require_some(written, left_out)
    check = shlex.join(["harbor", "run", "--path", str(folder), "--agent", "oracle"])
    return _export(folder, written, left_out, limits=harbor_format.LIMITS, check=check)


def swebench(
    bench: Bench,
    folder: str | os.PathLike[str],
    ids: Iterable[str] = (),
    *,
    dockerfile: str | os.PathLike[str] | None = None,
    experiment: str | None = None,
) -> Export:
    """Writes challenges as SWE-bench instances. The arguments are as for `harbor`.

    With `experiment`, it also writes the stored patches, a file for each config and attempt.
    """
    folder = Path(folder)
    ids = as_names(ids)
    project = bench.project
    store = Store(project.results)
    left_out: list[BerbenchError] = []
    matrix = load_matrix(project, experiment, ids) if experiment else None
    with replacing(folder) as staged:
        tasks = _tasks(project, store, ids, dockerfile=dockerfile, left_out=left_out)
        written = swebench_format.write_instances(tasks, staged, left_out)
        _require_some(written, left_out)
        if matrix:
            open_cache(project, store).load().pull(matrix.subjects)
        cells = matrix.cells if matrix else ()
        files, unmeasured = swebench_format.write_predictions(
            cells, written, store, folder=staged, left_out=left_out
        )

    instances = folder / swebench_format.INSTANCES
    build = ["sh", str(folder / swebench_format.BUILD)]
    evaluate = ["python", "-m", "swebench.harness.run_evaluation", "--run_id", "check"]
    evaluate += ["--dataset_name", str(instances), "--predictions_path", "gold"]
    check = f"{shlex.join(build)} && {shlex.join(evaluate)}"
    return replace(
        _export(instances, written, left_out, limits=swebench_format.LIMITS, check=check),
        predictions={folder / name: count for name, count in files.items()},
        unmeasured=[str(cell) for cell in unmeasured],
    )


def atif(
    bench: Bench, folder: str | os.PathLike[str], experiment: str, challenges: Iterable[str] = ()
) -> list[Path]:
    """Writes a trajectory in ATIF for each of an experiment's measured cells, and gives the files.

    `folder` is as for `harbor`. Controls have no trajectory. Raises if there is none to write.
    """
    folder = Path(folder)
    project = bench.project
    store = Store(project.results)
    rates = load_rates(project)
    matrix = load_matrix(project, experiment, as_names(challenges))
    plan = pulled_plan(matrix, store, open_cache(project, store))
    wanted = [planned for planned in plan.cells if planned.cell.config.paid]
    measure = f"Measure them with: {shlex.join(['berbench', 'run', experiment])}"
    if not any(planned.summary for planned in wanted):
        raise BerbenchError(
            f"No agent's cell of {experiment} has a result, so nothing was written.",
            measure if wanted else "The controls gold and noop have no trajectory.",
        )
    with replacing(folder) as staged:
        files = [
            atif_format.write_trajectory(each.cell, each.summary, store, rates=rates, folder=staged)
            for each in wanted
            if each.summary
        ]
    if lacking := [str(planned.cell) for planned in wanted if not planned.summary]:
        log.warning(f"No result is stored for {listed(lacking)}. {measure}")
    return [folder / file for file in files]


def _tasks(
    project: Project,
    store: Store,
    ids: Iterable[str],
    dockerfile: str | os.PathLike[str] | None,
    left_out: list[BerbenchError],
) -> list[Task]:
    ids = as_names(ids)
    challenges = load_challenges(project, ids)
    if not challenges:
        raise UserError("There are no challenges yet.", "Find some with: berbench challenge scan")
    if project.settings.sandbox == "local" and not dockerfile:
        raise UserError(
            f"{project.where('sandbox')}: the local sandbox has no Dockerfile, and an export "
            "needs an image.",
            "Write one that installs what the tests need and copies the tree, such as\n"
            "  FROM python:3.12\n  WORKDIR /workspace\n  COPY . .\n"
            "and name it with --dockerfile FILE.",
        )
    if not ids and (others := [each.id for each in challenges if is_excluded(each)]):
        log.warning(f"Excluded, and so left out: {', '.join(others)}.")
        challenges = [each for each in challenges if each.id not in others]
    if not ids and (others := [each.id for each in challenges if not each.file.opted_in]):
        log.warning(f"Not validated, and so left out: {', '.join(others)}.")
        challenges = [each for each in challenges if each.file.opted_in]
    text = read_text(Path(dockerfile)) if dockerfile else None
    return tasks_of(project, store, challenges, dockerfile=text, left_out=left_out)


def _require_some(written: Sequence[Task], left_out: list[BerbenchError]) -> None:
    if written:
        return
    for error in left_out:
        log.error(str(error))
    hint = "" if left_out else "Validate some with: berbench challenge validate"
    raise BerbenchError("No challenge can be exported, so nothing was written.", hint)


def _export(
    path: Path, written: Sequence[Task], left_out: list[BerbenchError], limits: str, check: str
) -> Export:
    return Export(
        path=path,
        challenges=[task.exam.id for task in written],
        left_out=left_out,
        weak=[task.exam.id for task in written if task.proof.weak],
        unproved=[t.exam.id for t in written if t.dockerfile != t.exam.environment.dockerfile],
        limits=limits,
        check_command=check,
    )
