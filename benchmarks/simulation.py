"""Checks the report's statistics on made-up results whose truth is known.

    python benchmarks/simulation.py [PART]...

It is seeded, prints the table of docs/evidence.md, and exits 1 if a target is missed. `PARTS`
names the parts, which give the same figures alone as together.
"""

import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from statistics import NormalDist, fmean

from berbench import stats
from berbench.records.run import ConfigLabel
from berbench.report import ranking
from berbench.report.advice import recommend
from berbench.report.build import report_of_cells
from berbench.report.model import CellResult
from berbench.report.sample import Sample, compare
from berbench.stats import beta
from berbench.stats.bootstrap import ratio_interval
from berbench.stats.planning import detectable_gap, disagreement_among
from berbench.stats.race import Race

BATCH = 400
MOST_TRIALS = 8_000
MIXED = 0  # as a number of attempts: each config has its own, from 1 to 5

NORMAL = NormalDist()


class Drawn(Sample):
    """Attempts that are bare outcomes. Every config costs the same, so cost decides nothing."""

    costs = None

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
        if len(set(self.rates)) > 2:
            rates = f"{min(self.rates):.0%} to {max(self.rates):.0%}"
        size = f"{self.challenges} × {self.attempts or 'mixed'}"
        return f"{self.world.name}, {size}, {len(self.rates)} at {rates}"


Trial = Callable[[Setting, list[Sample]], Sequence[float]]


def simulate(
    trial: Trial, setting: Setting, limit: float | None = None, watched: int = 1
) -> list[float]:
    """The mean of each figure. Trials go on while one of the first `watched` is near `limit`."""
    rng, results = random.Random(str(setting)), list[Sequence[float]]()
    while True:
        results += (trial(setting, setting.draw(rng)) for _ in range(BATCH))
        means = [fmean(column) for column in zip(*results, strict=True)]
        if limit is None or len(results) >= MOST_TRIALS:
            return means
        margin = 2 * math.sqrt(limit * (1 - limit) / len(results))
        if all(abs(mean - limit) > margin for mean in means[:watched]):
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
    rows = ranking.leaderboard(named, dict.fromkeys(named, "agent"), cells=(), missing=())
    advice = recommend(rows, named, {}, tolerance=0)
    winner = advice.outcome == "winner"
    return any(row.standing == "behind" for row in rows), winner, winner and advice.leader == "0"


def power_trial(setting: Setting, samples: list[Sample]) -> Sequence[float]:
    return report_trial(setting, samples)[2:]


@cache
def cell_of(config: int, challenge: int, passed: bool) -> CellResult:
    """A result of one attempt. Each config costs a fifth more than the one before."""
    cost = 1.2**config
    return CellResult(
        key=f"{config}-{challenge}",
        challenge=str(challenge),
        config=str(config),
        attempt=1,
        verdict="passed" if passed else "failed",
        cost_usd=cost,
        cost_at_least_usd=cost,
        isolated=True,
        **dict.fromkeys(("timed_out", "weak", "restored"), False),
        **dict.fromkeys(("requests", "unknown_requests", "tokens", "lines_changed", "seconds"), 0),
        **dict.fromkeys(("path", "take", "grader"), ""),
        **dict.fromkeys(("steps", "extra_hosts", "denied_hosts", "refused_requests", "notes"), ()),
    )


def race_trial(setting: Setting, samples: list[Sample], tolerance: float = 5) -> Sequence[float]:
    """Through the race and the whole report: the pick's interval covers its true rate; a winner
    is declared that is not better than all; a config is called behind that is not worse."""
    names = [str(index) for index in range(len(samples))]
    challenges = [str(index) for index in range(setting.challenges)]
    race = Race(names, challenges, tolerance / 100)
    cells = []
    while wanted := race.wanted():
        for config, challenge in wanted:
            (passed,) = samples[int(config)].outcomes[int(challenge)]
            cells.append(cell_of(int(config), int(challenge), passed))
            race.record(config, challenge, passed, cells[-1].cost_usd)
    report = report_of_cells(
        "simulated",
        cells,
        (),
        configs=[(ConfigLabel(name=name, tool="", kind="agent", steps=()), None) for name in names],
        challenges=challenges,
        skipped=(),
        spend={},
        tolerance=tolerance,
        race=race,
    )
    advice = report.recommendation
    truth = dict(zip(names, setting.rates, strict=True))
    rows = {row.config: row for row in report.leaderboard}
    low, high = rows[race.pick].interval
    no_worse = [n for n in names if n != advice.leader and truth[n] >= truth[advice.leader]]
    return (
        low <= truth[race.pick] <= high,
        advice.outcome == "winner" and bool(no_worse),
        any(rows[name].standing == "behind" for name in no_worse),
    )


