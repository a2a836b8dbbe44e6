"""Intervals and tests whose unit is the challenge. See docs/reference/statistics.md.

A score is the share of a config's attempts that passed one challenge. A difference is one
config's score less another's on the same challenge.
"""

import math
from collections.abc import Sequence

from berbench.stats import beta

ALPHA = 0.05

_FINEST_GRID = 120
_MAX_EXACT_WORK = 10**8  # in bit operations: a few milliseconds


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def pairs_among(configs: int) -> int:
    """Counts the comparisons to allow for. The data chooses the leader, so any pair might be it."""
    return max(1, math.comb(configs, 2))


def rate_interval(scores: Sequence[float], alpha: float = ALPHA) -> tuple[float, float]:
    """Clopper–Pearson's interval when every score is 0 or 1, and narrower as scores vary less."""
    return _lower_bound(scores, alpha), 1 - _lower_bound([1 - score for score in scores], alpha)


def _lower_bound(scores: Sequence[float], alpha: float) -> float:
    """Gaffke's bound: a low quantile of the mean under random weights, with a 0 added.

    The 0 stands for the impossible challenges that a sample may have missed. The weighted mean
    is taken to have the beta distribution of the same mean and variance.
    """
    values = [*scores, 0.0]
    centre = mean(values)
    variance = mean([(value - centre) ** 2 for value in values]) / (len(values) + 1)
    if centre < 1e-12:
        return 0.0
    weight = centre * (1 - centre) / variance - 1
    return beta.quantile(alpha / 2, round(centre * weight, 9), round((1 - centre) * weight, 9))


def sign_flip_p(differences: Sequence[float]) -> float:
    """Two-sided: how often swapping the sides at random, by challenge, gives a gap this large."""
    distinct = {abs(difference) for difference in differences}
    grids = (g for g in range(1, _FINEST_GRID) if all((d * g + 1e-7) % 1 < 2e-7 for d in distinct))
    grid = next(grids, _FINEST_GRID)  # rounding treats both signs alike, so the test stays valid
    steps = [step for difference in differences if (step := round(difference * grid))]
    sizes = [abs(step) for step in steps]
    smaller_side = (sum(sizes) - abs(sum(steps))) // 2
    bits = len(sizes) + 2
    if bits * bits * smaller_side > _MAX_EXACT_WORK:
        # Over a hundred challenges differ, and their sum is as good as normal.
        excess = abs(sum(steps)) - math.gcd(*sizes)
        return min(1.0, math.erfc(excess / math.sqrt(2 * sum(size**2 for size in sizes))))
    # Digit i of `ways`, in base 2**bits, counts the subsets of `sizes` that add up to i.
    ways = 1
    wanted = (1 << bits * (smaller_side + 1)) - 1
    for size in sizes:
        ways = (ways + (ways << bits * size)) & wanted
    digit_sum = ways % ((1 << bits) - 1)
    return min(1.0, 2 * digit_sum / (1 << len(sizes)))


def gap_interval(differences: Sequence[float], alpha: float = ALPHA) -> tuple[float, float]:
    """The gap is wins less losses: their two intervals, joined by Newcombe's square-and-add.

    Unlike an inverted permutation test, this stays wide when a few challenges all agree.
    """
    wins = [max(difference, 0.0) for difference in differences]
    losses = [max(-difference, 0.0) for difference in differences]
    won = mean(wins)
    lost = mean(losses)
    won_low, won_high = rate_interval(wins, alpha)
    lost_low, lost_high = rate_interval(losses, alpha)
    variances = mean([(w - won) ** 2 for w in wins]) * mean([(x - lost) ** 2 for x in losses])
    # No challenge is both won and lost, so the covariance is -won * lost.
    opposition = won * lost / math.sqrt(variances) if variances > 1e-18 else 0.0

    def reach(first: float, second: float) -> float:
        return math.sqrt(first**2 + second**2 + 2 * opposition * first * second)

    return (
        max(-1.0, won - lost - reach(won - won_low, lost_high - lost)),
        min(1.0, won - lost + reach(won_high - won, lost - lost_low)),
    )


def fewest_challenges(comparisons: int) -> int:
    """Gives the fewest challenges on which winning every one would pass the test."""
    return math.ceil(math.log2(2 * comparisons / ALPHA))


def pass_at_k(passed: int, attempts: int, k: int) -> float:
    """The chance that some of `k` attempts, drawn from those made, passed."""
    return 1 - pass_all_k(attempts - passed, attempts, k)


def pass_all_k(passed: int, attempts: int, k: int) -> float:
    return math.comb(passed, k) / math.comb(attempts, k)
