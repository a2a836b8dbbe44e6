"""`--help`."""

import sys
from collections.abc import Iterator

from benchmarks import peers
from benchmarks.table import Row
from benchmarks.timing import BERBENCH, Bench, timed


def rows(bench: Bench) -> Iterator[Row]:
    ours, cloup, repobench, inspect = bench.medians(
        timed([BERBENCH, "--help"], "experiment"),
        timed([sys.executable, "-c", "import cloup"]),
        timed([peers.REPOBENCH.program(), "--help"], "benchmark", cwd=bench.folder),
        timed([peers.INSPECT.program(), "--help"], "eval-set", cwd=bench.folder),
        rounds=11,
    )
    yield Row("`--help`", ours, "`import cloup`", cloup, 1.3)
    yield Row("`--help`", ours, str(peers.REPOBENCH), repobench, 1)
    yield Row("`--help`", ours, str(peers.INSPECT), inspect, 1)
