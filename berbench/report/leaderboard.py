"""The leaderboard as it is shown: the configs that compete, without the controls."""

from collections.abc import Callable, Collection

from berbench.report.blocks import Table
from berbench.report.model import Report, Row
from berbench.report.wording import (
    UNKNOWN,
    cost,
    cost_range,
    labelled,
    per_solved,
    percent,
    percent_range,
    quantity,
)
from berbench.text import plural
from berbench.units import format_duration

# In the order in which they are shown.
_FIGURES: dict[str, Callable[[Row], str]] = {
    "pass": lambda row: percent(row.pass_rate),
    "95% range": lambda row: percent_range(row.interval),
    "solved": lambda row: f"{row.passed}/{row.cells}",
    "$/solved": per_solved,
    "$/attempt": cost,
    "cost range": cost_range,
    "time": lambda row: format_duration(row.seconds),
    "tokens": lambda row: quantity(row.tokens),
    "lines": lambda row: quantity(row.lines_changed),
    "pass@k": lambda row: percent(row.pass_at_k or 0),
    "pass^k": lambda row: percent(row.pass_all_k or 0),
    "measured": lambda row: f"{row.measured}/{row.planned}",
    "timeouts": lambda row: str(row.timeouts),
    "errors": lambda row: str(row.errors),
    "standing": lambda row: row.standing,
}
ESSENTIAL = ("pass", "95% range", "$/solved", "standing")
MAIN = (*ESSENTIAL, "solved", "$/attempt", "time")
MORE = ("cost range", "tokens", "lines", "pass@k", "pass^k", "measured", "timeouts", "errors")


def rivals(report: Report) -> list[Row]:
    """Lists the ranked configs. A config's number in every view is its place here, from 1."""
    return [row for row in report.leaderboard if row.kind != "control"]


def running(report: Report) -> list[Row]:
    """Lists the rivals that no race stopped, which come first."""
    return [row for row in rivals(report) if row.standing != "stopped"]


def table(report: Report, columns: Collection[str]) -> Table:
    """Gives the `running` rows with their number and name, and those columns that say something."""
    rows = running(report)
    idle = []
    if report.k < 2:
        idle += ["pass@k", "pass^k"]
    if not any(row.cost_interval for row in rows):
        idle.append("cost range")
    if len(rivals(report)) < 2 or not report.recommendation.leader:
        idle.append("standing")
    shown = [name for name in _FIGURES if name in columns and name not in idle]
    header = [f"{name[:-1]}{report.k}" if name in ("pass@k", "pass^k") else name for name in shown]
    lines = [
        [str(number), labelled(row.config, row.kind), *(_FIGURES[name](row) for name in shown)]
        for number, row in enumerate(rows, 1)
    ]
    return Table(["#", "config", *header], lines)


def shortfall(row: Row) -> str:
    """Says what stands between the planned attempts and the rate. Empty when nothing does."""
    counts = ((row.timeouts, "timeout"), (row.errors, "error"))
    parts = [plural(count, noun) for count, noun in counts if count]
    if row.measured != row.planned:
        parts.insert(0, f"{row.measured} of {row.planned} planned attempts measured")
    return ", ".join(parts)


def legend(report: Report, *tables: Table) -> str:
    """Explains what these tables of the leaderboard show."""
    columns = {name for each in tables for name in each.header}
    texts = {text for each in tables for row in each.rows for text in row[2:]}
    parts = ["The range is the pass rate to expect on more work like this."]
    if report.looks > 1:
        parts.append("It is wider because a race could stop early.")
    if "standing" in columns:
        parts.append(_standings(texts))
    if "lines" in columns:
        parts.append("Time, tokens and lines changed are averages for one attempt.")
    elif "time" in columns:
        parts.append("Time is the average for one attempt.")
    if f"pass@{report.k}" in columns:
        parts.append(f"pass@{report.k}: some attempt of {report.k} passes.")
    if f"pass^{report.k}" in columns:
        parts.append(f"pass^{report.k}: all {report.k} pass.")
    if UNKNOWN in texts:
        parts.append(f"{UNKNOWN} is unknown.")
    return " ".join(parts)


def _standings(used: Collection[str]) -> str:
    meanings = {
        "leader": "Leader: the highest pass rate.",
        "tied": "Tied: not shown to be worse than the leader.",
        "behind": "Behind: shown to be worse.",
    }
    return " ".join(meaning for standing, meaning in meanings.items() if standing in used)
