"""The relay's container. It shares the sandbox's loopback, but not its processes or limits."""

import os
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.resources import files

from docker.errors import APIError

from berbench.errors import InfrastructureError
from berbench.sandbox.common import MAX_CONNECTIONS, serve_aside
from berbench.sandbox.docker import relay
from berbench.sandbox.docker.engine import STDOUT, Engine, Stream
from berbench.sandbox.dockerfile import Mirrors, mirrored
from berbench.sandbox.protocol import Service
from berbench.text import last_lines

DEFAULT_RELAY_IMAGE = "python:3.13-slim"


class Relay:
    def __init__(self, stream: Stream, services: Mapping[int, Service]) -> None:
        self._stream = stream
        self._services = services
        self._link = relay.Link(stream.send)
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._answered = threading.Event()
        self._errors = b""
        self._ended = False
        threading.Thread(target=self._listen, daemon=True).start()
        self._answered.wait()
        self.check()

    def check(self) -> None:
        """Raises if the relay has ended, since an agent then fails through no fault of its own."""
        if self._ended:
            cause = last_lines(self._errors, 5)
            raise InfrastructureError(f"The sandbox's network relay has ended. {cause}".strip())

    def _listen(self) -> None:
        try:
            with suppress(OSError, ValueError):
                for number, data in self._stream.frames():
                    if number == STDOUT:
                        self._link.receive(data, self._greet)
                    else:
                        self._errors = self._errors[-4096:] + data
        finally:
            self._ended = True
            self._answered.set()
            self._link.close()

    def _greet(self, kind: int, number: int, payload: bytes) -> None:
        if kind == relay.READY:
            self._answered.set()
        elif kind == relay.OPEN:
            ours, theirs = socket.socketpair()
            self._link.carry(number, ours)
            serve_aside(self._services[int(payload)], theirs, self._slots)


@contextmanager
def open_relay(
    engine: Engine,
    sandbox: str,
    image: str,
    python: str,
    services: Mapping[int, Service],
    mirrors: Mirrors,
) -> Iterator[Relay]:
    """Starts the relay. `python` is the interpreter in `image`, or empty if it has none."""
    if not python:
        image = _relay_image(engine, mirrors)
        python = "python3"
    program = files(__package__).joinpath("relay.py").read_text()
    argv = [python, "-I", "-S", "-B", "-c", program, *map(str, services)]
    network = f"container:{sandbox}"
    with engine.container(image, argv, NetworkMode=network, CapDrop=["ALL"]) as (_, stream):
        yield Relay(stream, services)


def _relay_image(engine: Engine, mirrors: Mirrors) -> str:
    name = os.environ.get("BERBENCH_RELAY_IMAGE") or mirrored(DEFAULT_RELAY_IMAGE, mirrors)
    if not engine.find_image(name):
        try:
            engine.api.pull(name)
        except APIError as error:
            raise InfrastructureError(
                f"The challenge's image has no python3 for the network relay, "
                f"and {name} could not be pulled: {error.explanation}",
                "Add python3 to the Dockerfile, or name an image with it in BERBENCH_RELAY_IMAGE. "
                f"{engine.missing_helpers}".strip(),
            ) from None
    return name
