"""Stored takes as a report shows them, priced at today's rates."""

from collections.abc import Iterable, Mapping, Sequence

from berbench.config.pricing import Rates
from berbench.models.ledger import Account
from berbench.models.prices import Cost, cost_of
from berbench.records.take import StepResult, Take
from berbench.records.usage import Usage
from berbench.report.contexts import counts_of
from berbench.report.model import Spend, SpendKind, StepFigures

Prices = Mapping[str, Rates]

# What several takes share is counted under the first of these that one of them is.
_SPEND_KINDS: tuple[SpendKind, ...] = ("counted", "ungraded", "superseded", "errored")


def _tokens(usage: Usage) -> int | None:
    if usage.models is None or not usage.complete:
        return None
    return sum(model.tokens.total for model in usage.models)


def steps_of(take: Take, rates: Prices) -> tuple[StepFigures, ...]:
    figures = []
    for step in take.steps:
        cost = cost_of(step.usage, rates)
        figures.append(
            StepFigures(
                name=step.name,
                tool=step.tool,
                model=step.model,
                ending=step.how_it_ended,
                cost_usd=cost.usd,
                cost_at_least_usd=cost.at_least,
                cost_source=cost.source,
                cost_missing=cost.missing,
                tokens=_tokens(step.usage),
                lines_changed=step.lines_changed,
                seconds=step.seconds,
                route=step.route,
            )
        )
    return tuple(figures)


def as_one_step(steps: Sequence[StepResult]) -> StepResult:
    """Adds a workflow's steps up, less their tokens. It timed out if any of them did."""
    return StepResult(
        name="",
        tool="",
        ending="timeout" if any(step.ending == "timeout" for step in steps) else "finished",
        seconds=sum(step.seconds for step in steps),
        waited_seconds=sum(step.waited_seconds for step in steps),
        frozen_seconds=sum(step.frozen_seconds for step in steps),
        starved_seconds=sum(step.starved_seconds for step in steps),
        usage=Usage(
            requests=sum(step.usage.requests for step in steps),
            unknown_requests=sum(step.usage.unknown_requests for step in steps),
        ),
        notes=tuple(note for step in steps for note in step.notes),
        skills=counts_of(step.skills for step in steps),
        mcp_tools=counts_of(step.mcp_tools for step in steps),
    )


def spend_on(take: Take, rates: Prices) -> Spend:
    """What all of one take's steps cost, whichever take paid for them."""
    return _added_up(1, [cost_of(step.usage, rates) for step in take.steps])


def spend_on_account(account: Account, rates: Prices) -> Spend:
    """What some work has cost that has no take yet."""
    return _added_up(1, [cost_of(account.usage(step), rates) for step in account.steps])


def spend_by_kind(
    takes: Sequence[tuple[SpendKind, Take]], unfinished: Iterable[Account], rates: Prices
) -> dict[SpendKind, Spend]:
    """Counts each take, and each step, once.

    Two challenges that differ only in their tests share takes, and a workflow's take may have
    taken steps over from an earlier one.
    """
    by_id = {take.id: take for _, take in takes}
    spend = {}
    seen: set[str] = set()  # the takes' ids
    paid: set[tuple[str, int]] = set()  # each step by its payer and its index
    for kind in _SPEND_KINDS:
        seen_before = len(seen)
        usages: dict[tuple[str, int], Usage] = {}
        for take in [take for its_kind, take in takes if its_kind == kind]:
            seen.add(take.id)
            for index, step in enumerate(take.steps):
                payer = _payer(take.id, index, by_id) if step.paid_by else take.id
                usages.setdefault((payer, index), step.usage)
        if kind == "errored":
            for account in unfinished:
                seen.add(account.id)
                for index in account.steps:
                    usages.setdefault((account.id, index), account.usage(index))
        costs = [cost_of(usage, rates) for place, usage in usages.items() if place not in paid]
        paid.update(usages)
        new_takes = len(seen) - seen_before
        if new_takes or kind == "counted":
            spend[kind] = _added_up(new_takes, costs)
    return spend


def _payer(take_id: str, index: int, takes: Mapping[str, Take]) -> str:
    """The id of the take that ran a step, however often the step was passed on."""
    for _ in takes:  # a chain is no longer than this, unless a damaged store makes it a circle
        take = takes.get(take_id)
        if not take or index >= len(take.steps) or not take.steps[index].paid_by:
            break
        take_id = take.steps[index].paid_by
    return take_id


def _added_up(takes: int, costs: Sequence[Cost]) -> Spend:
    known = round(sum((cost.at_least for cost in costs), 0.0), 9)
    is_exact = all(cost.usd is not None for cost in costs)
    return Spend(takes, known if is_exact else None, known)
