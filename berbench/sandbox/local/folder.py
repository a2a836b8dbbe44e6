"""A sandbox's folder as seen from the host, between commands. No link in it is ever followed."""

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from berbench.sandbox.protocol import MAX_PATH_BYTES, File, FileKind, Stat

OVERLAY_WORK = "overlay"  # beside a sandbox's folders
_OPAQUE = "user.overlay.opaque"  # on a folder: hides the same folder of the layer below
Listing = dict[str, Stat | bool]  # True for a folder, False for anything else that is no file


class Folder:
    """The files in `root` or, with `lower`, in an overlay of `root` on that unchanging folder."""

    def __init__(self, root: Path, lower: Path | None = None) -> None:
        self.root = root
        self.lower = lower
        self._untouched: dict[str, Stat] = {}

    def fill(self, tree: Path) -> None:
        """Copies `tree`. Until it is changed, a file has the same Stat in every such copy."""
        shutil.copytree(tree, self.root, symlinks=True, dirs_exist_ok=True)
        self._untouched = self.scan([])

    def scan(self, parts: Sequence[str]) -> dict[str, Stat]:
        found: dict[str, Stat] = {}
        above = "".join(f"{part}/" for part in parts)
        pending = [("", self._layers(parts))]
        while pending:
            prefix, layers = pending.pop()
            entries: Listing = {}
            for layer in reversed(layers):
                entries |= _list_unchanging(layer) if self._is_lower(layer) else _list(layer)
            for name, entry in entries.items():
                if entry is True:
                    if len(os.fsencode(prefix)) <= MAX_PATH_BYTES:
                        pending.append((f"{prefix}{name}/", self._descend(layers, name)))
                elif entry:
                    same = self._untouched and self._untouched.get(above + prefix + name) == entry
                    found[prefix + name] = Stat(entry.kind, entry.size, "base") if same else entry
        return found

    def read(self, parts: Sequence[str]) -> tuple[bytes, FileKind] | None:
        for layer in self._layers(parts[:-1]):
            path = Path(layer, parts[-1])
            if not (mode := _mode(path)):
                continue
            if stat.S_ISLNK(mode):
                return os.fsencode(os.readlink(path)), "symlink"
            if not stat.S_ISREG(mode):
                break
            if not os.access(path, os.R_OK):
                path.chmod(stat.S_IMODE(mode) | stat.S_IRUSR)
            return path.read_bytes(), _kind(mode)
        return None

    def write(self, parts: Sequence[str], file: File) -> None:
        path = self.make(parts[:-1]) / parts[-1]
        remove(path)
        if file.kind == "symlink":
            path.symlink_to(os.fsdecode(file.content))
        else:
            path.write_bytes(file.content)
            path.chmod(0o755 if file.kind == "executable" else 0o644)

    def remove(self, parts: Sequence[str]) -> None:
        layers = self._layers(parts[:-1])
        if holders := [layer for layer in layers if _mode(Path(layer, parts[-1]))]:
            path = self.make(parts[:-1]) / parts[-1]
            remove(path)
            if self._is_lower(holders[-1]):
                os.mknod(path, stat.S_IFCHR, 0)  # how an overlay marks what was deleted

    def make(self, parts: Sequence[str]) -> Path:
        """Makes this a folder that can be written, replacing what is in the way."""
        path = self.root
        _unlock(path, stat.S_IRWXU)
        for part in parts:
            path = path / part
            mode = _mode(path)
            if not stat.S_ISDIR(mode):
                remove(path)
                path.mkdir()
                if mode and self.lower:
                    os.setxattr(path, _OPAQUE, b"y")
            _unlock(path, stat.S_IRWXU)
        return path

    def _is_lower(self, layer: str) -> bool:
        return self.lower is not None and f"{layer}/".startswith(f"{self.lower}/")

    def _layers(self, parts: Sequence[str]) -> list[str]:
        """The host's folders that make up this one, the top one first."""
        _unlock(self.root)
        layers = [str(layer) for layer in (self.root, self.lower) if layer]
        for part in parts:
            layers = self._descend(layers, part)
        return layers

    def _descend(self, layers: list[str], name: str) -> list[str]:
        below = []
        for layer in layers:
            path = f"{layer}/{name}"
            if not (mode := _mode(path)):
                continue
            if not stat.S_ISDIR(mode):
                break
            _unlock(path)
            below.append(path)
            if len(layers) > 1 and _is_opaque(path):
                break
        return below


def remove(path: Path) -> None:
    """Removes whatever is there, however deep and whatever its permissions."""
    if not stat.S_ISDIR(_mode(path)):
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        subprocess.run(["chmod", "-R", "u+rwx", path], capture_output=True)
        subprocess.run(["rm", "-rf", path], capture_output=True)
        if path.exists():
            raise OSError(f"{path} cannot be removed") from None


def _list(folder: str) -> Listing:
    listing: Listing = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == ".git":
                continue
            seen = entry.stat(follow_symlinks=False)
            if stat.S_ISREG(seen.st_mode) or stat.S_ISLNK(seen.st_mode):
                stamp = f"{seen.st_ino} {seen.st_mtime_ns} {seen.st_ctime_ns}"
                listing[entry.name] = Stat(_kind(seen.st_mode), seen.st_size, stamp)
            else:
                listing[entry.name] = stat.S_ISDIR(seen.st_mode)
    return listing


_list_unchanging = lru_cache(maxsize=20_000)(_list)


def _kind(mode: int) -> FileKind:
    if stat.S_ISLNK(mode):
        return "symlink"
    return "executable" if mode & stat.S_IXUSR else "file"


def _mode(path: str | Path) -> int:
    try:
        return os.lstat(path).st_mode
    except FileNotFoundError:
        return 0


def _unlock(folder: str | Path, needed: int = stat.S_IRUSR | stat.S_IXUSR) -> None:
    if (mode := _mode(folder)) & needed != needed:
        os.chmod(folder, stat.S_IMODE(mode) | needed)


def _is_opaque(folder: str) -> bool:
    with suppress(OSError):
        return os.getxattr(folder, _OPAQUE) == b"y"
    return False


def space_in(folder: Path) -> tuple[int, int]:
    """Returns the bytes and the inodes in a sandbox's folder. What is shut may hold any amount."""
    size = 0
    count = 0
    pending = [str(folder)]
    while pending:
        try:
            for entry in list(os.scandir(pending.pop())):
                size += entry.stat(follow_symlinks=False).st_blocks * 512
                count += 1
                is_the_kernels = entry.path == str(folder / OVERLAY_WORK)
                if entry.is_dir(follow_symlinks=False) and not is_the_kernels:
                    pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):  # it is changing
            pass
        except OSError:
            return sys.maxsize, sys.maxsize
    return size, count
