"""The one record of spend. The budget, `max_cost`, progress and reports all read it.

Each piece of paid work has an account: a file that gains a line before each request is sent, and
another when it ends. The account goes once a stored result holds its sum. So the files that
remain are of work that is running, or that was killed.
"""

import io
import os
import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from berbench.config.pricing import Rates
from berbench.errors import BerbenchError, UserError
from berbench.models.prices import cost_of, require_price, usage_of
from berbench.records.ledger import Entry
from berbench.records.take import ModelRequest
from berbench.records.usage import Usage
from berbench.store import disk
from berbench.store.layout import Layout
from berbench.text import plural

ROUNDING_USD = 1e-9  # a cap may be reached exactly


@dataclass(frozen=True)
class Total:
    """An amount that was spent. While anything is unknown, `usd` is a lower bound."""

    usd: float = 0.0
    unknown_requests: int = 0
    """Requests that were sent, and did not say all that they cost."""
    unknown_steps: int = 0
    """Agents outside the gateway that did not report their cost."""

    @property
    def exact(self) -> bool:
        return not (self.unknown_requests or self.unknown_steps)

    def __add__(self, other: "Total") -> "Total":
        return Total(
            round(self.usd + other.usd, 10),
            self.unknown_requests + other.unknown_requests,
            self.unknown_steps + other.unknown_steps,
        )

    def __sub__(self, other: "Total") -> "Total":
        return self + Total(-other.usd, -other.unknown_requests, -other.unknown_steps)

    @property
    def missing(self) -> str:
        """What a lower bound leaves out, such as "the cost of 2 requests is unknown"."""
        counts = {"request": self.unknown_requests, "agent step": self.unknown_steps}
        parts = [plural(count, noun) for noun, count in counts.items() if count]
        if not parts:
            return ""
        return f"the cost of {' and '.join(parts)} is unknown"

    def __str__(self) -> str:
        amount = f"${self.usd:.4f}" if 0 < self.usd < 0.005 else f"${self.usd:,.2f}"
        return amount if self.exact else f"at least {amount}"


class Account:
    """What one piece of paid work spends. Its methods may be called from any thread."""

    def __init__(self, ledger: "Ledger", key: str, id: str) -> None:
        self.key = key
        self.id = id  # of the result, too
        self.max_cost_usd: float | None = None
        self._ledger = ledger
        self._lock = threading.RLock()
        self._file: io.FileIO | None = None
        self._in_flight: dict[int, int] = {}  # each of these is by step
        self._requests: dict[int, list[ModelRequest]] = {}
        self._used: dict[int, Usage] = {}
        self._totals: dict[int, Total] = {}

    @property
    def path(self) -> Path:
        return self._ledger.paths.account(self.key, self.id)

    @property
    def folder(self) -> Path:
        """Where the work's files are until they are published. It outlives a kill."""
        return self._ledger.paths.staging / self.id

    # What paid work tells it

    def send(self, model: str, step: int = 0) -> None:
        """Notes a request before it is sent, or raises a BerbenchError with one of these causes:

        - `max_cost`: the work has spent what its config allows, which is part of the measurement;
        - `budget`: the run has spent its budget, so whatever this cuts off has measured nothing;
        - `no_price`: a cap cannot be kept, since the model has no price.
        """
        if self.max_cost_usd is not None and self.known.usd >= self.max_cost_usd - ROUNDING_USD:
            raise BerbenchError("max_cost is reached", cause="max_cost")
        if self._ledger.is_spent():
            raise BerbenchError("the run's budget is reached", cause="budget")
        if self.max_cost_usd is not None or self._ledger.budget_usd is not None:
            cap = "--budget" if self.max_cost_usd is None else "max_cost"
            try:
                require_price(model, self._ledger.rates, cap)
            except UserError as error:
                raise BerbenchError(error.message, error.hint, cause="no_price") from None
        self.add(Entry(event="sent", step=step))

    def ended(self, request: ModelRequest, step: int = 0) -> None:
        """Notes how a request ended. Each `send` that did not raise has exactly one."""
        self.add(Entry(event="ended", step=step, request=request))

    def used(self, usage: Usage, step: int = 0) -> None:
        """Notes a step's whole usage. Outside the gateway, it starts with `Usage()`: unknown."""
        self.add(Entry(event="used", step=step, usage=usage))

    def saved(self) -> None:
        """Notes that `folder` now holds a finished step, which must not be paid for again."""
        self.add(Entry(event="saved"))

    def begin_copy(self) -> None:
        """Starts the file anew, as the copy of an account that another machine keeps.

        If this process dies, the original goes on. So the file shows one request too many as out.
        """
        self.remove()
        self._append(Entry(event="sent"))

    def add(self, entry: Entry) -> None:
        """Adds an entry to the file and to the sums, and tells the ledger."""
        with self._lock:
            before = self.known
            self._append(entry)
            self.count(entry)
            self._ledger.changed(self, self.known - before)
        self._ledger.on_entry(self, entry)

    def _append(self, entry: Entry) -> None:
        # The line break comes first, so that a line which a full disk cut short spoils no other.
        line = f"\n{entry.model_dump_json(exclude_defaults=True)}".encode()
        must_last = entry.event in ("used", "saved")
        with suppress(OSError):  # the sum is still in memory, and goes into the result
            if not self._file:
                self.path.parent.mkdir(exist_ok=True)
                self._file = io.FileIO(self.path, "a")
            self._file.write(line)
            if must_last:
                os.fsync(self._file.fileno())
        if must_last:
            self.close()

    def close(self) -> None:
        """Closes the file. It stays open between a step's requests, since each system call costs
        a request its turn among the threads."""
        with self._lock, suppress(OSError):
            file, self._file = self._file, None
            if file:
                file.close()

    def count(self, entry: Entry) -> None:
        """Adds an entry to the sums, and not to the file."""
        step = entry.step
        if entry.event == "sent":
            self._in_flight[step] = self._in_flight.get(step, 0) + 1
        elif entry.request:
            self._in_flight[step] = max(0, self._in_flight.get(step, 0) - 1)
            self._requests.setdefault(step, []).append(entry.request)
            cost = cost_of(usage_of([entry.request]), self._ledger.rates)
            added = Total(cost.at_least, unknown_requests=int(cost.usd is None))
            self._totals[step] = self._totals.get(step, Total()) + added
            self._ledger.dearest_request_usd = max(self._ledger.dearest_request_usd, added.usd)
        elif entry.usage:
            self._used[step] = entry.usage
            self._totals[step] = self._total_of(step, entry.usage)

    def _total_of(self, step: int, usage: Usage) -> Total:
        cost = cost_of(usage, self._ledger.rates)
        if cost.usd is not None:
            return Total(cost.usd)
        metered = self._totals.get(step, Total()).unknown_requests
        if metered or cost.at_least:
            return Total(cost.at_least, unknown_requests=max(1, metered, usage.unknown_requests))
        return Total(unknown_steps=1)

    # What it says

    @property
    def steps(self) -> list[int]:
        """The steps that it has an entry for, in order."""
        with self._lock:
            return sorted({*self._in_flight, *self._totals})

    def requests(self, step: int = 0) -> list[ModelRequest]:
        """Lists a step's requests, in the order in which they ended."""
        with self._lock:
            return list(self._requests.get(step, ()))

    def usage(self, step: int = 0) -> Usage:
        """Returns a step's usage, to store. It is a lower bound while a request is out."""
        with self._lock:
            if step in self._used:
                return self._used[step]
            usage = usage_of(self.requests(step))
            out = self._in_flight.get(step)
            if not out:
                return usage
            counts = {
                "requests": usage.requests + out,
                "unknown_requests": usage.unknown_requests + out,
            }
            return usage.model_copy(update={"complete": False, **counts})

    @property
    def known(self) -> Total:
        """The spend so far, without the requests that are out."""
        with self._lock:
            return sum(self._totals.values(), Total())

    @property
    def total(self) -> Total:
        """The spend, if the work were to end now."""
        with self._lock:
            return self.known + Total(unknown_requests=sum(self._in_flight.values()))

    def remove(self) -> None:
        """Deletes the file, once a stored result holds the sum."""
        self.close()
        with suppress(OSError):
            self.path.unlink()


