"""Durations and sizes, as users write them."""

import os
import re

from berbench.errors import UserError

_NUMBER = r"([0-9]{1,12}(?:\.[0-9]{1,9})?)"
_DURATION = re.compile(rf"(?:{_NUMBER} ?h)? ?(?:{_NUMBER} ?m)? ?(?:{_NUMBER} ?s)?")
_SIZE = re.compile(rf"{_NUMBER} ?(?:([kmgt])(?:i?b|i)?|b)")
_UNIT_BYTES = {None: 1, "k": 1024, "m": 1024**2, "g": 1024**3, "t": 1024**4}


def parse_duration(text: str) -> float:
    """Gives the seconds. A bare number is refused: it could mean seconds or minutes."""
    match = _DURATION.fullmatch(text.strip().lower())
    parts = match.groups("0") if match else ("0", "0", "0")
    seconds = sum(float(part) * unit for part, unit in zip(parts, (3600, 60, 1), strict=True))
    if round(seconds, 3) <= 0:
        raise ValueError(f"'{text}' is not a duration; write it as 90s, 20m or 1h30m")
    return round(seconds, 3)


def seconds_from(variable: str, default: float) -> float:
    """Reads a duration from an environment variable."""
    text = os.environ.get(variable)
    if not text:
        return default
    try:
        return parse_duration(text)
    except ValueError as error:
        raise UserError(f"{variable}: {error}.") from None


def parse_size(text: str) -> int:
    """Gives the bytes. As in Docker, every unit is a power of 1024."""
    match = _SIZE.fullmatch(text.strip().lower())
    size = int(float(match[1]) * _UNIT_BYTES[match[2]]) if match else 0
    if size <= 0:
        raise ValueError(f"'{text}' is not a size; write it as 512MiB, 4GiB or 4g")
    return size


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = {"h": hours, "m": minutes, "s": rest}
    return "".join(f"{amount}{unit}" for unit, amount in parts.items() if amount)


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{round(size, 1):g}{unit}"
        size /= 1024
    return f"{round(size, 1):g}GiB"
