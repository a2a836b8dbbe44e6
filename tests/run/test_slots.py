import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from berbench.graph.slots import Slots


class Cell:
    def __init__(self, tool):
        recipe = SimpleNamespace(options={}, endpoint="")
        step = SimpleNamespace(tool=SimpleNamespace(name=tool), recipe=recipe)
        self.tool, self.config = tool, SimpleNamespace(steps=[step])


def test_a_run_goes_on_when_every_thread_waits_for_a_rate_limit():
    """A real run has 256 threads to wait with, and so needs that many cells to get here."""
    stop, started = threading.Event(), []
    slots, cells = Slots(1, stop), [Cell(tool) for tool in "ababab"]

    def measure(cell):
        with slots.turn(cell):
            started.append(cell.tool)

    slots.slow("a", 0.3)
    slots.expect(cells)
    with ThreadPoolExecutor(2) as threads:
        try:
            list(threads.map(measure, cells, timeout=20))
        finally:
            stop.set()
    assert sorted(started) == list("aaabbb")
