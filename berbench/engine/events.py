"""What a run tells its caller as it goes."""

import logging
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from berbench.models.ledger import Total
from berbench.report.model import Report

log = logging.getLogger(__name__)

EventKind = Literal["plan", "phase", "started", "finished", "spend", "agent", "build", "report"]

_FREQUENT = ("agent", "build", "spend")  # these come from threads that an agent waits for
_PATIENCE_SECONDS = 1
_MAX_BACKLOG_BYTES = 64 * 1024**2
_EVENT_BYTES = 500  # about what one takes up without its text


@dataclass(frozen=True)
class Event:
    """One thing that happened, and where the run stands. `str(event)` is a line for people.

    `plan` comes once, before anything is spent. A `phase` validates or measures `total` items, and
    each ends with `finished`. `spend` follows each model request. `agent` is what an agent did,
    `build` is the output of an image build, and `report` says that a report.json was written.
    """

    kind: EventKind
    text: str
    subject: str = ""
    """The challenge, the cell or the experiment that it is about."""
    result: str = ""
    """With `finished`: a verdict, an error, `valid` or `not valid`. With `agent`: `message`,
    `thinking`, `tool`, `result` or `error`."""
    done: int = 0
    total: int = 0
    spent: Total = field(default_factory=Total)
    seconds_left: float | None = None
    """An estimate for the phase. None until one of its items has ended."""
    running: Mapping[str, float] = field(default_factory=dict)
    """What is at work, with the `time.monotonic()` of its start."""
    report: Report | None = field(default=None, repr=False)
    """With `report`."""

    def __str__(self) -> str:
        return self.text


OnEvent = Callable[[Event], object]


class Progress:
    """Counts a phase's items, and sends events in order, one at a time. Any thread may call it.

    A thread of its own calls `on_event`, so that a caller who is stuck holds up no work.
    """

    def __init__(self, on_event: OnEvent | None = None, spent: Callable[[], Total] = Total) -> None:
        self._on_event = on_event
        self._spent = spent
        self._lock = threading.RLock()
        self._running: dict[str, float] = {}
        self._busy_since: dict[int, float] = {}  # by thread, since activities can nest
        self._failed = False
        self._backlog: deque[Event] = deque()  # the first is being delivered
        self._backlog_bytes = 0
        self._left_out = 0
        self._delivered = threading.Condition(self._lock)
        self._reset()

    def _reset(self) -> None:
        self._done = 0
        self._total = 0
        self._most_at_once = 1
        self._left = Counter[str]()  # by group, as is the next
        self._seconds: dict[str, list[float]] = defaultdict(list)

    def begin(self, title: str, groups: Iterable[str]) -> None:
        """Starts a phase with one item for each of `groups`. Those of a group take equally long."""
        with self._lock:
            if self._done >= self._total:  # else another experiment's is under way
                self._reset()
            added = Counter(groups)
            self._left += added
            self._total += added.total()
            self.send("phase", title)

    @contextmanager
    def activity(self, label: str) -> Iterator[None]:
        thread = threading.get_ident()
        is_outermost = thread not in self._busy_since
        self._running[label] = time.monotonic()
        self._busy_since.setdefault(thread, time.monotonic())
        self._most_at_once = max(self._most_at_once, len(self._busy_since))
        self.send("started", label)
        try:
            yield
        finally:
            self._running.pop(label, None)
            if is_outermost:
                del self._busy_since[thread]

    def finish(self, subject: str, result: str, text: str, *, group: str, seconds: float) -> None:
        """Ends an item. `seconds` is 0 for one that did not start."""
        with self._lock:
            self._done += 1
            self._left -= Counter([group])
            if seconds:
                self._seconds[group].append(seconds)
            self.send("finished", text, subject, result)

    def skip(self, group: str) -> None:
        """Ends an item that is not worth a line, since a summary will count it."""
        with self._lock:
            self._done += 1
            self._left -= Counter([group])

    def send(
        self,
        kind: EventKind,
        text: str,
        subject: str = "",
        result: str = "",
        report: Report | None = None,
    ) -> None:
        if not self._on_event:
            return
        with self._lock:
            event = Event(
                kind,
                text,
                subject,
                result=result,
                done=self._done,
                total=self._total,
                spent=self._spent(),
                seconds_left=self._seconds_left(),
                running=dict(self._running),
                report=report,
            )
            if kind in _FREQUENT and self._backlog_bytes > _MAX_BACKLOG_BYTES:
                if kind != "spend":
                    self._left_out += 1
                return
            keeps_up = not self._backlog
            self._backlog.append(event)
            self._backlog_bytes += len(text) + _EVENT_BYTES
            if keeps_up:
                threading.Thread(target=self._deliver, args=[self._on_event], daemon=True).start()
            if keeps_up and kind not in _FREQUENT:  # so that it comes before what is logged next
                self._delivered.wait(_PATIENCE_SECONDS)

    def flush(self) -> None:
        """Waits until every event has been delivered."""
        with self._lock:
            self._delivered.wait_for(lambda: not self._backlog)
            left_out = self._left_out
            self._left_out = 0
        if left_out:
            log.warning("%s lines of output were not shown, as nothing read them.", f"{left_out:,}")

    def _deliver(self, on_event: OnEvent) -> None:
        """Passes events on until none is left."""
        while True:
            event = self._backlog[0]
            try:
                on_event(event)
            except BaseException as error:  # a closed terminal must not cost a take
                if not self._failed:
                    log.warning("on_event raised %r. The run goes on.", error)
                self._failed = True
            with self._lock:
                self._backlog.popleft()
                self._backlog_bytes -= len(event.text) + _EVENT_BYTES
                self._delivered.notify_all()
                if not self._backlog:
                    return

    def _seconds_left(self) -> float | None:
        usual = {group: sum(times) / len(times) for group, times in self._seconds.items()}
        if not usual or not self._left:
            return None
        longest = max(usual.values())  # a group that has not ended yet is likely a slow one
        work = sum(count * usual.get(group, longest) for group, count in self._left.items())
        now = time.monotonic()
        behind_us = sum(min(now - since, longest) for since in list(self._busy_since.values()))
        return max(0.0, work - behind_us) / min(self._most_at_once, self._left.total())
