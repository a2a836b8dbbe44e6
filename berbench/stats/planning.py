"""What so many challenges can detect, and how many a gap takes. Each is the other's inverse.

The plan and the report both ask here, so they agree. See docs/reference/statistics.md.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from berbench.stats import ALPHA, fewest_challenges, mean

# Close configs disagree on 13% to 20% of SWE-bench Verified's tasks.
USUAL_DISAGREEMENT = 0.2

_POWER = 0.8
_WEIGHT_OF_USUAL = 10  # in challenges, since a small sample often shows no disagreement at all
_LASTING_NOISE = 0.5  # the share of the noise that more attempts do not take away


def disagreement_among(configs: Iterable[Mapping[str, Sequence[bool]]]) -> float:
    """Estimates how often one attempt each of two equally good configs would end differently.

    Give each config's outcomes by challenge, and no control's. With none, this is the usual share.
    """
    scores = [
        {challenge: sum(passes) / len(passes) for challenge, passes in outcomes.items()}
        for outcomes in configs
        if outcomes
    ]
    scores.sort(key=lambda each: (mean(list(each.values())), sorted(each.items())))
    disagreements = 0.0
    compared: list[str] = []
    for worse, better in pairwise(scores):
        shared = [challenge for challenge in worse if challenge in better]
        wins = math.fsum(better[each] * (1 - worse[each]) for each in shared)
        losses = math.fsum(worse[each] * (1 - better[each]) for each in shared)
        # A gap adds wins and takes losses away, but leaves their product much as it was.
        disagreements += 2 * math.sqrt(wins * losses)
        compared += shared
    if not compared:
        return USUAL_DISAGREEMENT
    challenges = len(set(compared))
    trust = challenges / (challenges + _WEIGHT_OF_USUAL)
    return trust * disagreements / len(compared) + (1 - trust) * USUAL_DISAGREEMENT


def challenges_needed(
    gap: float,
    attempts: int,
    configs: int,
    *,
    disagreement: float = USUAL_DISAGREEMENT,
    looks: int = 1,
) -> int:
    """Gives how many challenges make a winner, four times in five, of a config `gap` ahead.

    `configs` counts no controls. `looks` is the number of a race's rungs, and 1 without a race.
    """
    one_attempt = min(1.0, math.hypot(disagreement, gap)) - gap**2
    noise = one_attempt * (_LASTING_NOISE + (1 - _LASTING_NOISE) / attempts)
    to_pass = _normal_quantile(1 - ALPHA / looks / 2) * math.sqrt(noise + gap**2)
    # A winner must beat every rival, so it needs better odds against each.
    to_spare = _normal_quantile(_POWER ** (1 / max(1, configs - 1))) * math.sqrt(noise)
    reach = to_pass + to_spare
    # The exact test asks for about one more pass than the normal approximation does.
    root = (reach + math.sqrt(reach**2 + 4 * gap / attempts)) / (2 * gap)
    return max(math.ceil(root**2), fewest_challenges(looks))


def detectable_gap(
    challenges: int,
    attempts: int,
    configs: int,
    *,
    disagreement: float = USUAL_DISAGREEMENT,
    looks: int = 1,
) -> float | None:
    """Gives the smallest gap, in whole points, for which `challenges_needed` asks for no more.

    None when there is no such gap, or nothing to compare.
    """
    if configs < 2 or attempts < 1:
        return None
    for points in range(1, 101):
        gap = points / 100
        needed = challenges_needed(gap, attempts, configs, disagreement=disagreement, looks=looks)
        if needed <= challenges:
            return gap
    return None


def _normal_quantile(p: float) -> float:
    """Inverts the normal distribution for `p` over a half. `statistics` is slow to import."""
    z = 0.0
    for _ in range(50):
        density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        step = (p - math.erfc(-z / math.sqrt(2)) / 2) / density
        z += step
        if step < 1e-9:
            break
    return z
