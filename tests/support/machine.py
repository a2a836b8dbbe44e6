"""Bad luck, brought upon the sandboxes that a test has started itself, which it finds by a mark."""

import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.shop import wait_for


def read(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def everyone():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def namespace_of(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/pid")


def named(mark):
    """The shell command by which a script takes a name: it starts a child that bears it."""
    return f"{{ sh -c 'sleep 600; :' {mark} >/dev/null 2>&1 & }}"


def by_name(marks):
    """The ids on the host of the scripts that have taken one of `marks` as their name."""
    found = {}
    for pid in everyone():
        mark = read(pid, "cmdline").removeprefix(b"sh\0-c\0sleep 600; :\0")[:-1]
        name = mark.decode(errors="replace")
        if name in marks and (parent := re.search(rb"PPid:\s(\d+)", read(pid, "status"))):
            found.setdefault(name, int(parent[1]))
    return found


def find(mark):
    wait_for(lambda: by_name([mark]), 30)
    return by_name([mark])[mark]


def sandbox_of(pid):
    """The processes of the sandbox that holds `pid`, with its first one first."""
    namespace = namespace_of(pid)
    assert namespace and namespace != namespace_of(os.getpid())
    found = [other for other in everyone() if namespace_of(other) == namespace]
    return sorted(found, key=lambda other: b"\t1\nNSpgid" not in read(other, "status"))


def send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def container_of(pid):
    mounts = read(pid, "mountinfo").decode()
    return mounts.partition("/hostname /etc/hostname")[0].rpartition("/")[2]


def _docker(*args):
    subprocess.run(["docker", *args], check=True, capture_output=True)


def pause(kind, pid, seconds):
    if kind == "docker":
        container = container_of(pid)
        _docker("pause", container)
        time.sleep(seconds)
        _docker("unpause", container)
    else:
        stop(sandbox_of(pid), seconds)


def stop(pids, seconds):
    send(pids, signal.SIGSTOP)
    try:
        time.sleep(seconds)
    finally:
        send(pids, signal.SIGCONT)


def kill(kind, pid):
    if kind == "docker":
        _docker("kill", container_of(pid))
    else:
        send(sandbox_of(pid)[:1], signal.SIGKILL)


@contextmanager
def starving(pids, rivals=5):
    """Leaves processes and their future children one processor, shared with busy rivals."""
    processor = {max(os.sched_getaffinity(0))}
    spin = ["timeout", "60", "sh", "-c", "while :; do :; done"]
    busy = [
        subprocess.Popen(
            spin, start_new_session=True, preexec_fn=lambda: os.sched_setaffinity(0, processor)
        )
        for _ in range(rivals)
    ]
    try:
        for pid in pids:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(pid, processor)
        yield
    finally:
        for each in busy:
            os.killpg(each.pid, signal.SIGKILL)
            each.wait()
