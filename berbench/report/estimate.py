"""Before spending: what a cell is likely to cost."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from berbench import stats
from berbench.plan.cells import Cell
from berbench.records.take import Take
from berbench.report.results import Prices, spend_on
from berbench.store import Store


@dataclass(frozen=True)
class Estimate:
    cost_usd: float | None
    seconds: float | None  # of the agent's steps, without building and grading


class Estimator:
    """Goes by the stored measured takes of the same config, whichever experiment made them."""

    def __init__(self, store: Store, rates: Prices) -> None:
        self._store = store
        self._rates = rates
        self._expected = cache(self._estimate)

    def expected(self, cell: Cell) -> Estimate:
        if not cell.config.paid:
            return Estimate(0.0, 0.0)
        own = self._expected(cell.solver.key, cell.exam.id)
        if own.cost_usd is not None:
            return own
        overall = self._expected(cell.solver.key, None)
        return Estimate(overall.cost_usd, overall.seconds if own.seconds is None else own.seconds)

    @cached_property
    def _takes(self) -> dict[tuple[str, str | None], list[Take]]:
        """By solver and challenge, and under None for all challenges."""
        takes: dict[tuple[str, str | None], list[Take]] = defaultdict(list)
        for key in self._store.keys():  # noqa: SIM118
            if recipe := self._store.recipe(key):
                for take in (take for take in self._store.readable_takes(key) if take.measured):
                    takes[recipe.solver.key, take.challenge].append(take)
                    takes[recipe.solver.key, None].append(take)
        return dict(takes)

    def _estimate(self, solver: str, challenge: str | None) -> Estimate:
        takes = self._takes.get((solver, challenge))
        if not takes:
            return Estimate(None, None)
        return Estimate(self._cost(takes), stats.mean([take.seconds for take in takes]))

    def _cost(self, takes: Sequence[Take]) -> float | None:
        spends = [spend_on(take, self._rates) for take in takes]
        known = [spend.cost_usd for spend in spends if spend.cost_usd is not None]
        if not known:
            return None
        # A take whose cost is partly unknown was often cut off, and is among the dearest.
        usual = stats.mean(known)
        partial = [max(usual, spend.at_least_usd) for spend in spends if spend.cost_usd is None]
        return stats.mean(known + partial)
