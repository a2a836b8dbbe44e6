"""Shows a run's events on stderr: a live display on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Self

from berbench.text import printable
from berbench.units import format_duration

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

    from berbench import Event, Total

_MAX_RUNNING_SHOWN = 12
_MAX_AGENT_LINES = 8
_AGENT_MARKS = {"thinking": "(thinking) ", "tool": "$ ", "result": "  "}
_GOOD = ("passed", "valid")
_MEASURED = ("failed", "no_changes", "guard_violation")


class Display:
    """Shows the events given to `show`. `live` is False where others write to the terminal too."""

    def __init__(self, verbose_build: bool = False, live: bool = True) -> None:
        self._verbose_build = verbose_build
        self._may_be_live = live and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._live: Live | None = None
        self._title = ""
        self._latest: Event | None = None
        self._latest_at = 0.0
        self._cleanup: ExitStack | None = None

    def __enter__(self) -> Self:
        self._cleanup = ExitStack()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._cleanup:
            self._cleanup.close()
        if self._live:
            with suppress(OSError):
                self._live.stop()
        self._live = None

    def show(self, event: Event) -> None:
        self._latest = event
        self._latest_at = time.monotonic()
        if event.kind == "plan":
            self._say(event.text)
        elif event.kind == "phase":
            self._begin(event.text)
        elif event.kind == "finished":
            self._finished(event)
        elif event.kind == "agent":
            self._agent(event)
        elif event.kind == "build" and self._verbose_build:
            self._say(event.text, "dim")

    def _begin(self, title: str) -> None:
        if self._cleanup and not self._title:
            self._cleanup.enter_context(_logging_aside())
        self._title = title
        if not self._may_be_live:
            self._say(f"{title}:")
        elif not self._live:
            from rich.console import Console
            from rich.live import Live

            console = Console(stderr=True, highlight=False)
            self._live = Live(console=console, get_renderable=self._render, transient=True)
            self._live.start()

    def _finished(self, event: Event) -> None:
        line = event.text
        if event.total:
            line = f"[{event.done:>{len(str(event.total))}}/{event.total}] {line}"
        if not self._live and (standing := _standing(event.spent, event.seconds_left)):
            first, newline, rest = line.partition("\n")
            line = f"{first} | {standing}{newline}{rest}"
        style = ""
        if event.result in _GOOD:
            style = "green"
        elif event.result not in _MEASURED:
            style = "red"
        self._say(line, style)

    def _agent(self, event: Event) -> None:
        lines = [line[:300] for line in event.text.strip("\n").splitlines()]
        if (more := len(lines) - _MAX_AGENT_LINES) > 0:
            lines[_MAX_AGENT_LINES:] = [f"... {more} more lines"]
        style = "" if event.result in ("message", "tool") else "dim"
        for line in lines:
            self._say(f"{event.subject} | {_AGENT_MARKS.get(event.result, '')}{line}", style)

    def _say(self, text: str, style: str = "") -> None:
        with suppress(OSError, ValueError):  # a closed terminal or pipe must not cost a take
            if self._live:
                self._live.console.print(printable(text), style=style, markup=False, emoji=False)
            else:
                print(printable(text), file=sys.stderr, flush=True)

    def _render(self) -> RenderableType:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        event = self._latest
        assert event  # the first phase has begun
        now = time.monotonic()
        left = event.seconds_left and max(0, event.seconds_left - (now - self._latest_at))
        head = Table.grid(padding=(0, 1))
        head.add_row(
            Text(self._title, "bold"),
            ProgressBar(event.total, event.done, width=12),
            f"{event.done}/{event.total}",
            Text(_standing(event.spent, left), no_wrap=True),
        )
        running = list(event.running.items())[:_MAX_RUNNING_SHOWN]
        rows = [f"  {format_duration(round(now - at)):>6}  {printable(it)}" for it, at in running]
        return Group(head, *(Text(row, "dim", no_wrap=True, overflow="ellipsis") for row in rows))


@contextmanager
def _logging_aside() -> Iterator[None]:
    """Prints logs from a thread of their own, so that a pipe that nobody reads stops no work."""
    from logging.handlers import QueueHandler, QueueListener
    from queue import SimpleQueue

    logger = logging.getLogger("berbench")
    handlers = logger.handlers
    queue: SimpleQueue[logging.LogRecord] = SimpleQueue()
    listener = QueueListener(queue, *handlers, respect_handler_level=True)
    listener.start()
    logger.handlers = [QueueHandler(queue)]
    try:
        yield
    finally:
        logger.handlers = handlers
        listener.stop()


def _standing(spent: Total, seconds_left: float | None) -> str:
    parts = []
    if spent.usd:
        parts.append(f"{spent} spent")
    if seconds_left and seconds_left >= 1:
        parts.append(f"about {format_duration(round(seconds_left))} left")
    return ", ".join(parts)


def spend_in_words(spent: Total, budget: float | None) -> str:
    """The run's last line on money. It is empty if there was no budget and nothing was paid."""
    if budget is None and spent.exact and not spent.usd:
        return ""
    of_budget = "" if budget is None else f" of the budget of ${budget:,.2f}"
    if spent.exact:
        return f"Spent {spent}{of_budget}."
    if not spent.usd:
        return f"Spent an unknown amount{of_budget}: {spent.missing}."
    return f"Spent {spent}{of_budget}: {spent.missing}."
