"""Checks the report's statistics on made-up results whose truth is known.

    python benchmarks/simulation.py

It is seeded, prints the table of docs/statistics.md, and exits 1 if a target is missed.
"""

import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import NormalDist, fmean

from berbench import stats
from berbench.report import ranking
from berbench.report.advice import recommend
from berbench.report.sample import Sample, compare
from berbench.stats import beta
from berbench.stats.planning import detectable_gap

BATCH = 400
MOST_TRIALS = 8_000
MIXED = 0  # as a number of attempts: each config has its own, from 1 to 5

NORMAL = NormalDist()


class Drawn(Sample):
    """Attempts that are bare outcomes. Every config costs the same, so cost decides nothing."""

    @property
    def outcomes(self) -> list[list[bool]]:
        return self.attempts

    def mean(self, value: object) -> float:
        return 1.0


@dataclass(frozen=True)
class World:
    """How a config's chance of passing varies by challenge. Its mean is the true pass rate."""

    name: str
    shared: float = 0  # the spread of difficulty, in probits, that all configs feel alike
    own: float = 0  # and that each config has to itself
    impossible: float = 0  # the share of challenges that nobody can pass

    def chances(self, rng: random.Random, rates: Sequence[float], count: int) -> list[list[float]]:
        scale = math.hypot(1, self.shared, self.own)
        eases = [
            rng.gauss(0, self.shared) if rng.random() >= self.impossible else -math.inf
            for _ in range(count)
        ]
        skills = (scale * NORMAL.inv_cdf(rate / (1 - self.impossible)) for rate in rates)
        return [[NORMAL.cdf(s + ease + rng.gauss(0, self.own)) for ease in eases] for s in skills]


EVEN = World("even")
UNEVEN = World("uneven", shared=1.2, own=0.6)
ALL_OR_NOTHING = World("all or nothing", shared=5, own=4)
FEW_IMPOSSIBLE = World("a few impossible", impossible=0.08)
WORLDS = (EVEN, UNEVEN, ALL_OR_NOTHING, FEW_IMPOSSIBLE)


@dataclass(frozen=True)
class Setting:
    world: World
    challenges: int
    attempts: int
    rates: tuple[float, ...]  # one for each config

    def draw(self, rng: random.Random) -> list[Sample]:
        samples = []
        for chances in self.world.chances(rng, self.rates, self.challenges):
            tries = range(self.attempts or rng.randint(1, 5))
            samples.append(Drawn([[rng.random() < p for _ in tries] for p in chances]))
        return samples

    def __str__(self) -> str:
        rates = " and ".join(f"{rate:.0%}" for rate in dict.fromkeys(self.rates))
        size = f"{self.challenges} × {self.attempts or 'mixed'}"
        return f"{self.world.name}, {size}, {len(self.rates)} at {rates}"


Trial = Callable[[Setting, list[Sample]], Sequence[float]]


def simulate(trial: Trial, setting: Setting, limit: float | None = None) -> list[float]:
    """The mean of each figure. Trials go on while the first is too near `limit` to call."""
    rng, results = random.Random(str(setting)), list[Sequence[float]]()
    while True:
        results += (trial(setting, setting.draw(rng)) for _ in range(BATCH))
        means = [fmean(column) for column in zip(*results, strict=True)]
        if limit is None or len(results) >= MOST_TRIALS:
            return means
        if abs(means[0] - limit) > 2 * math.sqrt(limit * (1 - limit) / len(results)):
            return means


def clopper_pearson(passed: float, trials: int) -> tuple[float, float]:
    def lower(count: float) -> float:
        return beta.quantile(0.025, count, trials - count + 1) if count else 0.0

    return lower(passed), 1 - lower(trials - passed)


def rate_trial(setting: Setting, samples: list[Sample]) -> Sequence[float]:
    """Covered; width; Clopper–Pearson's width; covered if each attempt counted as a sample."""
    scores, truth, tries = samples[0].scores, setting.rates[0], len(samples[0].outcomes[0])
    low, high = stats.rate_interval(scores)
    plain = clopper_pearson(round(sum(scores), 9), len(scores))
    pooled = clopper_pearson(round(sum(scores) * tries), len(scores) * tries)
    return low <= truth <= high, high - low, plain[1] - plain[0], pooled[0] <= truth <= pooled[1]


