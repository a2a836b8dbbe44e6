"""Files from a sandbox, other than the patch, that are stored with a step."""

import re
from collections.abc import Mapping
from pathlib import Path

from berbench.grading.redact import Redactor
from berbench.sandbox.protocol import File, Sandbox, Stat

MAX_BYTES = 64 * 1024**2
MAX_FILES = 1_000


def collect(
    sandbox: Sandbox, folder: str, stats: Mapping[str, Stat], into: Path, redactor: Redactor
) -> tuple[list[File], list[str]]:
    """Stores the plain files among `stats`, smallest first. Returns them, and any note."""
    plain = sorted((p for p in stats if stats[p].kind != "symlink"), key=lambda p: stats[p].size)
    room, wanted = MAX_BYTES, []
    for path in plain[:MAX_FILES]:
        if (room := room - stats[path].size) >= 0:
            wanted.append(path)
    files = [
        File(redactor.text(file.path), redactor.bytes(file.content))
        for file in (sandbox.read(folder, wanted) if wanted else ())
    ]
    missed = len(plain) - sum(_store(into / _portable(file.path), file.content) for file in files)
    note = f"{missed} {into.name} files were over the limits, and not kept."
    return files, [note] if missed else []


def _portable(path: str) -> str:
    """A name that any file system and cache backend takes."""
    return re.sub(r"[^\w./@+= ,-]|(?<![^/])\.\.(?![^/])", "_", path)


def _store(path: Path, content: bytes) -> bool:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError:  # a name too long for the host must not cost a take that is paid for
        return False
    return True
