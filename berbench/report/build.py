"""A report of an experiment as the store holds it now, or of one run as it ended.

Every planned cell is either measured or missing, and every take's spend is of one kind.
"""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from berbench.config.challenge import challenge_id
from berbench.errors import UserError, suggest
from berbench.models.ledger import Account, Ledger
from berbench.plan.plan import Plan, PlannedCell
from berbench.records.recipe import Solver
from berbench.records.run import ConfigLabel, Run, RunCell, Skipped
from berbench.records.summary import Summary
from berbench.records.take import Take
from berbench.report import after_race, ranking
from berbench.report.advice import no_comparison, recommend
from berbench.report.broken import broken_in_results
from berbench.report.contexts import uses_of
from berbench.report.effects import effects_of
from berbench.report.exclusions import with_late_exclusions
from berbench.report.model import (
    CellResult,
    Kind,
    MissingCell,
    Report,
    Spend,
    SpendKind,
)
from berbench.report.notes import notes_of, unfinished_note
from berbench.report.racing import replay
from berbench.report.results import Prices, as_one_step, spend_by_kind, steps_of
from berbench.report.sample import ByChallenge, Sample, by_config, disagreement_in_results, total
from berbench.stats.race import Race
from berbench.store import Store
from berbench.store.store import counting_take

_Place = tuple[str, str, int]  # a cell's challenge, config and attempt


def report_of_plan(
    plan: Plan,
    store: Store,
    rates: Prices,
    only: Sequence[str] = (),
    *,
    tolerance: float | None = None,
) -> Report:
    """Reports on an experiment. `tolerance`, in points, replaces its own or its race's.

    `only` is what the plan was narrowed to, which keeps its files apart from the whole's.
    """
    matrix = plan.matrix
    race = after_race.race_in_plan(plan, store, rates, is_narrowed=bool(only))
    if tolerance is None:
        tolerance = after_race.tolerance_of(race) if race else matrix.tolerance
    elif race:
        race = after_race.at_tolerance(race, plan, store, rates=rates, tolerance=tolerance)

    @cache
    def last_run() -> dict[str, RunCell]:
        run = next((run for run in store.runs() if run.experiment == matrix.name), None)
        return {cell.key: cell for cell in run.cells} if run else {}

    cells = []
    missing = []
    spent: list[tuple[SpendKind, Take]] = []
    for planned in plan.cells:
        cell = planned.cell
        place = (cell.exam.id, cell.config.name, cell.attempt)
        if summary := planned.summary:
            cells.append(_measured(place, summary, cell.exam.grader.key, store=store, rates=rates))
            spent.append(("counted", summary.take))
            if len(summary.take_ids) > 1:
                spent += _set_apart(_takes(store, cell.key, summary.take_ids, but=summary.take.id))
            continue
        takes = store.takes(cell.key)
        ungraded = counting_take(takes) if planned.status == "regrade" else None
        error = message = ""
        if not ungraded and takes and (fault := takes[-1].fault):
            error = fault.verdict
            message = fault.message
        # A grading that fails stores no grade, so only the run's record has its error.
        if ungraded and not store.graders_of(ungraded) and (tried := last_run().get(cell.key)):
            error = tried.error
            message = tried.message
        gap = _missing(
            matrix.name,
            cell.key,
            place,
            takes=takes,
            ungraded=ungraded,
            error=error,
            message=message,
        )
        missing.append(replace(gap, predates=_predates(planned)))
        spent += _set_apart(takes, ungraded)

    unfinished = _unfinished(plan, store, rates)
    report = report_of_cells(
        matrix.name,
        cells,
        after_race.mark_stopped(race, missing) if race else missing,
        configs=[(config.label, config.solver) for config in matrix.configs],
        challenges=[exam.id for exam in matrix.exams],
        skipped=matrix.skipped,
        spend=spend_by_kind(spent, unfinished, rates),
        tolerance=tolerance,
        race=race,
        races_by_default=matrix.experiment.race,
    )
    if unfinished:
        report = replace(report, notes=(*report.notes, unfinished_note(len(unfinished))))
    report = with_late_exclusions(report, matrix.exclusions, store)
    ids = (*(exam.id for exam in matrix.exams), *(each.challenge for each in matrix.skipped))
    return replace(
        report,
        only=ids if only else (),
        plan=plan,
        references={exam.id: exam.reference_patch for exam in matrix.exams},
        hidden_tests={exam.id: exam.tests_patch for exam in matrix.exams},
        prompts={exam.id: exam.prompt for exam in matrix.exams},
    )


