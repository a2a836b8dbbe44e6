"""A command's processes under bubblewrap, seen from the host, and held to their limits."""

import os
import re
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from berbench.errors import InfrastructureError
from berbench.records.recipe import Resources
from berbench.sandbox.common import signal_group
from berbench.sandbox.local.folder import space_in
from berbench.sandbox.monitor import Space
from berbench.sandbox.protocol import Exit
from berbench.units import format_size

_LIMITS_EVERY_SECONDS = 0.25
_MAX_STRIKES = 3  # checks in a row with too many processes, before all are killed
_INIT = "1"
_MAIN = "2"
_CHILDREN_FAULTS = 8  # its place in `_stat`
_KILLED = 128 + signal.SIGKILL


class Namespace:
    """The command's processes, which all die with the first of them, `init`."""

    def __init__(self, outer: "subprocess.Popen[bytes]", init: int, limits: Resources) -> None:
        self._outer = outer
        self._init = init
        self._limits = limits
        self._checked = time.monotonic()
        self._strikes = 0
        self._kernel_kills = _kernel_kills()
        self._over_memory = False
        self._over_processes = False
        self.overrun = False  # all were killed, since killing some did not help

    def interrupt(self) -> None:
        signal_group(self._init, signal.SIGINT)

    def exited(self) -> bool:
        """Whether the command has ended. Raises if that is because `init` was killed from outside.

        bubblewrap exits with the same code for that as for a command that killed itself. But only
        then has it waited for `init`, whose page faults the kernel adds to its account.
        """
        outer = self._outer.pid
        ending = os.waitid(os.P_PID, outer, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        killed = ending and ending.si_status == _KILLED and not self.overrun
        if killed and int(_stat(Path(f"/proc/{outer}"))[_CHILDREN_FAULTS]):
            raise InfrastructureError("The local sandbox was killed from outside.")
        return ending is not None

    def end(self) -> None:
        if self._outer.poll() is None:
            self._kill_all()
            self._outer.send_signal(signal.SIGCONT)  # in case it was paused
        self._outer.wait()
        deadline = time.monotonic() + 60
        while _state(Path(f"/proc/{self._init}")) not in b"ZX":
            if time.monotonic() > deadline:
                raise InfrastructureError("The local sandbox's processes would not end.")
            time.sleep(0.001)

    # For the monitor

    def paused(self) -> bool:
        """Whether `init` is stopped, which no signal from inside can do, and the command too."""
        if _state(Path(f"/proc/{self._init}")) != b"T":
            return False
        return all(_state(process) in b"TZXD" for process in self._processes())

    def threads(self) -> Iterator[bytes]:
        for process in self._processes():
            with suppress(OSError):
                for thread in os.listdir(process / "task"):
                    for name in ("stat", "schedstat"):
                        path = process / "task" / thread / name
                        yield bytes(path) + b":" + _read(path)

    def space_used(self, root: Path) -> Space:
        """Returns the space in `root`, and in the files that are removed but still open."""
        removed = {}
        for process in self._processes():
            with suppress(OSError):
                for descriptor in list((process / "fd").iterdir()):
                    with suppress(OSError):
                        if not (file := descriptor.stat()).st_nlink:
                            removed[file.st_ino] = file.st_blocks * 512
        size, count = space_in(root)
        return size + sum(removed.values()), count + len(removed)

    # The limits

    @property
    def exceeded(self) -> list[str]:
        """Names the limits at which a process was killed."""
        limits = []
        if self._over_memory:
            limits.append(f"{format_size(self._limits.memory_bytes)} of memory")
        if self._over_processes:
            limits.append(f"{self._limits.pids} processes")
        return limits

    def with_limits(self, exit: Exit) -> Exit:
        """Adds to `exit` what was killed, and why."""
        unexplained = exit.code == _KILLED and not (self.exceeded or exit.timed_out or exit.stopped)
        return replace(
            exit,
            over_memory=self._over_memory,
            over_processes=self._over_processes,
            machine_out_of_memory=unexplained and _kernel_kills() > self._kernel_kills,
        )

    def enforce_limits(self) -> None:
        """Kills the process that is to blame for exceeding a limit, and lets the others go on.

        This polls, since cgroups need privileges and rlimits break runtimes that reserve memory.
        """
        if time.monotonic() < self._checked + _LIMITS_EVERY_SECONDS:
            return
        processes = self._processes()
        if len(processes) > self._limits.pids:
            self._over_processes = True
            self._strikes += 1
            self.overrun = self._strikes > _MAX_STRIKES or len(processes) > 4 * self._limits.pids
            self._kill(_largest_family(processes))
        else:
            self._strikes = 0
            if hogs := _memory_hogs(processes, self._limits.memory_bytes):
                self._over_memory = True
                self._kill(hogs)
        if self.overrun:
            self._kill_all()
        self._checked = time.monotonic()

    def _processes(self) -> list[Path]:
        """Returns the processes' folders in the sandbox's own /proc."""
        proc = Path(f"/proc/{self._init}/root/proc")
        try:
            if os.path.samefile(proc, "/proc"):  # still being set up
                return []
            return [proc / name for name in os.listdir(proc) if name.isdigit()]
        except OSError:
            return []

    def _kill(self, processes: list[Path]) -> None:
        """Kills by folder, since the processes' ids mean nothing out here."""
        for process in processes:
            try:
                descriptor = os.open(process, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    signal.pidfd_send_signal(descriptor, signal.SIGKILL)
                finally:
                    os.close(descriptor)
            except (FileNotFoundError, ProcessLookupError):
                pass
            except (OSError, AttributeError):  # this kernel or Python cannot
                self.overrun = True

    def _kill_all(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self._init, signal.SIGKILL)


def _read(path: Path) -> bytes:
    """Reads a file of /proc. It is empty once its process has gone."""
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _stat(process: Path) -> list[bytes]:
    """Returns the fields that follow the process's name."""
    return _read(process / "stat").rpartition(b") ")[2].split() or [b"X", b"0"]


def _state(process: Path) -> bytes:
    return _stat(process)[0]


def _kernel_kills() -> int:
    """Counts the processes that the kernel has killed for memory, on the whole machine."""
    return sum(map(int, re.findall(rb"\noom_kill (\d+)", _read(Path("/proc/vmstat")))))


def _largest_family(processes: list[Path]) -> list[Path]:
    """Returns the process with the most children and its descendants, or else the orphans."""
    children = defaultdict(list)
    for process in processes:
        if process.name not in (_INIT, _MAIN):
            children[_stat(process)[1].decode()].append(process)
    parent = max(children, key=lambda name: len(children[name]), default=_INIT)
    family = [process for process in processes if process.name == parent != _INIT]
    family += children.pop(parent, [])
    for member in family:
        family += children.pop(member.name, [])
    return family


def _memory_hogs(processes: list[Path], limit_bytes: int) -> list[Path]:
    """Returns the largest processes, as many as must go for the rest to fit in the limit."""

    def sizes(file: str, field: bytes) -> dict[Path, int]:
        pattern = re.compile(field + rb":\s*(\d+)")
        return {
            process: 1024 * sum(map(int, pattern.findall(_read(process / file))))
            for process in processes
        }

    # This is quick, but counts a page again for each fork that shares it.
    if sum(sizes("status", b"RssAnon").values()) <= limit_bytes:
        return []
    left = sizes("smaps_rollup", b"Pss_Anon")
    hogs = []
    while sum(left.values()) > limit_bytes:
        hogs.append(max(left, key=left.__getitem__))
        del left[hogs[-1]]
    return hogs
