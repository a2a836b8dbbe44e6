"""What a backend offers. tests/cache/test_contract.py holds each to it."""

from dataclasses import dataclass
from typing import Protocol


class CacheError(Exception):
    pass


class BadUrl(CacheError):
    pass


class Unavailable(CacheError):
    """The storage is down, too slow, or full. It says nothing about what is stored."""


class Denied(Unavailable):
    pass


class Damaged(CacheError):
    """What is stored is not what it should be."""


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    size: int
    modified: float  # seconds since 1970, by the storage's clock


class Backend(Protocol):
    """Objects by name, such as `a/b/c`. Any method may raise Unavailable, on any thread."""

    def list(self, folder: str) -> list[Entry]:
        """Every object below `folder/`, with all that was created or deleted before the call."""

    def read(self, name: str, limit: int) -> bytes | None:
        """None if it is absent. Raises Damaged, having read little more, past `limit` bytes."""

    def create(self, name: str, data: bytes) -> bool:
        """Whole or not at all. False if the name is taken: of rivals, exactly one gets True."""

    def delete(self, name: str) -> None:
        """An absent object is no error."""
