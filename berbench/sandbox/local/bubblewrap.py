"""One command in namespaces of its own, which end with it."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from berbench.errors import InfrastructureError
from berbench.records.recipe import Resources
from berbench.sandbox.common import EXEC, process_lives
from berbench.sandbox.local.namespace import Namespace
from berbench.sandbox.local.process import Pipes, exit_code, spawn
from berbench.sandbox.local.view import HostView, launcher_python
from berbench.sandbox.monitor import Monitor, disk_of
from berbench.sandbox.protocol import Command, Exit, Service
from berbench.text import keep_tail, last_lines

AGENT_ID = 1000
CONFINEMENT = (
    *("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"),
    *("--cap-drop", "ALL", "--uid", str(AGENT_ID), "--gid", str(AGENT_ID)),
    *("--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"),
    # Started by root, the agent owns root's files, and the kernel's settings are among them.
    *(("--remount-ro", "/proc") if os.geteuid() == 0 else ()),
)
_ERROR_BYTES = 4096

# Opens the services' ports inside the sandbox and hands them out, so no relay has to stay there.
_LISTEN = """
import array, os, signal, socket, sys
out = socket.socket(socket.AF_UNIX, fileno=int(sys.argv[1]))
for port in sys.argv[2].split(","):
    listener = socket.socket()
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(128)
    fds = array.array("i", [listener.fileno()])
    out.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fds)])
out.close()
for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(ignored, signal.SIG_DFL)
os.execv(sys.argv[3], sys.argv[3:])
"""


def fault(*arguments: str, script: str = ":") -> str | None:
    """Why bubblewrap does not work here with these arguments; None if it does."""
    if not (program := shutil.which("bwrap")):
        return "bubblewrap is not installed"
    argv = [program, *_owner_mark(), *CONFINEMENT, *HostView.of((), ()).arguments(), *arguments]
    try:
        done = subprocess.run(
            [*argv, "/bin/sh", "-c", script],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={},
            start_new_session=True,
        )
    except OSError as error:
        return f"bubblewrap does not start ({error})"
    if done.returncode:
        return f"bubblewrap fails ({last_lines(done.stderr, 1)})"
    return None


def run(
    command: Command,
    arguments: Sequence[str],
    *,
    root: Path,
    services: Mapping[int, Service],
    resources: Resources,
) -> Exit:
    """Runs a command in a sandbox whose files are in the host's folder `root`.

    The command's `env` is all of its variables.
    """
    with ExitStack() as stack:
        # Settings travel by socket: a command line would show the variables to the whole host.
        settings, their_settings = map(stack.enter_context, socket.socketpair())
        status, their_status = map(stack.enter_context, socket.socketpair())
        ports, their_ports = map(stack.enter_context, socket.socketpair())
        fds = [their_settings.fileno(), their_status.fileno()]
        options = [*_owner_mark(), "--args", str(fds[0]), "--json-status-fd", str(fds[1])]
        argv = ["/bin/sh", "-c", EXEC, "sh", *command.argv]
        if services:
            fds.append(their_ports.fileno())
            numbers = ",".join(map(str, services))
            argv = [str(launcher_python()), "-IS", "-c", _LISTEN, str(fds[2]), numbers, *argv]
        program = shutil.which("bwrap") or "bwrap"
        process = spawn([program, *options, *argv], {}, fds=fds)
        stack.enter_context(process)
        stack.callback(process.kill)
        for end in (their_settings, their_status, their_ports):
            end.close()
        variables = [word for pair in command.env.items() for word in ("--setenv", *pair)]
        words = (*CONFINEMENT, *arguments, *variables)
        settings.sendall(b"".join(os.fsencode(word) + b"\0" for word in words))
        settings.close()

        reports = stack.enter_context(status.makefile("rb"))
        if not (report := reports.readline()):
            raise _failure(process.communicate()[1])
        namespace = Namespace(process, json.loads(report)["child-pid"], resources)
        stack.callback(namespace.end)
        monitor = Monitor(
            command,
            paused=namespace.paused,
            threads=namespace.threads,
            disk=partial(disk_of, root),
            used=partial(namespace.space_used, root),
        )
        listeners = [fd for _ in services for fd in socket.recv_fds(ports, 1, 1)[1]]
        if len(listeners) < len(services):
            raise _failure(process.communicate()[1])

        errors = bytearray()

        def stderr(data: bytes) -> None:
            keep_tail(errors, data, _ERROR_BYTES)
            command.stderr(data)

        pipes = Pipes(process, replace(command, stderr=stderr))
        stack.callback(pipes.close)
        for fd, service in zip(listeners, services.values(), strict=True):
            pipes.listen(socket.socket(fileno=fd), service)

        def ended(seconds: float) -> bool:
            namespace.enforce_limits()
            return pipes.ended(seconds, namespace.exited)

        monitor.wait(ended, namespace.interrupt)
        namespace.end()
        pipes.drain()
        for limit in namespace.exceeded:
            command.stderr(f"berbench: killed a process for using over {limit}\n".encode())
        if not (monitor.cut_short or namespace.overrun or b"exit-code" in reports.read()):
            raise _failure(bytes(errors))
        return namespace.with_limits(monitor.exit(exit_code(process.returncode)))


def sweep() -> None:
    """Kills the sandboxes that outlived berbench.

    `--die-with-parent` takes effect only once bubblewrap has set the sandbox up. If berbench is
    killed before that, the sandbox stays. So each carries its owner on its command line.
    """
    marked = re.compile(rf"[^\0]*/bwrap\0--unsetenv\0{_owner_prefix()}([0-9]{{1,9}})\0".encode())
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            owner = marked.match((folder / "cmdline").read_bytes())
            if owner and folder.stat().st_uid == os.getuid() and not process_lives(int(owner[1])):
                os.kill(int(folder.name), signal.SIGKILL)  # its namespace ends with it


def _owner_mark() -> tuple[str, str]:
    """bubblewrap's first arguments, which name this process and change nothing in the sandbox."""
    return "--unsetenv", f"{_owner_prefix()}{os.getpid()}"


def _owner_prefix() -> str:
    """Names the namespace in which the owner's process id has a meaning."""
    with suppress(OSError):
        return f"berbench-owner-{os.stat('/proc/self/ns/pid').st_ino}-"
    return "berbench-owner-0-"


def _failure(output: bytes) -> InfrastructureError:
    return InfrastructureError(f"The local sandbox failed: {last_lines(output, 5) or 'killed'}")
