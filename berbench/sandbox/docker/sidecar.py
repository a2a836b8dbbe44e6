"""The relay's container. It shares the sandbox's loopback, but not its processes or limits."""

import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.resources import files

from docker.errors import APIError

from berbench.errors import InfrastructureError
from berbench.sandbox.common import MAX_CONNECTIONS, serve_aside
from berbench.sandbox.docker import relay
from berbench.sandbox.docker.engine import STDOUT, Engine, frames
from berbench.sandbox.dockerfile import Mirrors, mirrored
from berbench.sandbox.protocol import Service
from berbench.text import keep_tail, last_lines

DEFAULT_RELAY_IMAGE = "python:3.13-slim"


@contextmanager
def open_relay(
    engine: Engine,
    sandbox: str,
    image: str,
    *,
    python: str,
    services: Mapping[int, Service],
    mirrors: Mirrors,
) -> Iterator[Callable[[], None]]:
    """Starts the relay, and yields a function that raises if it has ended.

    `python` is the interpreter in `image`, or empty if it has none.
    """
    if not python:
        image = _relay_image(engine, mirrors)
        python = "python3"
    program = files(__package__).joinpath("relay.py").read_text()
    argv = [python, "-I", "-S", "-B", "-c", program, *map(str, services)]
    network = f"container:{sandbox}"
    with engine.container(image, argv, NetworkMode=network, CapDrop=["ALL"]) as (_, stream):
        yield _serve(stream, services)


def _serve(stream: socket.socket, services: Mapping[int, Service]) -> Callable[[], None]:
    """Serves the relay's connections on a thread. Returns its check, once the relay is ready."""
    link = relay.Multiplexer(stream.sendall)
    slots = threading.Semaphore(MAX_CONNECTIONS)
    answered = threading.Event()
    ended = threading.Event()
    errors = bytearray()

    def greet(kind: int, number: int, payload: bytes) -> None:
        if kind == relay.READY:
            answered.set()
        elif kind == relay.OPEN:
            ours, theirs = socket.socketpair()
            link.carry(number, ours)
            serve_aside(services[int(payload)], theirs, slots)

    def listen() -> None:
        try:
            with suppress(OSError, ValueError):
                for number, data in frames(stream):
                    if number == STDOUT:
                        link.receive(data, greet)
                    else:
                        keep_tail(errors, data)
        finally:
            ended.set()
            answered.set()
            link.close()

    def check() -> None:
        if ended.is_set():  # an agent then fails through no fault of its own
            cause = last_lines(bytes(errors), 5)
            raise InfrastructureError(f"The sandbox's network relay has ended. {cause}".strip())

    threading.Thread(target=listen, daemon=True).start()
    answered.wait()
    check()
    return check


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
