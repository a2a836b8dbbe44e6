"""Many agents at once. Real ones mostly wait for their model, and these sleep."""

from collections.abc import Iterator

from benchmarks.table import Row
from benchmarks.timing import Bench, require
from benchmarks.workload import Workload

AGENTS = 32
SECONDS = 20


def rows(bench: Bench) -> Iterator[Row]:
    seconds = 2 if bench.quick else SECONDS
    sleep = f"sleep {seconds}"
    works = [Workload(bench, version, "shop") for version in bench.versions]
    for work in works:
        work.measuring(1)()  # fills the caches, without the sleep
    together = [work.measuring(AGENTS, AGENTS, sleep) for work in works]
    alone = works[0].measuring(1, AGENTS, sleep)
    many, (one,) = bench.medians(together, [alone], rounds=3, warm_up=False)
    takes = [result.take for work in works for result in work.results()]
    require(min(take.seconds for take in takes) >= seconds, "an agent did not sleep")
    yield Row(f"{AGENTS} agents that sleep {seconds} s, at once, local", many, "one", one, 1.25)
