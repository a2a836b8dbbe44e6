"""The leaderboard: one row for each measured config, over the challenges that all have."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter

from berbench import stats
from berbench.report.model import CellResult, Kind, MissingCell, RaceFigures, Row, StepMeans
from berbench.report.sample import Sample, cost_ratio_range, gap_between
from berbench.stats.race import Race


def common_attempts(samples: Mapping[str, Sample], stopped: Collection[str] = ()) -> int:
    running = (sample for name, sample in samples.items() if name not in stopped)
    return min((len(cells) for each in running for cells in each.attempts), default=0)


def looks_of(race: Race | RaceFigures | None) -> int:
    """Counts the points at which the results might have ended a config's run."""
    return max(1, len(race.rungs)) if race else 1


def leaderboard(
    samples: Mapping[str, Sample],
    kinds: Mapping[str, Kind],
    *,
    cells: Sequence[CellResult],
    missing: Sequence[MissingCell],
    race: RaceFigures | None = None,
    looks: int | None = None,
) -> tuple[Row, ...]:
    """Ranks the configs. Those that a race stopped come last, the latest to be stopped first.

    The ranges of their costs are left to `with_cost_ranges`.
    """
    stopped = race.stopped if race else {}
    looks = looks or looks_of(race)
    alpha = stats.ALPHA / looks
    k = common_attempts(samples, stopped)
    missing = [cell for cell in missing if not cell.stopped]
    measured = Counter(cell.config for cell in cells)
    timeouts = Counter(cell.config for cell in cells if cell.timed_out)
    unmeasured = Counter(cell.config for cell in missing)
    errors = Counter(cell.config for cell in missing if cell.error)

    def row(name: str, sample: Sample) -> Row:
        counts = [(sum(outcomes), len(outcomes)) for outcomes in sample.outcomes]
        rate = round(stats.mean(sample.scores), 12)
        cost = sample.cost_usd
        pass_at_k = pass_all_k = None
        if all(made >= k for _, made in counts):
            pass_at_k = stats.mean([stats.pass_at_k(*each, k) for each in counts])
            pass_all_k = stats.mean([stats.pass_all_k(*each, k) for each in counts])
        return Row(
            rank=0,
            config=name,
            kind=kinds[name],
            passed=sum(passed for passed, _ in counts),
            cells=sum(made for _, made in counts),
            challenges=len(counts),
            pass_rate=rate,
            interval=stats.rate_interval(sample.scores, alpha),
            cost_usd=cost,
            cost_interval=None,
            cost_at_least_usd=sample.cost_at_least_usd,
            ranking_cost_usd=sample.ranking_cost_usd,
            tokens=sample.mean(attrgetter("tokens")),
            lines_changed=sample.mean(attrgetter("lines_changed")) or 0.0,
            seconds=sample.mean(attrgetter("seconds")) or 0.0,
            cost_per_solved_usd=cost / rate if cost is not None and rate else None,
            pass_at_k=pass_at_k,
            pass_all_k=pass_all_k,
            planned=measured[name] + unmeasured[name],
            measured=measured[name],
            timeouts=timeouts[name],
            errors=errors[name],
            steps=_steps(sample) if "workflow" in kinds[name] else (),
        )

    rows = sorted((row(name, sample) for name, sample in samples.items()), key=_order)
    rows = [each for _, tied in groupby(rows, _order) for each in _untied(list(tied), samples)]
    rows.sort(key=lambda row: -stopped.get(row.config, math.inf))
    rivals = [each for each in rows if each.kind != "control"]
    frontier = set() if stopped else _frontier(rivals)

    def placed(rank: int, row: Row) -> Row:
        row = replace(row, rank=rank, frontier=row.config in frontier)
        if row.kind == "control":
            return row
        leader = rivals[0].config
        if row.config == leader:
            return replace(row, standing="leader" if row.pass_rate else "tied")
        pair = samples[row.config], samples[leader].first(row.challenges)
        gap = gap_between([pair], stats.pairs_among(len(rivals)) * looks)
        if row.config in stopped:
            return replace(row, standing="stopped", versus_leader=gap)
        behind = gap.significant and gap.difference < 0
        return replace(row, standing="behind" if behind else "tied", versus_leader=gap)

    return tuple(placed(rank, row) for rank, row in enumerate(rows, 1))


def with_cost_ranges(
    rows: Sequence[Row], samples: Mapping[str, Sample], looks: int
) -> tuple[Row, ...]:
    """Adds the range of each cost, and of its ratio to the leader's. Each takes a bootstrap."""
    leader = next((row.config for row in rows if row.kind != "control"), "")
    ranged = []
    for row in rows:
        sample = samples[row.config]
        gap = row.versus_leader
        if gap:
            pair = sample, samples[leader].first(row.challenges)
            gap = replace(gap, cost_ratio_interval=cost_ratio_range([pair], looks))
        interval = sample.cost_interval(stats.ALPHA / looks)
        ranged.append(replace(row, cost_interval=interval, versus_leader=gap))
    return tuple(ranged)


def _order(row: Row) -> tuple[float, ...]:
    cost = math.inf if row.ranking_cost_usd is None else row.ranking_cost_usd
    tokens = math.inf if row.tokens is None else row.tokens
    return -row.pass_rate, cost, tokens


def _untied(rows: Sequence[Row], samples: Mapping[str, Sample]) -> list[Row]:
    """Orders equal rows by lines and then by time. Tests do not count, if known for all of them."""
    source_lines = attrgetter("source_lines_changed")
    lines = {row.config: samples[row.config].mean(source_lines) for row in rows}
    if None in lines.values():
        lines = {row.config: row.lines_changed for row in rows}
    return sorted(rows, key=lambda row: (lines[row.config], row.seconds, row.config))


def _frontier(ranked: Sequence[Row]) -> set[str]:
    """Going down the ranks, each config that solves something, cheaper than all above it."""
    names = set()
    last = (math.inf, math.inf)
    for row in ranked:
        cost = row.ranking_cost_usd
        if cost is None or not row.pass_rate:
            continue
        if cost < last[0] or (cost, row.pass_rate) == last:
            names.add(row.config)
            last = (cost, row.pass_rate)
    return names


def _steps(sample: Sample) -> tuple[StepMeans, ...]:
    longest = max((cell.steps for cells in sample.attempts for cell in cells), key=len)

    def mean(index: int, field: str) -> float | None:
        return sample.mean(lambda c: getattr(c.steps[index], field) if index < len(c.steps) else 0)

    return tuple(
        StepMeans(
            name=step.name,
            cost_usd=mean(index, "cost_usd"),
            cost_at_least_usd=mean(index, "cost_at_least_usd") or 0.0,
            tokens=mean(index, "tokens"),
            lines_changed=mean(index, "lines_changed") or 0.0,
            seconds=mean(index, "seconds") or 0.0,
        )
        for index, step in enumerate(longest)
    )
