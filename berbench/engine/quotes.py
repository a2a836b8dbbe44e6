"""What a budget needs to know of cells before they start: their prices, and their past costs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from berbench.config.pricing import Rates
from berbench.engine.budget import Quote
from berbench.jobs.solve import Job
from berbench.models.prices import cost_of, require_price
from berbench.plan.configs import Config
from berbench.records.take import StepResult, Take
from berbench.store import Store

Costs = tuple[Sequence[float], Sequence[float]]
"""Of the takes that were finished, and of those that were cut off."""


def require_prices(configs: Iterable[Config], rates: Mapping[str, Rates]) -> None:
    """Raises UserError for a metered model with no price. A script may report its own cost."""
    for config in configs:
        for step in config.steps:
            metered = step.recipe.model and (step.tool.file.gateway or step.model.endpoint)
            if step.tool.builtin or metered:
                require_price(step.recipe.model, rates, "--budget")


def past_costs(history: Store, rates: Mapping[str, Rates]) -> dict[str, Costs]:
    """Prices the stored takes by the key of their solver, whichever experiment made them."""
    takes: dict[str, list[Take]] = defaultdict(list)
    for key in history.keys():  # noqa: SIM118
        if recipe := history.recipe(key):
            takes[recipe.solver.key] += history.takes(key)
    return {solver: _costs_of(takes[solver], rates) for solver in takes}


def _costs_of(takes: Sequence[Take], rates: Mapping[str, Rates]) -> Costs:
    costs = []
    lower_bounds = []
    for take in takes:
        usd = _usd(take.steps, rates)
        if take.measured and _is_known(take, rates):
            costs.append(usd)
        elif usd:
            lower_bounds.append(usd)
    return costs, lower_bounds


def quote_for(
    job: Job, past: Mapping[str, Costs], store: Store, *, rates: Mapping[str, Rates]
) -> Quote:
    """Adds the cell's own unfinished tries to what `past_costs` has found for its config."""
    cell = job.cell
    tries = [
        take
        for take in store.takes(cell.key)
        if not take.measured and take.generation == job.generation
    ]
    paid = [[step for step in take.steps if step.ending != "fault"] for take in tries]
    furthest = max(paid, key=len, default=[])
    cut_off = [_usd(take.steps[len(furthest) :], rates) for take in tries]
    costs, lower_bounds = past.get(cell.solver.key, ((), ()))
    return Quote(
        cell.config.name,
        costs=costs,
        lower_bounds=lower_bounds,
        more_than_usd=max(cut_off, default=0),
        paid_usd=_usd(furthest, rates),
    )


def _usd(steps: Sequence[StepResult], rates: Mapping[str, Rates]) -> float:
    return sum(cost_of(step.usage, rates).at_least for step in steps)


def _is_known(take: Take, rates: Mapping[str, Rates]) -> bool:
    """Whether its cost is near enough to go by, as it is if only a broken request lacks one."""
    costs = (cost_of(step.usage, rates) for step in take.steps)
    return all(cost.usd is not None or cost.at_least for cost in costs)
