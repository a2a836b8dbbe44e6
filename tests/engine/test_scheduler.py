"""The order of cells, the limit on how many run, back-off and halts. No sandbox is needed."""

import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from berbench.engine.scheduler import Halts, Scheduler
from berbench.errors import BerbenchError
from berbench.records.take import Fault
from tests.support.shop import wait_for

FOR_EVER = 1000


class Cell:
    def __init__(self, tool, challenge="1", model="m"):
        recipe = SimpleNamespace(options={}, endpoint="", model=model)
        self.step = SimpleNamespace(tool=SimpleNamespace(name=tool), recipe=recipe)
        self.config = SimpleNamespace(steps=[self.step], name=f"{tool}/{model}")
        self.exam = SimpleNamespace(id=challenge)
        self.key = str(id(self))
        self.end = threading.Event()


class Rig:
    """Cells on threads of their own, which run until they are told to end."""

    def __init__(self, limit, **options):
        self.stop = threading.Event()
        self.scheduler = Scheduler(limit, self.stop, **options)
        self.started = []
        self.cells = []

    def add(self, tools):
        cells = [Cell(tool) for tool in tools]
        for cell in cells:
            self.scheduler.expect(cell)
        for cell in reversed(cells):  # the threads' order must not matter
            threading.Thread(target=self._run, args=[cell], daemon=True).start()
        self.cells += cells
        return cells

    def _run(self, cell):
        with self.scheduler.turn(cell):
            self.started.append(cell)
            cell.end.wait()

    def running(self, count):
        """The cells at work, once `count` have started and no more do."""
        wait_for(lambda: len(self.started) >= count, 10)
        time.sleep(0.1)
        assert len(self.started) == count
        return [cell for cell in self.cells if cell in self.started and not cell.end.is_set()]


@pytest.fixture
def rig():
    with ExitStack() as stack:

        def make(limit, **options):
            made = Rig(limit, **options)
            stack.callback(lambda: [cell.end.set() for cell in made.cells])
            stack.callback(made.stop.set)
            return made

        yield make


def test_cells_start_in_order_and_no_more_than_the_limit(rig):
    run = rig(2)
    cells = run.add("abab")
    assert run.running(2) == cells[:2]
    cells[1].end.set()
    assert run.running(3) == [cells[0], cells[2]]


def test_one_by_one_a_cell_waits_until_the_one_before_is_under_way(rig):
    run = rig(3, one_by_one=True)
    cells = run.add("aaa")
    assert run.running(1) == cells[:1]
    run.scheduler.under_way(cells[0].key)
    assert run.running(2) == cells[:2]
    cells[1].end.set()
    assert run.running(3) == [cells[0], cells[2]]


def test_a_paused_service_holds_up_no_other(rig):
    run = rig(2)
    run.scheduler.pause("a", FOR_EVER)
    cells = run.add("aabb")
    assert run.running(2) == cells[2:]


def test_a_pause_ends_by_itself(rig):
    run = rig(1)
    began = time.monotonic()
    run.scheduler.pause("a", 0.3)
    run.add("a")
    wait_for(lambda: run.started, 10)
    assert time.monotonic() - began >= 0.3


def test_a_throttled_service_starts_nothing_until_it_answers(rig):
    run = rig(2)
    run.scheduler.throttled("a", FOR_EVER)
    cells = run.add("a")
    assert run.running(0) == []
    run.scheduler.answered("a")
    assert run.running(1) == cells


def test_an_answer_does_not_end_the_pause_of_a_cell_that_was_queued_again(rig):
    run = rig(2)
    run.scheduler.pause("a", FOR_EVER)
    run.add("a")
    run.scheduler.answered("a")
    assert run.running(0) == []


def test_a_burst_of_refusals_halves_the_concurrency_once_and_each_success_adds_one(rig):
    run = rig(4)
    first = run.add("aaaa")
    run.running(4)
    run.scheduler.throttled("a", FOR_EVER)
    for cell in first:
        cell.end.set()
        time.sleep(0.02)
        run.scheduler.throttled("a", FOR_EVER)
    later = run.add("aaaaa")
    run.scheduler.answered("a")
    assert run.running(6) == later[:2]
    run.scheduler.recover(later[0])
    later[0].end.set()
    assert run.running(8) == later[1:4]


def test_a_stop_frees_every_cell_that_waits(rig):
    run = rig(1)
    run.add("aaa")
    run.running(1)
    run.stop.set()
    run.running(3)


def is_halted(halts, cell):
    try:
        halts.check(cell)
    except BerbenchError as declined:
        assert "last words" in declined.message
        return True
    return False


def meet(halts, kind, *cells):
    for cell in cells:
        halts.note(cell, cell.step, Fault(kind=kind, message="last words"))


@pytest.mark.parametrize("kind", ["credentials", "quota"])
def test_a_bad_key_halts_its_tool_at_once(kind):
    halts = Halts()
    meet(halts, kind, Cell("a"))
    assert is_halted(halts, Cell("a", "2", "other")) and not is_halted(halts, Cell("b"))


def test_an_unknown_model_halts_that_model_alone():
    halts = Halts()
    meet(halts, "unknown_model", Cell("a"))
    assert is_halted(halts, Cell("a", "2")) and not is_halted(halts, Cell("a", "2", "other"))


@pytest.mark.parametrize("kind", ["tool", "infrastructure", "outage"])
def test_faults_on_three_challenges_in_a_row_halt_the_tool(kind):
    halts = Halts()
    meet(halts, kind, Cell("a", "1"), Cell("a", "2"))
    assert not is_halted(halts, Cell("a", "9"))
    meet(halts, kind, Cell("a", "3"))
    assert is_halted(halts, Cell("a", "9"))


def test_faults_on_one_challenge_halt_the_tool_on_that_alone():
    halts = Halts()
    meet(halts, "tool", *[Cell("a", "1")] * 3)
    assert is_halted(halts, Cell("a", "1")) and not is_halted(halts, Cell("a", "2"))


def test_a_success_ends_a_row_of_faults():
    halts = Halts()
    meet(halts, "tool", Cell("a", "1"), Cell("a", "2"))
    halts.went_well(Cell("a", "3"))
    meet(halts, "tool", Cell("a", "4"), Cell("a", "5"))
    assert not is_halted(halts, Cell("a", "9"))


def one_for_a_and_b(step):
    return "other" if step.tool.name == "c" else "shared"


def test_a_throttled_account_holds_every_tool_that_uses_it(rig):
    run = rig(3, account_of=one_for_a_and_b)
    run.scheduler.throttled("shared", FOR_EVER)
    cells = run.add("abc")
    assert run.running(1) == cells[2:]


@pytest.mark.parametrize(("kind", "halted"), [("quota", "ab"), ("outage", "ab"), ("tool", "a")])
def test_a_providers_fault_halts_the_account_and_a_tools_only_the_tool(kind, halted):
    halts = Halts(one_for_a_and_b)
    meet(halts, kind, *(Cell("a", challenge) for challenge in "123"))
    assert [tool for tool in "abc" if is_halted(halts, Cell(tool, "9"))] == list(halted)


def test_a_server_that_never_starts_halts_its_config_alone():
    halts = Halts()
    for cell in (Cell("a", challenge) for challenge in "123"):
        halts.note(cell, cell.step, Fault(kind="tool", message="last words", of_config=True))
        halts.went_well(Cell("a", model="other"))
    assert is_halted(halts, Cell("a", "9")) and not is_halted(halts, Cell("a", "9", "other"))
