"""A report of an experiment as the store holds it now, or of one run as it ended."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

from berbench.config.challenge import challenge_id
from berbench.errors import UserError, suggest
from berbench.plan.plan import Plan, PlannedCell
from berbench.records.recipe import Solver
from berbench.records.run import ConfigLabel, Run, Skipped
from berbench.records.summary import Summary
from berbench.records.take import Take
from berbench.report import ranking
from berbench.report.advice import recommend
from berbench.report.effects import effects_of
from berbench.report.model import CellResult, Kind, MissingCell, Report, SpendKind
from berbench.report.notes import notes_of
from berbench.report.results import Prices, cost_of_take, known_cost, spend_of, steps_of
from berbench.report.sample import Sample, by_config, total
from berbench.store import Store
from berbench.store.store import counting_take


def report_of_plan(plan: Plan, store: Store, rates: Prices, only: Sequence[str] = ()) -> Report:
    """`only` is what the plan was narrowed to, which keeps its files apart from the whole's."""
    matrix = plan.matrix
    ledger = _Ledger(matrix.name, store, rates)

    @cache
    def grading_errors() -> dict[str, tuple[str, str]]:
        """A grading that fails stores no grade, so only the run's record has its error."""
        run = next((run for run in store.runs() if run.experiment == matrix.name), None)
        return {cell.key: (cell.error, cell.message) for cell in (run.cells if run else ())}

    for planned in plan.cells:
        cell, summary = planned.cell, planned.summary
        place = cell.key, cell.exam.id, cell.config.name, cell.attempt
        if summary:
            ledger.measured(*place, cell.exam.grader.key, summary)
            if len(summary.take_ids) > 1:
                ledger.set_apart(_takes(store, cell.key, summary.take_ids, but=summary.take.id))
            continue
        takes = store.takes(cell.key)
        waiting = counting_take(takes) if planned.status == "regrade" else None
        fault = takes[-1].fault if takes and not waiting else None
        error = (fault.verdict, fault.message) if fault else ("", "")
        if waiting and not store.graders_of(waiting):
            error = grading_errors().get(waiting.key, error)
        ledger.unmeasured(*place, takes, waiting, *error, _predates(planned))
    report = ledger.report(
        [(config.label, config.solver) for config in matrix.configs],
        [exam.id for exam in matrix.exams],
        matrix.skipped,
    )
    references = {exam.id: exam.reference_patch for exam in matrix.exams}
    ids = (*references, *(skipped.challenge for skipped in matrix.skipped))
    return replace(report, only=ids if only else (), references=references)


def report_of_run(run: Run, store: Store, rates: Prices, only: Sequence[str] = ()) -> Report:
    """Exactly the takes and grades that the run recorded, whatever came later."""
    challenges = list(dict.fromkeys(cell.challenge for cell in run.cells))
    only = [name if name in challenges else challenge_id(name) for name in only]
    for name in only:
        if name not in challenges:
            raise UserError(f"Run {run.id} has no challenge '{name}'.", suggest(name, challenges))
    ledger = _Ledger(run.experiment, store, rates)
    for cell in (cell for cell in run.cells if not only or cell.challenge in only):
        place = cell.key, cell.challenge, cell.config, cell.attempt
        take = store.take(cell.key, cell.take) if cell.take else None
        grade = store.grade(cell.key, take.id, cell.grader) if take and not cell.error else None
        others = _takes(store, cell.key, cell.made, but=cell.take)
        if take and grade:
            ledger.measured(*place, cell.grader, Summary.of(take, grade, ()))
            ledger.set_apart(others)
            continue
        takes = [*others, take] if take else others
        ledger.unmeasured(*place, takes, counting_take(takes), cell.error, cell.message)
    keys = {cell.config: cell.key for cell in run.cells if cell.take}

    def solver(label: ConfigLabel) -> Solver | None:
        recipe = store.recipe(keys[label.name]) if label.name in keys else None
        return recipe.solver if recipe else None

    report = ledger.report(
        [(label, solver(label)) for label in run.configs],
        [name for name in challenges if not only or name in only],
        () if only else run.skipped,
    )
    return replace(report, run=run.id, only=tuple(sorted(set(only))))


def _takes(store: Store, key: str, ids: Iterable[str], but: str) -> list[Take]:
    return [take for name in ids if name != but and (take := store.take(key, name))]


def _predates(planned: PlannedCell) -> tuple[str, ...]:
    inputs = tuple(dict.fromkeys(change.input for change in planned.changes))
    # The nearest stored cell may be another config's, which is no earlier result of this one.
    return () if any(name.split()[-1] in ("model", "effort") for name in inputs) else inputs


