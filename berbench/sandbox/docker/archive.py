"""Tar archives, in which the engine takes and gives files."""

import io
import os
import tarfile
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from berbench.sandbox.protocol import File

_IN_MEMORY_BYTES = 8 * 1024 * 1024


def spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)


@contextmanager
def packed(
    files: Iterable[File] = (),
    folder: Path | None = None,
    name: str = ".",
    without: Collection[str] = (),
) -> Iterator[IO[bytes]]:
    """An archive of `files`, and of `folder` as `name`. Root owns all, and all can read.

    `without` are paths in `folder` to leave out.
    """

    def wanted(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if entry.name[len(name) + 1 :] in without_paths:
            return None
        return _impersonal(entry)

    without_paths = set(without) - {""}
    with tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.PAX_FORMAT) as tar:
            if folder:
                tar.add(folder.resolve(), name, filter=wanted)
            for file in files:
                entry = tarfile.TarInfo(file.path)
                entry.mtime = time.time()
                entry.mode = 0o644 if file.kind == "file" else 0o755
                if file.kind == "symlink":
                    entry.type = tarfile.SYMTYPE
                    entry.linkname = os.fsdecode(file.content)
                else:
                    entry.size = len(file.content)
                tar.addfile(entry, io.BytesIO(file.content))
        archive.seek(0)
        yield archive


def unpacked(archive: IO[bytes]) -> Iterator[File]:
    """The files and links, named without the archive's top folder."""
    archive.seek(0)
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        for entry in tar:
            path = entry.name.partition("/")[2]
            if entry.issym():
                yield File(path, os.fsencode(entry.linkname), "symlink")
            elif (entry.isreg() or entry.islnk()) and (content := tar.extractfile(entry)):
                yield File(path, content.read(), "executable" if entry.mode & 0o100 else "file")


def _impersonal(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    entry.mode = 0o755 if entry.isdir() or entry.mode & 0o100 else 0o644
    entry.mtime = int(entry.mtime)
    return entry
