"""The first Ctrl-C stops the agents and saves their work. The second ends the process at once."""

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from berbench.errors import EXIT_INTERRUPTED

log = logging.getLogger(__name__)

_STOPPING = "Stopping the agents, and saving their work. Ctrl-C again stops at once."
_SHOW_CURSOR = "\x1b[?25h"  # which the live display hides
_WAKE_AFTER_SECONDS = 0.05  # by then, a main thread that was about to sleep is asleep


@contextmanager
def stopping_on_signals(
    stop: threading.Event, is_working: Callable[[], bool] = lambda: True
) -> Iterator[None]:
    """Sets `stop` on a signal. While nothing `is_working`, the signal has its usual effect too."""
    previous = {signal.SIGINT: signal.getsignal(signal.SIGINT)}
    for number in (signal.SIGTERM, signal.SIGHUP):
        if (handler := signal.getsignal(number)) != signal.SIG_IGN:  # as under nohup
            previous[number] = handler

    def on_signal(number: int, frame: FrameType | None) -> None:
        again = stop.is_set()
        stop.set()
        if not is_working():
            signal.signal(number, previous[signal.Signals(number)])
            signal.raise_signal(number)
        elif not again:
            # On a thread, since the interrupted code may be in the middle of printing.
            threading.Thread(target=log.info, args=[_STOPPING], daemon=True).start()
        elif number == signal.SIGINT:
            cursor = _SHOW_CURSOR if os.isatty(2) else ""
            _write(f"{cursor}\nStopped. The spend is in the ledger: the same command resumes.\n")
            os._exit(EXIT_INTERRUPTED)

    for number in previous:
        signal.signal(number, on_signal)
    try:
        with _waking_the_main_thread():
            yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextmanager
def _waking_the_main_thread() -> Iterator[None]:
    """Follows each signal with a harmless one that only the main thread can get.

    Handlers run only there, and it sleeps through a signal that the kernel gave to another thread.
    """
    main = threading.get_ident()
    reader, writer = socket.socketpair()

    def wake() -> None:
        while numbers := reader.recv(256):
            if set(numbers) != {signal.SIGURG}:
                time.sleep(_WAKE_AFTER_SECONDS)
                signal.pthread_kill(main, signal.SIGURG)

    with reader, writer:
        writer.setblocking(False)
        waker = threading.Thread(target=wake, daemon=True)
        waker.start()
        handler = signal.signal(signal.SIGURG, lambda number, frame: None)
        descriptor = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(descriptor)
            writer.shutdown(socket.SHUT_WR)
            waker.join()
            signal.signal(signal.SIGURG, handler)


def _write(text: str) -> None:
    """Writes to stderr with no lock, since the interrupted code may hold it."""
    with suppress(OSError):
        os.write(2, text.encode())
