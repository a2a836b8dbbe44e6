"""The folders on the host that hold agents. Each is complete or absent, and never changes."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from berbench.paths import cache_dir


def find(build: str, checksum: str = "") -> Path | None:
    """Returns the build's folder of this checksum, or of any without one."""
    folders = sorted(_slot(build).glob(_short(checksum) or "[0-9a-f]*"))
    return folders[0] if folders else None


def find_or_make(build: str, checksum: str, make: Callable[[Path], str]) -> Path:
    """Returns what `find` does, after making it if need be, once among all processes.

    `make` is given a scratch folder. It fills the `tree` in there, and returns the checksum.
    """
    if found := find(build, checksum):
        return found

    from filelock import FileLock

    slot = _slot(build)
    slot.mkdir(parents=True, exist_ok=True)
    with FileLock(slot / ".lock"):
        if found := find(build, checksum):
            return found
        staging = slot / ".staging"
        shutil.rmtree(staging, ignore_errors=True)  # what a crash left
        (staging / "tree").mkdir(parents=True)
        try:
            name = _short(make(staging))
            _open_to_all(staging / "tree")
            (staging / "tree").rename(slot / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return slot / name


def name_of(folder: Path) -> str:
    """Names an agent's folder, as for a volume. One name always means the same content."""
    return f"{folder.parent.name}-{folder.name}"


def _slot(build: str) -> Path:
    return cache_dir() / "tools" / build


def _short(checksum: str) -> str:
    return checksum.partition(":")[2][:16]


def _open_to_all(tree: Path) -> None:
    """Makes a tree readable by anyone, whatever the umask: the agent is another user."""
    for folder, _, names in os.walk(tree):
        os.chmod(folder, 0o755)
        for path in (Path(folder, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