def report_of_run(
    run: Run,
    store: Store,
    rates: Prices,
    only: Sequence[str] = (),
    *,
    tolerance: float | None = None,
) -> Report:
    """Reports exactly the takes and grades that the run recorded, whatever came later."""
    race = None if only else replay(run, store, rates)
    if tolerance is None:
        tolerance = run.tolerance
    elif race:
        race = after_race.at_tolerance(race, run, store, rates=rates, tolerance=tolerance)
    challenges = list(dict.fromkeys((*run.challenges, *(cell.challenge for cell in run.cells))))
    only = [name if name in challenges else challenge_id(name) for name in only]
    for name in only:
        if name not in challenges:
            raise UserError(f"Run {run.id} has no challenge '{name}'.", suggest(name, challenges))

    cells = []
    missing = []
    spent: list[tuple[SpendKind, Take]] = []
    for cell in run.cells:
        if only and cell.challenge not in only:
            continue
        place = (cell.challenge, cell.config, cell.attempt)
        take = store.take(cell.key, cell.take) if cell.take else None
        grade = None
        if take and not cell.error:
            grade = store.grade_by_id(cell.key, take.id, cell.grader, cell.grade)
        others = _takes(store, cell.key, cell.made, but=cell.take)
        if take and grade:
            summary = Summary.of(take, grade, ())
            cells.append(_measured(place, summary, cell.grader, store=store, rates=rates))
            spent += [("counted", take), *_set_apart(others)]
            continue
        takes = [*others, take] if take else others
        ungraded = counting_take(takes)
        missing.append(
            _missing(
                run.experiment,
                cell.key,
                place,
                takes=takes,
                ungraded=ungraded,
                error=cell.error,
                message=cell.message,
            )
        )
        spent += _set_apart(takes, ungraded)

    keys = {cell.config: cell.key for cell in run.cells if cell.take}

    def solver(label: ConfigLabel) -> Solver | None:
        recipe = store.recipe(keys[label.name]) if label.name in keys else None
        return recipe.solver if recipe else None

    report = report_of_cells(
        run.experiment,
        cells,
        missing,
        configs=[(label, solver(label)) for label in run.configs],
        challenges=[name for name in challenges if not only or name in only],
        skipped=() if only else run.skipped,
        spend=spend_by_kind(spent, (), rates),
        tolerance=tolerance,
        race=race,
        races_by_default=True,  # the experiment's file is not read
    )
    return replace(report, run=run.id, only=tuple(sorted(set(only))))


def _takes(store: Store, key: str, ids: Iterable[str], but: str) -> list[Take]:
    return [take for name in ids if name != but and (take := store.take(key, name))]


def _set_apart(takes: Iterable[Take], ungraded: Take | None = None) -> list[tuple[SpendKind, Take]]:
    """Takes that are not in the leaderboard, each with the kind of its spend."""

    def kind(take: Take) -> SpendKind:
        if take is ungraded:
            return "ungraded"
        return "superseded" if take.measured else "errored"

    return [(kind(take), take) for take in takes]


def _unfinished(plan: Plan, store: Store, rates: Prices) -> list[Account]:
    """The ledger's accounts of the plan's cells whose spend no stored take holds."""
    keys = {planned.cell.key for planned in plan.cells}
    accounts = Ledger(store.paths, rates).unfinished(keys)
    return [each for each in accounts if each.steps and not store.take(each.key, each.id)]


def _predates(planned: PlannedCell) -> tuple[str, ...]:
    inputs = tuple(dict.fromkeys(change.input for change in planned.changes))
    # The nearest stored cell may be another config's, which is no earlier result of this one.
    if any(name.split()[-1] in ("model", "effort") for name in inputs):
        return ()
    return inputs


def _kind(label: ConfigLabel, solver: Solver | None) -> Kind:
    if label.kind != "workflow" or not solver:
        return label.kind
    kinds = {step.kind for step in solver.steps}
    if kinds == {"control"}:
        return "control"
    return "workflow" if kinds == {"builtin"} else "script workflow"


def _measured(
    place: _Place, summary: Summary, grader: str, *, store: Store, rates: Prices
) -> CellResult:
    challenge, config, attempt = place
    take = summary.take
    steps = steps_of(take, rates)
    # Nearly every take has one step, whose figures are then the cell's with nothing to add up.
    work = take.steps[0] if len(steps) == 1 else as_one_step(take.steps)
    tokens = total([step.tokens for step in steps])
    return CellResult(
        key=take.key,
        challenge=challenge,
        config=config,
        attempt=attempt,
        verdict=summary.verdict,
        timed_out=work.ending == "timeout",
        cost_usd=total([step.cost_usd for step in steps]),
        cost_at_least_usd=sum([step.cost_at_least_usd for step in steps], 0.0),
        requests=work.usage.requests,
        unknown_requests=work.usage.unknown_requests,
        tokens=None if tokens is None else int(tokens),
        lines_changed=take.lines_changed,
        seconds=work.seconds,
        path=f"{store.paths.takes(take.key)}/{take.id}",
        take=take.id,
        grader=grader,
        grade=summary.grade,
        steps=steps,
        weak=summary.weak,
        restored=summary.restored,
        isolated=take.isolated,
        extra_hosts=take.extra_hosts,
        denied_hosts=take.denied_hosts,
        refused_requests=take.refused_requests,
        notes=tuple(dict.fromkeys(work.notes)),
        source_lines_changed=take.source_lines_changed,
        image=take.image,
        skills=work.skills,
        mcp_tools=work.mcp_tools,
        waited_seconds=work.waited_seconds,
        frozen_seconds=work.frozen_seconds,
        starved_seconds=work.starved_seconds,
        record=take,
    )


