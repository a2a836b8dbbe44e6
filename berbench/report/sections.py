"""A report's tables and lists as plain text, for the terminal, Markdown and HTML to lay out."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from berbench.report.broken import remedies_for
from berbench.report.model import MissingCell, RaceFigures, Report, Row, StepFigures, StepMeans
from berbench.report.wording import (
    UNKNOWN,
    at_least,
    cost,
    cost_range,
    dollars,
    gap_text,
    labelled,
    listing,
    one_line,
    percent,
    percent_range,
    points,
    quantity,
    signed,
    spent,
)
from berbench.text import plural
from berbench.units import format_duration

MAX_LISTED = 8
_USED = ("cost", "time", "tokens", "lines")

EFFECTS = "What each change is worth, with its 95% interval"
STOPPED = "Stopped by the race, so neither behind nor tied"
STOPPED_LEGEND = (
    "Each was too far behind, or cost more than the best bet and did too little better. Its "
    "figures, and its gap to the leader in points, are over the challenges that it ran. They tend "
    "to read low, since bad luck is one way to be stopped. Axis effects and the frontier need the "
    "full matrix."
)
ERRORS = "Errors, which the next run tries again"


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    name_column: int = 1

    def is_words(self, column: int) -> bool:
        """Words align left, and figures right."""
        return column == self.name_column or self.header[column] in ("standing", "ending")


def title(report: Report) -> str:
    run = f", run {report.run}" if report.run else ""
    only = f", only {listing(report.only)}" if report.only else ""
    return f"{report.experiment}{run}{only}"


def scope(report: Report) -> str:
    planned = len(report.cells) + len(report.missing)
    ranked = plural(len(report.ranked_challenges), "challenge")
    if report.race:
        return f"{plural(len(report.cells), 'cell')} measured, {ranked} ranked by racing"
    return f"{len(report.cells)} of {plural(planned, 'cell')} measured, {ranked} ranked"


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
    return remedies_for(report.experiment, report.broken)


def _per_solved(row: Row) -> str:
    if not row.pass_rate:
        return "–"
    return at_least(row.cost_per_solved_usd, row.cost_at_least_usd / row.pass_rate)


def running(report: Report) -> list[Row]:
    """Lists the leaderboard's rows, but for the configs that a race stopped."""
    return [row for row in report.leaderboard if row.standing != "stopped"]


def _chance(rate: float | None) -> str:
    return "–" if rate is None else percent(rate)


def table(report: Report, *columns: str) -> Table:
    """Gives the leaderboard of the `running` rows, with these columns after rank and config."""
    contested = sum(row.kind != "control" for row in report.leaderboard) > 1
    figures: dict[str, Callable[[Row], str]] = {
        "#": lambda row: str(row.rank),
        "config": lambda row: labelled(row.config, row.kind),
        "pass": lambda row: percent(row.pass_rate),
        "95% CI": lambda row: percent_range(row.interval),
        "solved": lambda row: f"{row.passed}/{row.cells}",
        "measured": lambda row: f"{row.measured}/{row.planned}",
        "timeouts": lambda row: str(row.timeouts),
        "errors": lambda row: str(row.errors),
        "cost": lambda row: cost(row) + ("*" if contested and row.frontier else ""),
        "cost 95% CI": cost_range,
        "$/solved": _per_solved,
        "time": lambda row: format_duration(row.seconds),
        "tokens": lambda row: quantity(row.tokens),
        "lines": lambda row: quantity(row.lines_changed),
        "pass@k": lambda row: _chance(row.pass_at_k),
        "pass^k": lambda row: _chance(row.pass_all_k),
        "standing": lambda row: row.standing if contested and row.kind != "control" else "",
    }
    idle = []
    if report.k < 2:
        idle += ["pass@k", "pass^k"]
    if not any(row.cost_interval for row in running(report) if row.kind != "control"):
        idle.append("cost 95% CI")
    if not contested:
        idle.append("standing")
    shown = [name for name in ("#", "config", *columns) if name not in idle]
    return Table(
        [f"{name[:-1]}{report.k}" if name in ("pass@k", "pass^k") else name for name in shown],
        [[figures[name](row) for name in shown] for row in running(report)],
    )


def stopped_table(report: Report) -> Table | None:
    """Gives the configs that a race stopped, each over the challenges that it ran."""
    if not report.race or not report.race.stopped:
        return None
    rows = [
        [
            labelled(row.config, row.kind),
            f"{row.challenges} of {report.race.challenges}",
            percent(row.pass_rate),
            signed(round(100 * row.versus_leader.difference)),
            cost(row),
        ]
        for row in report.leaderboard
        if row.standing == "stopped" and row.versus_leader
    ]
    return Table(["config", "stopped after", "pass", "vs leader", "cost"], rows, 0)


