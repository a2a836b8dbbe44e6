"""Files from a sandbox, other than the patch, that are stored with a step."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from berbench.grading.redact import Redactor
from berbench.sandbox.protocol import File, Sandbox, Stat

MAX_BYTES = 64 * 1024**2
MAX_FILES = 1_000


def read_files(
    sandbox: Sandbox, folder: str, stats: Mapping[str, Stat], redactor: Redactor
) -> list[File]:
    """Reads and redacts as many of the files in `stats` as the limits allow, smallest first."""
    room = MAX_BYTES
    wanted = []
    for path in sorted(stats, key=lambda path: stats[path].size)[:MAX_FILES]:
        room -= stats[path].size
        if room >= 0:
            wanted.append(path)
    if not wanted:
        return []
    return [
        File(redactor.text(file.path), redactor.bytes(file.content), file.kind)
        for file in sandbox.read(folder, wanted)
    ]


def collect(
    sandbox: Sandbox, folder: str, stats: Mapping[str, Stat], *, into: Path, redactor: Redactor
) -> tuple[list[File], list[str]]:
    """Stores the plain files among `stats`. Returns them, and any note."""
    plain = {path: stat for path, stat in stats.items() if stat.kind != "symlink"}
    files = read_files(sandbox, folder, plain, redactor=redactor)
    stored = sum(try_to_write(into / _portable(file.path), file.content) for file in files)
    if missed := len(plain) - stored:
        return files, [f"{missed} {into.name} files were over the limits, and not kept."]
    return files, []


def _portable(path: str) -> str:
    """A name that any file system and cache backend takes."""
    return re.sub(r"[^\w./@+= ,-]|(?<![^/])\.\.(?![^/])", "_", path)


def try_to_write(path: Path, content: bytes) -> bool:
    """Writes a file whole or not at all, and says which.

    A full disk, or a name too long for the host, must not cost a take that is paid for.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError:
        with suppress(OSError):
            path.unlink()
        return False
    return True
