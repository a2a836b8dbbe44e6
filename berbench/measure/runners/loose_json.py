"""Reports made of JSON, read without trusting their shape."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any


def events(report: bytes) -> Iterator[dict[str, Any]]:
    """One object a line. Any other line is a build's output, or the cut-off end of a crash."""
    for line in report.split(b"\n"):
        if line.startswith(b"{"):
            with suppress(ValueError):
                yield json.loads(line.decode(errors="replace"))


def text(event: dict[str, Any], name: str) -> str:
    value = event.get(name)
    return value if isinstance(value, str) else ""


def objects(parent: object, name: str) -> list[dict[str, Any]]:
    value = parent.get(name) if isinstance(parent, dict) else None
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
