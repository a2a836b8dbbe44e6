"""Each config over time: its generations and versions, and each against the one before."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache

from berbench import stats
from berbench.plan.cells import Cell, Matrix
from berbench.plan.plan import Plan
from berbench.records.base import NeedsUpgrade, digest
from berbench.records.recipe import Recipe, Solver, StepRecipe
from berbench.records.take import Take
from berbench.report.broken import broken_in_plan
from berbench.report.exclusions import late_exclusions
from berbench.report.model import Gap
from berbench.report.racing import race_of
from berbench.report.results import Prices, spend_on
from berbench.report.sample import differences, gap_of, total
from berbench.report.wording import (
    UNKNOWN,
    dollars,
    listing,
    outwards,
    percent,
    percent_range,
    signed,
)
from berbench.store import Store
from berbench.store.store import counting_take
from berbench.text import plural

HEADER = ("date", "version", "solved", "pass", "95% range", "$/attempt", "change")


_Results = dict[tuple[str, int], tuple[Take, bool | None]]
"""By challenge and attempt: the take that counts, and whether it passed, if that is known."""
_Timeline = dict[tuple[str, str, int], _Results]
"""By the version of the tools, the digest of their release, and the generation."""


@dataclass(frozen=True, kw_only=True)
class Generation:
    """One measurement of a config: a version of its tools, and a `--fresh` run or the first."""

    generation: int
    version: str
    """Of its CLIs. A script that has changed has the start of a digest. Otherwise it is empty."""
    started_at: datetime
    challenges: int
    cells: int
    passed: int
    unmeasured: int
    """The cells that ended in an error, or were graded only by hidden tests that have changed."""
    pass_rate: float | None
    interval: tuple[float, float] | None
    cost_usd: float | None
    """Of a cell, on average. Null unless it is exact."""
    versus_previous: Gap | None = None
    """Each challenge against its last measurement before, allowing for the number of configs."""
    lost: tuple[str, ...] = ()
    """The challenges on which it did worse than before."""
    gained: tuple[str, ...] = ()


@dataclass(frozen=True)
class ConfigHistory:
    config: str
    kind: str
    generations: tuple[Generation, ...]
    """The oldest first."""
    worse: bool
    """Its latest generation is shown to be worse than the one before."""


@dataclass(frozen=True)
class History:
    """An experiment's configs, less the controls, on those of today's challenges that are sound."""

    experiment: str
    configs: tuple[ConfigHistory, ...]
    worse: tuple[str, ...]
    comparisons: int
    """How many tests share the 5% chance of a false alarm."""
    late_exclusions: Mapping[str, str] = field(default_factory=dict)
    """Each challenge that was excluded after it had results, with the reason."""


def history_of(plan: Plan, store: Store, rates: Prices) -> History:
    """Works the history out. Of the plan's own cells, it reads only those with several takes."""
    matrix = plan.matrix
    found = _timelines(plan, store)
    timelines = {name: _in_order(found[name]) for name in matrix.racers}
    race = race_of(replace(matrix, race=matrix.experiment.race))
    looks = len(race.rungs) if race else 1  # a race ends a config's generation by its results
    comparisons = max(1, looks * sum(len(timeline) > 1 for timeline in timelines.values()))
    configs = []
    for config in (config for config in matrix.configs if config.paid):
        generations = tuple(_generations(timelines[config.name], rates, comparisons))
        worse = bool(generations) and is_worse(generations[-1].versus_previous)
        configs.append(ConfigHistory(config.name, config.label.kind, generations, worse))
    worse_ones = tuple(each.config for each in configs if each.worse)
    late = late_exclusions(matrix.exclusions, store)
    return History(matrix.name, tuple(configs), worse_ones, comparisons, late_exclusions=late)


def is_worse(gap: Gap | None) -> bool:
    return bool(gap and gap.significant and gap.difference < 0)


def change(
    now: dict[str, list[bool]], before: dict[str, list[bool]], comparisons: int
) -> tuple[Gap | None, dict[str, float]]:
    """Compares outcomes on the challenges that both have. Gives each one's difference too."""
    common = sorted(now.keys() & before.keys(), key=lambda name: (len(name), name))
    paired = differences([now[name] for name in common], [before[name] for name in common])
    gap = gap_of(paired, comparisons) if common else None
    return gap, dict(zip(common, paired, strict=True))


