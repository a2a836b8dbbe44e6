"""Many connections over one byte stream. Both ends use it: berbench, and this file as a program.

The program runs on whatever python3 an image has: keep to 3.6 and the standard library.
"""

import itertools
import os
import queue
import socket
import struct
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

READY, OPEN, DATA, TAKEN, END, GONE = range(6)

_HEADER = struct.Struct(">BII")  # kind, connection, size
_WINDOW = 16  # chunks in flight: a connection that is not read holds up only itself
_MAX_CONNECTIONS = 256


class Multiplexer:
    """One end of the stream. It carries each connection's bytes in numbered frames."""

    def __init__(self, write: "Callable[[bytes], object]") -> None:
        self._write = write
        self._writing = threading.Lock()
        self._channels: dict[int, _Channel] = {}
        self._received = b""

    def __len__(self) -> int:
        return len(self._channels)

    def send(self, kind: int, number: int = 0, payload: bytes = b"") -> None:
        with self._writing, suppress(OSError):  # the reader sees the stream end, and closes all
            self._write(_HEADER.pack(kind, number, len(payload)) + payload)

    def carry(self, number: int, connection: socket.socket, announce: int = 0) -> None:
        """Joins `connection` to the other end's, first telling it the port to `announce`."""
        channel = self._channels[number] = _Channel(self, number, connection)
        if announce:
            self.send(OPEN, number, str(announce).encode())

        def run() -> None:
            channel.run()
            del self._channels[number]

        threading.Thread(target=run, daemon=True).start()

    def receive(self, data: bytes, greet: "Callable[[int, int, bytes], None] | None") -> None:
        """Takes bytes of the stream. Frames that are for no connection yet go to `greet`."""
        self._received += data
        while len(self._received) >= _HEADER.size:
            kind, number, size = _HEADER.unpack_from(self._received)
            end = _HEADER.size + size
            if len(self._received) < end:
                return
            payload = self._received[_HEADER.size : end]
            self._received = self._received[end:]
            channel = self._channels.get(number)
            if channel:
                channel.deliver(kind, payload)
            elif greet:
                greet(kind, number, payload)

    def close(self) -> None:
        for channel in list(self._channels.values()):
            channel.deliver(GONE, b"")
            channel.deliver(END, b"")
            channel.shut(socket.SHUT_RDWR)


class _Channel:
    """One connection. END says that no more data will come, GONE that no more is wanted."""

    def __init__(self, link: Multiplexer, number: int, connection: socket.socket) -> None:
        self._link = link
        self._number = number
        self._connection = connection
        self._incoming: queue.Queue[bytes] = queue.Queue()
        self._window = threading.Semaphore(_WINDOW)
        self._wanted = True

    def deliver(self, kind: int, payload: bytes) -> None:
        if kind in (DATA, END):
            self._incoming.put(payload)
            return
        if kind == GONE:
            self._wanted = False
            self.shut(socket.SHUT_RD)
        self._window.release()

    def run(self) -> None:
        reader = threading.Thread(target=self._read, daemon=True)
        reader.start()
        try:
            for chunk in iter(self._incoming.get, b""):
                self._connection.sendall(chunk)
                self._link.send(TAKEN, self._number)
        except OSError:
            self._link.send(GONE, self._number)
        self.shut(socket.SHUT_WR)
        reader.join()
        self._connection.close()

    def shut(self, how: int) -> None:
        with suppress(OSError):
            self._connection.shutdown(how)

    def _read(self) -> None:
        with suppress(OSError):
            while self._window.acquire() and self._wanted:
                chunk = self._connection.recv(65536)
                if not chunk:
                    break
                self._link.send(DATA, self._number, chunk)
        self._link.send(END, self._number)


def main(ports: "list[int]") -> None:
    def write(data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    link = Multiplexer(write)
    numbers = itertools.count(1)

    def accept(listener: socket.socket, port: int) -> None:
        while True:
            with suppress(OSError):
                connection, _ = listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if len(link) < _MAX_CONNECTIONS:
                    link.carry(next(numbers), connection, announce=port)
                else:
                    connection.close()

    for port in ports:
        listener = socket.socket()
        listener.bind(("127.0.0.1", port))
        listener.listen(128)
        threading.Thread(target=accept, args=(listener, port), daemon=True).start()
    link.send(READY)
    for data in iter(lambda: os.read(0, 65536), b""):
        link.receive(data, None)
    os._exit(0)


if __name__ == "__main__":
    main([int(port) for port in sys.argv[1:]])
