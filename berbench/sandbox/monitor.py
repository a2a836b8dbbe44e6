"""Waits for a command, and watches what the machine withholds from it: time and disk space.

Nothing here takes a command's word: what it can bring about by itself is never given back.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from berbench.sandbox.common import POLL_SECONDS
from berbench.sandbox.protocol import Command, Exit

Space = tuple[int, int]
"""Bytes and inodes."""

_BEAT_SECONDS = 0.1
_FREEZE_SECONDS = 0.5  # a shorter gap between beats may be ordinary scheduling
_LOOK_SECONDS = 0.5
_CROWD = 32  # this many busy threads can delay berbench's own beats
_FULL_BELOW = (16 * 1024**2, 64)
_MODEST_USE = (1024**3, 200_000)  # any command may need this much
_STAT = re.compile(rb"/task/(\d+)/stat:\d+ \(.*\) (\w)(?: \S+){15} (-?\d+)(?: \S+){21} (\d+) ")
_SCHEDSTAT = re.compile(rb"/task/(\d+)/schedstat:(\d+) (\d+) ")
_IDLE_POLICY = b"5"


def now() -> float:
    """Reads a clock that, unlike `time.monotonic`, goes on while the machine is suspended."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def disk_of(folder: "str | os.PathLike[str]") -> tuple[Space, Space]:
    """Returns what is free on a folder's disk, and the disk's size."""
    disk = os.statvfs(folder)
    free = (disk.f_bavail * disk.f_frsize, disk.f_favail)
    return free, (disk.f_blocks * disk.f_frsize, disk.f_files)


