"""`--budget`: no cell starts that is expected to cross it, and the gateway stops at it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean

from berbench.config.pricing import Rates
from berbench.graph.worker import Account, Declined
from berbench.models.prices import cost_of, require_price
from berbench.plan.cells import Cell
from berbench.plan.configs import Config
from berbench.records.take import Take

_ROUNDING_USD = 1e-9  # a budget may be reached exactly


def require_prices(configs: Iterable[Config], rates: Mapping[str, Rates]) -> None:
    """A script that reports its own cost needs none."""
    for step in (step for config in configs for step in config.steps):
        if step.tool.builtin or (
            step.recipe.model and (step.tool.file.gateway or step.model.endpoint)
        ):
            require_price(step.recipe.model, rates, "--budget")


@dataclass(eq=False)
class _Share:
    """One running take's share. The gateway tells it of each request as it ends."""

    budget: "Budget"
    config: Config
    expected: float | None
    spent: float = 0.0

    def has_spent(self, usd: float) -> None:
        with self.budget.changed:
            self.budget.spent += usd - self.spent
            self.spent = usd

    def charge(self, take: Take) -> None:
        self.expected = 0.0
        self.has_spent(self.budget.learn(self.config, take))


class Budget:
    """Counts this run's takes, errors included. Its `permit` is the worker's Permit."""

    def __init__(
        self,
        usd: float,
        rates: Mapping[str, Rates],
        stored_cost: Callable[[Cell], float | None],
        warn: Callable[[str], None],
    ) -> None:
        self.usd, self.spent = usd, 0.0
        self.changed = threading.Condition()
        self._rates, self._stored_cost, self._warn = rates, stored_cost, warn
        self._running: set[_Share] = set()
        self._seen: dict[Config, list[float]] = defaultdict(list)
        self._wasted: dict[Config, list[float]] = defaultdict(list)
        self._uncounted: set[Config] = set()
        self._closed = False

    def _expected(self, cell: Cell) -> float | None:
        """What this run has seen of the config outweighs a cheaper past."""
        seen = self._seen[cell.config] or self._wasted[cell.config]
        known = [self._stored_cost(cell), fmean(seen) if seen else None]
        return max((cost for cost in known if cost is not None), default=None)

    def _fits(self, expected: float | None) -> bool:
        to_come = sum(max(0, (each.expected or 0) - each.spent) for each in self._running)
        left = self.usd - self.spent - to_come
        if expected is None or any(each.expected is None for each in self._running):
            return not self._running and left > _ROUNDING_USD  # an unknown cost is learnt alone
        return expected <= left + _ROUNDING_USD

    @contextmanager
    def permit(self, cell: Cell) -> Iterator[Account]:
        if not cell.config.paid:
            yield Account()
            return
        with self.changed:
            while not self._closed and not self._fits(self._expected(cell)):
                # Going on with cheaper configs would buy results that cannot be ranked.
                self._closed = not self._running
                if self._running:
                    self.changed.wait()
            if self._closed:
                raise Declined("budget", f"The budget of ${self.usd:g} has no room for it.")
            self._running.add(share := _Share(self, cell.config, self._expected(cell)))
        try:
            yield Account(share.charge, share.has_spent, self.usd)
        finally:
            with self.changed:
                self._running.remove(share)
                self.changed.notify_all()

    def learn(self, config: Config, take: Take) -> float:
        """Returns as much of the take's cost as is known."""
        costs = [cost_of(step.usage, self._rates) for step in take.steps if not step.paid_by]
        usd = sum(cost.at_least for cost in costs)
        with self.changed:
            if not take.measured:
                self._wasted[config] += [usd] if usd else []
                return usd
            self._seen[config].append(usd)
            if any(cost.usd is None for cost in costs) and config not in self._uncounted:
                self._uncounted.add(config)
                self._warn(f"{config.name} did not say all that it cost: --budget misses that.")
        return usd
