"""Before spending: what a cell is likely to cost, and what a matrix could show."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from berbench import stats
from berbench.plan.cells import Cell
from berbench.records.take import Take
from berbench.report.results import Prices, spend_on
from berbench.store import Store

_POWER = 0.8
_TRIALS = 400
_MOST_CHALLENGES = 60  # simulated; past these the gap falls with the square root
_MOST_ATTEMPTS = 10  # simulated; more add little
_SAME_FOR_BOTH = 0.3
_SAME_EACH_ATTEMPT = 0.3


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


def detectable_gap(challenges: int, attempts: int, configs: int) -> float | None:
    """The smallest gap in pass rate that the report's test would find 80% of the time.

    `configs` counts no controls. None when no gap could be found. This runs the test on made-up
    results, with pass rates on either side of 50%, where they are noisiest.
    """
    comparisons = stats.pairs_among(configs)
    if configs < 2 or attempts < 1 or challenges < stats.fewest_challenges(comparisons):
        return None
    count = min(challenges, _MOST_CHALLENGES)
    attempts = min(attempts, _MOST_ATTEMPTS)
    differences = [wins / attempts for wins in range(-attempts, attempts + 1)]
    p_value = cache(stats.sign_flip_p)

    def is_found(points: int) -> bool:
        odds = _odds_of_differences(points / 100, attempts)
        draw = random.Random(0).choices
        samples = (tuple(sorted(draw(differences, odds, k=count))) for _ in range(_TRIALS))
        found = sum(sum(s) > 0 and p_value(s) * comparisons <= stats.ALPHA for s in samples)
        return found >= _POWER * _TRIALS

    missed = 0
    found = 100
    while found - missed > 1:
        middle = (missed + found) // 2
        if is_found(middle):
            found = middle
        else:
            missed = middle
    return math.ceil(found * math.sqrt(count / challenges)) / 100


def _odds_of_differences(gap: float, attempts: int) -> list[float]:
    """How likely the better config is to pass -attempts, ..., +attempts more on one challenge.

    Challenges are of three kinds. On some, one draw of difficulty settles all attempts of both
    configs. On some, one draw for each config settles its attempts. On the rest, each attempt
    is a draw of its own.
    """
    better = (1 + gap) / 2
    worse = (1 - gap) / 2
    odds = [0.0] * (2 * attempts + 1)
    for share, won, lost in (
        (_SAME_FOR_BOTH, gap, 0.0),
        (_SAME_EACH_ATTEMPT, better * (1 - worse), worse * (1 - better)),
    ):
        odds[0] += share * lost
        odds[attempts] += share * (1 - won - lost)
        odds[-1] += share * won
    # Our passes plus their failures: twice the attempts, each with the better rate.
    for total in range(len(odds)):
        chance = math.comb(2 * attempts, total) * better**total * worse ** (2 * attempts - total)
        odds[total] += (1 - _SAME_FOR_BOTH - _SAME_EACH_ATTEMPT) * chance
    return odds
