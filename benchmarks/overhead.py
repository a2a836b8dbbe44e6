"""What one more cell costs, one cell at a time: the sandbox, the patch, the grade and the store.

It is the slope between the median times of a short and a long run. Start-up and the report are in
both, and cancel out. The image and the proof are made before either.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks import peers
from benchmarks.table import Row
from benchmarks.timing import Bench, Trial, require, run
from benchmarks.workload import BEST, IMAGE, Workload

LARGE_FILES = 30_000


@dataclass(frozen=True)
class Contestant:
    measuring: Callable[[int], Trial]  # a run of that many cells
    more_cells: int  # in the long run than in the short one, which has one


def local(bench: Bench) -> Iterator[Row]:
    works = [Workload(bench, version, "shop") for version in bench.versions]
    repobench = peers.Repobench(works[0], [BEST])
    contestants = [Contestant(each.measuring, 20) for each in (*works, repobench)]
    *ours, theirs = _slopes(bench, *contestants, rounds=5)
    yield Row("overhead per cell, local", ours, str(peers.REPOBENCH), theirs, 1)


def docker(bench: Bench) -> Iterator[Row]:
    works = [Workload(bench, version, "shop", sandbox="docker") for version in bench.versions]
    contestants = [Contestant(work.measuring, 5) for work in works]
    *ours, bare = _slopes(bench, *contestants, Contestant(_bare, 5), rounds=3)
    yield Row("overhead per cell, Docker", ours, "two bare `docker run`", bare, 2)


def large_local(bench: Bench) -> Iterator[Row]:
    yield _large(bench, "local", "local", more_cells=20)


def large_docker(bench: Bench) -> Iterator[Row]:
    yield _large(bench, "docker", "Docker", more_cells=3)


def _large(bench: Bench, sandbox: str, title: str, more_cells: int) -> Row:
    files = 1000 if bench.quick else LARGE_FILES
    large = [
        Workload(bench, version, "large", sandbox=sandbox, files=files)
        for version in bench.versions
    ]
    small = Workload(bench, bench.versions[0], "shop", sandbox=sandbox)
    contestants = [Contestant(work.measuring, more_cells) for work in (*large, small)]
    *ours, baseline = _slopes(bench, *contestants, rounds=3)
    work = f"overhead per cell, {title}, {files:,} files"
    return Row(work, ours, "a small repository", baseline, 2)


def _bare(cells: int) -> Trial:
    """A cell needs two containers: the agent's and the grader's."""
    command = ["docker", "run", "--rm", "--pull=never", IMAGE, "true"]
    return lambda: sum(run(command).seconds for _ in range(2 * cells))


def _slopes(bench: Bench, *contestants: Contestant, rounds: int) -> list[float]:
    short = [each.measuring(1) for each in contestants]
    long = [each.measuring(1 + each.more_cells) for each in contestants]
    for trial in short:  # enough to fill the caches
        trial()
    shorter, longer = bench.medians(short, long, rounds=rounds, warm_up=False)
    slopes = [
        (longer[index] - shorter[index]) / each.more_cells for index, each in enumerate(contestants)
    ]
    require(min(slopes) > 0, "a long run was quicker than a short one: the machine is too busy")
    return slopes
