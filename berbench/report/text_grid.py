"""The challenge × config grid in a terminal, and the command that opens a square."""

import shlex
from collections.abc import Mapping, Sequence
from itertools import groupby

from berbench.report import squares
from berbench.report.model import Report
from berbench.report.page import DIM, GREEN, RED, YELLOW, Page, fitted, width_of
from berbench.report.squares import Square
from berbench.report.wording import one_line

MOST_ROWS = 30
_LEAST_FOR_NAMES = 24
_MOST_FOR_NAMES = 60
_MARKS = {
    "all": ("✓", GREEN, "passed"),
    "most": ("~", YELLOW, "some attempts passed"),
    "some": ("~", YELLOW, "some attempts passed"),
    "none": ("✗", RED, "failed"),
    "error": ("!", YELLOW, "error"),
    "missing": ("·", DIM, "not measured"),
}

_Rows = Mapping[str, Sequence[Square]]


def add(page: Page, report: Report) -> None:
    every = [name for name in squares.columns(report) if report.configs[name] != "control"]
    if not every or not report.cells:
        return
    configs = every[: page.width - _LEAST_FOR_NAMES]
    attempts = squares.attempts_by_square(report)
    rows = {
        challenge: [squares.square_of(attempts[challenge, config]) for config in configs]
        for challenge in (*report.ranked_challenges, *report.unranked_challenges)
    }
    pick = report.recommendation.pick
    first = configs.index(pick) if pick in configs else 0
    shown = _most_telling(rows, first)
    page.heading("Each challenge, by the configs' numbers")
    _draw(page, report, shown, len(configs))

    used = {square[0] for row in shown.values() for square in row}
    marks = (f"{mark} {meaning}" for shade, (mark, _, meaning) in _MARKS.items() if shade in used)
    legend = [f"{', '.join(dict.fromkeys(marks))}."]
    ranked = {row.config for row in report.leaderboard}
    legend += [f"{n} is {name}." for n, name in enumerate(configs, 1) if name not in ranked]
    if len(shown) < len(rows):
        legend.append(f"{len(shown)} of {len(rows)} are shown, #{first + 1}'s failures first.")
    if len(shown) < len(rows) or len(configs) < len(every):
        legend.append("--html has the whole grid.")
    page.prose(" ".join(legend), DIM)
    for column in (first, *range(len(configs))):
        if failed := [name for name, row in shown.items() if squares.has_failure(row[column])]:
            command = cell_command(report, failed[0], configs[column])
            if len(command) + 4 > page.width and not report.repositories:
                command = cell_command(report, failed[0], str(column + 1))
            how = "" if report.repositories else ", give the config's name or number"
            page.commands([(f"To see why one failed{how}", command)])
            return


def cell_command(report: Report, challenge: str, config: str) -> str:
    """Gives the command that shows a square, in the repository that it belongs to."""
    words = ["berbench", "report", "cell", report.run or report.experiment]
    for repository in report.repositories:
        if challenge in repository.challenges:
            own_id = challenge.removeprefix(f"{repository.name}#")
            return shlex.join([*words, own_id, config, "--repo", repository.path])
    return shlex.join([*words, challenge, config])


def _most_telling(rows: _Rows, first: int) -> _Rows:
    """Keeps as many rows as can be read: where the config at `first` failed, and then others."""
    if len(rows) <= MOST_ROWS:
        return rows

    def dullness(challenge: str) -> tuple[bool, bool]:
        failures = list(map(squares.has_failure, rows[challenge]))
        return not failures[first], not any(failures)

    return {challenge: rows[challenge] for challenge in sorted(rows, key=dullness)[:MOST_ROWS]}


def _draw(page: Page, report: Report, rows: _Rows, count: int) -> None:
    step = max(1, min(3, (page.width - _LEAST_FOR_NAMES - 12) // count))
    id_width = min(max(map(width_of, rows)), 12)
    names = [f"{one_line(name):<{id_width}} {squares.caption(report, name)}" for name in rows]
    room = min(max(map(width_of, names)), _MOST_FOR_NAMES, page.width - step * count - 2)
    numbers = [str(number).rjust(len(str(count))) for number in range(1, count + 1)]
    # Where a number is as wide as its column, its digits stand one above the other.
    headers = [numbers] if len(numbers[0]) < step else list(zip(*numbers, strict=True))
    for header in headers:
        page.line(" " * (room + 1) + "".join(text.rjust(step) for text in header), DIM)
    for name, row in zip(names, rows.values(), strict=True):
        runs = groupby(_MARKS[shade] for shade, _, _ in row)
        parts = [(mark.rjust(step) * len(list(run)), style) for (mark, style, _), run in runs]
        page.parts([(fitted(name, room) + " ", ""), *parts])
