"""Decides whether paid work may start. Once it has, the ledger stops it at the cap."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from berbench.errors import BerbenchError, Interrupted
from berbench.models.ledger import ROUNDING_USD, Ledger, Total

_HIGH_QUANTILE = 0.9  # work that the cap cuts off is wasted, so plan for a dear piece
_CUT_OFF_FACTOR = 2  # on average, a cut falls in the middle


@dataclass(frozen=True)
class Quote:
    """What is known of the price of some work before this run."""

    group: str
    """Work that costs about the same, such as one config's cells. Messages name it."""
    costs: Sequence[float] = ()
    """Of pieces of that group which were finished."""
    lower_bounds: Sequence[float] = ()
    """Of pieces that were cut off."""
    more_than_usd: float = 0.0
    """What this very piece had spent when it was cut off."""
    paid_usd: float = 0.0
    """The part of this piece that is finished, and will not be paid again."""


AskPrice = Callable[[], Quote | None]
"""Gives None for work that needs no money held. It raises if the work may not start."""


@dataclass(eq=False)
class Reservation:
    """The money that is held for one piece of work while it runs."""

    key: str
    group: str
    usd: float | None  # None while nothing like it has finished
    earlier_accounts: int  # the key's, in this run
    finished: bool = False  # set by whoever did the work, if it gave a result


class Budget:
    """Holds money back for running work, so that only what can finish is started."""

    def __init__(self, ledger: Ledger, stop: threading.Event) -> None:
        self._ledger = ledger
        self._stop = stop
        self._changed = threading.Condition()
        self._running: set[Reservation] = set()
        self._costs: dict[str, list[float]] = defaultdict(list)  # this run's, by group
        self._lower_bounds: dict[str, list[float]] = defaultdict(list)
        self._assumed_usd = 0.0  # for agents that did not report their cost
        self._refusal = ""

    @contextmanager
    def reserve(self, key: str, ask: AskPrice) -> Iterator[Reservation]:
        """Waits until the work fits. If it never will, the error's cause is `declined`."""
        quote = None if self._ledger.budget_usd is None else ask()
        if not quote:
            yield Reservation(key, group="", usd=None, earlier_accounts=0)
            return
        with self._changed:
            while not (reservation := self._try(key, quote)):
                self._changed.wait(1)
                quote = ask() or quote
            self._running.add(reservation)
        try:
            yield reservation
        finally:
            with self._changed:
                self._running.remove(reservation)
                self._learn(reservation)
                self._changed.notify_all()

    def _try(self, key: str, quote: Quote) -> Reservation | None:
        """A reservation, or None while running work may still make room for one."""
        if self._stop.is_set():
            raise Interrupted
        if self._refusal:
            raise BerbenchError(self._refusal, cause="declined")
        known = len(quote.costs) + len(self._costs[quote.group])
        if self._running and not self._may_join(quote.group, known):
            return None
        usual = self._usual_usd(quote)
        floor = quote.more_than_usd
        if not known:
            floor = max(floor, usual)
        # Work that was cut off needs an unknown amount more. Alone, it may try with what is left.
        held = max(self._usual_usd(quote, _CUT_OFF_FACTOR), _CUT_OFF_FACTOR * floor)
        needed = held if self._running else usual
        left = self._left_usd()
        if left > floor + ROUNDING_USD and left >= needed - ROUNDING_USD:
            accounts = len(self._ledger.accounts(key))
            usd = held if known else None
            return Reservation(key, quote.group, usd, earlier_accounts=accounts)
        if self._running:
            return None
        # Going on with cheaper configs would buy results that cannot be ranked.
        self._refusal = self._why_not(quote.group, left=left, usual=usual, floor=floor)
        raise BerbenchError(self._refusal, cause="declined")

    def _may_join(self, group: str, known: int) -> bool:
        """Whether it may run beside other work. Each known cost lets one more of a group run."""
        if not known or any(each.usd is None for each in self._running):
            return False
        return sum(each.group == group for each in self._running) < known

    def _usual_usd(self, quote: Quote, cut_off_factor: float = 1) -> float:
        """Gives a high price for the piece. Neither a cheaper past nor a lower bound lowers it."""
        costs = self._costs[quote.group]
        past_bounds = [usd * cut_off_factor for usd in quote.lower_bounds]
        bounds = [usd * cut_off_factor for usd in self._lower_bounds[quote.group]]
        samples = (quote.costs, [*quote.costs, *past_bounds], costs, [*costs, *bounds])
        return max(0.0, max(map(_high, samples)) - quote.paid_usd)

    def _left_usd(self) -> float:
        to_come = sum(max(0, (each.usd or 0) - self._spent(each).usd) for each in self._running)
        charged = self._ledger.charged_usd + self._assumed_usd
        return (self._ledger.budget_usd or 0) - charged - to_come

    def _spent(self, reservation: Reservation) -> Total:
        accounts = self._ledger.accounts(reservation.key)[reservation.earlier_accounts :]
        return sum((account.known for account in accounts), Total())

    def _learn(self, reservation: Reservation) -> None:
        spent = self._spent(reservation)
        if spent.unknown_steps and reservation.usd is None:
            self._refusal = (
                f"The cost of {reservation.group} is unknown, so a budget cannot be kept. "
                "A script sets `gateway`, or writes its cost to $BERBENCH_USAGE."
            )
        elif spent.unknown_steps:
            self._assumed_usd += max(0, (reservation.usd or 0) - spent.usd)
        if reservation.finished and not spent.unknown_steps:
            self._costs[reservation.group].append(spent.usd)
        elif spent.usd:
            self._lower_bounds[reservation.group].append(spent.usd)

    def _why_not(self, group: str, *, left: float, usual: float, floor: float) -> str:
        has = f"The budget of ${self._ledger.budget_usd:g} has {_dollars(max(0, left))} left"
        if floor and floor >= usual:
            needs = f"more than {_dollars(floor)}, which it had spent when it was cut off"
            return f"{has}, and {group} needs {needs}."
        if usual:
            return f"{has}, and {group} may need {_dollars(usual)} at a time."
        return f"{has}."


def _high(costs: Sequence[float]) -> float:
    if not costs:
        return 0.0
    return sorted(costs)[math.ceil(_HIGH_QUANTILE * len(costs)) - 1]


def _dollars(usd: float) -> str:
    return f"${usd:.4f}" if 0 < usd < 0.01 else f"${usd:,.2f}"
