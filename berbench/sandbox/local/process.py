"""A command's pipes and its services' sockets, all served by the thread that waits for it."""

import os
import selectors
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import IO

from berbench.sandbox.common import MAX_CONNECTIONS, serve_aside
from berbench.sandbox.protocol import Command, Service, Sink

_CHUNK = 65536
_PIPE_CHUNKS = 17  # a pipe holds 1 MiB at most


def spawn(
    argv: Sequence[str], env: Mapping[str, str], cwd: str = "/", fds: Sequence[int] = ()
) -> "subprocess.Popen[bytes]":
    """Starts a process out of reach of the user's Ctrl-C, but never deaf to our own SIGINT."""
    deaf = signal.getsignal(signal.SIGINT) is signal.SIG_IGN  # as after `&` in a script
    return subprocess.Popen(
        argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        env=env,
        pass_fds=fds,
        start_new_session=True,
        preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL) if deaf else None,
    )


class Pipes:
    """Feeds a process its command's input, and gives its outputs to the command's sinks."""

    def __init__(self, process: "subprocess.Popen[bytes]", command: Command) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process = process
        self._selector = selectors.DefaultSelector()
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._input = memoryview(command.stdin)
        self._outputs = {process.stdout: command.stdout, process.stderr: command.stderr}
        self._watch(process.stdin, partial(self._feed, process.stdin), selectors.EVENT_WRITE)
        for pipe, sink in self._outputs.items():
            self._watch(pipe, partial(self._forward, pipe, sink))

    def listen(self, listener: socket.socket, service: Service) -> None:
        def accept() -> None:
            with suppress(BlockingIOError, ConnectionError):
                connection, _ = listener.accept()
                connection.setblocking(True)
                serve_aside(service, connection, self._slots)

        self._watch(listener, accept)

    def ended(self, seconds: float, exited: Callable[[], bool] | None = None) -> bool:
        """Moves data until the main process has ended, for `seconds` at most."""
        deadline = time.monotonic() + seconds
        exited = exited or (lambda: self._process.poll() is not None)
        while not exited():
            if (left := deadline - time.monotonic()) <= 0:
                return False
            # Closed outputs nearly always mean that the exit is a moment away.
            if all(pipe.closed for pipe in self._outputs):
                left = min(left, 0.002)
            for key, _ in self._selector.select(left):
                key.data()
        return True

    def drain(self) -> None:
        """Passes on what is left in the pipes of a process that has ended."""
        for pipe, sink in self._outputs.items():
            for _ in range(_PIPE_CHUNKS):
                if pipe.closed or not self._forward(pipe, sink):
                    break

    def close(self) -> None:
        for key in list(self._selector.get_map().values()):
            key.fileobj.close()  # type: ignore[union-attr]
        self._selector.close()

    def _watch(
        self,
        file: IO[bytes] | socket.socket,
        ready: Callable[[], object],
        event: int = selectors.EVENT_READ,
    ) -> None:
        os.set_blocking(file.fileno(), False)
        self._selector.register(file, event, ready)

    def _drop(self, pipe: IO[bytes]) -> None:
        self._selector.unregister(pipe)
        pipe.close()

    def _feed(self, pipe: IO[bytes]) -> None:
        try:
            self._input = self._input[os.write(pipe.fileno(), self._input[:_CHUNK]) :]
        except BlockingIOError:
            return
        except BrokenPipeError:
            self._input = self._input[:0]
        if not self._input:
            self._drop(pipe)

    def _forward(self, pipe: IO[bytes], sink: Sink) -> bool:
        try:
            data = os.read(pipe.fileno(), _CHUNK)
        except BlockingIOError:
            return False
        if data:
            sink(data)
        else:
            self._drop(pipe)
        return bool(data)


def exit_code(returncode: int) -> int:
    """Turns Popen's return code into a shell's, which is 128 + N after signal N."""
    if returncode < 0:
        return 128 - returncode
    return returncode
