"""Whose turn it is. Cells start in the graph's order, and one that must wait holds up no other."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from berbench.agents.step import Step
from berbench.engine.budget import Declined
from berbench.plan.cells import Cell
from berbench.records.take import Fault

log = logging.getLogger(__name__)

MAX_FAULTS_IN_A_ROW = 3


def service_of(step: Step) -> str:
    """Names the tool and its server. Steps with the same name share a rate limit and a key."""
    if server := step.recipe.endpoint or step.recipe.options.get("provider"):
        return f"{step.tool.name} at {server}"
    return step.tool.name


def services_of(cell: Cell) -> set[str]:
    return {service_of(step) for step in cell.config.steps}


class Scheduler:
    """Lets at most `limit` cells run, and fewer of a service that is throttling.

    With `one_by_one`, a cell gets its turn only once the one before is `under_way`. A budget needs
    that, or whichever thread is quickest would get the money.
    """

    def __init__(self, limit: int, stop: threading.Event, one_by_one: bool = False) -> None:
        self._one_by_one = one_by_one
        self._starting: Cell | None = None
        self.limit = limit
        self._stop = stop
        self._lock = threading.Lock()
        # A cell has an event from when its thread waits, and is granted its turn by it.
        self._queue: dict[Cell, threading.Event | None] = {}
        self._running: set[Cell] = set()
        self._using = Counter[str]()  # this and the rest are by service
        self._limits: dict[str, int] = {}
        self._paused_until: dict[str, float] = {}
        self._throttled_until: dict[str, float] = {}

    def expect(self, cell: Cell) -> None:
        """Gives the cell its place in the order. It has to ask for its turn soon."""
        with self._lock:
            self._queue.setdefault(cell, None)

    @contextmanager
    def turn(self, cell: Cell) -> Iterator[None]:
        """Waits for the cell's turn, or until the run is stopped."""
        granted = threading.Event()
        with self._lock:
            if cell in self._queue:
                self._queue[cell] = granted
            else:  # it is tried again, so it has waited longest
                self._queue = {cell: granted, **self._queue}
            self._grant()
        while not self._stop.is_set() and not granted.wait(0.25):
            pass
        try:
            yield
        finally:
            with self._lock:
                self._queue.pop(cell, None)
                if self._starting is cell:
                    self._starting = None
                if cell in self._running:
                    self._running.remove(cell)
                    self._using.subtract(services_of(cell))
                self._grant()

    def under_way(self, key: str) -> None:
        """Says that the cell with this key has its money, or needs none just now."""
        with self._lock:
            if self._starting and self._starting.key == key:
                self._starting = None
                self._grant()

    def pause(self, service: str, seconds: float) -> None:
        """Starts none of the service's cells for a while, and then half as many at a time."""
        self._hold(self._paused_until, service, seconds)

    def throttled(self, service: str, seconds: float) -> None:
        """Pauses the service, but only until it has `answered` again."""
        self._hold(self._throttled_until, service, seconds)

    def answered(self, service: str) -> None:
        with self._lock:
            if self._throttled_until.pop(service, None):
                self._grant()

    def recover(self, cell: Cell) -> None:
        """Lets one more cell run at a time, after this one has gone well."""
        with self._lock:
            for service in services_of(cell) & self._limits.keys():
                self._limits[service] += 1

    def _hold(self, until: dict[str, float], service: str, seconds: float) -> None:
        with self._lock:
            if not self._is_held(service):  # a burst of refusals halves the limit once
                self._limits[service] = max(1, self._using[service] // 2)
            until[service] = max(until.get(service, 0), time.monotonic() + seconds)
        timer = threading.Timer(seconds + 0.01, self._wake)
        timer.daemon = True
        timer.start()

    def _wake(self) -> None:
        with self._lock:
            self._grant()

    def _is_held(self, service: str) -> bool:
        until = max(self._paused_until.get(service, 0), self._throttled_until.get(service, 0))
        return time.monotonic() < until

    def _may_start(self, cell: Cell) -> bool:
        return all(
            not self._is_held(service)
            and self._using[service] < self._limits.get(service, self.limit)
            for service in services_of(cell)
        )

    def _grant(self) -> None:
        while len(self._running) < self.limit and not self._starting:
            cell = next(filter(self._may_start, self._queue), None)
            granted = cell and self._queue[cell]
            if not cell or not granted:
                return
            del self._queue[cell]
            self._running.add(cell)
            self._using.update(services_of(cell))
            if self._one_by_one:
                self._starting = cell
            granted.set()


class Halts:
    """Stops a service's cells once its faults show that more would fail, and be paid for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reasons: dict[tuple[str, str], str] = {}  # by service, and what of it
        self._in_a_row: dict[str, Counter[str]] = defaultdict(Counter)  # by service and challenge

    def check(self, cell: Cell) -> None:
        """Raises Declined for a cell that is halted."""
        for step in cell.config.steps:
            for scope in ("", f" with {step.recipe.model}", f" on challenge {cell.exam.id}"):
                if reason := self._reasons.get((service_of(step), scope)):
                    message = f"Not started, as an earlier cell met: {reason}"
                    raise Declined(message, verdict="adapter_error")

    def went_well(self, cell: Cell) -> None:
        with self._lock:
            for service in services_of(cell):
                self._in_a_row.pop(service, None)

    def note(self, cell: Cell, step: Step, fault: Fault) -> None:
        """Takes account of the fault that ended a cell at this step."""
        if fault.kind in ("interrupted", "budget"):
            return
        service = service_of(step)
        with self._lock:
            faults = self._in_a_row[service]
            faults[cell.exam.id] += 1
            if fault.kind in ("credentials", "quota"):
                self._halt(service, "", fault)
            elif fault.kind == "unknown_model":
                self._halt(service, f" with {step.recipe.model}", fault)
            elif len(faults) >= MAX_FAULTS_IN_A_ROW:
                self._halt(service, "", fault)
            elif faults[cell.exam.id] >= MAX_FAULTS_IN_A_ROW:
                # One challenge's image may be the cause, and must not hold up the others.
                self._halt(service, f" on challenge {cell.exam.id}", fault)

    def _halt(self, service: str, scope: str, fault: Fault) -> None:
        if (service, scope) not in self._reasons:
            log.warning("No more cells of %s%s will start: %s", service, scope, fault.message)
        self._reasons[service, scope] = fault.message
