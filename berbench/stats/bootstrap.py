"""A seeded bootstrap-t interval for a ratio of costs, which takes a few milliseconds."""

import math
import random
import sys
from array import array
from collections.abc import Sequence
from functools import cache, lru_cache

from berbench.stats import ALPHA

FEWEST_CHALLENGES = 5

_RESAMPLES = 799
_MOST_GROUPS = 50
_UNITS = 2**28  # a side's total. Its square, times the number of groups, fits in 64 bits


def ratio_interval(
    tops: Sequence[float], bottoms: Sequence[float], alpha: float = ALPHA
) -> tuple[float, float] | None:
    """Gives the interval of sum(tops) / sum(bottoms), where each challenge has one of each.

    For a mean, give 1 for every bottom. None if the amounts are too few to set a bound.
    """
    if len(tops) < FEWEST_CHALLENGES or not any(bottoms):
        return None
    if not any(tops):
        return 0.0, 0.0
    ratio = math.fsum(tops) / math.fsum(bottoms)
    top_shares = _shares(tops)
    bottom_shares = _shares(bottoms)
    error = math.dist(top_shares, bottom_shares) / _UNITS  # of the ratio's logarithm
    if error < 1e-7:
        return round(ratio, 9), round(ratio, 9)
    pivots = sorted(_pivots(top_shares, bottom_shares))
    tail = max(1, int((_RESAMPLES + 1) * alpha / 2))
    # A few costs show too little of their skew, so no end is nearer than in the symmetric interval.
    symmetric = sorted(map(abs, pivots))[-2 * tail]
    down = error * max(symmetric, pivots[-tail])
    up = error * max(symmetric, -pivots[tail - 1])
    if max(down, up) > math.log(1000):
        return None
    return ratio / math.exp(down), ratio * math.exp(up)


def _shares(amounts: Sequence[float]) -> list[int]:
    """Deals the challenges into groups, and gives each group's part of the total in whole units."""
    groups = min(len(amounts), _MOST_GROUPS)
    scale = _UNITS / math.fsum(amounts)
    return [round(scale * math.fsum(amounts[index::groups])) for index in range(groups)]


def _pivots(tops: Sequence[int], bottoms: Sequence[int]) -> list[float]:
    """Gives each resample's log ratio, in its own standard errors."""
    products = [top * bottom for top, bottom in zip(tops, bottoms, strict=True)]
    squares = [[share * share for share in side] for side in (tops, bottoms)]
    sums = [_resampled_sums(tuple(each)) for each in (tops, bottoms, products, *squares)]
    pivots = []
    for top, bottom, product, top_square, bottom_square in zip(*sums, strict=True):
        if not top or not bottom:
            pivots.append(math.copysign(math.inf, top - bottom))
            continue
        ratio = top / bottom
        spread = top_square - 2 * ratio * product + ratio * ratio * bottom_square
        pivots.append(math.log(ratio) * top / math.sqrt(max(spread, 1.0)))
    return pivots


@lru_cache(maxsize=32)  # a config's costs are in several ratios, and the leader's in all
def _resampled_sums(values: tuple[int, ...]) -> Sequence[int]:
    """Adds the values up in every resample at once: each has 64 bits of one long integer."""
    draws = _draws(len(values))
    packed = sum(value * counts for value, counts in zip(values, draws, strict=True))
    return array("Q", packed.to_bytes(8 * _RESAMPLES, sys.byteorder))


@cache
def _draws(groups: int) -> list[int]:
    """For each group, how often each resample holds it, packed as `_resampled_sums` needs."""
    generator = random.Random(0)
    counts = [array("Q", bytes(8 * _RESAMPLES)) for _ in range(groups)]
    for resample in range(_RESAMPLES):
        for drawn in generator.choices(counts, k=groups):
            drawn[resample] += 1
    return [int.from_bytes(each, sys.byteorder) for each in counts]
