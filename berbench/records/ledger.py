"""The ledger's lines: what paid work has spent, written down as it happens."""

from typing import Literal

from berbench.records.base import Record
from berbench.records.take import ModelRequest
from berbench.records.usage import Usage


class Entry(Record):
    """One line of ledger/<key>-<id>.jsonl."""

    event: Literal["sent", "ended", "used", "saved"]
    """A request is about to be `sent`, or has `ended`. A step has `used` this much in all.
    Or the work's folder has been `saved`, and holds a finished step to go on from."""
    step: int = 0
    request: ModelRequest | None = None
    """With `ended`."""
    usage: Usage | None = None
    """With `used`. It replaces the step's requests, and any earlier `used`."""
