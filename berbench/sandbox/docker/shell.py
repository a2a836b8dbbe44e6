"""A root shell that lasts as long as its container.

A script sent to it costs a millisecond where an exec costs a hundred, and it can still kill
when the container has no process ids left.
"""

import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from berbench.errors import InfrastructureError
from berbench.sandbox.docker.engine import STDERR, STDOUT, Engine, frames
from berbench.sandbox.protocol import Sink
from berbench.text import last_lines

# The outer shell only waits, and so reaps orphans as process 1 must.
_ARGV = ["/bin/sh", "-c", "/bin/sh -s; exit"]
# The image's own settings may point at folders that the agent can write.
_PRELUDE = """
IMAGE_PATH=$PATH
unset LD_PRELOAD LD_LIBRARY_PATH LD_AUDIT GCONV_PATH LOCPATH CDPATH POSIXLY_CORRECT
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C
export TAR_OPTIONS=--no-unquote # or GNU tar takes a backslash in a name for an escape
umask 022
"""


class Shell:
    def __init__(self, engine: Engine, container: str, stream: socket.socket) -> None:
        self.engine = engine
        self.container = container
        self._stream = stream
        self._lock = threading.Lock()
        self._stream.sendall(_PRELUDE.encode())

    @property
    def busy(self) -> bool:
        """Whether a script has yet to be answered."""
        return self._lock.locked()

    def run(self, script: str, sink: Sink | None = None) -> bytes:
        """Runs `script` in a subshell that stops at the first failure."""
        return self.run_in_place(f"(set -e\n{script}\n)", sink)

    def run_in_place(self, script: str, sink: Sink | None = None) -> bytes:
        """Runs `script` with no new process. Returns its output, unless that goes to `sink`."""
        end = secrets.token_hex(16)
        request = f'{{ {script}\n}} </dev/null; echo "{end}$((!$?))"; echo {end}1 >&2\n'
        marker = end.encode()
        size = len(end) + 2  # with the outcome and the newline
        output = bytearray()
        errors = bytearray()
        held = {STDOUT: b"", STDERR: b""}
        sinks = {STDOUT: sink or output.extend, STDERR: errors.extend}
        with self._lock:
            self._stream.sendall(os.fsencode(request))
            for number, data in frames(self._stream):
                data = held[number] + data
                held[number] = data[-size:]
                if len(data) > size:
                    sinks[number](data[:-size])
                if all(tail.startswith(marker) for tail in held.values()):
                    break
            else:
                cause = last_lines(bytes(errors) + held[STDERR], 5)
                raise InfrastructureError(f"The container ended unexpectedly. {cause}".strip())
        if held[STDOUT] != marker + b"1\n":
            raise InfrastructureError(f"In the container: {last_lines(bytes(errors), 5)}")
        return bytes(output)


@contextmanager
def open_shell(engine: Engine, image: str, **host: Any) -> Iterator[Shell]:
    with engine.container(image, _ARGV, **host) as (container, stream):
        yield Shell(engine, container, stream)
