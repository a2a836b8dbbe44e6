"""File trees and the patches between them, in a private repository with no work tree.

An agent's files are only ever objects here. They are never written to a path on the host, so
none of their links is followed and none of their attributes, filters or hooks takes effect.
"""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from berbench.errors import BerbenchError
from berbench.git import Git, GitError
from berbench.sandbox.protocol import File, FileKind

Edits = Mapping[str, File | None]
"""What each path is to become: None where it goes."""

_MODES: dict[FileKind, str] = {"file": "100644", "executable": "100755", "symlink": "120000"}
_KINDS = {mode: kind for kind, mode in _MODES.items()}
# These trees are checked out only on Linux, where a name such as `git~1` is just a name.
_SETTINGS = {"core.protectNTFS": "false", "core.protectHFS": "false", "fastimport.unpackLimit": "0"}
_SETTINGS["core.fsync"] = "none"  # the repository is thrown away
_ENV = {"GIT_CONFIG_COUNT": str(len(_SETTINGS))} | {
    f"GIT_CONFIG_{part}_{number}": text
    for number, setting in enumerate(_SETTINGS.items())
    for part, text in zip(("KEY", "VALUE"), setting, strict=True)
}


class PatchError(BerbenchError):
    """A patch does not apply."""


Blob = tuple[FileKind, str]
"""A file in a tree: its kind, and git's id of its content."""


def blob_of(file: File) -> Blob:
    return file.kind, git_id(file.content)


def git_id(content: bytes) -> str:
    hasher = hashlib.sha1(b"blob %d\0" % len(content), usedforsecurity=False)
    hasher.update(content)
    return hasher.hexdigest()


def _quoted(path: str) -> bytes:
    return b'"%s"' % re.sub(rb'[^ -~]|["\\]', lambda m: b"\\%03o" % m[0][0], os.fsencode(path))


class Trees:
    """Trees are named by their git ids."""

    def __init__(self, git: Git) -> None:
        self.git = git

    def _run(self, *args: str, stdin: bytes = b"", **env: str) -> bytes:
        return self.git.run(*args, stdin=stdin, env=_ENV | env)

    def blobs(self, tree: str) -> dict[str, Blob]:
        """Lists a tree's files, by path."""
        found = {}
        for entry in _fields(self._run("ls-tree", "-rz", tree)):
            description, _, path = entry.partition(b"\t")
            mode, _, id = description.decode().split()
            found[os.fsdecode(path)] = (_KINDS[mode], id)
        return found

    def changes(self, old: str, new: str) -> dict[str, Blob | None]:
        """What each path that differs is in `new`: None where it is gone."""
        if old == new:
            return {}
        fields = _fields(self._run("diff-tree", "-r", "-z", "--no-renames", old, new))
        found: dict[str, Blob | None] = {}
        for description, path in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, blob, _ = description.decode().split()
            found[os.fsdecode(path)] = (_KINDS[mode], blob) if mode in _KINDS else None
        return found

    def edits(self, old: str, new: str) -> Edits:
        """The files to write and to remove, to turn `old` into `new`."""
        changes = self.changes(old, new)
        files = self.files({path: blob for path, blob in changes.items() if blob})
        return dict.fromkeys(changes) | {file.path: file for file in files}

    def files(self, blobs: dict[str, Blob]) -> list[File]:
        """Reads the blobs' contents."""
        if not blobs:
            return []
        wanted = "".join(f"{id}\n" for _, id in blobs.values())
        output = self._run("cat-file", "--batch", stdin=wanted.encode())
        files = []
        at = 0
        for path, (kind, _) in blobs.items():
            start = output.index(b"\n", at) + 1
            at = start + int(output[at:start].split()[2]) + 1
            files.append(File(path, output[start : at - 1], kind))
        return files

    def paths(self, patch: bytes) -> set[str]:
        """The paths that a patch leaves changed or new."""
        if not patch:
            return set()
        listing = self._run("apply", "--numstat", "-z", stdin=patch)
        return {os.fsdecode(entry.split(b"\t", 2)[-1]) for entry in _fields(listing)}

    def edited(self, tree: str, files: Iterable[File] = (), remove: Sequence[str] = ()) -> str:
        """Returns `tree` with these edits. A file replaces whatever is in its way."""
        edits = [b"D %s\n" % _quoted(path) for path in remove]
        for file in files:
            mode = _MODES[file.kind].encode()
            edits.append(b"M %s inline %s\n" % (mode, _quoted(file.path)))
            edits += [b"data %d\n" % len(file.content), file.content, b"\n"]
        if not edits:
            return tree
        start = b'commit refs/heads/edit\ncommitter - <> 0 +0000\ndata 0\nM 040000 %s ""\n'
        end = b'ls ""\n\nreset refs/heads/edit\n\n'
        script = b"".join([start % tree.encode(), *edits, end])
        return self._run("fast-import", "--quiet", stdin=script).split()[2].decode()

    def diff(self, old: str, new: str) -> bytes:
        """Returns the patch that turns `old` into `new`."""
        if old == new:
            return b""
        options = ("-r", "-p", "--binary", "--full-index", "--no-renames")
        return self._run("diff-tree", *options, old, new)

    def apply(self, tree: str, patch: bytes) -> str:
        """Returns the patched tree, or raises PatchError unless every hunk applies exactly."""
        if not patch:
            return tree
        with tempfile.TemporaryDirectory(dir=self.git.path) as folder:
            index = str(Path(folder, "index"))
            self._run("read-tree", tree, GIT_INDEX_FILE=index)
            try:
                self._run("apply", "--cached", stdin=patch, GIT_INDEX_FILE=index)
            except GitError as error:
                raise PatchError(error.message) from None
            return self._run("write-tree", GIT_INDEX_FILE=index).decode().strip()


def _fields(output: bytes) -> list[bytes]:
    return output.split(b"\0")[:-1]