def cost_coverage(challenges: int, spread: float, trials: int = 2000) -> tuple[float, float]:
    """How often the intervals of a mean cost and of a ratio cover the truth, where they are given.

    Costs are log-normal. `spread` is the logarithm's, of which half the variance is shared.
    """
    rng = random.Random(f"{challenges} {spread}")
    part = spread / math.sqrt(2)
    means = []
    ratios = []
    for _ in range(trials):
        sizes = [rng.lognormvariate(-(spread**2) / 2, part) for _ in range(challenges)]
        ours, theirs = ([size * rng.lognormvariate(0, part) for size in sizes] for _ in range(2))
        for found, bottoms in ((means, [1.0] * challenges), (ratios, theirs)):
            if interval := ratio_interval(ours, bottoms):
                found.append(interval[0] <= 1 <= interval[1])
    return fmean(means), fmean(ratios)


def planned_setting(world: World, challenges: int, attempts: int, configs: int) -> Setting | None:
    """One config ahead of the rest by the gap that the plan names, having seen this world."""
    seen = Setting(world, 2000, 1, (0.5, 0.5)).draw(random.Random(0))
    disagreement = disagreement_among(dict(enumerate(each.outcomes)) for each in seen)
    gap = detectable_gap(challenges, attempts, configs, disagreement=disagreement)
    if not gap or gap == 1:
        return None
    return Setting(world, challenges, attempts, ((1 + gap) / 2, *[(1 - gap) / 2] * (configs - 1)))


@dataclass(frozen=True)
class Finding:
    claim: str
    figures: dict[Setting | str, float]
    worst: Callable[..., Setting | str]  # min or max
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


def run(
    trial: Trial, limit: float | None, every: Sequence[Setting], watched: int = 1
) -> list[dict]:
    """Gives each of the trial's figures, by setting."""
    means = map(partial(simulate, trial, limit=limit, watched=watched), every)
    return [dict(zip(every, column, strict=True)) for column in zip(*means, strict=True)]


def intervals() -> Iterator[Finding]:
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


def costs() -> Iterator[Finding]:
    found = {
        f"{challenges} challenges, spread {spread}": cost_coverage(challenges, spread)
        for challenges, spread in product((5, 10, 30, 100, 300), (0.5, 1.0))
    }
    for index, figure in enumerate(("A mean cost's", "A cost ratio's")):
        covered = {setting: both[index] for setting, both in found.items()}
        yield Finding(f"{figure} interval covers the truth", covered, min, 0.9)


def winners() -> Iterator[Finding]:
    equals = [(0.5,) * count for count in (2, 4, 12)]
    every = settings(WORLDS[:3], (5, 20, 100), (1, 5, MIXED), equals)
    behind, winner, _ = run(report_trial, 0.05, every, watched=2)
    yield Finding("Among equal configs, a winner is declared", winner, max, 0.05)
    yield Finding("Among equal configs, any is called behind", behind, max, 0.05)


def power() -> Iterator[Finding]:
    apart = [(0.4, 0.1), (0.65, 0.35), (0.9, 0.6)]
    (found,) = run(power_trial, 0.8, settings(WORLDS, [50], [3], apart))
    yield Finding("A 30-point gap is found on 50 challenges × 3 attempts", found, min, 0.8)

    sizes = product(WORLDS[:3], (10, 30, 100), (1, 3, 5), (2, 6))
    every = [setting for size in sizes if (setting := planned_setting(*size))]
    (found,) = run(power_trial, None, every)
    yield Finding("The gap that the plan calls detectable is found", found, min)


def races(tolerance: float) -> Iterator[Finding]:
    every = [
        Setting(world, challenges, 1, tuple(0.5 + width * n / configs for n in range(configs)))
        for world in WORLDS[:3]
        for configs, challenges in ((2, 100), (4, 30), (12, 100))
        for width in (0, 0.2)
    ]
    covered, winner, behind = run(partial(race_trial, tolerance=tolerance), 0.93, every)
    after = f"After a race at tolerance {tolerance}"
    yield Finding(f"{after}, the pick's interval covers the truth", covered, min, 0.93)
    yield Finding(f"{after}, a false winner is declared", winner, max, 0.05)
    yield Finding(f"{after}, any is falsely called behind", behind, max, 0.05)


PARTS: dict[str, Callable[[], Iterator[Finding]]] = {
    "intervals": intervals,
    "costs": costs,
    "winners": winners,
    "power": power,
    "race": partial(races, 5),
    "race-for-best": partial(races, 0),
}


def main(names: Sequence[str]) -> int:
    if unknown := [name for name in names if name not in PARTS]:
        print(f"There is no part {unknown[0]}. The parts: {', '.join(PARTS)}", file=sys.stderr)
        return 2
    print("| claim | target | worst | mean | settings | worst setting |\n|---|---|--:|--:|--:|---|")
    held = True
    for name in names or PARTS:
        for finding in PARTS[name]():
            print(finding, flush=True)
            held &= finding.holds
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
