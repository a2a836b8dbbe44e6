"""The servers of a local sandbox. They live in a second one, since its commands leave nothing
running, and the first reaches them through ports that berbench connects to their sockets."""

import os
import socket
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from berbench.records.recipe import Server
from berbench.sandbox.protocol import Command, Sandbox, Service
from berbench.sandbox.servers import did_not_start, socket_name, start_script
from berbench.text import keep_tail, last_lines

_FOREVER_SECONDS = 10**8
_CHUNK = 65536


@contextmanager
def running(servers: Sequence[Server], sandbox: Sandbox, tmp: Path) -> Iterator[dict[int, Service]]:
    """Runs the servers in `sandbox`, whose /tmp is `tmp`, and yields what serves their ports."""
    stop = threading.Event()
    ready = threading.Event()
    errors = bytearray()
    command = Command(
        ["sh", "-c", f"{start_script(servers)}\necho ready; exec sleep {_FOREVER_SECONDS}"],
        _FOREVER_SECONDS,
        stdout=lambda _: ready.set(),
        stderr=partial(keep_tail, errors),
        stop=stop,
    )
    with ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        stack.callback(stop.set)
        run = thread.submit(sandbox.run, command)
        while not ready.wait(0.02):
            if run.done():
                run.result()
                error = did_not_start(servers, last_lines(bytes(errors), 5))
                if b"is not installed" in errors:
                    error.hint = "The local sandbox uses this machine's: apt install postgresql "
                    error.hint += "redis-server, or name their folder in sandbox_mounts."
                raise error
        ports: dict[int, Service] = {}
        for server in servers:
            # Held from now on: a client could have the server put a link in the socket's place.
            held = os.open(tmp / socket_name(server), os.O_PATH | os.O_NOFOLLOW)
            stack.callback(os.close, held)
            ports[server.port] = partial(_connect, f"/proc/self/fd/{held}", stop)
        stack.callback(stop.set)  # before the sockets' numbers are given up
        yield ports
        if run.done():
            run.result()  # raises if the servers were killed from outside


def _connect(path: str, stop: threading.Event, client: socket.socket) -> None:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as server:
        if stop.is_set():
            return
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.connect(path)
        requests = threading.Thread(target=_copy, args=(client, server), daemon=True)
        requests.start()
        _copy(server, client)
        requests.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_CHUNK):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
