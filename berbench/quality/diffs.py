"""A patch read as text, which needs no repository and starts no process."""

import codecs
import os
import re
from dataclasses import dataclass, field

_HUNK = re.compile(rb"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")


@dataclass
class FileDiff:
    """One file's part of a patch."""

    path: str = ""
    is_new: bool = False
    is_deleted: bool = False
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    raw: list[bytes] = field(default_factory=list)
    """Its lines in the patch, which make a patch of their own."""

    @property
    def lines(self) -> int:
        return len(self.added) + len(self.removed)

    @property
    def patch(self) -> bytes:
        return b"\n".join(self.raw) + b"\n"


def file_diffs(patch: bytes) -> list[FileDiff]:
    """Reads git's patches and plain unified ones. What is neither is passed over."""
    diffs = [FileDiff()]
    old_left = 0  # the lines that the hunk still has of each side
    new_left = 0
    in_header = False
    for line in patch.removesuffix(b"\n").split(b"\n"):
        diff = diffs[-1]
        mark = line[:1]
        if (old_left > 0 or new_left > 0) and mark in b"+- \\":
            if mark in (b"+", b"-"):
                side = diff.added if mark == b"+" else diff.removed
                side.append(line[1:].decode(errors="replace").removesuffix("\r"))
            old_left -= mark not in (b"+", b"\\")
            new_left -= mark not in (b"-", b"\\")
        elif hunk := _HUNK.match(line):
            old_left = int(hunk[1] or 1)
            new_left = int(hunk[2] or 1)
            in_header = False
        else:
            old_left = new_left = 0
            if line.startswith(b"diff --git ") or (line.startswith(b"--- ") and not in_header):
                diffs.append(FileDiff())
                in_header = True
            if in_header:
                _read_header(diffs[-1], line)
        diffs[-1].raw.append(line)
    return [diff for diff in diffs if diff.path]


def _read_header(diff: FileDiff, line: bytes) -> None:
    if line.startswith(b"diff --git "):
        names = line.removeprefix(b"diff --git ")  # one name twice, unless a later line says more
        diff.path = _name(names[len(names) // 2 + 1 :]).partition("/")[2]
    elif line.startswith((b"new file mode", b"--- /dev/null")):
        diff.is_new = True
    elif line.startswith((b"deleted file mode", b"+++ /dev/null")):
        diff.is_deleted = True
    elif line.startswith((b"--- ", b"+++ ")):
        diff.path = _name(line[4:]).partition("/")[2]
    elif line.startswith((b"rename to ", b"copy to ")):
        diff.path = _name(line.split(b" ", 2)[2])


def _name(spelled: bytes) -> str:
    name = spelled.partition(b"\t")[0].removesuffix(b"\r")
    if re.fullmatch(rb'"(?:[^"\\]|\\[abtnvfr"\\]|\\[0-3][0-7]{2})*"', name):
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return os.fsdecode(name)