def _missing(
    experiment: str,
    key: str,
    place: _Place,
    *,
    takes: Sequence[Take],
    ungraded: Take | None,
    error: str,
    message: str,
) -> MissingCell:
    challenge, config, attempt = place
    take = ungraded
    if takes and error and not ungraded:
        take = takes[-1]
    return MissingCell(
        key=key,
        challenge=challenge,
        config=config,
        attempt=attempt,
        command=shlex.join(["berbench", "run", experiment, "--challenge", challenge]),
        error=error or None,
        message=message or None,
        take=take.id if take else None,
        regrade=bool(ungraded),
    )


def report_of_cells(
    experiment: str,
    cells: Sequence[CellResult],
    missing: Sequence[MissingCell],
    *,
    configs: Sequence[tuple[ConfigLabel, Solver | None]],
    challenges: Sequence[str],
    skipped: Sequence[Skipped],
    spend: Mapping[SpendKind, Spend],
    tolerance: float,
    race: Race | None = None,
    races_by_default: bool = False,
    contenders: Collection[str] = (),
    looks: int | None = None,
) -> Report:
    """Ranks over the challenges that every measured config has, or that `race` reached.

    A report over several repositories names its `contenders`, which alone are ranked and decide
    the challenges, and counts the `looks` of their races.
    """
    kinds = {label.name: _kind(label, solver) for label, solver in configs}
    broken = broken_in_results(cells, configs)
    measured = by_config(cell for cell in cells if cell.challenge not in broken)
    if race and race.rates:
        common = after_race.challenges_reached(race, broken)
        samples = after_race.samples_of(race, measured, common)
    elif contenders:
        deciding = {name: measured.get(name, {}) for name in contenders}
        common = _common_challenges(challenges, deciding)
        samples = {}
        for name, each in measured.items():
            ran = [challenge for challenge in common if challenge in each]
            if ran and (name in contenders or kinds[name] == "control"):
                samples[name] = Sample.of(each, ran)
    else:
        common = _common_challenges(challenges, measured)
        samples = {name: Sample.of(each, common) for name, each in measured.items() if common}
    figures = None
    if race:
        every: list[CellResult | MissingCell] = [*cells, *missing]
        attempts = max((cell.attempt for cell in every), default=1)
        figures = after_race.figures_of(
            race, samples, attempts=attempts, is_default=races_by_default
        )
    stopped = race.stopped if race else {}
    looks = looks or ranking.looks_of(figures)
    rows = ranking.leaderboard(
        samples, kinds, cells=cells, missing=missing, race=figures, looks=looks
    )
    rivals = [
        label for label, _ in configs if label.name in samples and kinds[label.name] != "control"
    ]
    # After a stop, configs have different challenges, and were chosen by their results.
    has_stops = stopped or (contenders and looks > 1)
    effects, workflows = effects_of([] if has_stops else rivals, samples)
    if measured and not samples:
        advice = no_comparison("No ranking yet: the configs have no measured challenge in common.")
    elif broken and not measured:
        advice = no_comparison("No ranking: every measured challenge is broken.")
    else:
        advice = recommend(
            rows,
            samples,
            {name: kind for name, kind in kinds.items() if name not in measured},
            tolerance=tolerance,
            disagreement=disagreement_in_results(measured[label.name] for label in rivals),
            race=figures,
            looks=looks,
            unfinished=len({cell.challenge for cell in missing}.difference(common, broken)),
        )
    ranked = set(common)
    order = {name: index for index, name in enumerate(challenges)}
    takes = [cell.record for cell in cells if cell.record]
    starts = [take.started_at for take in takes]
    report = Report(
        experiment=experiment,
        first_measured=min(starts, default=None),
        last_measured=max(starts, default=None),
        berbench_versions=tuple(sorted({take.berbench for take in takes})),
        run=None,
        only=(),
        broken={name: broken[name] for name in challenges if name in broken},
        tolerance=tolerance,
        recommendation=advice,
        race=figures,
        ranked_challenges=tuple(name for name in challenges if name in ranked),
        unranked_challenges=tuple(name for name in challenges if name not in ranked),
        configs=kinds,
        axes={label.name: label.axes for label, _ in configs},
        definitions=tuple(configs),
        looks=looks,
        k=ranking.common_attempts(samples, stopped),
        leaderboard=rows,
        ranked_cells={name: sample.attempts for name, sample in samples.items()},
        effects=effects,
        workflows=workflows,
        uses=uses_of(cells),
        spend=spend,
        notes=(),
        skipped=tuple(skipped),
        cells=tuple(cells),
        missing=tuple(sorted(missing, key=lambda cell: order[cell.challenge])),
    )
    return replace(report, notes=notes_of(report))


def _common_challenges(challenges: Sequence[str], measured: Mapping[str, ByChallenge]) -> list[str]:
    if not measured:
        return []
    return [name for name in challenges if all(name in each for each in measured.values())]
