"""Challenges that a control shows to be broken: `gold` fails them, or `noop` passes."""

import shlex
from collections.abc import Iterable, Mapping

from berbench.plan.plan import PlannedCell
from berbench.records.grade import Verdict
from berbench.records.recipe import Solver
from berbench.records.run import ConfigLabel
from berbench.report.model import CellResult


def broken_in_plan(cells: Iterable[PlannedCell]) -> dict[str, str]:
    """Gives each broken challenge's id, with what its controls did. It reads no file."""
    return _by_challenge(
        (planned.cell.exam.id, _symptom(control, planned.summary.verdict))
        for planned in cells
        if planned.summary
        and (control := _control(planned.cell.config.label, planned.cell.config.solver))
    )


def broken_in_results(
    cells: Iterable[CellResult], configs: Iterable[tuple[ConfigLabel, Solver | None]]
) -> dict[str, str]:
    """Gives the same as `broken_in_plan`, from a report's cells."""
    controls = {label.name: _control(label, solver) for label, solver in configs}
    return _by_challenge(
        (cell.challenge, _symptom(control, cell.verdict))
        for cell in cells
        if (control := controls[cell.config])
    )


def remedies_for(experiment: str, broken: Mapping[str, str]) -> list[tuple[str, str]]:
    """Lists what to do about broken challenges, each step in words and as a command."""
    return [
        (
            "Grade the stored patches again, for free, in case the machine was at fault",
            shlex.join(["berbench", "run", experiment, "--regrade"]),
        ),
        (
            "If that changes nothing, find out what is wrong with the tests",
            shlex.join(["berbench", "challenge", "validate", *broken]),
        ),
    ]


def _control(label: ConfigLabel, solver: Solver | None) -> str | None:
    """Names the control that a config amounts to. A workflow of controls is one too."""
    if label.kind == "control":
        return label.tool
    if label.kind != "workflow" or not solver:
        return None
    if any(step.kind != "control" for step in solver.steps):
        return None
    return "gold" if any(step.tool == "gold" for step in solver.steps) else "noop"


def _symptom(control: str, verdict: Verdict) -> str | None:
    if control == "gold" and verdict != "passed":
        return "gold fails"
    if control == "noop" and verdict == "passed":
        return "noop passes"
    return None


def _by_challenge(symptoms: Iterable[tuple[str, str | None]]) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    for challenge, symptom in symptoms:
        if symptom:
            found.setdefault(challenge, set()).add(symptom)
    return {challenge: " and ".join(sorted(each)) for challenge, each in found.items()}
