"""The output folder: it appears whole, and replaces nothing but an untouched earlier export."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from berbench.errors import UserError
from berbench.records.base import digest

MANIFEST = ".berbench-export.json"

_ELSEWHERE = "Give --output a new or empty folder."


def write(path: Path, content: bytes | str, executable: bool = False) -> None:
    """Writes a file with fixed modes, since a container's users must read it whatever the umask."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.parent.chmod(0o755)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(0o755 if executable else 0o644)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """An empty folder, which becomes `target` unless the block raises."""
    target = target.resolve()
    _require_ours(target)
    nearest = next(parent for parent in target.parents if parent.is_dir())
    with tempfile.TemporaryDirectory(dir=nearest, prefix=".new-") as staging:
        new = Path(staging, "new")
        old = Path(staging, "old")
        new.mkdir()
        yield new
        write(new / MANIFEST, json.dumps({name: _digest(new / name) for name in _files(new)}))
        _require_ours(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)


def _require_ours(target: Path) -> None:
    if Path.cwd().resolve().is_relative_to(target):
        raise UserError(f"{target} is the current folder, or holds it.", _ELSEWHERE)
    for path in (target, *target.parents):
        if path.exists() and not path.is_dir():
            raise UserError(f"{path} is not a folder.", _ELSEWHERE)
    written = {}
    with suppress(FileNotFoundError, ValueError, TypeError):
        written = dict(json.loads((target / MANIFEST).read_text()))
    for name in _files(target):
        path = target / name
        if name == MANIFEST and written:
            continue
        if name not in written:
            raise UserError(f"{path} was not written by an export.", _ELSEWHERE)
        if path.is_symlink() or written[name] != _digest(path):
            raise UserError(f"{path} has changed since it was exported.", _ELSEWHERE)


def _files(folder: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in sorted([*names, *links]):
            yield Path(parent, name).relative_to(folder).as_posix()


def _digest(path: Path) -> str:
    return digest(path.read_bytes())
