"""The input and outputs of a process in a container, as one connection to the engine."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

STDOUT = 1
STDERR = 2

_HEADER = struct.Struct(">BxxxI")


class Stream:
    def __init__(self, attached: Any) -> None:
        """`attached` is what the SDK gives: a socket's file, a TLS socket or an SSH channel."""
        self._attached = attached
        self._socket = getattr(attached, "_sock", attached)
        if isinstance(self._socket, socket.socket):
            self._socket.settimeout(None)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def frames(self) -> Iterator[tuple[int, bytes]]:
        """(STDOUT or STDERR, bytes) until the end. Nothing is read ahead."""
        while header := self._exactly(_HEADER.size):
            number, size = _HEADER.unpack(header)
            yield number, self._exactly(size)

    def close(self) -> None:
        with suppress(OSError, AttributeError):
            self._socket.shutdown(socket.SHUT_RDWR)  # wakes a thread that is reading
        with suppress(OSError, AttributeError, ValueError):
            self._attached._response.close()
        self._socket.close()

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data))):
                return b""
            data += more
        return data
