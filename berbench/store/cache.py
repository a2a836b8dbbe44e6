"""What a run asks of a cache, as answered for a project that has none."""

import threading
from collections.abc import Iterable, Set
from contextlib import AbstractContextManager, nullcontext
from typing import Self


class Cache:
    """Results that are shared with other machines. kinds.py explains names and subjects.

    This one holds nothing, keeps nothing, and grants every claim. `SharedCache` has storage behind
    it, where trouble is a warning, and never an exception.
    """

    shared = False
    """Whether a cache is configured."""
    read_only = False
    fetched: Set[str] = frozenset()
    """The names that this process has pulled."""
    damaged: Set[str] = frozenset()
    """The names that this process has found damaged in the cache."""
    emptiness_warning = ""
    """Set if `load` found nothing at all in the configured cache."""

    @property
    def why_no_claims(self) -> str:
        """A warning if the configured cache cannot take claims now. Otherwise it is empty."""
        return ""

    def load(self) -> Self:
        """Lists the whole cache, the first time."""
        return self

    def look(self, subject: str) -> None:
        """Lists one subject anew."""

    def names(self, subject: str) -> set[str]:
        """What the cache had of the subject when it was listed."""
        return set()

    def absent(self, subject: str) -> set[str]:
        """What the cache has and the store lacks."""
        return set()

    def pull(self, subjects: Iterable[str]) -> None:
        """Downloads what is `absent`."""

    def push(self, subjects: Iterable[str]) -> bool:
        """Uploads what the cache lacks. False if something is left that a later try could send."""
        return True

    def flush(self, subjects: Iterable[str]) -> None:
        """Pushes for the last time in a run, and warns if something is left."""

    def claimed(self, subject: str) -> AbstractContextManager[None]:
        """Keeps other machines from the subject: pulls it first, and in the end pushes it.

        The caller holds the store's lock on its key. Raises Claimed while another machine has it.
        """
        return nullcontext()

    def wait(self, subject: str, stop: threading.Event) -> None:
        """Waits until another machine's claim is released or has expired, or `stop` is set."""

    def marks(self, folder: str) -> dict[str, bytes]:
        """The marks below `folder`, by name: small notes about work that is unfinished."""
        return {}

    def mark(self, name: str, content: bytes) -> None:
        """Adds a mark, unless the name has one."""

    def unmark(self, name: str) -> None:
        """Removes a mark."""


NO_CACHE = Cache()
