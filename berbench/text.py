"""Text on its way to a person."""

import re
from collections.abc import Sequence

# Control characters drive terminals, bidirectional marks reorder what is shown, and lone
# surrogates (file names that are not UTF-8) cannot be encoded.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

_TAIL_BYTES = 16384


def printable(text: str) -> str:
    """`text` with everything that a terminal would obey spelled out. Keeps tabs and newlines."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(names: Sequence[str], most: int = 3) -> str:
    """Names the first few, and counts the rest."""
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most} more"
    return text


def keep_tail(tail: bytearray, more: bytes, size: int = _TAIL_BYTES) -> None:
    """Adds a piece of output, and keeps the end: by default, as much as `last_lines` reads."""
    tail += more
    del tail[:-size]


def last_lines(output: bytes, count: int = 20) -> str:
    lines = output[-_TAIL_BYTES:].decode(errors="replace").rstrip().splitlines()
    return "\n".join(line[:400] for line in lines[-count:])