class Monitor:
    """Supervises one command. Make it before the command starts, with what the sandbox can tell.

    `paused` says whether the whole sandbox is stopped, in a way that it cannot do to itself.
    `threads` gives each thread's `stat` and `schedstat` from /proc, as `grep -H` prints them.
    `disk` is as `disk_of`, or None if unknown. `used` is how much of that the sandbox holds.
    """

    def __init__(
        self,
        command: Command,
        *,
        cpus: float = 1,
        paused: Callable[[], bool] = lambda: False,
        threads: Callable[[], Iterable[bytes]] = tuple,
        disk: Callable[[], tuple[Space, Space] | None] = lambda: None,
        used: Callable[[], Space] = lambda: (0, 0),
    ) -> None:
        self._command = command
        self._share = min(1, cpus)
        self._paused = paused
        self._threads = threads
        self._disk = disk
        self._used = used
        self._disk_at_start = disk()
        self._lock = threading.Lock()
        self._started = self._beaten = self._looked = now()
        self._own_cpu_seconds = time.process_time()
        self._thread_times: dict[bytes, tuple[int, int]] = {}
        self._crowded = False
        self._is_paused = False
        self._frozen = 0.0
        self._frozen_at_look = 0.0
        self._starved = 0.0
        self._seconds = 0.0
        self._timed_out = False
        self._stopped = False
        self._disk_full = False
        self._filled_disk = False

    @property
    def cut_short(self) -> bool:
        return self._timed_out or self._stopped

    def wait(self, ended: Callable[[float], bool], interrupt: Callable[[], None]) -> None:
        """Waits for the command to end or use up its grace. The caller kills what is left.

        `ended` waits for at most the given seconds.
        """
        command = self._command
        self._started = self._beaten = self._looked = now()
        done = threading.Event()
        threading.Thread(target=self._keep_beating, args=(done,), daemon=True).start()
        try:
            while not ended(POLL_SECONDS):
                if now() >= self._looked + _LOOK_SECONDS:
                    self._look_at_processors()
                    self._look_at_disk()
                self._stopped = command.stop is not None and command.stop.is_set()
                if self._stopped or self._seconds_had() >= command.timeout_seconds:
                    self._timed_out = not self._stopped
                    interrupt()
                    self._wait_out_grace(ended)
                    break
            self._seconds = self._seconds_had()
            if self._timed_out:
                self._seconds = max(self._seconds, command.timeout_seconds)
        finally:
            done.set()

    def exit(self, code: int) -> Exit:
        """Says how the command ended. Call it once its processes are gone."""
        self._look_at_disk()
        return Exit(
            code,
            timed_out=self._timed_out,
            stopped=self._stopped,
            seconds=self._seconds,
            frozen_seconds=self._frozen,
            starved_seconds=self._starved,
            disk_full=self._disk_full and not self._filled_disk,
            filled_disk=self._filled_disk,
        )

    # Time

    def _seconds_had(self) -> float:
        lost = self._beat() + self._starved + self._command.waited_seconds()
        return max(0, self._beaten - self._started - lost)

    def _wait_out_grace(self, ended: Callable[[float], bool]) -> None:
        def awake_seconds() -> float:
            frozen = self._beat()
            return self._beaten - frozen

        deadline = awake_seconds() + self._command.grace_seconds
        while awake_seconds() < deadline and not ended(POLL_SECONDS):
            pass

    def _keep_beating(self, done: threading.Event) -> None:
        """Beats on a thread that does nothing else, so that no command can hold it up."""
        while not done.wait(_BEAT_SECONDS):
            with suppress(Exception):  # the thread that waits will meet the same failure
                self._is_paused = self._paused()
            if not done.is_set():
                self._beat()

    def _beat(self) -> float:
        """Notes that berbench is running, and returns the seconds frozen so far."""
        with self._lock:
            moment = now()
            cpu_seconds = time.process_time()
            gap = moment - self._beaten
            idle_gap = gap - (cpu_seconds - self._own_cpu_seconds)
            if self._is_paused:
                self._frozen += gap
            elif idle_gap >= _FREEZE_SECONDS and not self._crowded:
                self._frozen += idle_gap
            self._beaten = moment
            self._own_cpu_seconds = cpu_seconds
            return self._frozen

    def _look_at_processors(self) -> None:
        """Adds the time since the last look in which the command lacked even one processor.

        Threads that only compete with each other have a processor between them, so add nothing.
        """
        lines = list(self._threads())
        frozen = self._beat()
        interval = self._beaten - self._looked - (frozen - self._frozen_at_look)
        self._looked = self._beaten
        self._frozen_at_look = frozen
        ran, waited = self._thread_seconds(lines)
        busy, in_earnest = _busy_threads(lines)
        self._crowded = busy >= _CROWD
        if in_earnest and waited and interval > 0:
            processors = max(ran / interval, busy * ran / (ran + waited))
            self._starved += interval * max(0, 1 - processors / self._share)

    def _thread_seconds(self, lines: list[bytes]) -> tuple[float, float]:
        """Returns how long the threads have run, and waited to run, since the last look."""
        found = filter(None, map(_SCHEDSTAT.search, lines))
        times = {match[1]: (int(match[2]), int(match[3])) for match in found}
        ran = waited = 0
        for thread, (has_run, has_waited) in times.items():
            had_run, had_waited = self._thread_times.get(thread, (0, 0))
            ran += max(0, has_run - had_run)
            waited += max(0, has_waited - had_waited)
        self._thread_times = times or self._thread_times
        return ran / 1e9, waited / 1e9

    # Disk space

    def _look_at_disk(self) -> None:
        """Notes a full disk, and whose doing it is: the sandbox's if it took most of the room."""
        if self._filled_disk or self._disk_full or not (exhausted := self._exhausted()):
            return
        used = self._used()
        for unit in exhausted:
            assert self._disk_at_start
            free, size = self._disk_at_start
            modest = min(_MODEST_USE[unit], size[unit] // 4)
            self._filled_disk |= used[unit] >= max(free[unit] // 2, modest)
        # Files that it removed while they were being counted were not a neighbour's.
        self._disk_full = bool(self._exhausted())

    def _exhausted(self) -> list[int]:
        """Returns the places in a `Space` of what has run out."""
        if not self._disk_at_start or not (disk := self._disk()):
            return []
        free, size = disk
        return [unit for unit in (0, 1) if free[unit] < min(_FULL_BELOW[unit], size[unit] // 100)]


def _busy_threads(lines: list[bytes]) -> tuple[int, bool]:
    """Counts the threads that want a processor, and says if any has kept its full priority."""
    threads = [match.groups() for match in map(_STAT.search, lines) if match]
    usual_niceness = next((int(nice) for thread, _, nice, _ in threads if thread == b"1"), 0)
    busy = [(int(nice), policy) for _, state, nice, policy in threads if state == b"R"]
    in_earnest = any(nice <= usual_niceness and policy != _IDLE_POLICY for nice, policy in busy)
    return len(busy), in_earnest
