"""A folder: on a network file system, or one that CI saves and restores."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cache_backends.protocol import Damaged, Denied, Entry, Unavailable

UNFINISHED = "unfinished"  # where a writer that dies leaves its file
_TRIES = 5


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror or str(error)
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise Denied(cause) from error
        raise Unavailable(cause) from error


class FolderBackend:
    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))

    def _path(self, name: str) -> Path:
        path = self.root / name
        if os.path.realpath(path.parent) != str(path.parent):
            raise Damaged(f"{name} lies behind a link")
        return path

    def list(self, folder: str) -> list[Entry]:
        with _translated():
            return [*self._walk(folder)]

    def _walk(self, folder: str) -> Iterator[Entry]:
        with suppress(FileNotFoundError), os.scandir(f"{self.root}/{folder}") as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    yield from self._walk(f"{folder}/{entry.name}")
                    continue
                with suppress(FileNotFoundError):
                    found = entry.stat(follow_symlinks=False)
                    yield Entry(f"{folder}/{entry.name}", found.st_size, found.st_mtime)

    def read(self, name: str, limit: int) -> bytes | None:
        with _translated(), suppress(FileNotFoundError, NotADirectoryError):
            path = self._path(name)
            found = path.lstat()
            if not stat.S_ISREG(found.st_mode):
                raise Damaged(f"{name} is not a plain file")
            if found.st_size > limit:
                raise Damaged(f"{name} is over {limit} bytes")
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                return file.read(found.st_size)
        return None

    def create(self, name: str, data: bytes) -> bool:
        with _translated():
            path = self._path(name)
            new = self._path(f"{UNFINISHED}/{os.urandom(12).hex()}")
            new.parent.mkdir(parents=True, exist_ok=True)
            try:
                with new.open("xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                return _link(new, path)
            finally:
                new.unlink(missing_ok=True)

    def delete(self, name: str) -> None:
        with _translated():
            path = self._path(name)
            path.unlink(missing_ok=True)
        with suppress(OSError):  # at the first that is not empty
            for parent in path.parents[: name.count("/") - 1]:
                parent.rmdir()


def _link(new: Path, path: Path) -> bool:
    """Links the file into place. Unlike a rename, that replaces nothing, even on NFS."""
    for _ in range(_TRIES):
        with suppress(FileNotFoundError, FileExistsError):  # `delete` removes empty folders
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(new, path)
            except FileExistsError:
                return False
            return True
    raise Unavailable(f"{path.parent} cannot be made")