def gap_trial(setting: Setting, samples: list[Sample]) -> Sequence[float]:
    low, high = compare([(samples[0], samples[1])], 1).interval
    return (low <= setting.rates[0] - setting.rates[1] <= high,)


def report_trial(setting: Setting, samples: list[Sample]) -> Sequence[float]:
    """Through the report's own leaderboard: someone is behind; a winner; the first is it."""
    named = {str(index): sample for index, sample in enumerate(samples)}
    rows = ranking.leaderboard(named, dict.fromkeys(named, "agent"), (), ())
    advice = recommend(rows, named, {}, disjoint=False)
    winner = advice.outcome == "winner"
    return any(row.standing == "behind" for row in rows), winner, winner and advice.pick == "0"


def power_trial(setting: Setting, samples: list[Sample]) -> Sequence[float]:
    return report_trial(setting, samples)[2:]


@dataclass(frozen=True)
class Finding:
    claim: str
    figures: dict[Setting, float]
    worst: Callable[..., Setting]  # min or max
    limit: float | None = None

    @property
    def holds(self) -> bool:
        figure = self.figures[self.worst(self.figures, key=self.figures.get)]
        return self.limit is None or self.worst(figure, self.limit) == self.limit

    def __str__(self) -> str:
        where = self.worst(self.figures, key=self.figures.get)
        bound = "at least" if self.worst is min else "at most"
        target = "" if self.limit is None else f"{bound} {self.limit:.0%}"
        target += "" if self.holds else " (missed)"
        figures = f"{self.figures[where]:.1%} | {fmean(self.figures.values()):.1%}"
        return f"| {self.claim} | {target} | {figures} | {len(self.figures)} | {where} |"


def settings(*axes: Sequence[object]) -> list[Setting]:
    return [Setting(*values) for values in product(*axes)]


def findings() -> Iterator[Finding]:
    def run(trial: Trial, limit: float | None, every: Sequence[Setting]) -> list[dict]:
        means = map(partial(simulate, trial, limit=limit), every)
        return [dict(zip(every, column, strict=True)) for column in zip(*means, strict=True)]

    rates = [(0.05,), (0.25,), (0.5,), (0.9,)]
    every = settings(WORLDS, (5, 10, 20, 50, 100), (1, 2, 3, 5), rates)
    covered, width, plain_width, pooled = run(rate_trial, 0.93, every)
    yield Finding("A pass rate's interval covers the truth", covered, min, 0.93)
    ratios = {each: round(width[each] / plain_width[each], 6) for each in every}
    yield Finding("Its mean width, against Clopper–Pearson's over challenges", ratios, max, 1)
    yield Finding("For contrast: coverage if every attempt counted as a sample", pooled, min)

    pairs = [(0.5, 0.5), (0.6, 0.5), (0.65, 0.35), (0.9, 0.1)]
    (covered,) = run(gap_trial, 0.93, settings(WORLDS, (5, 10, 30, 100), (1, 3, 5), pairs))
    yield Finding("A gap's interval covers the truth", covered, min, 0.93)

    equals = [(0.5,) * count for count in (2, 4, 12)]
    every = settings(WORLDS[:3], (5, 20, 100), (1, 5, MIXED), equals)
    behind, winner, _ = run(report_trial, 0.05, every)
    yield Finding("Among equal configs, a winner is declared", winner, max, 0.05)
    yield Finding("Among equal configs, any is called behind", behind, max, 0.05)

    apart = [(0.4, 0.1), (0.65, 0.35), (0.9, 0.6)]
    (found,) = run(power_trial, 0.8, settings(WORLDS, [50], [3], apart))
    yield Finding("A 30-point gap is found on 50 challenges × 3 attempts", found, min, 0.8)

    every = [
        Setting(world, challenges, attempts, ((1 + gap) / 2, (1 - gap) / 2))
        for world, challenges, attempts in product(WORLDS[:3], (10, 30, 100), (1, 3, 5))
        if (gap := detectable_gap(challenges, attempts, 2))
    ]
    (found,) = run(power_trial, None, every)
    yield Finding("The gap that the plan calls detectable is found", found, min)


def main() -> int:
    print("| claim | target | worst | mean | settings | worst setting |\n|---|---|--:|--:|--:|---|")
    held = True
    for finding in findings():
        print(finding, flush=True)
        held &= finding.holds
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
