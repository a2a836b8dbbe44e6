"""`--budget`: no cell starts that is expected to cross it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean

from berbench.agents.prices import cost_of, has_price
from berbench.config.pricing import Rates
from berbench.errors import UserError
from berbench.graph.worker import Declined
from berbench.paths import user_config_dir
from berbench.plan.cells import Cell
from berbench.plan.configs import Config
from berbench.records.take import Take

_ROUNDING_USD = 1e-9  # a budget may be reached exactly


def require_prices(configs: Iterable[Config], rates: Mapping[str, Rates]) -> None:
    for step in (step for config in configs for step in config.steps if step.tool.builtin):
        if not has_price(step.recipe.model, rates):
            raise UserError(
                f"--budget needs the price of {step.recipe.model}, which is unknown.",
                f"Add it to {user_config_dir() / 'pricing.yaml'}, in USD per million tokens:\n\n"
                f"  models:\n    {step.recipe.model}: "
                "{input: 3.00, cache_read: 0.30, cache_write: 3.75, output: 15.00}",
            )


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
        self._rates, self._stored_cost, self._warn = rates, stored_cost, warn
        self._changed = threading.Condition()
        self._running: dict[Cell, float | None] = {}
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
        running = list(self._running.values())
        left = self.usd - self.spent - sum(cost or 0 for cost in running)
        if expected is None or None in running:  # a cost that nobody can tell is learnt alone
            return not running and left > _ROUNDING_USD
        return expected <= left + _ROUNDING_USD

    @contextmanager
    def permit(self, cell: Cell) -> Iterator[Callable[[Take], None]]:
        if not cell.config.paid:
            yield lambda take: None
            return
        with self._changed:
            while not self._closed and not self._fits(self._expected(cell)):
                # Going on with cheaper configs would buy results that cannot be ranked.
                self._closed = not self._running
                if self._running:
                    self._changed.wait()
            if self._closed:
                raise Declined("budget", f"The budget of ${self.usd:g} has no room for it.")
            self._running[cell] = self._expected(cell)
        try:
            yield lambda take: self._charge(cell, take)
        finally:
            with self._changed:
                del self._running[cell]
                self._changed.notify_all()

    def _charge(self, cell: Cell, take: Take) -> None:
        costs = [cost_of(step.usage, self._rates) for step in take.steps]
        with self._changed:
            self.spent += (usd := sum(cost.at_least for cost in costs))
            self._running[cell] = 0.0
            if not take.measured:
                self._wasted[cell.config] += [usd] if usd else []
                return
            self._seen[cell.config].append(usd)
            if any(cost.usd is None for cost in costs) and cell.config not in self._uncounted:
                self._uncounted.add(cell.config)
                self._warn(
                    f"{cell.config.name} did not say all that it cost: --budget misses that."
                )