# Finding a config's earlier cells


def relatives_in(matrix: Matrix) -> Callable[[Recipe], Sequence[Cell]]:
    """Gives a function that finds the cells that differ from a recipe only by a tool's release."""

    @cache
    def lineage(canonical: str) -> str:
        solver = Solver.model_validate_json(canonical)
        steps = dict(enumerate(map(_release_fields, solver.steps)))
        return solver.model_dump_json(exclude={"steps": steps})

    @cache
    def index() -> dict[tuple[str, int, str], list[Cell]]:
        cells = defaultdict(list)
        for cell in (cell for cell in matrix.cells if cell.config.paid):
            cells[cell.exam.problem.key, cell.attempt, lineage(cell.solver.canonical)].append(cell)
        return cells

    def relatives(recipe: Recipe) -> Sequence[Cell]:
        place = recipe.problem.key, recipe.attempt, lineage(recipe.solver.canonical)
        return index().get(place, ())

    return relatives


def _release_fields(step: StepRecipe) -> set[str]:
    """Those that say which release of a tool ran, and not what it was asked to do."""
    fields = {"version", "revision", "install"}
    return fields | {"run", "files"} if step.kind == "script" else fields


@cache
def _release(canonical: str) -> tuple[str, str]:
    """A solver's versions in words, and a digest of all that belongs to its tools' releases."""
    steps = Solver.model_validate_json(canonical).steps
    versions = " + ".join(dict.fromkeys(step.version for step in steps if step.version))
    return versions, digest("".join(s.model_dump_json(include=_release_fields(s)) for s in steps))


def _timelines(plan: Plan, store: Store) -> dict[str, _Timeline]:
    broken = broken_in_plan(plan.cells)
    found: dict[str, _Timeline] = defaultdict(lambda: defaultdict(dict))

    def add(cell: Cell, solver: Solver, take: Take, passed: bool | None) -> None:
        if cell.exam.id not in broken:
            results = found[cell.config.name][*_release(solver.canonical), take.generation]
            results[cell.exam.id, cell.attempt] = take, passed

    def add_each_generation(cell: Cell, solver: Solver, takes: Sequence[Take]) -> None:
        for number in {take.generation for take in takes}:
            own = [take for take in takes if take.generation == number]
            take = counting_take(own) or own[-1]
            add(cell, solver, take, _has_passed(take, cell.exam.grader.key, store))

    for planned in (planned for planned in plan.cells if planned.cell.config.paid):
        cell = planned.cell
        if (summary := planned.summary) and len(summary.take_ids) == 1:
            add(cell, cell.solver, summary.take, summary.verdict == "passed")
        else:
            add_each_generation(cell, cell.solver, store.readable_takes(cell.key))

    relatives = relatives_in(plan.matrix)
    for key in sorted(set(store.keys()) - {cell.key for cell in plan.matrix.cells}):
        recipe = store.recipe(key)
        if not recipe or not (cells := relatives(recipe)):
            continue
        takes = store.readable_takes(key)
        is_shared = len({cell.config for cell in cells}) > 1  # they differ by their versions
        for cell in cells:
            own = [take for take in takes if not is_shared or take.config == cell.config.name]
            add_each_generation(cell, recipe.solver, own)
    return found


def _has_passed(take: Take, grader: str, store: Store) -> bool | None:
    """Goes by today's hidden tests, or else a change to them would look like the agent's."""
    with suppress(NeedsUpgrade):
        if take.measured and (grade := store.grade(take.key, take.id, grader)):
            return grade.verdict == "passed"
    return None


def _start(results: _Results) -> datetime:
    return min(take.started_at for take, _ in results.values())


def _in_order(timeline: _Timeline) -> _Timeline:
    """Sorts by time, but a release's generations by their numbers, whatever a clock says.

    A cell that a plain `run` added later has generation 0. It joins the one that was current then.
    """
    for version, release, number in [place for place in timeline if place[2] == 0]:
        first = timeline[version, release, number]
        later = sorted(place for place in timeline if place[1] == release and place[2])
        starts = {place: _start(timeline[place]) for place in later}
        for cell, (take, _) in list(first.items()):
            begun = [place for place in later if starts[place] < take.started_at]
            if begun and cell not in timeline[begun[-1]]:
                timeline[begun[-1]][cell] = first.pop(cell)
    times: dict[tuple[str, str, int], datetime] = {}
    for place in sorted(place for place in timeline if timeline[place]):
        earlier = (time for other, time in times.items() if other[1] == place[1])
        times[place] = max([_start(timeline[place]), *earlier])
    return {place: timeline[place] for place in sorted(times, key=times.__getitem__)}