class Ledger:
    """The accounts of one run, and the way to those that other runs left in the store."""

    def __init__(
        self, paths: Layout, rates: Mapping[str, Rates], budget_usd: float | None = None
    ) -> None:
        self.paths = paths
        self.rates = rates
        self.budget_usd = budget_usd
        self.dearest_request_usd = 0.0
        self.on_entry: Callable[[Account, Entry], None] = lambda account, entry: None
        # On a cluster, other workers spend from the same budget.
        self.charged_elsewhere: Callable[[], float] = lambda: 0.0
        self._accounts: dict[str, list[Account]] = {}  # by key
        self._known = Total()
        self._lock = threading.Lock()

    def open(self, key: str, id: str) -> Account:
        """Opens a new account of this run."""
        account = Account(self, key, id)
        self._accounts.setdefault(key, []).append(account)
        return account

    def accounts(self, key: str) -> list[Account]:
        """Lists this run's accounts for the key, oldest first."""
        return list(self._accounts.get(key, ()))

    def _all(self) -> list[Account]:
        return [account for accounts in list(self._accounts.values()) for account in accounts]

    @property
    def known(self) -> Total:
        """What this run has spent, without the requests that are out."""
        return self._known

    def changed(self, account: Account, difference: Total) -> None:
        """Keeps `known` up to date, so that no request has to add up all of the accounts."""
        with self._lock:
            if account in self.accounts(account.key):
                self._known += difference

    @property
    def total(self) -> Total:
        """What this run has spent."""
        return sum((account.total for account in self._all()), Total())

    @property
    def charged_usd(self) -> float:
        """What counts against the budget. A request that broke off counts as the dearest one."""
        known = self.known
        return known.usd + known.unknown_requests * self.dearest_request_usd

    def is_spent(self) -> bool:
        if self.budget_usd is None:
            return False
        return self.charged_usd + self.charged_elsewhere() >= self.budget_usd - ROUNDING_USD

    def unfinished(self, keys: Collection[str]) -> list[Account]:
        """The accounts of these keys that are in the store's ledger, oldest first."""
        accounts = []
        for name in disk.names_in(self.paths.ledger):
            key, _, id = name.removesuffix(".jsonl").partition("-")
            if key in keys:
                accounts.append(self._read(key, id))
        return accounts

    def _read(self, key: str, id: str) -> Account:
        account = Account(self, key, id)
        with suppress(FileNotFoundError):  # its work has just ended
            for line in account.path.read_bytes().split(b"\n"):
                with suppress(ValueError):  # cut short: its request stays unknown
                    account.count(Entry.model_validate_json(line))
        return account
