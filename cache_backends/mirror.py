"""Immutable folders by name. A folder exists once its manifest does, and that is written last.

manifests/<name>.json           each file's path, size and SHA-256
files/<name>/<upload>/<path>    <upload> comes from the content, so rivals never mix files
"""

import errno
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path, PurePosixPath

from cache_backends.protocol import Backend, Damaged, Entry

MAX_FILES = 5_000
MAX_FILE_BYTES = 256 * 1024**2
MAX_FOLDER_BYTES = 1024**3
_MAX_MANIFEST_BYTES = 1024**2 - 1
_BAD_NAME = (errno.ENAMETOOLONG, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.EILSEQ)
_PLAIN_PATH = re.compile(r"[A-Za-z0-9_./-]{1,200}")


@dataclass(frozen=True)
class Manifest:
    name: str
    files: Mapping[str, tuple[int, str]]  # by path: size and SHA-256

    def __post_init__(self) -> None:
        for path, (size, _) in self.files.items():
            parts = path.split("/")
            if (
                {"", ".", ".."} & set(parts)
                or re.search(r"[\x00-\x1f\\\ud800-\udfff]", path)
                or max(len(part.encode()) for part in parts) > 255
                or len(path.encode()) > 3000
                or any(str(parent) in self.files for parent in PurePosixPath(path).parents)
            ):
                raise Damaged(f"{path[:80]!r} is not a path below the folder")
            if not 0 <= size <= MAX_FILE_BYTES:
                raise Damaged(f"{path} is over {MAX_FILE_BYTES} bytes")
        total = sum(size for size, _ in self.files.values())
        if (
            len(self.files) > MAX_FILES
            or total > MAX_FOLDER_BYTES
            or len(self.json) > _MAX_MANIFEST_BYTES
        ):
            raise Damaged(f"it is over {MAX_FILES} files or {MAX_FOLDER_BYTES} bytes")

    @classmethod
    def parse(cls, name: str, data: bytes) -> "Manifest":
        try:
            found = json.loads(data)
            if found["name"] != name:
                raise Damaged("its manifest is another folder's")
            files = found["files"].items()
            return cls(name, {path: (int(f["size"]), str(f["sha256"])) for path, f in files})
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            raise Damaged("its manifest cannot be read") from None

    @cached_property
    def json(self) -> bytes:
        files = {path: {"size": size, "sha256": sha} for path, (size, sha) in self.files.items()}
        whole = {"name": self.name, "files": files}
        return json.dumps(whole, sort_keys=True, separators=(",", ":")).encode()

    @cached_property
    def _upload(self) -> str:
        return sha256(self.json).hexdigest()[:16]

    def object_of(self, path: str) -> str:
        plain = path if _PLAIN_PATH.fullmatch(path) else sha256(path.encode()).hexdigest()
        return f"files/{self.name}/{self._upload}/{plain}"


class Mirror:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    def names(self, below: str = "") -> list[str]:
        listed = (entry.name for entry in self.backend.list(f"manifests/{below}".rstrip("/")))
        manifests = (name for name in listed if name.endswith(".json"))
        return [name.removeprefix("manifests/").removesuffix(".json") for name in manifests]

    def upload(self, name: str, files: Mapping[str, Path]) -> None:
        """Adds a folder, unless it is there already. Raises Damaged past the limits."""
        manifest = Manifest(name, {path: _identity(at.read_bytes()) for path, at in files.items()})
        for path, source in files.items():
            target = manifest.object_of(path)
            data = source.read_bytes()
            if not self.backend.create(target, data) and not self._whole(manifest, path):
                self.backend.delete(target)  # a spoilt remnant of an earlier try
                self.backend.create(target, data)
        self.backend.create(f"manifests/{name}.json", manifest.json)

    def _whole(self, manifest: Manifest, path: str) -> bool:
        with suppress(Damaged):
            self.read(manifest, path)
            return True
        return False

    def manifest(self, name: str) -> Manifest:
        data = self.backend.read(f"manifests/{name}.json", _MAX_MANIFEST_BYTES)
        if data is None:
            raise Damaged("its manifest is gone")
        return Manifest.parse(name, data)

    def read(self, manifest: Manifest, path: str) -> bytes:
        expected = manifest.files.get(path)
        data = self.backend.read(manifest.object_of(path), expected[0]) if expected else None
        if data is None:
            raise Damaged(f"{path} is missing")
        if _identity(data) != expected:
            raise Damaged(f"{path} does not match the manifest")
        return data

    def download(self, name: str, folder: Path) -> None:
        """Fills the empty `folder` with plain files. It makes no link, so it can follow none."""
        if any(folder.iterdir()):
            raise ValueError(f"{folder} is not empty")
        manifest = self.manifest(name)
        for path in manifest.files:
            data = self.read(manifest, path)
            target = folder / path
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(data)
            except OSError as error:
                if error.errno in _BAD_NAME:
                    raise Damaged(f"{path[:80]!r} cannot be a file's name here") from None
                raise

    def remove(self, name: str) -> None:
        self.backend.delete(f"manifests/{name}.json")
        for entry in self.backend.list(f"files/{name}"):
            self.backend.delete(entry.name)

    def strays(self) -> Iterator[Entry]:
        """Files of folders that have no manifest: their uploads died, or are under way."""
        files = self.backend.list("files")
        names = {f"files/{name}" for name in self.names()}
        for entry in files:
            if names.isdisjoint(map(str, PurePosixPath(entry.name).parents)):
                yield entry


def _identity(data: bytes) -> tuple[int, str]:
    return len(data), sha256(data).hexdigest()
