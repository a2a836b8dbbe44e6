"""A report's tables and lists as plain text, for the terminal, Markdown and HTML to lay out."""

import shlex
from collections import defaultdict
from collections.abc import Sequence

from berbench.report import leaderboard
from berbench.report.blocks import Section, Table
from berbench.report.broken import remedies_for
from berbench.report.model import MissingCell, RaceFigures, Report, Row, StepFigures, StepMeans
from berbench.report.wording import (
    UNKNOWN,
    cost,
    dollars,
    gap_range,
    gap_text,
    labelled,
    listing,
    one_line,
    percent,
    points,
    quantity,
    race_spend,
    ratio_range,
    signed,
    times,
)
from berbench.text import plural
from berbench.units import format_duration

MAX_LISTED = 8
_USED = ("cost", "time", "tokens", "lines")
STEP_HEADER = ("step", "ending", *_USED)

_EFFECTS_LEGEND = (
    "Each line compares the configs that differ in nothing else. Points are the change in pass "
    "rate, and cost is a multiple of the other's, each with its 95% range. A range of points that "
    "includes 0 could be chance."
)
_STOPPED_LEGEND = (
    "Each was too far behind, or cost more than the best bet and did too little better. It could "
    "still be the best. Its figures, and its gap to the leader in points, are over the challenges "
    "that it ran. They tend to read low, since bad luck is one way to be stopped."
)
ERRORS = "Errors, which the next run tries again"


def broken(report: Report) -> str:
    """Says which challenges are broken, and how. Empty when none is."""
    if not report.broken:
        return ""
    by_symptom = defaultdict(list)
    for challenge, symptom in report.broken.items():
        by_symptom[symptom].append(challenge)
    causes = "; ".join(f"{symptom} on {listing(names)}" for symptom, names in by_symptom.items())
    count = plural(len(report.broken), "broken challenge")
    return f"Error in the benchmark: {causes}. The ranking leaves out {count}."


def remedies(report: Report) -> list[tuple[str, str]]:
    """Lists what to do about the broken challenges, each step in words and as a command."""
    steps = []
    for each in report.repositories:
        prefix = f"{each.name}#"
        broken = (name for name in each.challenges if name in report.broken)
        own = {name.removeprefix(prefix): report.broken[name] for name in broken}
        for purpose, command in remedies_for(report.experiment, own) if own else ():
            steps.append((purpose, in_folder(each.path, command)))
    return steps or remedies_for(report.experiment, report.broken)


def in_folder(path: str, command: str) -> str:
    return f"(cd {shlex.quote(path)} && {command})"


def race(report: Report) -> Section:
    """Says what a race saved, and lists the configs that it stopped."""
    figures = report.race
    if not figures or not figures.rates:
        return Section("")
    sentences = [f"{'So far, the' if figures.provisional else 'The'} race {race_spend(figures)}."]
    rows = [
        [
            str(number),
            labelled(row.config, row.kind),
            f"{row.challenges} of {figures.challenges}",
            percent(row.pass_rate),
            signed(round(100 * row.versus_leader.difference)),
            cost(row),
        ]
        for number, row in enumerate(leaderboard.rivals(report), 1)
        if row.standing == "stopped" and row.versus_leader
    ]
    if not rows:
        return Section("The race", sentences, in_summary=True)
    table = Table(["#", "config", "ran", "pass", "gap", "$/attempt"], rows)
    return Section("Stopped by the race", sentences, table, _STOPPED_LEGEND, in_summary=True)


def effects(report: Report) -> Section:
    """Says what each value of an axis is worth. Contexts have a section of their own."""
    rows = []
    for effect in report.effects:
        gap = effect.gap
        if effect.axis != "context":
            change = f"{effect.axis} {effect.value} over {effect.baseline}"
            ratio = UNKNOWN if gap.cost_ratio is None else times(gap.cost_ratio)
            gain = signed(round(100 * gap.difference))
            rows.append([change, gain, gap_range(gap), ratio, ratio_range(gap) or "–"])
    if not rows:
        return Section("")
    table = Table(["change", "points", "range", "cost", "range"], rows, 0)
    return Section("What each change is worth", table=table, legend=_EFFECTS_LEGEND)


def workflows(report: Report) -> list[Section]:
    """Each workflow by step, beside its control if it has one."""
    rows = {row.config: row for row in report.leaderboard}
    controls = {effect.workflow: effect for effect in report.workflows}

    def line(name: str, of: Row | StepMeans) -> list[str]:
        return [name, percent(of.pass_rate) if isinstance(of, Row) else "", *_used(of)]

    found = []
    for row in (row for row in report.leaderboard if row.steps):
        name = labelled(row.config, row.kind)
        sentences = []
        lines = [*(line(step.name, step) for step in row.steps), line("all steps", row)]
        if effect := controls.get(row.config):
            control = rows[effect.control]
            sentences.append(f"{name} over {control.config}: {gap_text(effect.gap)}.")
            lines.append(line(labelled(control.config, control.kind), control))
        table = Table(["step", "pass", *_USED], lines, 0)
        found.append(Section(f"The steps of {name}", sentences, table))
    return found


