"""`berbench run` when every cell is finished, leaderboard included.

Each size has a store of its own. The smallest is measured for real, by berbench and both peers. The
others are that store, filled up with copies of its takes.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from benchmarks import peers, workload
from benchmarks.table import Row
from benchmarks.timing import BERBENCH, Bench, peak_bytes, require, run, timed
from benchmarks.workload import Workload
from berbench.config.project import Project
from berbench.plan.cells import load_matrix
from berbench.records.base import new_id
from berbench.store import Store

CHALLENGES = 50
SHAPES = ((4, 1), (8, 5), (20, 10))  # configs and attempts: 200, 2,000 and 10,000 cells
SKILLS = [(7 - 3 * index) % 10 for index in range(20)]
MAX_BYTES = 200e6
CORE_IMPORTS = (
    "import cloup, doit, xxhash, yaml, rich.console, rich.table; from pydantic import BaseModel"
)


@dataclass(frozen=True)
class Finished:
    """A clone of the workload, whose store holds every cell of the experiment `all`."""

    path: Path
    store: Store
    configs: list[str]
    cells: int

    def check(self) -> None:
        counts = json.loads(run([BERBENCH, "run", "all", "--json"], self.path).out)["counts"]
        takes = sum(map(len, map(self.store.take_ids, self.store.keys())))
        require(counts["reused"] == takes == self.cells, f"{takes} takes, and a plan of {counts}")


def rows(bench: Bench) -> Iterator[Row]:
    work = Workload(bench, "shop", challenges=5 if bench.quick else CHALLENGES)
    skills = SKILLS[: SHAPES[0][0]]
    work.experiment("all", skills, attempts=1, at_once=2)
    run([BERBENCH, "run", "all"], work.path)
    repobench, inspect = peers.Repobench(work, skills), peers.Inspect(work, skills)
    repobench.measuring(attempts=1)()
    sizes = [_finished(work, *shape) for shape in SHAPES]

    command = [str(BERBENCH), "run", "all"]
    small, *larger, repobench_time, inspect_time, imports = bench.medians(
        *(timed(command, *size.configs, cwd=size.path) for size in sizes),
        repobench.resume,
        inspect.resume,
        timed([sys.executable, "-c", CORE_IMPORTS]),
        rounds=7,
    )
    for size in sizes:
        size.check()

    title = f"no-op `run`, {sizes[0].cells} cells"
    yield Row(title, small, f"{peers.REPOBENCH} `run --resume`", repobench_time, 1)
    yield Row(title, small, f"{peers.INSPECT} `eval-set`", inspect_time, 1 / 5)
    yield Row(title, small, "importing the core libraries", imports, 2)
    for size, seconds, target in zip(sizes[1:], larger, (1.5, 3), strict=True):
        title, peak = f"no-op `run`, {size.cells:,} cells", peak_bytes(command, size.path)
        yield Row(title, seconds, f"{sizes[0].cells} cells", small, target)
        yield Row(f"{title}: peak memory", peak, "the limit", MAX_BYTES, 1, "bytes")


def _finished(work: Workload, configs: int, attempts: int) -> Finished:
    cells = work.challenges * configs * attempts
    names = work.experiment("all", SKILLS[:configs], attempts)
    path, root = work.path.with_name(f"shop-{cells}"), work.path.with_name(f"results-{cells}")
    work.repo.configure(sandbox_mounts=[], results=str(root))
    shutil.copytree(work.path, path)
    store = Store(shutil.copytree(work.store.paths.root, root), work.store.warn)
    with mock.patch("os.fsync"):  # most of the time, and nothing here has to survive a crash
        _fill(store, work, Project.find(path), dict(zip(names, SKILLS, strict=False)))
    return Finished(path, store, names, cells)


def _fill(store: Store, work: Workload, project: Project, skills: dict[str, int]) -> None:
    examples = {each.verdict == "passed": each.take for each in work.results()}
    require(len(examples) == 2, "the real run should have both passes and failures")
    require(all(take.steps[0].usage.tokens for take in examples.values()), "a take has no usage")
    grades = {p: store.grade(t.key, t.id, *store.graders_of(t)) for p, t in examples.items()}
    for cell in load_matrix(project, "all").cells:
        if store.take_ids(cell.key):
            continue
        # Shifted by the attempt, so that attempts at one challenge disagree, as real ones do.
        passed = workload.solves(skills[cell.config.name], int(cell.exam.id) + cell.attempt // 3)
        example, grade, grader = examples[passed], grades[passed], cell.exam.grader.key
        assert grade
        names = {"challenge": cell.exam.id, "config": cell.config.name}
        take = example.model_copy(update={"id": new_id(), "key": cell.key, **names})
        staged = store.paths.staging / take.id
        shutil.copytree(store.paths.take(example.key, example.id), staged)
        store.add_take(cell.recipe_json, take, staged)
        staged.mkdir()
        grade = grade.model_copy(update={"take": take.id, "grader": grader})
        store.add_grade(cell.key, grade, staged)
        store.summary(cell.key, grader)
