"""What a run asks of a cache, and the cache of a project that has none."""

import threading
from collections.abc import Iterable, Set
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, Self


class Cache(Protocol):
    """Results that are shared with other machines. kinds.py explains names and subjects.

    Trouble with the storage is a warning, and never an exception.
    """

    @property
    def shared(self) -> bool:
        """False if no cache is configured."""

    @property
    def read_only(self) -> bool: ...

    @property
    def fetched(self) -> Set[str]:
        """The names that this process has pulled."""

    @property
    def damaged(self) -> Set[str]:
        """The names that this process has found damaged in the cache."""

    @property
    def why_no_claims(self) -> str:
        """A warning if the configured cache cannot take claims now. Otherwise it is empty."""

    @property
    def emptiness_warning(self) -> str:
        """A warning if `load` found nothing at all in the configured cache. Otherwise empty."""

    def load(self) -> Self:
        """Lists the whole cache, the first time."""

    def look(self, subject: str) -> None:
        """Lists one subject anew."""

    def names(self, subject: str) -> set[str]:
        """What the cache had of the subject when it was listed."""

    def absent(self, subject: str) -> set[str]:
        """What the cache has and the store lacks."""

    def pull(self, subjects: Iterable[str]) -> None:
        """Downloads what is `absent`."""

    def push(self, subjects: Iterable[str]) -> bool:
        """Uploads what the cache lacks. False if something is left that a later try could send."""

    def flush(self, subjects: Iterable[str]) -> None:
        """Pushes for the last time in a run, and warns if something is left."""

    def claimed(self, subject: str) -> AbstractContextManager[None]:
        """Keeps other machines from the subject: pulls it first, and in the end pushes it.

        The caller holds the store's lock on its key. Raises Claimed while another machine has it.
        """

    def wait(self, subject: str, stop: threading.Event) -> None:
        """Waits until another machine's claim is released or has expired, or `stop` is set."""

    def marks(self, folder: str) -> dict[str, bytes]:
        """The marks below `folder`, by name: small notes about work that is unfinished."""

    def mark(self, name: str, content: bytes) -> None: ...

    def unmark(self, name: str) -> None: ...


class NoCache:
    """A cache that holds nothing, keeps nothing, and grants every claim."""

    shared = False
    read_only = False
    fetched: Set[str] = frozenset()
    damaged: Set[str] = frozenset()
    why_no_claims = ""
    emptiness_warning = ""

    def load(self) -> Self:
        return self

    def look(self, subject: str) -> None:
        pass

    def names(self, subject: str) -> set[str]:
        return set()

    def absent(self, subject: str) -> set[str]:
        return set()

    def pull(self, subjects: Iterable[str]) -> None:
        pass

    def push(self, subjects: Iterable[str]) -> bool:
        return True

    def flush(self, subjects: Iterable[str]) -> None:
        pass

    def claimed(self, subject: str) -> AbstractContextManager[None]:
        return nullcontext()

    def wait(self, subject: str, stop: threading.Event) -> None:
        pass

    def marks(self, folder: str) -> dict[str, bytes]:
        return {}

    def mark(self, name: str, content: bytes) -> None:
        pass

    def unmark(self, name: str) -> None:
        pass


NO_CACHE: Cache = NoCache()
