"""Measurements by config and challenge, and the paired comparison of two configs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

from berbench import stats
from berbench.models.prices import UNKNOWN_REQUESTS
from berbench.plan.plan import PlannedCell
from berbench.report.broken import broken_in_plan
from berbench.report.model import CellResult, Gap
from berbench.stats.bootstrap import ratio_interval
from berbench.stats.planning import disagreement_among

ByChallenge = Mapping[str, Sequence[CellResult]]

REQUESTS_PER_UNKNOWN = 10  # a cost still ranks while at most one request in so many is unknown


def by_config(cells: Iterable[CellResult]) -> dict[str, ByChallenge]:
    """Groups cells by config and challenge, in the order of their attempts."""
    grouped: dict[str, dict[str, list[CellResult]]] = {}
    for cell in sorted(cells, key=attrgetter("attempt")):
        grouped.setdefault(cell.config, {}).setdefault(cell.challenge, []).append(cell)
    return dict(grouped)


def disagreement_in_plan(cells: Sequence[PlannedCell]) -> float:
    """Estimates how often close configs disagree, from the results that a plan has found."""
    broken = broken_in_plan(cells)
    outcomes: dict[str, dict[str, list[bool]]] = {}
    for planned in cells:
        cell = planned.cell
        if planned.summary and cell.config.paid and cell.exam.id not in broken:
            passes = outcomes.setdefault(cell.config.name, {}).setdefault(cell.exam.id, [])
            passes.append(planned.summary.verdict == "passed")
    return disagreement_among(outcomes.values())


def disagreement_in_results(configs: Iterable[ByChallenge]) -> float:
    """Gives the same as `disagreement_in_plan`, from the cells of a report's rivals."""
    return disagreement_among(
        {name: [cell.verdict == "passed" for cell in cells] for name, cells in each.items()}
        for each in configs
    )


@dataclass(frozen=True)
class Sample:
    """One config's attempts at each of the challenges that are compared."""

    attempts: Sequence[Sequence[CellResult]]

    @classmethod
    def of(cls, cells: ByChallenge, challenges: Iterable[str]) -> "Sample":
        return cls([cells[challenge] for challenge in challenges])

    def first(self, challenges: int) -> "Sample":
        """Gives the part that a config has too, which a race stopped after so many challenges."""
        if challenges == len(self.attempts):
            return self
        return replace(self, attempts=self.attempts[:challenges])

    @cached_property
    def outcomes(self) -> list[list[bool]]:
        return [[cell.verdict == "passed" for cell in cells] for cells in self.attempts]

    @cached_property
    def scores(self) -> list[float]:
        return [sum(outcomes) / len(outcomes) for outcomes in self.outcomes]

    @cached_property
    def cost_usd(self) -> float | None:
        return self.mean(attrgetter("cost_usd"))

    @cached_property
    def costs(self) -> list[float] | None:
        """The mean cost of a cell of each challenge. None unless all are exact."""
        if self.cost_usd is None:
            return None
        return [sum(c.cost_at_least_usd for c in cells) / len(cells) for cells in self.attempts]

    def cost_interval(self, alpha: float) -> tuple[float, float] | None:
        if self.costs is None:
            return None
        return ratio_interval(self.costs, [1.0] * len(self.costs), alpha)

    @cached_property
    def cost_at_least_usd(self) -> float:
        return self.mean(attrgetter("cost_at_least_usd")) or 0.0

    @cached_property
    def ranking_cost_usd(self) -> float | None:
        """The exact cost, or an estimate if all that it lacks is a few requests.

        Each of those is taken to cost what the others did on average, so that a stream which
        breaks off does not make a config look cheaper.
        """
        if self.cost_usd is not None:
            return self.cost_usd
        cells = [cell for attempts in self.attempts for cell in attempts]
        for cell in cells:
            is_countable = cell.cost_missing == [UNKNOWN_REQUESTS] and cell.unknown_requests
            if cell.cost_usd is None and not is_countable:
                return None
        requests = sum(cell.requests for cell in cells)
        unknown = sum(cell.unknown_requests for cell in cells)
        if unknown * REQUESTS_PER_UNKNOWN > requests:
            return None
        usual = sum(cell.cost_at_least_usd for cell in cells) / (requests - unknown)
        return self.mean(lambda cell: cell.cost_at_least_usd + cell.unknown_requests * usual)

    def mean(self, value: Callable[[CellResult], float | None]) -> float | None:
        """Per cell, with the same weight for each challenge however many attempts it has."""
        means = []
        for cells in self.attempts:
            values = list(map(value, cells))
            if None in values:
                return None
            means.append(sum(filter(None, values)) / len(values))
        return round(stats.mean(means), 9)  # so that float noise breaks no tie


