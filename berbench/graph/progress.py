"""What a run is doing, on stderr: a live display on a terminal, plain lines elsewhere."""

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from berbench.text import printable
from berbench.units import format_duration

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

    from berbench.agents.protocol import Event

_MAX_ACTIVE_SHOWN = 12
_MAX_EVENT_LINES = 8
_EVENT_MARKS = {"message": "", "thinking": "(thinking) ", "tool": "$ ", "result": "  ", "error": ""}


class Progress:
    """May be called from any thread."""

    def __init__(self, follow: bool = False, verbose_build: bool = False) -> None:
        self.follow = follow
        self._verbose_build = verbose_build
        self._lock = threading.RLock()
        self._live: Live | None = None
        self._active: dict[object, tuple[str, float]] = {}
        self._title, self._done, self._total = "", 0, 0

    @contextmanager
    def phase(self, title: str, total: int) -> Iterator[None]:
        self._title, self._done, self._total = title, 0, total
        if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
            self.say(f"{title}:")
            yield
            return
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True, highlight=False)
        with Live(console=console, get_renderable=self._render, transient=True) as self._live:
            yield
        self._live = None

    def _render(self) -> "RenderableType":
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        head = Table.grid(padding=(0, 1))
        bar = ProgressBar(self._total, self._done, width=30)
        head.add_row(Text(self._title, "bold"), bar, f"{self._done}/{self._total}")
        rows = (
            f"  {format_duration(round(time.monotonic() - since)):>6}  {printable(label)}"
            for label, since in list(self._active.values())[:_MAX_ACTIVE_SHOWN]
        )
        return Group(head, *(Text(row, "dim", no_wrap=True, overflow="ellipsis") for row in rows))

    @contextmanager
    def activity(self, label: str) -> Iterator[None]:
        token = object()
        self._active[token] = label, time.monotonic()
        try:
            yield
        finally:
            del self._active[token]

    def done(self, text: str, style: str = "") -> None:
        """One of the phase's items has ended. Without `text`, it is only counted."""
        with self._lock:
            self._done += 1
            count = f"[{self._done:>{len(str(self._total))}}/{self._total}] " if self._total else ""
            if text:
                self.say(count + text, style)

    def say(self, text: str, style: str = "") -> None:
        with self._lock:
            if self._live:
                self._live.console.print(printable(text), style=style, markup=False, emoji=False)
                return
            with suppress(OSError):  # a closed terminal or pipe must not cost a take
                print(printable(text), file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.say(f"warning: {text}", "yellow")

    def build_output(self, data: bytes) -> None:
        if self._verbose_build and data.strip():
            self.say(data.decode(errors="replace").rstrip(), "dim")

    def events(self, who: str, events: "Sequence[Event]") -> None:
        for event in events:
            lines = [line[:300] for line in event.text.strip("\n").splitlines()]
            if (more := len(lines) - _MAX_EVENT_LINES) > 0:
                lines[_MAX_EVENT_LINES:] = [f"... {more} more lines"]
            for line in lines:
                style = "" if event.kind in ("message", "tool") else "dim"
                self.say(f"{who} | {_EVENT_MARKS[event.kind]}{line}", style)