def shortfall(row: Row) -> str:
    """What stands between the planned cells and the rate. Empty when nothing does."""
    counts = ((row.timeouts, "timeout"), (row.errors, "error"))
    parts = [plural(count, noun) for count, noun in counts if count]
    if parts or row.measured != row.planned:
        parts.insert(0, f"{row.measured} of {row.planned} planned cells measured")
    return ", ".join(parts)


def legend(report: Report) -> str:
    rivals = [row for row in report.leaderboard if row.kind != "control"]
    parts = ["Cost, time, tokens and lines are means per cell."]
    if len(rivals) > 1 and any(row.frontier for row in rivals):
        parts.append("* On the frontier: no rival measured both better and cheaper.")
    if report.race and (rungs := len(report.race.rungs)) > 1:
        parts.append(f"Intervals are widened for the race's {rungs} rungs.")
    if report.k > 1:
        parts.append(
            f"pass@{report.k}: some attempt of {report.k} passes; pass^{report.k}: all do."
        )
    if any(cost(row) == UNKNOWN or row.tokens is None for row in report.leaderboard):
        parts.append(f"{UNKNOWN} is unknown.")
    return " ".join(parts)


def effects(report: Report) -> list[str]:
    return [f"{e.axis} {e.value} over {e.baseline}: {gap_text(e.gap)}" for e in report.effects]


def workflows(report: Report) -> list[tuple[str, Table]]:
    """Each workflow by step, beside its control if it has one."""
    rows = {row.config: row for row in report.leaderboard}
    controls = {effect.workflow: effect for effect in report.workflows}

    def line(name: str, of: Row | StepMeans) -> list[str]:
        return [name, percent(of.pass_rate) if isinstance(of, Row) else "", *_used(of)]

    found = []
    for row in (row for row in report.leaderboard if row.steps):
        caption = labelled(row.config, row.kind)
        lines = [*(line(step.name, step) for step in row.steps), line("all steps", row)]
        if effect := controls.get(row.config):
            control = rows[effect.control]
            caption += f" over {control.config}: {gap_text(effect.gap)}"
            lines.append(line(labelled(control.config, control.kind), control))
        found.append((caption, Table(["step", "pass", *_USED], lines, 0)))
    return found


def step_table(steps: Sequence[StepFigures]) -> Table:
    """Of one cell."""
    rows = [
        [f"{step.name}: {step.tool} {step.model}".strip(), step.ending, *_used(step)]
        for step in steps
    ]
    return Table(["step", "ending", *_USED], rows, 0)


def _used(by: Row | StepMeans | StepFigures) -> list[str]:
    counts = map(quantity, (by.tokens, by.lines_changed))
    return [cost(by), format_duration(by.seconds), *counts]


def spending(report: Report) -> str:
    parts = {
        kind: f"{spent(spend)} on " + plural(spend.takes, f"{kind} take")
        for kind, spend in report.spend.items()
        if spend.takes
    }
    counted = f"Spent {parts.pop('counted')}." if "counted" in parts else ""
    apart = f"Spent apart from the leaderboard: {listing(parts.values())}." if parts else ""
    return f"{counted} {apart}".strip()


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
        steps.append((f"{plural(needed, 'cell')} of the configs that were not stopped", resume))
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
    purpose = f"The race had no need of {plural(count, 'cell')}. To fill the matrix in{price}"
    return [*steps, (purpose, fill_command(report))]


def gaps_to_fill(report: Report) -> list[tuple[str, str]]:
    """The unmeasured cells by challenge, each lot with the command that fills it in."""
    if report.race:
        return _gaps_after_race(report, report.race)
    lots: dict[str, list[MissingCell]] = defaultdict(list)
    for cell in report.missing:
        lots[cell.challenge].append(cell)
    lines = [
        (
            f"Challenge {challenge}: {plural(len(cells), 'cell')} of "
            + listing(dict.fromkeys(cell.config for cell in cells))
            + (", to be graded for free" if all(cell.regrade for cell in cells) else ""),
            cells[0].command,
        )
        for challenge, cells in lots.items()
    ]
    if len(lines) > MAX_LISTED:
        rest = f"{len(lines) - MAX_LISTED + 1} more challenges. To fill in everything"
        lines[MAX_LISTED - 1 :] = [(rest, rerun_command(report))]
    return lines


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
