"""What a run would do, as numbers, words and JSON. Making a plan spends and starts nothing."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from berbench.api import estimates
from berbench.challenges.tally import count_prompts, prompts_in_words
from berbench.config.pricing import Rates, load_rates
from berbench.config.project import Project
from berbench.errors import BerbenchError, UserError
from berbench.plan.cells import Cell, Matrix, load_matrix
from berbench.plan.hosts import checked_hosts
from berbench.plan.matrix import price_warnings
from berbench.plan.plan import Plan, make_plan, regrade_plan, with_cache
from berbench.records.run import Run
from berbench.report import racing
from berbench.report.estimate import Estimator, Price
from berbench.report.ranking import looks_of
from berbench.report.sample import disagreement_in_plan
from berbench.stats.planning import detectable_gap
from berbench.stats.race import Race
from berbench.store import Store
from berbench.store.address import open_cache
from berbench.store.cache import Cache
from berbench.store.generations import FreshGeneration
from berbench.text import plural

__all__ = ["RunPlan"]

log = logging.getLogger(__name__)

_MAX_ROWS = 60
_DONE = ("reused", "fetch")
_STATUS_WORDS = {"reused": "reused", "fetch": "to fetch", "regrade": "to regrade", "run": "to run"}


def make(
    project: Project,
    name: str,
    *,
    challenges: tuple[str, ...],
    include_unvalidated: bool,
    shard: tuple[int, int] | None,
    allow_hosts: tuple[str, ...],
    fresh: bool,
    concurrency: int | None,
    fetch: bool,
    regrade: bool,
    race: bool | None,
    tolerance: float | None,
    seed: int,
) -> "RunPlan":
    """Does the work of `Bench.plan`."""
    if concurrency is not None and concurrency < 1:
        raise UserError(f"A concurrency of {concurrency} would run nothing.", "Give 1 or more.")
    if shard and not 1 <= shard[0] <= shard[1]:
        raise UserError(f"{shard} is not a shard.", "Of four, they are (1, 4) to (4, 4).")
    if fresh and regrade:
        raise UserError("--fresh starts agents, and --regrade starts none.", "Give one of the two.")
    if race and regrade:
        raise UserError("--race starts agents, and --regrade starts none.", "Give one of the two.")
    extra_hosts = checked_hosts(project, allow_hosts, "--allow-host")
    matrix = load_matrix(project, name, challenges, include_unvalidated)
    matrix = _on_terms(matrix, tolerance, seed)
    if not regrade:
        matrix = replace(matrix, race=matrix.experiment.race if race is None else race)
    if shard and matrix.race:
        raise UserError(
            "A shard cannot race: losers are found from the results of all configs.",
            "Add --no-race to measure the shard in full, or spread a race with --scheduler.",
        )
    if shard:
        matrix = matrix.part(*shard)
    concurrency = concurrency or matrix.experiment.concurrency
    if not concurrency and project.origin("defaults", "concurrency"):
        concurrency = project.settings.defaults.concurrency
    store = Store(project.results)
    plan = RunPlan(
        project,
        matrix,
        store,
        cache=open_cache(project, store),
        rates=load_rates(project),
        only=challenges,
        extra_hosts=extra_hosts,
        fresh=fresh,
        concurrency=concurrency,
        fetch=fetch,
        regrade=regrade,
    )
    for warning in plan.warnings():
        log.warning("%s", warning)
    return plan


def _on_terms(matrix: Matrix, tolerance: float | None, seed: int) -> Matrix:
    if tolerance is None:
        tolerance = matrix.tolerance
    if not 0 <= tolerance <= 100:
        raise UserError(f"A tolerance of {tolerance:g} is not from 0 to 100.", "It is in points.")
    if not isinstance(seed, int) or not 0 <= seed < 2**53:  # what any reader of JSON keeps exact
        raise UserError(f"{seed!r} cannot be a seed.", "Give a whole number of 1 to 15 digits.")
    return replace(matrix, tolerance=tolerance, seed=seed)


def check_budget(usd: float) -> None:
    if not math.isfinite(usd) or usd < 0:
        raise UserError(f"A budget of {usd} is not an amount.", "Give it in USD, as in 50.")


@dataclass(frozen=True, repr=False)
class RunPlan:
    """What a run of an experiment would do. Get one from `Bench.plan`, and print it to read it."""

    project: Project
    matrix: Matrix
    store: Store
    cache: Cache
    rates: Mapping[str, Rates]
    only: tuple[str, ...]
    extra_hosts: tuple[str, ...]
    fresh: bool
    concurrency: int | None
    """None if neither the caller nor a file has set it."""
    fetch: bool
    regrade: bool = False

    @cached_property
    def history(self) -> Store:
        """The store, with what the cache knows besides."""
        return with_cache(self.matrix, self.store, self.cache, pull=self.fetch)

    @cached_property
    def generation(self) -> FreshGeneration | None:
        if not self.fresh:
            return None
        keys = (cell.key for cell in self.matrix.cells)
        return FreshGeneration(self.history, keys, self.cache, experiment=self.matrix.name)

    @cached_property
    def plan(self) -> Plan:
        if self.regrade:
            return regrade_plan(self.matrix, self.history, self.cache)
        number = self.generation.number if self.generation else 0
        return make_plan(self.matrix, self.history, number, self.cache)

    @cached_property
    def invalid(self) -> Mapping[str, str]:
        """The challenges that left the latest run's race as they did not validate, and why."""
        return racing.invalid_challenges(self.plan, self.store)

    @cached_property
    def as_race(self) -> tuple[Race | None, Plan]:
        """What `race` and `wanted` are with `--race`."""
        race = racing.race_of(replace(self.matrix, race=True))
        if not race:
            return None, self.plan
        asked = racing.asked_for(race, self.plan, self.rates, self.invalid)
        return race, replace(self.plan, cells=racing.within_reach(race, self.plan, asked))

    @property
    def race(self) -> Race | None:
        """The race as far as stored results take it. None if the run would be no race."""
        return self.as_race[0] if self.matrix.race else None

    @property
    def wanted(self) -> Plan:
        """The plan, without the cells that its race can no longer ask for."""
        return self.as_race[1] if self.matrix.race else self.plan

    @property
    def counts(self) -> dict[str, int]:
        """The number of cells: `total`, `reused`, `fetch`, `regrade` and `run`.

        For a race they are those that it may still ask for, and it is likely to run fewer.
        """
        return self.wanted.counts

    @property
    def paid_cells(self) -> int:
        """How many cells would start an agent, at the most."""
        return sum(cell.config.paid for cell in self.wanted.having("run"))

    @cached_property
    def prompts(self) -> dict[str, int]:
        """The number of prompts: `total`, those of each origin, and `thin`."""
        return count_prompts(self.project, {exam.id: exam.prompt for exam in self.matrix.exams})

    def __repr__(self) -> str:
        return f"<RunPlan {self.matrix.name}: {self.counts}>"

    def __str__(self) -> str:
        return "\n".join(self.details())

    def require_challenges(self) -> None:
        """Raises BerbenchError if there is nothing to run."""
        if self.matrix.exams:
            return
        hint = "Find some with: berbench challenge scan"
        if self.matrix.skipped:
            hint = "Validate some with `berbench challenge validate`, or add --include-unvalidated."
            if all(each.challenge in self.matrix.exclusions for each in self.matrix.skipped):
                hint = "All are excluded. To take one back: berbench challenge include ID"
        raise BerbenchError("No validated challenge is selected, so there is nothing to run.", hint)

    def check_budget(self, usd: float) -> None:
        """Raises UserError if a run of this plan could not keep to a budget."""
        from berbench.engine.quotes import require_prices

        check_budget(usd)
        require_prices(dict.fromkeys(cell.config for cell in self.wanted.having("run")), self.rates)

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator(self.history, self.rates)

    @cached_property
    def expected_cost_usd(self) -> float | None:
        """What the cells to run cost, going by stored takes alone. None if any has none."""
        costs = [self.estimator.cost_usd(cell) for cell in self.wanted.having("run")]
        if None in costs:
            return None
        return round(sum(usd for usd in costs if usd is not None), 6)

    @cached_property
    def expected_seconds(self) -> float | None:
        """The same for how long their agents work, at this concurrency."""
        times = [self.estimator.seconds(cell) for cell in self.wanted.having("run")]
        if None in times:
            return None
        known = [seconds for seconds in times if seconds is not None]
        return round(max([sum(known) / (self.concurrency or 1), *known]), 1)

    @cached_property
    def price(self) -> Price | None:
        """The low and the high end, in USD, of what it takes to finish the full matrix.

        A config goes by its stored takes, and is guessed until it has some. None if one can be
        neither measured nor guessed.
        """
        return estimates.of_matrix(self)

    @cached_property
    def race_price(self) -> Price | None:
        """The same for a race, whether or not this is one: what it typically has left to spend."""
        return estimates.of_race(self)

    @cached_property
    def detectable_gap(self) -> float | None:
        matrix = self.matrix
        seen = disagreement_in_plan(self.plan.cells)
        looks = looks_of(self.race)
        return detectable_gap(
            len(matrix.exams), matrix.attempts, self._rivals, disagreement=seen, looks=looks
        )

    @property
    def _rivals(self) -> int:
        return sum(config.paid for config in self.matrix.configs)

    @cached_property
    def hosts(self) -> list[str]:
        """All that the agents can reach."""
        from berbench.agents.credentials import model_hosts

        hosts = set(self.extra_hosts)
        for config in self.matrix.configs:
            hosts.update(config.solver.allow_hosts)
            for step in config.steps:
                hosts.update(model_hosts(step, self.project.settings))
        return sorted(hosts)

    def warnings(self) -> Iterator[str]:
        yield from self.plan.matrix.warnings
        configs = {cell.config for cell in self.wanted.having("run")}
        yield from price_warnings((step for each in configs for step in each.steps), self.rates)
        by_reason = defaultdict(list)
        for skipped in self.matrix.skipped:
            by_reason[skipped.reason].append(skipped.challenge)
        for reason, names in by_reason.items():
            yield f"Skipping {plural(len(names), 'challenge')}, {reason}: {', '.join(names)}"
        takes = (planned.summary.take for planned in self.plan.cells if planned.summary)
        for hosts, count in Counter(take.extra_hosts for take in takes if take.extra_hosts).items():
            yield f"{plural(count, 'reused take')} could reach extra hosts: {', '.join(hosts)}"

    def summary(self) -> Iterator[str]:
        """A few lines on the whole plan."""
        matrix = self.matrix
        counts = self.counts
        shape = [plural(len(matrix.exams), "challenge"), plural(len(matrix.configs), "config")]
        shape.append(plural(matrix.attempts, "attempt"))
        total = len(matrix.exams) * len(matrix.configs) * matrix.attempts
        yield f"{matrix.name}: {' × '.join(shape)} = {plural(total, 'cell')}"
        yield prompts_in_words(self.prompts)
        if matrix.shard:
            yield f"Shard {matrix.shard}: {plural(len(matrix.cells), 'cell')}"
        if self.race:
            yield _race_in_brief(self.race)
        fetched = any(each.summary for each in self.wanted.cells if each.status == "fetch")
        wording = _STATUS_WORDS | {"fetch": "fetched"} if fetched else _STATUS_WORDS
        parts = [
            f"{counts[status]} {words}"
            for status, words in wording.items()
            if counts[status] or status in ("reused", "run")
        ]
        if self.race and self.race.provisional and counts["run"]:
            parts[-1] = f"at most {parts[-1]}"
        yield f"Plan: {', '.join(parts)}"
        if counts["run"]:
            yield f"Agents can reach: {', '.join(self.hosts) or 'no host'}"
        if self.paid_cells:
            yield from estimates.in_words(self)

    def details(self) -> Iterator[str]:
        """A row for each challenge and config, with what there is to do before what is done."""
        attempts = defaultdict(list)
        for planned in sorted(self.wanted.cells, key=lambda each: each.status in _DONE):
            cell = planned.cell
            why = planned.why_in_full
            attempts[planned.status, cell.exam.id, cell.config.name, why].append(cell.attempt)
        rows = [
            (status, challenge, config, _numbers(numbers), why)
            for (status, challenge, config, why), numbers in list(attempts.items())[:_MAX_ROWS]
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            yield "  ".join(map(str.ljust, row, widths)).rstrip()
        if len(attempts) > _MAX_ROWS:
            yield f"... and {len(attempts) - _MAX_ROWS} more rows; --json lists every cell."
        yield ""
        yield from self.summary()
        if gap := self.detectable_gap:
            yield f"This run can detect a gap of about {gap * 100:.0f} points between configs."
        elif self._rivals > 1:
            yield "This run has too few challenges to detect any gap between configs."

    def as_json(self, run: Run | None = None) -> dict[str, object]:
        """What `run --dry-run --json` prints. With `run`, it says what was done."""
        listed = self.wanted.cells
        if run:
            places = {(c.challenge, c.config, c.attempt) for c in run.cells}
            listed = [each for each in self.plan.cells if _place(each.cell) in places]
        statuses = [cell.status for cell in (run.cells if run else listed)]
        cells: list[dict[str, object]] = [
            {
                "key": planned.cell.key,
                "challenge": planned.cell.exam.id,
                "config": planned.cell.config.name,
                "attempt": planned.cell.attempt,
                "status": status,
                "why": planned.why,
                "changes": [
                    {"input": c.input, "old": c.old, "new": c.new} for c in planned.changes
                ],
                "extra_hosts": planned.summary.take.extra_hosts if planned.summary else [],
            }
            for planned, status in zip(listed, statuses, strict=True)
        ]
        if run:
            for entry, cell in zip(cells, run.cells, strict=True):
                if cell.error:
                    entry |= {"error": cell.error, "message": cell.message}
        counted = Counter[str](statuses)
        return {
            **({"run": run.id} if run else {}),
            "counts": {"total": len(cells)} | {status: counted[status] for status in _STATUS_WORDS},
            "cells": cells,
            "skipped": [each.model_dump() for each in (run or self.matrix).skipped],
            "prompts": self.prompts,
            "allow_hosts": self.hosts,
            "estimate": {"cost_usd": self.expected_cost_usd, "seconds": self.expected_seconds},
            "price": estimates.as_json(self),
            "race": race_as_json(self.race),
            **({} if run else {"detectable_gap": self.detectable_gap}),
        }


def race_as_json(race: Race | None) -> dict[str, object] | None:
    """Where a race stands, as `run --json` prints it."""
    if not race:
        return None
    return {
        "tolerance": round(race.tolerance * 100, 9),
        "seed": race.seed,
        "rungs": race.rungs,
        "pick": race.pick,
        "provisional": race.provisional,
        "alive": race.alive,
        "stopped": race.stopped,
        "dropped": race.dropped,
    }


def _race_in_brief(race: Race) -> str:
    rungs = ", ".join(map(str, race.rungs)) or "no"
    tolerance = f"a tolerance of {race.tolerance * 100:g} points"
    terms = f"Race: it looks for losers after {rungs} challenges, with {tolerance}"
    if not race.pick:
        return terms
    if race.provisional:
        return f"{terms}; {len(race.alive)} of {plural(len(race.configs), 'config')} go on"
    return f"{terms}; it has picked {race.pick}"


def _place(cell: Cell) -> tuple[str, str, int]:
    return cell.exam.id, cell.config.name, cell.attempt


def _numbers(attempts: list[int]) -> str:
    if len(attempts) > 2 and attempts[-1] - attempts[0] == len(attempts) - 1:
        return f"#{attempts[0]}-{attempts[-1]}"
    return "#" + ",".join(map(str, attempts))
