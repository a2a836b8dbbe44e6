"""`--help`."""

from collections.abc import Iterator

from benchmarks import peers
from benchmarks.table import Row
from benchmarks.timing import Bench, timed


def rows(bench: Bench) -> Iterator[Row]:
    baselines = [
        timed([bench.versions[0].python, "-c", "import cloup"], cwd=bench.folder),
        timed([peers.REPOBENCH.program(), "--help"], "benchmark", cwd=bench.folder),
        timed([peers.INSPECT.program(), "--help"], "eval-set", cwd=bench.folder),
    ]
    helps = [each.timed(["--help"], "experiment", cwd=bench.folder) for each in bench.versions]
    ours, (cloup, repobench, inspect) = bench.medians(helps, baselines, rounds=11)
    yield Row("`--help`", ours, "`import cloup`", cloup, 1.3)
    yield Row("`--help`", ours, str(peers.REPOBENCH), repobench, 1)
    yield Row("`--help`", ours, str(peers.INSPECT), inspect, 1)
