"""Writes that survive a crash whole or not at all, and locks that die with their holder."""

import os
import shutil
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from berbench.errors import Interrupted
from berbench.records.base import new_id

_READ_BYTES = 16 * 1024  # at first. Most records are smaller


def names_in(folder: Path | str) -> list[str]:
    """Lists a folder in order, without hidden entries. One that is not there is empty."""
    try:
        return sorted([name for name in os.listdir(folder) if name[0] != "."])
    except (FileNotFoundError, NotADirectoryError):
        return []


def read(path: Path | str) -> bytes:
    """A file's bytes, in half the system calls of `open`: a plan reads one file for each cell."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        data = b""
        while more := os.read(descriptor, max(_READ_BYTES, len(data))):
            data += more
        return data
    finally:
        os.close(descriptor)


def _sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(staged: Path, target: Path) -> None:
    """Renames a finished folder into place. A folder that is there already stays as it is."""
    for folder, _, files in os.walk(staged):
        for path in (os.path.join(folder, name) for name in files):
            if os.path.getsize(path):  # an empty file is saved with its folder
                _sync(path)
        _sync(folder)
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        staged.rename(target)
    except OSError:
        if not target.is_dir():
            raise
    _sync(target.parent)


def replace_file(path: Path, data: bytes, durable: bool = True) -> None:
    """Writes a file whole or not at all. A `durable` one also outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_name(f".new-{new_id()}")
    try:
        new.write_bytes(data)
        if durable:
            _sync(new)
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)


@contextmanager
def locked(
    path: Path, stop: threading.Event | None = None, on_wait: Callable[[], None] | None = None
) -> Iterator[None]:
    """Excludes other threads and other processes. Waits until `stop` is set."""
    from filelock import FileLock, Timeout

    lock = FileLock(path)
    while True:
        try:
            lock.acquire(timeout=0.2)
            break
        except Timeout:
            if stop and stop.is_set():
                raise Interrupted from None
            if on_wait:
                on_wait()
                on_wait = None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """An empty folder to `publish`. What is left of it is removed, at the latest by `sweep`."""
    folder = parent / new_id()
    lock = folder.with_suffix(".lock")
    with locked(lock):
        try:
            folder.mkdir()
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)


def allocate(path: Path, size: int) -> None:
    """Makes a file that takes up `size` bytes, where the file system can."""
    with suppress(OSError, AttributeError), path.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, size)  # macOS has none


@contextmanager
def reserving(parent: Path, size: int) -> Iterator[None]:
    """Holds `size` bytes of the disk, and gives them back as soon as the rest runs low."""
    done = threading.Event()

    def watch(reserve: Path) -> None:
        with suppress(OSError):
            while not done.wait(0.1) and shutil.disk_usage(parent).free >= size:
                pass
            reserve.unlink()

    with staging(parent) as folder:
        allocate(folder / "reserve", size)
        threading.Thread(target=watch, args=[folder / "reserve"], daemon=True).start()
        try:
            yield
        finally:
            done.set()


def sweep(parent: Path, keep: Collection[str] = ()) -> None:
    """Removes the staging folders of processes that died, except those named in `keep`."""
    from filelock import FileLock, Timeout

    for folder in (parent / name for name in names_in(parent)):
        if folder.name in keep or not folder.is_dir():
            continue
        try:
            with FileLock(folder.with_suffix(".lock"), timeout=0):
                shutil.rmtree(folder, ignore_errors=True)
                folder.with_suffix(".lock").unlink(missing_ok=True)
        except Timeout:
            continue
