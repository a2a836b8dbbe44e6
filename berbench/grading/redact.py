"""Keeps secret values out of every stored and streamed byte."""

import base64
import builtins
import json
import os
import re
from collections.abc import Iterable
from urllib.parse import quote

MARK = b"[REDACTED]"
MIN_SECRET_LENGTH = 6  # anything shorter is also an ordinary word or number


def _spellings(secret: str) -> set[bytes]:
    """The secret as it is, and in JSON, URL and base64 encoding."""
    raw = os.fsencode(secret)
    spellings = {raw, json.dumps(secret)[1:-1].encode(), quote(raw, safe="").encode()}
    # In base64, at each of its three alignments, less the ends that the neighbours change.
    for offset, skip in enumerate((0, 2, 3)):
        encoded = base64.b64encode(bytes(offset) + raw)[skip : (offset + len(raw)) * 8 // 6]
        if len(encoded) >= 12:
            spellings.add(encoded)
    return spellings


class Redactor:
    """Replaces each spelling of each secret with MARK."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._secrets = {s.strip() for s in secrets if len(s.strip()) >= MIN_SECRET_LENGTH}
        spellings = {spelling for secret in self._secrets for spelling in _spellings(secret)}
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._spellings)))

    def bytes(self, data: bytes) -> bytes:
        if any(spelling in data for spelling in self._spellings):  # far quicker than the pattern
            return self._pattern.sub(MARK, data)
        return data

    def text(self, text: str) -> str:
        if not self._spellings:
            return text
        return os.fsdecode(self.bytes(os.fsencode(text)))

    def less(self, public: builtins.bytes) -> "Redactor":
        """Returns a redactor for only those secrets that `public` does not hold."""
        return Redactor(secret for secret in self._secrets if os.fsencode(secret) not in public)

    def split(self, data: builtins.bytes) -> tuple[builtins.bytes, builtins.bytes]:
        """Returns a stream's redacted part, and an end to hold back since a secret may go on."""
        if not self._spellings:
            return data, b""
        cut = len(data)
        for start in range(max(0, cut - len(self._spellings[0]) + 1), cut):
            end = data[start:]
            if any(len(each) > len(end) and each.startswith(end) for each in self._spellings):
                cut = start
                break
        if cut < len(data):
            crossing = (m for m in self._pattern.finditer(data) if m.start() < cut < m.end())
            cut = next((match.start() for match in crossing), cut)
        return self.bytes(data[:cut]), data[cut:]