def _kind(label: ConfigLabel, solver: Solver | None) -> Kind:
    kinds = {step.kind for step in solver.steps} if solver and label.kind == "workflow" else None
    if kinds == {"control"}:
        return "control"
    return "script workflow" if kinds and kinds != {"builtin"} else label.kind


class _Ledger:
    """Every planned cell is measured or missing, and every take is counted or set apart."""

    def __init__(self, experiment: str, store: Store, rates: Prices) -> None:
        self.experiment, self.paths, self.rates = experiment, store.paths, rates
        self.cells: list[CellResult] = []
        self.missing: list[MissingCell] = []
        self.takes: dict[SpendKind, list[tuple[Take, float | None]]] = {"counted": []}
        self.command: Callable[[str], str] = cache(
            lambda challenge: shlex.join(["berbench", "run", experiment, "--challenge", challenge])
        )

    def measured(
        self, key: str, challenge: str, config: str, attempt: int, grader: str, summary: Summary
    ) -> None:
        take = summary.take
        steps = steps_of(take, self.rates)
        cost, tokens = total(s.cost_usd for s in steps), total(s.tokens for s in steps)
        self.takes["counted"].append((take, cost))
        self.cells.append(
            CellResult(
                key=key,
                challenge=challenge,
                config=config,
                attempt=attempt,
                verdict=summary.verdict,
                timed_out=take.timed_out,
                cost_usd=cost,
                cost_at_least_usd=known_cost(take, self.rates) if cost is None else cost,
                tokens=None if tokens is None else int(tokens),
                lines_changed=take.lines_changed,
                seconds=take.seconds,
                path=f"{self.paths.takes(key)}/{take.id}",
                take=take.id,
                grader=grader,
                steps=steps,
                weak=summary.weak,
                restored=summary.restored,
                isolated=take.isolated,
                extra_hosts=take.extra_hosts,
                denied_hosts=take.denied_hosts,
                refused_requests=take.refused_requests,
                notes=tuple({note: None for step in take.steps for note in step.notes}),
            )
        )

    def unmeasured(
        self,
        key: str,
        challenge: str,
        config: str,
        attempt: int,
        takes: Sequence[Take],
        ungraded: Take | None,
        error: str,
        message: str,
        predates: tuple[str, ...] = (),
    ) -> None:
        self.set_apart(takes, ungraded)
        take = ungraded or (takes[-1] if takes and error else None)
        self.missing.append(
            MissingCell(
                key=key,
                challenge=challenge,
                config=config,
                attempt=attempt,
                command=self.command(challenge),
                error=error or None,
                message=message or None,
                take=take.id if take else None,
                predates=predates,
                regrade=bool(ungraded),
            )
        )

    def set_apart(self, takes: Iterable[Take], ungraded: Take | None = None) -> None:
        for take in takes:
            kind: SpendKind = "superseded" if take.measured else "errored"
            priced = take, cost_of_take(take, self.rates)
            self.takes.setdefault("ungraded" if take is ungraded else kind, []).append(priced)

    def report(
        self,
        configs: Sequence[tuple[ConfigLabel, Solver | None]],
        challenges: Sequence[str],
        skipped: Sequence[Skipped],
    ) -> Report:
        kinds = {label.name: _kind(label, solver) for label, solver in configs}
        measured = by_config(self.cells)
        common = {c for c in challenges if measured and all(c in of for of in measured.values())}
        ranked = tuple(name for name in challenges if name in common)
        samples = {name: Sample.of(cells, ranked) for name, cells in measured.items() if ranked}
        rows = ranking.leaderboard(samples, kinds, self.cells, self.missing)
        rivals = [
            label
            for label, _ in configs
            if label.name in samples and kinds[label.name] != "control"
        ]
        effects, workflows = effects_of(rivals, samples)
        unmeasured = {name: kind for name, kind in kinds.items() if name not in measured}
        order = {name: index for index, name in enumerate(challenges)}
        report = Report(
            experiment=self.experiment,
            run=None,
            only=(),
            recommendation=recommend(rows, samples, unmeasured, bool(measured and not ranked)),
            ranked_challenges=ranked,
            unranked_challenges=tuple(name for name in challenges if name not in common),
            configs=kinds,
            k=ranking.common_attempts(samples),
            leaderboard=rows,
            effects=effects,
            workflows=workflows,
            spend={kind: spend_of(takes, self.rates) for kind, takes in self.takes.items()},
            notes=(),
            skipped=tuple(skipped),
            cells=tuple(self.cells),
            missing=tuple(sorted(self.missing, key=lambda cell: order[cell.challenge])),
        )
        return replace(report, notes=notes_of(report))
