"""Spreads the reading of a large store over the processors."""

import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

_MOST_CHILDREN = 7
_TICKET_BYTES = 4


@contextmanager
def mapping(
    work: Callable[[str], bytes], items: Sequence[str], *, in_parallel: bool
) -> Iterator[Callable[[], list[bytes]]]:
    """Has children begin to map `work`, which gives one line, over the items.

    It gives a function that joins in the work, and returns all the lines.
    """
    children = _spare_processors() if in_parallel else 0
    with ExitStack() as cleanup:
        outputs = []
        tickets = -1
        if children:
            with suppress(OSError):  # no memory or no room: this process can do it all
                tickets = _tickets_for(items, cleanup)
                for _ in range(children):
                    outputs.append(_start(work, items, tickets=tickets, cleanup=cleanup))

        def finish() -> list[bytes]:
            done = {index: work(items[index]) for index in _drawn(tickets)} if outputs else {}
            for output in outputs:
                for line in output.read().split(b"\n")[:-1]:  # the last is empty, or was cut short
                    number, _, result = line.partition(b" ")
                    done[int(number)] = result
            # What a child left undone is done here, where its error can be seen.
            return [done.get(index) or work(item) for index, item in enumerate(items)]

        yield finish


def _spare_processors() -> int:
    """Counts none where forking is not safe, which it is on Linux, with one thread."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return 0
    return min(len(os.sched_getaffinity(0)) - 1, _MOST_CHILDREN)


def _tickets_for(items: Sequence[str], cleanup: ExitStack) -> int:
    """Opens a file of the items' indexes. Forked processes share their place in it."""
    file = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    file.writelines(index.to_bytes(_TICKET_BYTES) for index in range(len(items)))
    file.flush()
    os.lseek(file.fileno(), 0, os.SEEK_SET)
    return file.fileno()


def _drawn(tickets: int) -> Iterator[int]:
    while ticket := os.read(tickets, _TICKET_BYTES):
        yield int.from_bytes(ticket)


def _start(
    work: Callable[[str], bytes], items: Sequence[str], *, tickets: int, cleanup: ExitStack
) -> IO[bytes]:
    """Forks a child that works until no ticket is left, and then writes its lines to the pipe."""
    read_end, write_end = os.pipe()
    pipe = cleanup.enter_context(os.fdopen(read_end, "rb"))
    with os.fdopen(write_end, "wb") as output:
        child = os.fork()
        if child == 0:
            try:
                pipe.close()
                lines = [b"%d %s\n" % (index, work(items[index])) for index in _drawn(tickets)]
                output.writelines(lines)
                output.flush()
            finally:
                os._exit(0)
    cleanup.callback(_end, child)
    return pipe


def _end(child: int) -> None:
    with suppress(ChildProcessError):  # a caller that ignores SIGCHLD has none to wait for
        if os.waitpid(child, os.WNOHANG) == (0, 0):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
