"""Before spending: what a cell is likely to cost, and how much of a matrix a race spends.

docs/evidence.md says how the typical figures were derived.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property

from berbench import stats
from berbench.models.prices import cost_of, price_charges
from berbench.plan.cells import Cell
from berbench.plan.configs import Config
from berbench.records.take import Take
from berbench.records.usage import Charge, Tokens, Usage
from berbench.report.results import Prices, spend_on
from berbench.stats.race import rungs_of
from berbench.store import Store

Price = tuple[float, float]  # the low and the high end, in USD

GUESS_SOURCE = (
    "each model's prices, and the 0.7 to 2.6 million tokens that an agent used for one task in "
    "public results (the OpenHands Index, on SWE-bench Verified)"
)

_TYPICAL_PROMPT_TOKENS = (700_000, 2_600_000)
_SHARE_READ_FROM_CACHE = 0.95  # the rest is written to it
_OUTPUT_PER_PROMPT_TOKEN = 0.0082

# In percent, by the numbers of configs and challenges. From replay.py --shares --runs 100.
_SHARE_CHALLENGES = (13, 20, 30, 50, 100, 200)
_RACE_SHARES = {
    2: (89, 73, 66, 57, 50, 50),
    3: (90, 75, 66, 53, 44, 47),
    4: (89, 72, 64, 52, 42, 43),
    6: (86, 69, 60, 50, 37, 38),
    12: (83, 64, 53, 42, 28, 27),
    24: (82, 59, 48, 36, 21, 17),
}


class Estimator:
    """Goes by the stored measured takes of the same config, whichever experiment made them."""

    def __init__(self, store: Store, rates: Prices) -> None:
        self._store = store
        self._rates = rates
        self._costs = cache(self._mean_cost)
        self._times = cache(self._mean_seconds)
        self._guessed = cache(self._guess)

    def cost_usd(self, cell: Cell) -> float | None:
        """The config's mean cost on this challenge, or else on all."""
        return _expected(cell, self._costs)

    def seconds(self, cell: Cell) -> float | None:
        """The same for the time of the agent's steps, without building and grading."""
        return _expected(cell, self._times)

    def price(self, cell: Cell) -> Price | None:
        """The cell's expected cost, twice, or else the low and high ends of a guess."""
        usd = self.cost_usd(cell)
        return self._guessed(cell.config) if usd is None else (usd, usd)

    def _guess(self, config: Config) -> Price | None:
        """None if a step's model has no price, or a script names no model."""
        models = [step.recipe.model for step in config.steps if step.tool.kind != "control"]
        most = config.solver.max_cost_usd or math.inf
        ends = []
        for prompt in _TYPICAL_PROMPT_TOKENS:
            read = round(prompt * _SHARE_READ_FROM_CACHE)
            output = round(prompt * _OUTPUT_PER_PROMPT_TOKEN)
            costs = [
                self._usd(model, read, written=prompt - read, output=output) for model in models
            ]
            if None in costs:
                return None
            ends.append(min(most, sum(filter(None, costs))))
        return ends[0], ends[1]

    def _usd(self, model: str, read: int, *, written: int, output: int) -> float | None:
        """Rates that name no cache are those of a model that bills all of a prompt as input."""
        for tokens in (
            Tokens(cache_read=read, cache_write=written, output=output),
            Tokens(cache_read=read, input=written, output=output),
            Tokens(input=read + written, output=output),
        ):
            used = price_charges([Charge(model=model, tokens=tokens, is_total=True)])
            if (usd := cost_of(Usage(models=used), self._rates).usd) is not None:
                return usd
        return None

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

    def _mean_seconds(self, solver: str, challenge: str | None) -> float | None:
        takes = self._takes.get((solver, challenge))
        return stats.mean([take.seconds for take in takes]) if takes else None

    def _mean_cost(self, solver: str, challenge: str | None) -> float | None:
        takes = self._takes.get((solver, challenge), ())
        spends = [spend_on(take, self._rates) for take in takes]
        known = [spend.cost_usd for spend in spends if spend.cost_usd is not None]
        if not known:
            return None
        # A take whose cost is partly unknown was often cut off, and is among the dearest.
        usual = stats.mean(known)
        partial = [max(usual, spend.at_least_usd) for spend in spends if spend.cost_usd is None]
        return stats.mean(known + partial)


def _expected(cell: Cell, mean_of: Callable[[str, str | None], float | None]) -> float | None:
    if not cell.config.paid:
        return 0.0
    own = mean_of(cell.solver.key, cell.exam.id)
    return mean_of(cell.solver.key, None) if own is None else own


def race_share(configs: int, challenges: int) -> float:
    """The share of a matrix's cost that a race of about this size spent, on average."""
    rungs = rungs_of(challenges)
    first = rungs[0] / challenges
    if configs < 2:
        return first
    row = _RACE_SHARES[_nearest(configs, list(_RACE_SHARES))]
    usual = row[_SHARE_CHALLENGES.index(_nearest(challenges, _SHARE_CHALLENGES))]
    return max(first, usual / 100)


def _nearest(number: int, among: Sequence[int]) -> int:
    return min(among, key=lambda each: abs(math.log(each / number)))
