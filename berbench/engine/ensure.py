"""The one way to get a result, of any kind: find it, or else make it exactly once."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar, overload

from berbench.engine.budget import AskPrice, Budget, Quote, Reservation
from berbench.errors import Interrupted
from berbench.models.ledger import Account, Ledger
from berbench.records.base import Record
from berbench.store import Store
from berbench.store.cache import Cache
from berbench.store.kinds import Kind
from berbench.store.store import Claimed

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Wanted(Generic[R]):
    """A result that something needs."""

    kind: Kind[R]
    key: str
    label: str
    """What messages call it."""
    find: Callable[[], R | None]
    """Gives the stored record that will do, if there is one."""
    shared: str = ""
    """The content of the kind's shared file."""
    quote: AskPrice | None = None
    """For a paid kind. Without it, the price is learnt from the first that is made."""
    salvage: Callable[[Account], R] | None = None
    """Turns what a killed maker left into a record. Without it, the spend stays in the ledger."""


class Results:
    """The store, the cache and the money of one run."""

    def __init__(self, store: Store, cache: Cache, ledger: Ledger, stop: threading.Event) -> None:
        self.store = store
        self.cache = cache
        self.ledger = ledger
        self.stop = stop
        self.on_paid: Callable[[str], None] = lambda name: None  # told of each new paid result
        # Told of a key once its work has money, or waits for another run's.
        self.on_under_way: Callable[[str], None] = lambda key: None
        self._budget = Budget(ledger, stop)
        self._held: set[tuple[int, str]] = set()  # by thread and key

    @overload
    def ensure(self, wanted: Wanted[R], make: Callable[[Account], R]) -> tuple[R, bool]: ...

    @overload
    def ensure(
        self, wanted: Wanted[R], make: Callable[[Account], R | None]
    ) -> tuple[R | None, bool]: ...

    def ensure(
        self, wanted: Wanted[R], make: Callable[[Account], R | None]
    ) -> tuple[R | None, bool]:
        """Gives the record, and whether it was made just now.

        It locks, looks in the store and the cache, claims, reserves money, makes, publishes and
        pushes. `make` fills the account's folder, and notes any spend in the account. Free work
        that leaves nothing to store gives None.
        """
        if found := wanted.find():
            return found, False
        with self.holding(wanted):
            if found := wanted.find():
                return found, False
            with self._account(wanted) as account:
                record = make(account)
                if record is not None:
                    self.publish(wanted, record, account)
        return record, True

    @contextmanager
    def holding(self, wanted: Wanted[R], patient: bool = True) -> Iterator[None]:
        """Keeps other threads, processes and machines from the key, and fetches what they made.

        While another machine has it, this waits, or if it is not `patient` raises Claimed.
        """
        token = threading.get_ident(), wanted.key
        if token in self._held:
            yield
            return
        with ExitStack() as stack:
            while True:
                try:
                    stack.enter_context(self.locking(wanted))
                    stack.enter_context(self.cache.claimed(wanted.kind.subject(wanted.key)))
                    break
                except Claimed:
                    stack.close()
                    if not patient:
                        raise
                    self.wait_for_claim(wanted)
            self._held.add(token)
            stack.callback(self._held.remove, token)
            self.salvage(wanted)
            yield

    @contextmanager
    def locking(self, wanted: Wanted[R]) -> Iterator[None]:
        """Keeps this machine's other threads and processes from the key."""

        def on_wait() -> None:
            log.info("%s: waiting for another run that is working on it", wanted.label)
            self.on_under_way(wanted.key)

        with self.store.lock(wanted.key, self.stop, on_wait):
            yield

    def wait_for_claim(self, wanted: Wanted[R]) -> None:
        log.info("%s: waiting for another machine that is working on it", wanted.label)
        self.cache.wait(wanted.kind.subject(wanted.key), self.stop)
        if self.stop.is_set():
            raise Interrupted

    @contextmanager
    def reserving(self, wanted: Wanted[R]) -> Iterator[Reservation]:
        """Waits until the budget has room for the result, or raises if it never will."""
        self.store.require_room()
        quote = wanted.quote or (lambda: Quote(f"a {wanted.kind.noun}"))
        with self._budget.reserve(wanted.key, quote) as reservation:
            if self.stop.is_set():
                raise Interrupted
            self.on_under_way(wanted.key)
            yield reservation
            reservation.finished = bool(wanted.find())

    @contextmanager
    def _account(self, wanted: Wanted[R]) -> Iterator[Account]:
        if not wanted.kind.paid:
            with self.store.staging() as folder:
                yield Account(self.ledger, wanted.key, folder.name)
            return
        with (
            self.reserving(wanted),
            self.store.staging_paid_work() as folder,
            closing(self.ledger.open(wanted.key, folder.name)) as account,
        ):
            yield account

    def publish(self, wanted: Wanted[R], record: R, account: Account) -> None:
        """Stores the account's folder as a result, which from then on holds its spend."""
        kind = wanted.kind
        if kind.shared_file:
            (account.folder / kind.shared_file).write_text(wanted.shared, encoding="utf-8")
        self.store.add(kind, wanted.key, record, account.folder)
        account.remove()
        if kind.paid:  # at once, since this machine may not outlive what comes next
            self.on_paid(kind.name(wanted.key, kind.id_of(record)))
            self.cache.push([kind.subject(wanted.key)])

    def salvage(self, wanted: Wanted[R]) -> None:
        """Closes the key's accounts. Their makers are dead, since the caller holds the key."""
        for account in self.ledger.unfinished([wanted.key]):
            self.close(wanted, account)

    def close(self, wanted: Wanted[R], account: Account) -> None:
        """Makes sure that a stored result holds the spend of work that has ended."""
        if wanted.kind.name(wanted.key, account.id) in self.store.names(wanted.kind, wanted.key):
            account.remove()
        elif wanted.salvage:
            account.folder.mkdir(parents=True, exist_ok=True)
            self.publish(wanted, wanted.salvage(account), account)