def step_row(step: StepFigures) -> list[str]:
    """Gives the line of one of a cell's steps, under `STEP_HEADER`."""
    return [f"{step.name}: {step.tool} {step.model}".strip(), step.ending, *_used(step)]


def _used(by: Row | StepMeans | StepFigures) -> list[str]:
    return [cost(by), format_duration(by.seconds), quantity(by.tokens), quantity(by.lines_changed)]


def rerun_command(report: Report) -> str:
    only = (word for challenge in report.only for word in ("--challenge", challenge))
    return shlex.join(["berbench", "run", report.experiment, *only])


def fill_command(report: Report) -> str:
    """Gives the command that measures every cell, even where the experiment asks for a race."""
    if report.race and report.race.is_default:
        return f"{rerun_command(report)} --no-race"
    return rerun_command(report)


def _gaps_after_race(report: Report, race: RaceFigures) -> list[tuple[str, str]]:
    resume = f"{rerun_command(report)} --race --tolerance {report.tolerance:g}"
    if race.seed:
        resume += f" --seed {race.seed}"
    steps = []
    if race.provisional:
        steps.append(("To finish the race", resume))
    elif race.stopped and race.tolerance != report.tolerance:
        steps.append((f"To race at a tolerance of {points(report.tolerance)}", resume))
    elif needed := sum(not cell.stopped for cell in report.missing):
        steps.append((f"{plural(needed, 'attempt')} of the configs that were not stopped", resume))
    if race.provisional or race.cells == race.full_cells:
        return steps
    rivals = (cell for cell in report.missing if report.configs[cell.config] != "control")
    spared = [cell for cell in rivals if cell.stopped]
    count = race.full_cells - race.cells if report.run else len(spared)
    if not count:
        return steps
    price = ""
    costs = {row.config: row.ranking_cost_usd or 0.0 for row in report.leaderboard}
    if race.full_cost_usd and report.run:
        price = f", for about {dollars(race.full_cost_usd - race.cost_at_least_usd)}"
    elif race.full_cost_usd:
        price = f", for about {dollars(sum(costs.get(cell.config, 0.0) for cell in spared))}"
    purpose = f"The race had no need of {plural(count, 'attempt')}. To measure those too{price}"
    return [*steps, (purpose, fill_command(report))]


def _gaps_by_repository(report: Report) -> list[tuple[str, str]]:
    steps = []
    for repository in report.repositories:
        own = set(repository.challenges)
        if cells := [cell for cell in report.missing if cell.challenge in own]:
            flag = " --no-race" if any(cell.stopped for cell in cells) else ""
            command = in_folder(repository.path, rerun_command(report) + flag)
            steps.append((f"{plural(len(cells), 'attempt')} in {repository.name}", command))
    return steps


def gaps_to_fill(report: Report) -> list[tuple[str, str]]:
    """The unmeasured cells by challenge, each lot with the command that fills it in."""
    if report.race:
        return _gaps_after_race(report, report.race)
    if report.repositories:
        return _gaps_by_repository(report)
    lots: dict[str, list[MissingCell]] = defaultdict(list)
    for cell in report.missing:
        lots[cell.challenge].append(cell)
    if len(lots) > MAX_LISTED:
        everything = f"{plural(len(lots), 'challenge')}: {_cells_in_words(report.missing)}"
        return [(everything, rerun_command(report))]
    return [
        (f"Challenge {challenge}: {_cells_in_words(cells)}", cells[0].command)
        for challenge, cells in lots.items()
    ]


def _cells_in_words(cells: Sequence[MissingCell]) -> str:
    configs = listing(dict.fromkeys(cell.config for cell in cells))
    text = f"{plural(len(cells), 'cell')} of {configs}"
    if all(cell.regrade for cell in cells):
        text += ", to be graded for free"
    return text


def errors(report: Report) -> list[str]:
    lots: dict[tuple[str, str], list[MissingCell]] = defaultdict(list)
    for cell in report.missing:
        if cell.error and not cell.stopped:
            lots[cell.config, cell.error].append(cell)
    lines = [
        f"{config}: {error} in {plural(len(cells), 'cell')}. {one_line(cells[-1].message or '')}"
        for (config, error), cells in lots.items()
    ]
    if len(lines) > MAX_LISTED:
        lines[MAX_LISTED - 1 :] = [f"{len(lines) - MAX_LISTED + 1} more: see report.json."]
    return lines
