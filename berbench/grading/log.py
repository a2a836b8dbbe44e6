"""A command's output on its way to a file: redacted, and capped by dropping its middle."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Self

from berbench.grading.redact import Redactor
from berbench.units import format_size

HEAD_BYTES = 16 * 1024**2
TAIL_BYTES = 4 * 1024**2  # where a CLI reports its usage, and a test runner its result
_MAX_LINE_BYTES = 256 * 1024


class Log:
    """`write` is a sandbox's sink. `on_line` sees each line, until the cap is reached.

    An `expendable` log is also held in `content`, and gives up its file if the disk refuses it.
    """

    def __init__(
        self,
        path: Path,
        redactor: Redactor | None = None,
        on_line: Callable[[str], None] | None = None,
        expendable: bool = False,
    ) -> None:
        self.path = path
        self.content = bytearray()
        self.dropped = 0  # bytes, from the middle
        self.lost = False  # the file is given up
        self._redactor = redactor or Redactor()
        self._on_line = on_line
        self._expendable = expendable
        self._room = HEAD_BYTES
        self._held = b""
        self._line = b""
        self._tail = bytearray()
        self._file: BinaryIO | None = None  # kept open, since a runner may write a dot at a time

    def __enter__(self) -> Self:
        self._append(b"")
        return self

    def write(self, data: bytes) -> None:
        safe, self._held = self._redactor.split(self._held + data)
        self._keep(safe)

    def _keep(self, data: bytes) -> None:
        head = data[: self._room]
        self._room -= len(head)
        if head:
            self._append(head)
        self._tail += data[len(head) :]
        if (excess := len(self._tail) - TAIL_BYTES) > 0:
            self.dropped += excess
            del self._tail[:excess]
        if self._on_line and head:
            *lines, rest = (self._line + head).split(b"\n")
            self._line = rest[:_MAX_LINE_BYTES]
            for line in lines:
                self._on_line(line.decode(errors="replace"))

    def _append(self, data: bytes) -> None:
        if self._expendable:
            self.content += data
        if self.lost:
            return
        try:
            if not self._file:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._file = self.path.open("ab")
            self._file.write(data)
            self._file.flush()
        except OSError:
            self._close()
            if not self._expendable:
                raise
            self.lost = True
            with suppress(OSError):
                self.path.unlink()

    def _close(self) -> None:
        if self._file:
            with suppress(OSError):  # only what `_append` could not flush fails here
                self._file.close()
            self._file = None

    def __exit__(self, *exception: object) -> None:
        try:
            self._finish()
        finally:
            self._close()

    def _finish(self) -> None:
        self._keep(self._redactor.bytes(self._held))
        if self._on_line and self._line:
            self._on_line(self._line.decode(errors="replace"))
        if self.dropped:
            notice = f"\n[berbench: output truncated, {format_size(self.dropped)} left out]\n"
            self._append(notice.encode())
        if self._tail:
            self._append(bytes(self._tail))
