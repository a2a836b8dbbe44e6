"""What a report makes of a race: who is measured on what, and what the race saved."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from berbench.plan.plan import Plan
from berbench.records.run import Run
from berbench.report.model import MissingCell, RaceFigures
from berbench.report.racing import replay
from berbench.report.results import Prices
from berbench.report.sample import ByChallenge, Sample, total
from berbench.stats.race import Race
from berbench.store import Store


def race_in_plan(plan: Plan, store: Store, rates: Prices, *, is_narrowed: bool) -> Race | None:
    """Gives the race that an experiment's report tells of. None for a report of the matrix."""
    matrix = plan.matrix
    if matrix.race is not None:
        return replay(plan, store, rates)
    if is_narrowed:
        return None  # a race on these challenges alone is another race

    runs = (run for run in store.runs() if run.experiment == matrix.name)
    if all(planned.summary for planned in plan.cells):
        latest = next(runs, None)
        if latest and not latest.raced:
            return None  # a full run has filled the matrix in
        if not latest and not matrix.experiment.race:
            return None
        return replay(plan, store, rates)
    return replay(plan, store, rates) or _unannounced_race(plan, runs, store, rates=rates)


def _unannounced_race(
    plan: Plan, runs: Iterator[Run], store: Store, *, rates: Prices
) -> Race | None:
    """Finds a finished race that the latest run does not speak of.

    It was run on another machine, or before a run that filled only a part of the matrix in.
    """
    firsts = (each.cell for each in plan.cells if each.summary and each.cell.attempt == 1)
    counts = Counter(cell.config.name for cell in firsts if cell.config.paid).values()
    if len(set(counts)) < 2:
        return None
    matrix = replace(plan.matrix, race=True)
    for run in runs:
        if run.raced:
            matrix = replace(plan.matrix, race=True, tolerance=run.tolerance, seed=run.seed)
            break
        matrix = plan.matrix  # this machine knows of runs, and so far of no race
    if not matrix.race:
        return None
    race = replay(replace(plan, matrix=matrix), store, rates)
    if race and not race.provisional and max(race.rates, default=0) > min(counts):
        return race
    return None


def tolerance_of(race: Race) -> float:
    """Gives the race's tolerance in points."""
    return round(100 * race.tolerance, 9)


def at_tolerance(
    race: Race, source: Plan | Run, store: Store, *, rates: Prices, tolerance: float
) -> Race:
    """Replays a race at another tolerance, unless that needs results which the first spared."""
    if isinstance(source, Plan):
        source = replace(source, matrix=replace(source.matrix, race=True, seed=race.seed))
    other = replay(source, store, rates, tolerance)
    if other and (race.provisional or not other.provisional):
        return other
    return race


def challenges_reached(race: Race, broken: Collection[str]) -> list[str]:
    """Lists the challenges of the last whole rung, in the race's order."""
    return [name for name in race.order[: max(race.rates, default=0)] if name not in broken]


def samples_of(
    race: Race, measured: Mapping[str, ByChallenge], reached: Sequence[str]
) -> dict[str, Sample]:
    """Gives each config's results as far as the race took it, in the race's order.

    What else is stored is left out, so that a warm cache and a cold one give the same report.
    """
    stopped = race.stopped
    samples = {}
    for config, cells in measured.items():
        if config in stopped:
            ran = set(race.order[: stopped[config]])
            attempts = [cells[name][:1] for name in reached if name in ran]
        else:
            attempts = [cells[name] for name in reached if name in cells]
        if attempts:
            samples[config] = Sample(attempts)
    return samples


def mark_stopped(race: Race, missing: Sequence[MissingCell]) -> list[MissingCell]:
    """Marks the unmeasured cells that the race has no need of."""
    stopped = race.stopped
    needed = set(race.order if race.provisional else challenges_reached(race, ()))
    marked = []
    for cell in missing:
        is_spared = cell.config in stopped or cell.challenge not in needed
        marked.append(replace(cell, stopped=True) if is_spared else cell)
    return marked


def figures_of(
    race: Race, samples: Mapping[str, Sample], *, attempts: int, is_default: bool
) -> RaceFigures:
    """Sums the race up. `is_default`: a plain run of the experiment might race again."""
    racers = [samples[config] for config in race.configs if config in samples]
    cells = [cell for sample in racers for each in sample.attempts for cell in each]
    cells_each = len(race.order) * attempts
    mean_costs = total(sample.ranking_cost_usd for sample in racers)
    full_cost = None
    if mean_costs is not None and len(racers) == len(race.configs):
        full_cost = round(mean_costs * cells_each, 9)
    cost = total(cell.cost_usd for cell in cells)
    return RaceFigures(
        tolerance=tolerance_of(race),
        seed=race.seed,
        challenges=len(race.order),
        rungs=race.rungs,
        rates=race.rates,
        stopped=race.stopped,
        dropped=race.dropped,
        pick=race.pick,
        provisional=race.provisional,
        cells=len(cells),
        full_cells=len(race.configs) * cells_each,
        cost_usd=None if cost is None else round(cost, 9),
        cost_at_least_usd=round(sum(cell.cost_at_least_usd for cell in cells), 9),
        full_cost_usd=full_cost,
        is_default=is_default,
    )
