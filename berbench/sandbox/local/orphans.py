"""Sandboxes that outlived berbench.

`--die-with-parent` takes effect only once bubblewrap has set the sandbox up. If berbench is killed
before that, the sandbox stays. So each carries its owner on its command line.
"""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path

from berbench.sandbox.common import process_lives


def _prefix() -> str:
    """A process id means something only in its own namespace."""
    with suppress(OSError):
        return f"berbench-owner-{os.stat('/proc/self/ns/pid').st_ino}-"
    return "berbench-owner-0-"


def mark() -> tuple[str, str]:
    """bubblewrap's first arguments. They change nothing in the sandbox."""
    return "--unsetenv", f"{_prefix()}{os.getpid()}"


def sweep() -> None:
    marked = re.compile(rf"[^\0]*/bwrap\0--unsetenv\0{_prefix()}([0-9]{{1,9}})\0".encode())
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            owner = marked.match((folder / "cmdline").read_bytes())
            if owner and folder.stat().st_uid == os.getuid() and not process_lives(int(owner[1])):
                os.kill(int(folder.name), signal.SIGKILL)  # its namespace ends with it
