"""What a budget needs to know of cells before they start: their prices, and their past costs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property

from berbench.config.pricing import Rates
from berbench.engine.budget import Quote
from berbench.jobs.solve import Job
from berbench.models.prices import cost_of, require_price
from berbench.plan.configs import Config
from berbench.records.take import StepResult, Take
from berbench.store import Store


def require_prices(configs: Iterable[Config], rates: Mapping[str, Rates]) -> None:
    """Raises UserError for a metered model with no price. A script may report its own cost."""
    for config in configs:
        for step in config.steps:
            metered = step.recipe.model and (step.tool.file.gateway or step.model.endpoint)
            if step.tool.builtin or metered:
                require_price(step.recipe.model, rates, "--budget")


class Quotes:
    """Goes by the stored takes of the same config, whichever experiment made them."""

    def __init__(self, history: Store, store: Store, rates: Mapping[str, Rates]) -> None:
        self._history = history
        self._store = store
        self._rates = rates
        self._past = cache(self._past_costs)

    @cached_property
    def _takes(self) -> dict[str, list[Take]]:
        """By the key of their solver, as they were before the run."""
        takes: dict[str, list[Take]] = defaultdict(list)
        for key in self._history.keys():  # noqa: SIM118
            if recipe := self._history.recipe(key):
                takes[recipe.solver.key] += self._history.takes(key)
        return takes

    def _past_costs(self, solver: str) -> tuple[list[float], list[float]]:
        """Those of the takes that were finished, and of those that were cut off."""
        costs = []
        lower_bounds = []
        for take in self._takes.get(solver, ()):
            usd = self._usd(take.steps)
            if take.measured and self._is_known(take):
                costs.append(usd)
            elif usd:
                lower_bounds.append(usd)
        return costs, lower_bounds

    def of(self, job: Job) -> Quote:
        cell = job.cell
        costs, lower_bounds = self._past(cell.solver.key)
        tries = [
            take
            for take in self._store.takes(cell.key)
            if not take.measured and take.generation == job.generation
        ]
        paid = [[step for step in take.steps if step.ending != "fault"] for take in tries]
        furthest = max(paid, key=len, default=[])
        return Quote(
            cell.config.name,
            costs=costs,
            lower_bounds=lower_bounds,
            more_than_usd=max((self._usd(t.steps[len(furthest) :]) for t in tries), default=0),
            paid_usd=self._usd(furthest),
        )

    def _usd(self, steps: Sequence[StepResult]) -> float:
        return sum(cost_of(step.usage, self._rates).at_least for step in steps)

    def _is_known(self, take: Take) -> bool:
        """A step that lacks the cost of a broken request is still near enough to go by."""
        costs = (cost_of(step.usage, self._rates) for step in take.steps)
        return all(cost.usd is not None or cost.at_least for cost in costs)
