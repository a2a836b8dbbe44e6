"""`berbench run` when every cell is finished, leaderboard included.

Each size has a store of its own. The smallest is measured for real, by berbench and both peers. The
others are that store, filled up with copies of its takes.
"""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks import fill, peers
from benchmarks.table import Row
from benchmarks.timing import Bench, Trial, peak_bytes, require, run, timed
from benchmarks.versions import Version
from benchmarks.workload import Workload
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

    version: Version
    path: Path
    store: Store
    configs: list[str]
    cells: int

    def trial(self) -> Trial:
        return self.version.timed(["run", "all"], *self.configs, cwd=self.path)

    def peak_bytes(self) -> int:
        return peak_bytes([self.version.program, "run", "all"], self.path, self.version.env)

    def check(self) -> None:
        counts = json.loads(self.version.run("run", "all", "--json", cwd=self.path).out)["counts"]
        takes = sum(map(len, map(self.store.take_ids, self.store.keys())))
        require(counts["reused"] == takes == self.cells, f"{takes} takes, and a plan of {counts}")


def rows(bench: Bench) -> Iterator[Row]:
    challenges = 5 if bench.quick else CHALLENGES
    skills = SKILLS[: SHAPES[0][0]]
    works = [Workload(bench, version, "shop", challenges=challenges) for version in bench.versions]
    for work in works:
        work.experiment("all", skills, attempts=1, at_once=2)
        work.version.run("run", "all", cwd=work.path)
    repobench = peers.Repobench(works[0], skills)
    repobench.measuring(attempts=1)()
    inspect = peers.Inspect(works[0], skills)
    sizes = [[_finished(work, *shape) for work in works] for shape in SHAPES]

    imports = timed([bench.versions[0].python, "-c", CORE_IMPORTS], cwd=bench.folder)
    small, *larger, (repobench_time, imports_time, inspect_time) = bench.medians(
        *([each.trial() for each in size] for size in sizes),
        [repobench.resume, imports, inspect.resume],
        rounds=15,
    )
    for size in sizes:
        for each in size:
            each.check()

    fewest = f"{sizes[0][0].cells} cells"
    title = f"no-op `run`, {fewest}"
    yield Row(title, small, f"{peers.REPOBENCH} `run --resume`", repobench_time, 1)
    yield Row(title, small, f"{peers.INSPECT} `eval-set`", inspect_time, 1 / 5)
    yield Row(title, small, "importing the core libraries", imports_time, 2)
    for size, seconds, target in zip(sizes[1:], larger, (1.5, 3), strict=True):
        title = f"no-op `run`, {size[0].cells:,} cells"
        yield Row(title, seconds, fewest, small[0], target)
        peaks = [each.peak_bytes() for each in size]
        yield Row(f"{title}: peak memory", peaks, "the limit", MAX_BYTES, 1, "bytes")


def _finished(work: Workload, configs: int, attempts: int) -> Finished:
    cells = work.challenges * configs * attempts
    names = work.experiment("all", SKILLS[:configs], attempts)
    path = work.path.with_name(f"shop-{cells}")
    root = work.path.with_name(f"results-{cells}")
    work.repo.configure(sandbox_mounts=[], results=str(root))
    shutil.copytree(work.path, path)
    shutil.copytree(work.store.paths.root, root)
    skills = json.dumps(dict(zip(names, SKILLS, strict=False)))
    run([work.version.python, "-P", fill.__file__, skills], path, work.version.env)
    return Finished(work.version, path, Store(root, work.store.warn), configs=names, cells=cells)
