"""A stored take as a report shows it, priced at today's rates."""

from collections.abc import Iterable, Mapping

from berbench.config.pricing import Rates
from berbench.models.prices import cost_of
from berbench.records.take import Take
from berbench.records.usage import Usage
from berbench.report.model import Spend, StepResult
from berbench.report.sample import total

Prices = Mapping[str, Rates]


def _tokens(usage: Usage) -> int | None:
    if usage.models is None or not usage.complete:
        return None
    return sum(model.tokens.total for model in usage.models)


def steps_of(take: Take, rates: Prices) -> tuple[StepResult, ...]:
    return tuple(
        StepResult(
            step.name,
            step.tool,
            step.model,
            step.ending,
            (cost := cost_of(step.usage, rates)).usd,
            cost.source,
            _tokens(step.usage),
            step.lines_changed,
            step.seconds,
            step.route,
        )
        for step in take.steps
    )


def cost_of_take(take: Take, rates: Prices) -> float | None:
    return total(cost_of(step.usage, rates).usd for step in take.steps)


def known_cost(take: Take, rates: Prices) -> float:
    """A lower bound, for a take whose whole cost may be unknown."""
    return sum(cost_of(step.usage, rates).at_least for step in take.steps)


def spend_of(priced: Iterable[tuple[Take, float | None]], rates: Prices) -> Spend:
    # Two challenges that differ only in their tests share takes, which were paid for once.
    takes = {take.id: (take, cost) for take, cost in priced}.values()
    known = round(sum(known_cost(take, rates) if cost is None else cost for take, cost in takes), 9)
    return Spend(len(takes), None if any(cost is None for _, cost in takes) else known, known)
