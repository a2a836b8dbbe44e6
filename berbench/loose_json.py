"""JSON from agents and servers, none of which can be trusted to be well formed."""

import json
import math
from collections.abc import Iterator
from typing import Any

_MAX_COUNT = 10**13
_MAX_USD = 10**7


class Json:
    """A JSON value whose parts, when absent or of another type, read as empty."""

    def __init__(self, value: Any = None) -> None:
        self.value = value

    @classmethod
    def parse(cls, data: bytes | str) -> "Json":
        try:
            return cls(json.loads(data))
        except (ValueError, RecursionError):
            return cls()

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> "Json":
        return Json(self.value.get(key) if isinstance(self.value, dict) else None)

    def __iter__(self) -> Iterator["Json"]:
        return map(Json, self.value if isinstance(self.value, list) else ())

    def items(self) -> list[tuple[str, "Json"]]:
        entries = self.value.items() if isinstance(self.value, dict) else ()
        return [(Json(key).text, Json(value)) for key, value in entries]

    @property
    def text(self) -> str:
        # JSON can spell half of a surrogate pair, which no record could be saved with.
        return self.value.encode(errors="replace").decode() if isinstance(self.value, str) else ""

    @property
    def is_count(self) -> bool:
        value = self.value
        return type(value) in (int, float) and 0 <= value < _MAX_COUNT and value == int(value)

    @property
    def count(self) -> int:
        return int(self.value) if self.is_count else 0

    @property
    def usd(self) -> float | None:
        value = self.value
        valid = type(value) in (int, float) and 0 <= value < _MAX_USD and math.isfinite(value)
        return float(value) if valid else None
