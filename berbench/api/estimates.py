"""The price of a plan: of its full matrix and of a race, measured where it can be, else guessed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from berbench.plan.cells import Cell
from berbench.report.estimate import GUESS_SOURCE, Price, race_share
from berbench.text import plural
from berbench.units import format_duration

if TYPE_CHECKING:
    from berbench.api.plans import RunPlan

_SAVES_LITTLE = 0.6  # a race that spends more of its matrix than this


def of_matrix(plan: RunPlan) -> Price | None:
    """What it takes to finish the full matrix."""
    return _total(plan, plan.plan.having("run"))


def of_race(plan: RunPlan) -> Price | None:
    """What a race typically has left to spend, which is no less than its next rung."""
    if plan.matrix.shard or not plan.matrix.racers:
        return None
    if not plan.plan.having("run"):
        return 0.0, 0.0
    race, reach = plan.as_race
    cells = reach.having("run")
    most = _total(plan, cells)
    if not (race and most and race.provisional):
        return most
    wanted = set(race.wanted())
    rung = [
        cell for cell in cells if cell.attempt == 1 and (cell.config.name, cell.exam.id) in wanted
    ]
    least = _total(plan, rung)
    assert least
    low, high = (round(max(least[end], most[end] * _share(plan)), 6) for end in (0, 1))
    return low, high


def as_json(plan: RunPlan) -> dict[str, object]:
    guessed, unknown = _unmeasured(plan)
    return {
        "matrix_usd": plan.price,
        "race_usd": plan.race_price,
        "guessed_cells": guessed,
        "unknown_cells": unknown,
        "guessed_from": GUESS_SOURCE if guessed else None,
    }


def in_words(plan: RunPlan) -> Iterator[str]:
    """A line for the matrix, one for a race if there could be one, and one for a guess's source."""
    can_race = len(plan.matrix.racers) > 1 and not plan.matrix.shard
    if plan.race or can_race:
        yield f"Estimate: for every cell that is left, {_matrix_in_words(plan)}"
        yield f"          {_race_in_words(plan)}"
    else:
        yield f"Estimate: {_matrix_in_words(plan)}"
    guessed, _ = _unmeasured(plan)
    if guessed:
        yield (
            f"That is a guess for {plural(guessed, 'cell')}, from {GUESS_SOURCE}. "
            "A config's first result replaces it."
        )


def _matrix_in_words(plan: RunPlan) -> str:
    guessed, unknown = _unmeasured(plan)
    known = _total(plan, [cell for cell in plan.plan.having("run") if plan.estimator.price(cell)])
    assert known
    text = _amount(known)
    if unknown:
        text = f"cost unknown for {plural(unknown, 'cell')}, with no priced take to go by"
        if any(known):
            text += f"; {_amount(known)} for the rest"
    if plan.expected_seconds is not None and not plan.race:
        text += f", and agents work for about {format_duration(plan.expected_seconds)}"
    if not (guessed or unknown):
        text += ", going by stored takes of the same configs"
    return text


def _race_in_words(plan: RunPlan) -> str:
    name = "this race" if plan.race else "with --race"
    share = _share(plan)
    if share == 1:
        return f"{name}, the same: there are too few challenges to stop any config early"
    price = plan.race_price
    if price and not any(price):
        return f"{name}, nothing more"
    amount = _amount(price) if price else f"about {share:.0%} of that"
    text = f"{name}, typically {amount}"
    if share > _SAVES_LITTLE:
        text += ": the experiment is too small for a race to save much"
    return text


def _share(plan: RunPlan) -> float:
    return race_share(len(plan.matrix.racers), len(plan.matrix.exams))


def _total(plan: RunPlan, cells: Sequence[Cell]) -> Price | None:
    """None if any cell has no price."""
    prices = [price for cell in cells if (price := plan.estimator.price(cell))]
    if len(prices) < len(cells):
        return None
    low, high = (round(sum((price[end] for price in prices), 0.0), 6) for end in (0, 1))
    return low, high


def _unmeasured(plan: RunPlan) -> tuple[int, int]:
    """Of the matrix's cells to run, how many have a guessed price, and how many have none."""
    estimator = plan.estimator
    cells = [cell for cell in plan.plan.having("run") if estimator.cost_usd(cell) is None]
    unknown = sum(not estimator.price(cell) for cell in cells)
    return len(cells) - unknown, unknown


def _amount(price: Price) -> str:
    low, high = (f"${usd:,.2f}" for usd in price)
    return f"about {low}" if low == high else f"{low} to {high}"
