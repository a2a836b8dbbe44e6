"""Many agents at once. Real ones mostly wait for their model, and these sleep."""

from collections.abc import Iterator

from benchmarks.table import Row
from benchmarks.timing import Bench, require
from benchmarks.workload import Workload

AGENTS = 32
SECONDS = 20


def rows(bench: Bench) -> Iterator[Row]:
    work, seconds = Workload(bench, "shop"), 2 if bench.quick else SECONDS
    work.measuring(1)()  # fills the caches, without the sleep
    trials = [work.measuring(cells, AGENTS, f"sleep {seconds}") for cells in (1, AGENTS)]
    one, many = bench.medians(*trials, rounds=3, warm_up=False)
    require(min(each.take.seconds for each in work.results()) >= seconds, "an agent did not sleep")
    yield Row(f"{AGENTS} agents that sleep {seconds} s, at once, local", many, "one", one, 1.25)
