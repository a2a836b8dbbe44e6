"""Timing whole programs side by side."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from benchmarks.versions import Version

Command = Sequence[str | Path]
Trial = Callable[[], float]
"""Does the work once, checks that it was done, and returns the seconds that it took."""

# A child's peak starts at its parent's size, so a bare interpreter stands between the two.
_PEAK = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ,
                                           file_actions=quiet), 0)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))
"""


class NotMeasured(Exception):
    """The work was not done, so its time means nothing."""


@dataclass(frozen=True)
class Bench:
    """What each group of rows is given."""

    folder: Path
    cleanup: ExitStack
    quick: bool
    versions: "Sequence[Version]"
    """The checkout, and then the commit that it is compared with, if there is one."""

    def medians(
        self, *groups: Sequence[Trial], rounds: int, warm_up: bool = True
    ) -> list[list[float]]:
        """Returns each trial's median time, grouped as the trials are.

        The trials take turns, so that a busy moment slows them all, and every other round goes
        backwards. A first round, which is not counted, fills the bytecode and file caches.
        """
        os.sync()  # or the first trial to sync a file would pay for all that the set-up wrote
        trials = [trial for group in groups for trial in group]
        if warm_up:
            for trial in trials:
                trial()
        times: dict[Trial, list[float]] = {trial: [] for trial in trials}
        for _ in range(1 if self.quick else rounds):
            for trial in trials:
                times[trial].append(trial())
            trials.reverse()
        return [[statistics.median(times[trial]) for trial in group] for group in groups]


@dataclass(frozen=True)
class Done:
    seconds: float
    out: str


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise NotMeasured(otherwise)


def run(command: Command, cwd: Path | None = None, env: dict[str, str] | None = None) -> Done:
    start = time.perf_counter()
    done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    seconds = time.perf_counter() - start
    said = (done.stdout[-2000:] + done.stderr[-2000:]).decode(errors="replace")
    require(done.returncode == 0, f"{' '.join(map(str, command))} failed:\n{said}")
    return Done(seconds, done.stdout.decode())


def timed(
    command: Command, *printing: str, cwd: Path | None = None, env: dict[str, str] | None = None
) -> Trial:
    def trial() -> float:
        done = run(command, cwd, env)
        for text in printing:
            require(text in done.out, f"{command[0]} did not print '{text}':\n{done.out[-2000:]}")
        return done.seconds

    return trial


def peak_bytes(command: Command, cwd: Path, env: dict[str, str]) -> int:
    """The resident size of the command's largest process."""
    return int(run([sys.executable, "-S", "-c", _PEAK, *command], cwd, env).out)
