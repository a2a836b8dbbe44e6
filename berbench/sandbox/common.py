"""What the kinds of sandbox do alike."""

import os
import re
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from berbench.errors import InfrastructureError, UserError
from berbench.sandbox.protocol import Command, Exit, Service

WORKDIR = "/workspace"
OURS = "/berbench"
CANNOT_START = 127
MAX_CONNECTIONS = 256
POLL_SECONDS = 0.05

# Ends a sh script by becoming the command in "$@". Left to itself, sh gives 126 for some causes.
EXEC = f"""
case $1 in */*) [ -f "$1" ] && [ -x "$1" ] ;; *) command -v -- "$1" >/dev/null ;; esac ||
    {{ printf '%s: no such program\\n' "$1" >&2; exit {CANNOT_START}; }}
exec "$@"
"""
_MAX_ARGUMENT_BYTES = 128 * 1024 - 1  # Linux's limit


def refuse_unstartable(command: Command) -> Exit | None:
    """Fails a command that no process could be given, as a shell would. None for any other."""
    words = [*command.argv, *(f"{name}={value}" for name, value in command.env.items())]
    if not command.argv:
        fault = "the command is empty"
    elif odd := [name for name in command.env if not re.fullmatch(r"[A-Za-z_]\w*", name, re.A)]:
        fault = f"{odd[0]!r} is not a name for an environment variable"
    elif any("\0" in word for word in words):
        fault = "an argument or a variable holds a NUL"
    elif any(len(word.encode(errors="replace")) > _MAX_ARGUMENT_BYTES for word in words):
        fault = "an argument or a variable is longer than 128 KiB"
    else:
        return None
    command.stderr(f"cannot start: {fault}\n".encode(errors="replace"))
    return Exit(CANNOT_START)


def signal_group(leader: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for zombies
        os.killpg(leader, number)


def process_lives(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # another user's
        pass
    return True


def path_parts(path: str) -> list[str]:
    """The names in a path that stays below its folder."""
    parts = path.split("/")
    if "\0" in path or {"", ".", ".."} & set(parts):
        raise InfrastructureError(f"{path!r} is not a path below a folder of the sandbox.")
    return parts


def architecture(machine: str) -> Literal["x86_64", "aarch64"]:
    if machine in ("x86_64", "amd64"):
        return "x86_64"
    if machine in ("aarch64", "arm64"):
        return "aarch64"
    raise UserError(f"Sandboxes cannot run on {machine}.", "Use an x86-64 or ARM64 machine.")


def serve_aside(service: Service, connection: socket.socket, slots: threading.Semaphore) -> None:
    """Serves on a new thread, unless the sandbox has used up its connections."""

    def serve() -> None:
        try:
            with connection:
                service(connection)
        finally:
            slots.release()

    if slots.acquire(blocking=False):
        threading.Thread(target=serve, daemon=True).start()
    else:
        connection.close()


@contextmanager
def our_fault(doing: str) -> Iterator[None]:
    """Turns an OSError into an InfrastructureError that says what could not be done."""
    try:
        yield
    except OSError as error:
        raise InfrastructureError(f"Could not {doing}: {error}") from error


def locate(folder: str, places: Iterable[str]) -> tuple[str, list[str]]:
    """Which of the sandbox's own folders holds `folder`, and the way there from it."""
    for place in places:
        if f"{folder}/".startswith(f"{place}/"):
            rest = folder[len(place) :].strip("/")
            if not rest:
                return place, []
            return place, path_parts(rest)
    raise InfrastructureError(f"{folder} is not one of the sandbox's own folders.")
