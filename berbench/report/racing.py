"""Replays a race from stored results, at today's prices.

A run chooses its cells by this replay and a report tells of it, so the two cannot differ.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from berbench.models.prices import UNKNOWN_REQUESTS, cost_of
from berbench.plan.cells import Matrix
from berbench.plan.plan import Plan
from berbench.records.run import ConfigLabel, Run, RunCell
from berbench.records.summary import Summary
from berbench.records.take import Take
from berbench.report.results import Prices
from berbench.stats.race import Race
from berbench.store import Store

Results = Callable[[str, str], Sequence[Summary | None]]
"""Gives a config's result at each attempt of a challenge, with None where there is none."""


def replay(
    source: Plan | Run, store: Store, rates: Prices, tolerance: float | None = None
) -> Race | None:
    """The race as far as the results of a plan, or of one run, take it. None if there is none.

    A plan that is not about to be run raced if its experiment's latest run did, or if the
    experiment says so. `tolerance`, in points, replaces the one that the race was run with.
    A challenge on which `gold` failed or `noop` passed is dropped.
    """
    results: dict[tuple[str, str], list[Summary | None]] = defaultdict(list)
    if isinstance(source, Run):
        if not source.raced:
            return None
        race = _race(source.racers, source.challenges, source, tolerance)
        labels = source.configs
        invalid: Collection[str] = source.dropped
        for cell in source.cells:
            results[cell.config, cell.challenge].append(_result_in(cell, store))
    else:
        matrix = _as_last_run(source.matrix, store)
        if not (matrix.race and matrix.racers and matrix.exams):
            return None
        race = race_of(matrix, tolerance)
        labels = tuple(config.label for config in matrix.configs)
        invalid = invalid_challenges(matrix, store)
        for planned in source.cells:
            results[planned.cell.config.name, planned.cell.exam.id].append(planned.summary)
    for _ in rungs(race, labels, lambda *pair: results[pair], rates=rates, invalid=invalid):
        pass  # nothing is measured in between
    return race


def race_of(matrix: Matrix, tolerance: float | None = None) -> Race:
    """The matrix's race, before any result."""
    return _race(matrix.racers, [exam.id for exam in matrix.exams], matrix, tolerance)


def _race(
    racers: Sequence[str], challenges: Sequence[str], terms: Matrix | Run, points: float | None
) -> Race:
    if points is None:
        points = terms.tolerance
    return Race(racers, challenges, tolerance=points / 100, seed=terms.seed)


def rungs(
    race: Race,
    configs: Sequence[ConfigLabel],
    results: Results,
    *,
    rates: Prices,
    invalid: Collection[str],
) -> Iterator[list[tuple[str, str]]]:
    """Yields what each rung wants, and then records it. Ends early at a rung that is not whole.

    `invalid` are the challenges that did not validate. It may grow between rungs.
    """
    while wanted := race.wanted():
        yield wanted
        challenges = dict.fromkeys(challenge for _, challenge in wanted)
        leaving = {name for name in challenges if _is_broken(name, configs, results)}
        is_whole = True
        for config, challenge in wanted:
            if first := next(iter(results(config, challenge)), None):
                race.record(config, challenge, first.verdict == "passed", _cost(first.take, rates))
            elif challenge in invalid:
                leaving.add(challenge)
            elif challenge not in leaving:
                is_whole = False
        for challenge in leaving:
            race.drop(challenge)
        if not is_whole:
            return


def _is_broken(challenge: str, configs: Sequence[ConfigLabel], results: Results) -> bool:
    """Whether `gold` failed it or `noop` passed it."""
    for config in configs:
        if config.kind == "control":
            for result in filter(None, results(config.name, challenge)):
                if (result.verdict == "passed") != (config.tool == "gold"):
                    return True
    return False


def _cost(take: Take, rates: Prices) -> float | None:
    """A request that did not say what it used is taken to cost what its step's others did."""
    usd = 0.0
    for step in take.steps:
        cost = cost_of(step.usage, rates)
        known = step.usage.requests - step.usage.unknown_requests
        if cost.usd is not None:
            usd += cost.usd
        elif cost.missing == (UNKNOWN_REQUESTS,) and 0 < known < step.usage.requests:
            usd += cost.at_least * step.usage.requests / known
        else:
            return None
    return usd


def _result_in(cell: RunCell, store: Store) -> Summary | None:
    take = store.take(cell.key, cell.take) if cell.take and not cell.error else None
    if take and (grade := store.grade(cell.key, take.id, cell.grader)):
        return Summary.of(take, grade, ())
    return None


def _runs_of(matrix: Matrix, store: Store) -> Iterator[Run]:
    return (run for run in store.runs() if run.experiment == matrix.name)


def _as_last_run(matrix: Matrix, store: Store) -> Matrix:
    if matrix.race is not None:
        return matrix
    run = next(_runs_of(matrix, store), None)
    if run and run.raced:
        return replace(matrix, race=True, tolerance=run.tolerance, seed=run.seed)
    return replace(matrix, race=matrix.experiment.race)


def invalid_challenges(matrix: Matrix, store: Store) -> dict[str, str]:
    """Those that did not validate in the latest run's race and are unchanged, with the reasons."""
    run = next(_runs_of(matrix, store), None)
    if not run:
        return {}
    unchanged = {exam.id for exam in matrix.exams if run.dropped.get(exam.id) == exam.grader.key}
    return {each.challenge: each.reason for each in run.skipped if each.challenge in unchanged}
