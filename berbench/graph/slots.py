"""Whose turn it is. Cells start in the plan's order, and one that must wait holds up no other."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from berbench.agents.step import Step
from berbench.plan.cells import Cell


def provider_of_step(step: Step) -> str:
    """Steps with the same value share a rate limit."""
    provider = step.recipe.options.get("provider")
    return step.tool.name + (f" at {at}" if (at := step.recipe.endpoint or provider) else "")


@dataclass
class _Ticket:
    providers: frozenset[str]
    asked: bool = False
    granted: threading.Event = field(default_factory=threading.Event)


class Slots:
    def __init__(self, limit: int, stop: threading.Event) -> None:
        self._limit, self._stop = limit, stop
        self._lock = threading.Lock()
        self._queue: dict[Cell, _Ticket] = {}
        self._granted: dict[Cell, _Ticket] = {}
        self._running = Counter[str]()
        self._paused = Counter[str]()
        self._caps: dict[str, int] = {}  # for providers that have refused requests

    def expect(self, cells: Iterable[Cell]) -> None:
        """Fixes the order. Each of these cells has to ask for its turn."""
        with self._lock:
            self._queue |= {cell: _ticket(cell) for cell in cells}

    @contextmanager
    def turn(self, cell: Cell) -> Iterator[None]:
        """Also comes at once when the run is stopped."""
        with self._lock:
            if cell not in self._queue:  # tried again, so it has waited longest
                self._queue = {cell: _ticket(cell)} | self._queue
            ticket = self._queue[cell]
            ticket.asked = True
            self._grant()
        while not self._stop.is_set() and not ticket.granted.wait(0.25):
            pass
        try:
            yield
        finally:
            with self._lock:
                self._queue.pop(cell, None)
                if self._granted.pop(cell, None):
                    self._running.subtract(ticket.providers)
                self._grant()

    def slow(self, provider: str, seconds: float) -> None:
        """Starts none of the provider's cells for a while, and then half as many at a time."""
        with self._lock:
            self._paused[provider] += 1
            self._caps[provider] = max(1, self._running[provider] // 2)
        timer = threading.Timer(seconds, self._resume, [provider])
        timer.daemon = True
        timer.start()

    def recover(self, cell: Cell) -> None:
        with self._lock:
            for provider in _ticket(cell).providers & self._caps.keys():
                self._caps[provider] += 1

    def _resume(self, provider: str) -> None:
        with self._lock:
            self._paused[provider] -= 1
            self._grant()

    def _grant(self) -> None:
        while len(self._granted) < self._limit:
            cell = next((c for c, ticket in self._queue.items() if self._open(ticket)), None)
            # A cell that has no thread yet may get none until those that wait have had the slot.
            if not cell or not self._queue[cell].asked:
                return
            self._granted[cell] = ticket = self._queue.pop(cell)
            self._running.update(ticket.providers)
            ticket.granted.set()

    def _open(self, ticket: _Ticket) -> bool:
        return all(
            not self._paused[name] and self._running[name] < self._caps.get(name, self._limit)
            for name in ticket.providers
        )


def _ticket(cell: Cell) -> _Ticket:
    return _Ticket(frozenset(map(provider_of_step, cell.config.steps)))
