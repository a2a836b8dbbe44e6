"""Whose turn it is. Cells start in the graph's order, and one that must wait holds up no other."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import product

from berbench.agents.step import Step
from berbench.errors import BerbenchError
from berbench.plan.cells import Cell
from berbench.records.take import Fault

log = logging.getLogger(__name__)

MAX_FAULTS_IN_A_ROW = 3
_OF_THE_ACCOUNT = ("credentials", "quota", "rate_limit", "outage")


AccountOf = Callable[[Step], str]
"""Names whom a step's requests are billed to. Steps with one name share a key and its limits."""


def service_of(step: Step) -> str:
    """Names the tool and its server, which stand for its account where that is not known."""
    if server := step.recipe.endpoint or step.recipe.options.get("provider"):
        return f"{step.tool.name} at {server}"
    return step.tool.name


class Scheduler:
    """Lets at most `limit` cells run, and fewer of an account that is throttled.

    With `one_by_one`, a cell gets its turn only once the one before is `under_way`. A budget needs
    that, or whichever thread is quickest would get the money.
    """

    def __init__(
        self,
        limit: int,
        stop: threading.Event,
        one_by_one: bool = False,
        account_of: AccountOf = service_of,
    ) -> None:
        self._account_of = account_of
        self._one_by_one = one_by_one
        self._starting: Cell | None = None
        self.limit = limit
        self._stop = stop
        self._lock = threading.Lock()
        # A cell has an event from when its thread waits, and is granted its turn by it.
        self._queue: dict[Cell, threading.Event | None] = {}
        self._running: set[Cell] = set()
        self._using = Counter[str]()  # this and the rest are by account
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
                    self._using.subtract(self._accounts(cell))
                self._grant()

    def under_way(self, key: str) -> None:
        """Says that the cell with this key has its money, or needs none just now."""
        with self._lock:
            if self._starting and self._starting.key == key:
                self._starting = None
                self._grant()

    def pause(self, account: str, seconds: float) -> None:
        """Starts none of the account's cells for a while, and then half as many at a time."""
        self._hold(self._paused_until, account, seconds)

    def throttled(self, account: str, seconds: float) -> None:
        """Pauses the account, but only until it has `answered` again."""
        self._hold(self._throttled_until, account, seconds)

    def answered(self, account: str) -> None:
        with self._lock:
            if self._throttled_until.pop(account, None):
                self._grant()

    def recover(self, cell: Cell) -> None:
        """Lets one more cell run at a time, after this one has gone well."""
        with self._lock:
            for account in self._accounts(cell) & self._limits.keys():
                self._limits[account] += 1

    def _hold(self, until: dict[str, float], account: str, seconds: float) -> None:
        with self._lock:
            if not self._is_held(account):  # a burst of refusals halves the limit once
                self._limits[account] = max(1, self._using[account] // 2)
            until[account] = max(until.get(account, 0), time.monotonic() + seconds)
        timer = threading.Timer(seconds + 0.01, self._wake)
        timer.daemon = True
        timer.start()

    def _accounts(self, cell: Cell) -> set[str]:
        return {self._account_of(step) for step in cell.config.steps}

    def _wake(self) -> None:
        with self._lock:
            self._grant()

    def _is_held(self, account: str) -> bool:
        until = max(self._paused_until.get(account, 0), self._throttled_until.get(account, 0))
        return time.monotonic() < until

    def _may_start(self, cell: Cell) -> bool:
        return all(
            not self._is_held(account)
            and self._using[account] < self._limits.get(account, self.limit)
            for account in self._accounts(cell)
        )

    def _grant(self) -> None:
        while len(self._running) < self.limit and not self._starting:
            cell = next(filter(self._may_start, self._queue), None)
            granted = cell and self._queue[cell]
            if not cell or not granted:
                return
            del self._queue[cell]
            self._running.add(cell)
            self._using.update(self._accounts(cell))
            if self._one_by_one:
                self._starting = cell
            granted.set()


class Halts:
    """Stops cells once faults show that more would fail, and be paid for.

    A provider's fault stops all tools on that account, and a tool's fault stops that tool alone.
    """

    def __init__(self, account_of: AccountOf = service_of) -> None:
        self._account_of = account_of
        self._lock = threading.Lock()
        self._reasons: dict[tuple[str, str], str] = {}  # by whose cells, and which of them
        self._in_a_row: dict[str, Counter[str]] = defaultdict(Counter)  # by whose, and challenge

    def _owners(self, cell: Cell, step: Step) -> tuple[str, str, str]:
        """Names the account, the tool and the config."""
        return self._account_of(step), service_of(step), f"the config {cell.config.name}"

    def check(self, cell: Cell) -> None:
        """Raises an error with the cause `halted`, if the cell is."""
        for step in cell.config.steps:
            scopes = ("", f" with {step.recipe.model}", f" on challenge {cell.exam.id}")
            for halted in product(self._owners(cell, step), scopes):
                if reason := self._reasons.get(halted):
                    message = f"Not started, as an earlier cell met: {reason}"
                    raise BerbenchError(message, cause="halted")

    def went_well(self, cell: Cell) -> None:
        with self._lock:
            for step in cell.config.steps:
                for owner in self._owners(cell, step):
                    self._in_a_row.pop(owner, None)

    def note(self, cell: Cell, step: Step, fault: Fault) -> None:
        """Takes account of the fault that ended a cell at this step."""
        if fault.kind in ("interrupted", "budget"):
            return
        account, owner, config = self._owners(cell, step)
        if fault.of_config:
            owner = config
        elif fault.kind in _OF_THE_ACCOUNT:
            owner = account
        with self._lock:
            faults = self._in_a_row[owner]
            faults[cell.exam.id] += 1
            if fault.kind in ("credentials", "quota"):
                self._halt(owner, "", fault)
            elif fault.kind == "unknown_model":  # a server may lack only this tool's protocol
                self._halt(owner, f" with {step.recipe.model}", fault)
            elif len(faults) >= MAX_FAULTS_IN_A_ROW:
                self._halt(owner, "", fault)
            elif faults[cell.exam.id] >= MAX_FAULTS_IN_A_ROW:
                # One challenge's image may be the cause, and must not hold up the others.
                self._halt(owner, f" on challenge {cell.exam.id}", fault)

    def _halt(self, owner: str, scope: str, fault: Fault) -> None:
        if (owner, scope) not in self._reasons:
            log.warning("No more cells of %s%s will start: %s", owner, scope, fault.message)
        self._reasons[owner, scope] = fault.message
