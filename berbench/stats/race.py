"""A race: configs meet the same challenges rung by rung, and those that have plainly lost stop.

docs/reference/racing.md gives the rule, and docs/evidence.md what it was measured to do.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping

from berbench.errors import UserError, suggest

SMALLEST_RUNG = 10

_SLACK = 1e-9


def seeded_order(ids: Iterable[str], seed: int = 0) -> list[str]:
    """Shuffles the ids, the same way on every machine. Adding one leaves the others in order."""

    def place(id: str) -> bytes:
        return hashlib.sha256(f"{seed}:{id}".encode(errors="surrogatepass")).digest()

    return sorted(ids, key=place)


def rungs_of(challenges: int) -> tuple[int, ...]:
    """How many challenges each rung holds. Every second rung doubles them."""
    sizes = {challenges}
    step = 1
    while (size := math.ceil(challenges / 2 ** (step / 2))) >= SMALLEST_RUNG:
        sizes.add(size)
        step += 1
    return tuple(sorted(sizes))


class Race:
    """Finds the cheapest config whose pass rate is within `tolerance` of the best, at part of the
    cost of measuring every config on every challenge. 0.05 is five points, and 0 asks for the best.

        race = Race(configs, challenges)
        while wanted := race.wanted():
            for config, challenge in wanted:
                race.record(config, challenge, passed, cost_usd)
        race.pick

    What it decides depends on the names, the seed and the results, never on the order in which
    they are given. A result or a drop is not looked at before its rung.
    """

    def __init__(
        self,
        configs: Iterable[str],
        challenges: Iterable[str],
        tolerance: float = 0.05,
        seed: int = 0,
    ) -> None:
        if not _is_amount(tolerance) or tolerance > 1:
            raise UserError(
                f"A race's tolerance is a share from 0 to 1, not {tolerance!r}.",
                "Five points are 0.05.",
            )
        if not isinstance(seed, int):
            raise UserError(f"A race's seed is a whole number, not {seed!r}.")
        self._configs = _names(configs, "config")
        self._order = tuple(seeded_order(_names(challenges, "challenge"), seed))
        self._known = frozenset(self._order)
        self._tolerance = tolerance
        self._seed = seed
        self._results: dict[tuple[str, str], tuple[bool, float | None]] = {}
        self._dropped: set[str] = set()
        self._start()

    def _start(self) -> None:
        self._ahead = list(rungs_of(len(self._order)))  # the rungs to come, as places in the order
        self._reached = 0  # the place at which the last whole rung ended
        self._alive = self._configs
        self._stopped: dict[str, int] = {}
        self._rates: dict[int, dict[str, float]] = {}
        self._pick: str | None = None

    def __repr__(self) -> str:
        return f"<Race: {len(self.alive)} of {len(self._configs)} alive, pick {self.pick!r}>"

    def wanted(self) -> list[tuple[str, str]]:
        """The (config, challenge) pairs that the next rung lacks. None once the race is over."""
        self._advance()
        return self._lacking()

    def record(
        self, config: str, challenge: str, passed: bool, cost_usd: float | None = None
    ) -> None:
        """Takes in one result. While any cost is unknown (None), the tolerance counts as 0."""
        if config not in self._configs:
            hint = suggest(str(config), self._configs)
            raise UserError(f"This race has no config {config!r}.", hint)
        self._require(challenge)
        if passed not in (True, False):
            raise UserError(
                f"{config} on {challenge}: `passed` is True or False, not {passed!r}.",
                "A challenge that cannot be measured leaves the race with `drop`.",
            )
        if cost_usd is not None and not _is_amount(cost_usd):
            raise UserError(
                f"{config} on {challenge}: a cost of {cost_usd!r} is not an amount.",
                "Give it in USD, or None if it is unknown.",
            )
        result = (bool(passed), cost_usd)
        if self._results.setdefault((config, challenge), result) != result:
            raise UserError(
                f"{config} on {challenge} has another result already.",
                "A race goes by the first attempt alone.",
            )

    def drop(self, challenge: str) -> None:
        """Takes a challenge that cannot be measured out, for every config. Its rung shrinks."""
        self._require(challenge)
        self._dropped.add(challenge)
        if challenge in self._order[: self._reached]:
            self._start()

    def _require(self, challenge: str) -> None:
        if challenge not in self._known:
            hint = suggest(str(challenge), self._order)
            raise UserError(f"This race has no challenge {challenge!r}.", hint)

    # What a report shows

    @property
    def configs(self) -> tuple[str, ...]:
        return self._configs

    @property
    def tolerance(self) -> float:
        return self._tolerance

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def order(self) -> tuple[str, ...]:
        """The challenges as every config meets them, without those that were dropped."""
        return tuple(self._kept(len(self._order)))

    @property
    def dropped(self) -> tuple[str, ...]:
        return tuple(name for name in self._order if name in self._dropped)

    @property
    def rungs(self) -> tuple[int, ...]:
        """How many of `order` each rung holds, including rungs that the race never needs."""
        sizes = {len(self._kept(place)) for place in rungs_of(len(self._order))}
        return tuple(sorted(n for n in sizes if n >= SMALLEST_RUNG or 0 < n == max(sizes)))

    @property
    def rates(self) -> Mapping[int, Mapping[str, float]]:
        """By the size of each rung that is decided, the pass rates of the configs that ran it."""
        self._advance()
        return {size: dict(rates) for size, rates in self._rates.items()}

    @property
    def alive(self) -> tuple[str, ...]:
        """The configs that were not stopped. The last rung stops none: they ran all there is."""
        self._advance()
        return self._alive

    @property
    def stopped(self) -> Mapping[str, int]:
        """After how many challenges each of the others was stopped."""
        self._advance()
        return dict(self._stopped)

    @property
    def pick(self) -> str | None:
        """The best bet as of the last whole rung. None before the first."""
        self._advance()
        return self._pick

    @property
    def provisional(self) -> bool:
        """Whether results are still wanted, so that the pick may change."""
        return bool(self.wanted())

    # The rule

    def _kept(self, place: int) -> list[str]:
        return [name for name in self._order[:place] if name not in self._dropped]

    def _lacking(self) -> list[tuple[str, str]]:
        if not self._ahead:
            return []
        new = (c for c in self._order[self._reached : self._ahead[0]] if c not in self._dropped)
        pairs = ((config, challenge) for challenge in new for config in self._alive)
        return [pair for pair in pairs if pair not in self._results]

    def _advance(self) -> None:
        """Decides every rung that is whole."""
        while self._ahead and not self._lacking():
            self._reached = self._ahead.pop(0)
            challenges = self._kept(self._reached)
            is_new = len(challenges) > max(self._rates, default=0)
            if is_new and (len(challenges) >= SMALLEST_RUNG or not self._ahead):
                self._decide(challenges)

    def _decide(self, challenges: list[str]) -> None:
        size = len(challenges)
        rate = {}
        cost = {}
        for config in self._alive:
            results = [self._results[config, challenge] for challenge in challenges]
            rate[config] = sum(passed for passed, _ in results) / size
            costs = (math.inf if usd is None else usd for _, usd in results)
            cost[config] = round(math.fsum(costs) / size, 9)  # so that float noise breaks no tie
        tolerance = self._tolerance
        if math.inf in cost.values():
            tolerance = 0.0
        leader = min(self._alive, key=lambda name: (-rate[name], cost[name], name))
        bar = rate[leader] - tolerance
        close = (name for name in self._alive if rate[name] >= bar - _SLACK)
        pick = min(close, key=lambda name: (cost[name], -rate[name], name))
        self._rates[size] = rate
        self._pick = pick
        if not self._ahead:
            return

        def shortfall(name: str) -> float:
            """What it must gain to become the pick: a dearer one has to put the pick out."""
            if cost[name] < cost[pick]:
                return bar - rate[name]
            return rate[pick] + tolerance - rate[name]

        room = self._room(challenges)
        for name in self._alive:
            if name not in (leader, pick) and shortfall(name) > room + _SLACK:
                self._stopped[name] = size
        self._alive = tuple(name for name in self._alive if name not in self._stopped)
        if len(self._alive) == 1:
            self._ahead = []

    def _room(self, challenges: list[str]) -> float:
        """How far the challenges to come may yet move the gap between two configs."""
        size = len(challenges)
        whole = size + len(self._order) - self._reached
        pairs = max(1, math.comb(len(self._alive), 2))
        disagreements = 0
        for challenge in challenges:
            passes = sum(self._results[config, challenge][0] for config in self._alive)
            disagreements += passes * (len(self._alive) - passes)
        # Four imagined challenges, one of them disputed, as a few may show no noise at all.
        noise = (1 + disagreements / pairs) / (size + 4)
        caution = min(2.0, max(1.5, 1 + whole / 200))
        return caution * math.sqrt(noise * (1 / size - 1 / whole))


def _is_amount(value: float) -> bool:
    try:
        return math.isfinite(value) and value >= 0
    except TypeError:
        return False


def _names(given: Iterable[str], kind: str) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise UserError(f"A race takes a list of {kind}s' names, not {given!r}.")
    names = tuple(given)
    if not names:
        raise UserError(f"A race needs at least one {kind}.")
    for name in names:
        if not isinstance(name, str):
            raise UserError(f"A {kind}'s name is a string, not {name!r}.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise UserError(f"The {kind} {name!r} is in the race {count} times.", "Name each once.")
    return names
