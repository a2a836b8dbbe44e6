"""What the conditions in which a step ran mean for its take."""

import signal
from collections.abc import Callable

from berbench.records.recipe import Resources
from berbench.records.take import Fault
from berbench.sandbox.protocol import Exit
from berbench.units import format_duration, format_size

_LONG_FREEZE_SECONDS = 2  # long enough for an agent's own timers to run out
_KILLING_SIGNALS = {128 + number: number.name for number in (signal.SIGKILL, signal.SIGTERM)}


def fault_of(exit: Exit, changed_anything: Callable[[], bool]) -> Fault | None:
    """Returns the machine's fault, if it may have spoilt the step in a way no time makes up for."""
    if exit.disk_full:
        message = (
            "The sandbox's disk ran out of space or inodes, through files that are not its own."
        )
    elif exit.machine_out_of_memory:
        message = (
            "The machine ran out of memory, and killed a process of the agent's. "
            "Lower --concurrency, or give the engine more."
        )
    elif _gave_up_in_a_freeze(exit, changed_anything):
        duration = format_duration(round(exit.frozen_seconds))
        message = f"berbench or the sandbox stood still for {duration}, and the agent gave up."
    else:
        return None
    return Fault(kind="infrastructure", message=message)


def _gave_up_in_a_freeze(exit: Exit, changed_anything: Callable[[], bool]) -> bool:
    """Whether the agent failed, or did nothing, in a step that stood still for a while."""
    if exit.frozen_seconds < _LONG_FREEZE_SECONDS or exit.timed_out or exit.stopped:
        return False
    return bool(exit.code) or not changed_anything()


def notes_on(exit: Exit, limits: Resources) -> list[str]:
    """Names the limits that the step met, and a kill that nothing explains."""
    notes = []
    if exit.over_memory:
        memory = format_size(limits.memory_bytes)
        notes.append(f"A process was killed at the limit of {memory} of memory.")
    if exit.over_processes:
        notes.append(f"A command failed or was killed at the limit of {limits.pids} processes.")
    if exit.filled_disk:
        notes.append("The agent filled the sandbox's disk.")
    explained = notes or exit.timed_out or exit.stopped or exit.machine_out_of_memory
    if exit.code in _KILLING_SIGNALS and not explained:
        notes.append(
            f"The agent was killed by {_KILLING_SIGNALS[exit.code]}, which it may have sent "
            "itself. If something else did, `run --fresh` measures it again."
        )
    return notes