Pairs = Sequence[tuple[Sample, Sample]]


def differences(first: Sequence[Sequence[bool]], second: Sequence[Sequence[bool]]) -> list[float]:
    """By challenge, over as many attempts as both have: only then can the sides be swapped."""
    return [
        (sum(ours[: len(theirs)]) - sum(theirs[: len(ours)])) / min(len(ours), len(theirs))
        for ours, theirs in zip(first, second, strict=True)
    ]


def gap_of(paired: Sequence[float], comparisons: int) -> Gap:
    difference = round(stats.mean(paired), 9)
    p_value = min(1.0, stats.sign_flip_p(paired) * comparisons)
    low, high = stats.gap_interval(paired, stats.ALPHA / comparisons)
    significant = p_value <= stats.ALPHA
    # The test decides whether a gap is shown, and the interval must not say otherwise.
    if not significant:
        low = min(low, 0.0)
        high = max(high, 0.0)
    elif difference > 0:
        low = max(low, 0.0)
    else:
        high = min(high, 0.0)
    return Gap(
        difference,
        (low, high),
        p_value,
        significant=significant,
        challenges=len(paired),
        cost_ratio=None,
    )


def compare(pairs: Pairs, comparisons: int, looks: int = 1) -> Gap:
    """Compares the firsts with the seconds. However many pairs there are, a challenge counts once.

    `looks` is the number of a race's rungs, at any of which the comparison might have ended.
    """
    gap = gap_between(pairs, comparisons * looks)
    return replace(gap, cost_ratio_interval=cost_ratio_range(pairs, looks))


def gap_between(pairs: Pairs, comparisons: int) -> Gap:
    """Gives what `compare` does, less the range of the cost ratio, which takes most of its time."""
    each = [differences(first.outcomes, second.outcomes) for first, second in pairs]
    gap = gap_of([stats.mean(column) for column in zip(*each, strict=True)], comparisons)
    ours = _summed_costs([first for first, _ in pairs])
    theirs = _summed_costs([second for _, second in pairs])
    if ours is None or theirs is None or not any(theirs):
        return gap
    return replace(gap, cost_ratio=round(sum(ours) / sum(theirs), 12))


def cost_ratio_range(pairs: Pairs, looks: int) -> tuple[float, float] | None:
    """Gives the range of the firsts' cost over the seconds'. None unless all costs are exact."""
    ours = _summed_costs([first for first, _ in pairs])
    theirs = _summed_costs([second for _, second in pairs])
    if ours is None or theirs is None:
        return None
    return ratio_interval(ours, theirs, stats.ALPHA / looks)


def _summed_costs(samples: Sequence[Sample]) -> list[float] | None:
    """Adds the samples' costs up by challenge. None unless all are exact."""
    known = [sample.costs for sample in samples if sample.costs is not None]
    if len(known) < len(samples):
        return None
    return [sum(column) for column in zip(*known, strict=True)]


def total(values: Iterable[float | None]) -> float | None:
    """Adds the values up. The sum is unknown if any part is."""
    result = 0.0
    for value in values:
        if value is None:
            return None
        result += value
    return result