def _generations(timeline: _Timeline, rates: Prices, comparisons: int) -> Iterator[Generation]:
    is_ambiguous = len({place[0] for place in timeline}) < len({place[1] for place in timeline})
    before: dict[str, list[bool]] = {}
    for (version, release, number), results in timeline.items():
        now = defaultdict(list)
        costs = []
        for (challenge, _), (take, passed) in sorted(results.items()):
            if passed is not None:
                now[challenge].append(passed)
                costs.append(spend_on(take, rates).cost_usd)
        scores = [sum(outcomes) / len(outcomes) for outcomes in now.values()]
        cost = total(costs)
        gap, paired = change(now, before, comparisons)
        yield Generation(
            generation=number,
            version=f"{version} {release[:6]}".strip() if is_ambiguous else version,
            started_at=_start(results),
            challenges=len(now),
            cells=len(costs),
            passed=sum(map(sum, now.values())),
            unmeasured=len(results) - len(costs),
            pass_rate=round(stats.mean(scores), 9) if scores else None,
            interval=stats.rate_interval(scores) if scores else None,
            cost_usd=round(cost / len(costs), 9) if costs and cost is not None else None,
            versus_previous=gap,
            lost=tuple(name for name in paired if paired[name] < 0),
            gained=tuple(name for name in paired if paired[name] > 0),
        )
        before |= now


# In words


def headline(history: History) -> str:
    if history.worse:
        verb = "has" if len(history.worse) == 1 else "have"
        return f"{listing(history.worse)} {verb} got worse, with 95% confidence."
    latest = [each.generations[-1] for each in history.configs if each.generations]
    compared = [each.versus_previous.challenges for each in latest if each.versus_previous]
    if not compared:
        return "There is nothing to compare: no config has been measured twice on a challenge."
    if max(compared) < (fewest := stats.fewest_challenges(history.comparisons)):
        return f"Too few challenges to tell whether a config has got worse: that takes {fewest}."
    return "No config is shown to have got worse."


def rows(config: ConfigHistory) -> list[tuple[str, ...]]:
    """A line for each generation, under `HEADER`."""
    return [
        (
            f"{each.started_at:%Y-%m-%d}",
            each.version or "–",
            f"{each.passed}/{each.cells}",
            UNKNOWN if each.pass_rate is None else percent(each.pass_rate),
            percent_range(each.interval) if each.interval else UNKNOWN,
            dollars(each.cost_usd),
            _brief(each.versus_previous),
        )
        for each in config.generations
    ]


def _brief(gap: Gap | None) -> str:
    if not gap:
        return ""
    points = signed(round(100 * gap.difference))
    if gap.significant:
        return f"{points}, {'worse' if is_worse(gap) else 'better'}"
    return f"{points}, could be chance" if gap.difference else "none"


def remarks(config: ConfigHistory, comparisons: int) -> list[str]:
    """What to know about the config's latest generation."""
    if not config.generations:
        return ["It has not been measured."]
    latest = config.generations[-1]
    found = []
    if gap := latest.versus_previous:
        low, high = map(signed, outwards(gap.interval))
        over = f"over {plural(gap.challenges, 'challenge')} that it had before"
        found.append(f"The latest change is between {low} and {high} points, {over}.")
        if gap.challenges < (fewest := stats.fewest_challenges(comparisons)):
            found.append(f"Too few challenges: no result on fewer than {fewest} can show a change.")
    if latest.lost:
        found.append(f"It now does worse on {listing(latest.lost, 12)}.")
    if latest.gained:
        found.append(f"It now does better on {listing(latest.gained, 12)}.")
    if left_out := sum(each.unmeasured for each in config.generations[-2:]):
        found.append(
            f"Left out of the latest results and those before: {plural(left_out, 'cell')} that "
            "ended in an error, or that today's hidden tests have not graded."
        )
    return found
