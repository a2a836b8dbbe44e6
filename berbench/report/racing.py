"""Replays a race from stored results, at today's prices.

A run chooses its cells by this replay and a report tells of it, so the two cannot differ.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from berbench.models.prices import UNKNOWN_REQUESTS, cost_of
from berbench.plan.cells import Cell, Matrix
from berbench.plan.plan import Plan, PlannedCell
from berbench.records.run import Run, RunCell, Skipped
from berbench.records.summary import Summary
from berbench.records.take import Take
from berbench.report.broken import broken_in_plan
from berbench.report.results import Prices
from berbench.stats.race import Race, seeded_order
from berbench.store import Store


def replay(
    source: Plan | Run, store: Store, rates: Prices, tolerance: float | None = None
) -> Race | None:
    """The race as far as the results of a plan, or of one run, take it. None if there is none.

    A plan that is not about to be run raced if its experiment's latest run did, or if the
    experiment says so. `tolerance`, in points, replaces the one that the race was run with.
    """
    if isinstance(source, Run):
        return _replay_run(source, store, rates, tolerance)
    race = race_of(_as_last_run(source.matrix, store), tolerance)
    if race:
        asked_for(race, source, rates, invalid_challenges(source, store))
    return race


def race_of(matrix: Matrix, tolerance: float | None = None) -> Race | None:
    """The matrix's race, before any result. None if it does not race, or has nothing to race."""
    if not (matrix.race and matrix.racers and matrix.exams):
        return None
    if tolerance is None:
        tolerance = matrix.tolerance
    return Race(matrix.racers, [exam.id for exam in matrix.exams], tolerance / 100, matrix.seed)


def in_seeded_order(plan: Plan) -> list[PlannedCell]:
    """Attempt by attempt, then by challenge, so that a run cut short ranks on a fair sample."""
    order = seeded_order((exam.id for exam in plan.matrix.exams), plan.matrix.seed)
    place = {challenge: number for number, challenge in enumerate(order)}
    return sorted(plan.cells, key=lambda each: (each.cell.attempt, place[each.cell.exam.id]))


def rounds(
    race: Race,
    plan: Plan,
    result: Callable[[Cell], Summary | None],
    *,
    rates: Prices,
    invalid: Collection[str],
) -> Iterator[list[PlannedCell]]:
    """Yields each rung's cells with the controls', and at last the repeats of the configs alive.

    Once resumed, it records their `result`s in the race. It ends early at a rung that is not whole.
    `invalid` are the challenges that did not validate, and may grow meanwhile.
    """
    cells = in_seeded_order(plan)
    racing = {_pair(each): each.cell for each in cells if each.cell.attempt == 1}
    controls = defaultdict(list)  # by challenge
    for planned in cells:
        if not planned.cell.config.paid:
            controls[planned.cell.exam.id].append(planned)
    by_cell = {planned.cell: planned for planned in cells}

    while wanted := race.wanted():
        challenges = dict.fromkeys(challenge for _, challenge in wanted)
        beside = [planned for challenge in challenges for planned in controls[challenge]]
        yield [*(by_cell[racing[pair]] for pair in wanted), *beside]

        leaving = set(broken_among(beside, result))
        lacking = set()
        for config, challenge in wanted:
            if summary := result(racing[config, challenge]):
                _record(race, (config, challenge), summary, rates)
            else:
                lacking.add(challenge)
        leaving |= lacking.intersection(invalid)
        for challenge in leaving:
            race.drop(challenge)
        if lacking - leaving:
            return

    reached = race.order[: max(race.rates, default=0)]
    finalists = {(config, challenge) for config in race.alive for challenge in reached}
    yield [each for each in cells if each.cell.attempt > 1 and _pair(each) in finalists]


def asked_for(race: Race, plan: Plan, rates: Prices, invalid: Collection[str]) -> set[Cell]:
    """Takes the race as far as the plan's stored results go. Gives the cells that it asked for."""
    stored = {planned.cell: planned.summary for planned in plan.cells}
    each_round = rounds(race, plan, stored.get, rates=rates, invalid=invalid)
    return {planned.cell for cells in each_round for planned in cells}


def within_reach(race: Race, plan: Plan, asked: Collection[Cell]) -> list[PlannedCell]:
    """The cells that the race has asked for or may yet, but for a dropped challenge's gaps."""
    dropped = set(race.dropped)
    alive = set(race.alive)
    goes_on = race.provisional

    def is_within(planned: PlannedCell) -> bool:
        cell = planned.cell
        if cell.exam.id in dropped:
            return cell in asked and bool(planned.summary)
        return cell in asked or (goes_on and (cell.config.name in alive or not cell.config.paid))

    return list(filter(is_within, plan.cells))


def broken_among(
    cells: Sequence[PlannedCell], result: Callable[[Cell], Summary | None]
) -> dict[str, str]:
    """The challenges that the controls among these cells show to be broken, by their `result`."""
    controls = (planned for planned in cells if not planned.cell.config.paid)
    return broken_in_plan(replace(each, summary=result(each.cell)) for each in controls)


def _pair(planned: PlannedCell) -> tuple[str, str]:
    return planned.cell.config.name, planned.cell.exam.id


def _replay_run(run: Run, store: Store, rates: Prices, tolerance: float | None) -> Race | None:
    if not run.raced:
        return None
    if tolerance is None:
        tolerance = run.tolerance
    race = Race(run.racers, run.challenges, tolerance / 100, run.seed)
    for challenge in run.dropped:
        race.drop(challenge)
    for cell in run.cells:
        if cell.attempt == 1 and cell.config in run.racers and (summary := _result_in(cell, store)):
            _record(race, (cell.config, cell.challenge), summary, rates)
    return race


def _record(race: Race, pair: tuple[str, str], summary: Summary, rates: Prices) -> None:
    race.record(*pair, passed=summary.verdict == "passed", cost_usd=_cost(summary.take, rates))


def _cost(take: Take, rates: Prices) -> float | None:
    """Prices a take. A request of unknown usage is taken to cost what its step's others did."""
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
    if take and (grade := store.grade_by_id(cell.key, take.id, cell.grader, cell.grade)):
        return Summary.of(take, grade, ())
    return None


def _latest_run(matrix: Matrix, store: Store) -> Run | None:
    """Finds the last run, less those that only graded again: they neither begin nor end a race."""
    for run in store.runs():
        only_graded = not run.raced and all(cell.status == "regrade" for cell in run.cells)
        if run.experiment == matrix.name and not only_graded:
            return run
    return None


def _as_last_run(matrix: Matrix, store: Store) -> Matrix:
    if matrix.race is not None:
        return matrix
    run = _latest_run(matrix, store)
    if run and run.raced:
        return replace(matrix, race=True, tolerance=run.tolerance, seed=run.seed)
    return replace(matrix, race=matrix.experiment.race)


def invalid_challenges(plan: Plan, store: Store) -> dict[str, str]:
    """Those that did not validate in the latest run's race and are unchanged, with the reasons.

    They stay out, or a finished race would need a sandbox again. `--fresh` tries them anew.
    """
    run = _latest_run(plan.matrix, store)
    if not run or plan.generation:
        return {}
    exams = plan.matrix.exams
    unchanged = {exam.id for exam in exams if run.dropped.get(exam.id) == exam.grader.key}
    return {each.challenge: each.reason for each in run.skipped if each.challenge in unchanged}


def left_out(race: Race, invalid: Mapping[str, str]) -> list[Skipped]:
    """The invalid challenges that the race dropped, as its run records them for the next."""
    return [Skipped(challenge=id, reason=invalid[id]) for id in race.dropped if id in invalid]
