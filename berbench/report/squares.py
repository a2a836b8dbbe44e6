"""The challenge × config grid, for the terminal and the HTML to draw."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import attrgetter

from berbench.report import leaderboard
from berbench.report.model import CellResult, MissingCell, Report
from berbench.report.wording import one_line

Attempt = CellResult | MissingCell
# Its shade (all, most, some, none, error or missing), its text, and its meaning in words.
Square = tuple[str, str, str]


def columns(report: Report) -> list[str]:
    """Lists the configs by rank, then those that are not ranked, and the controls last."""
    ranked = (row.config for row in leaderboard.rivals(report))
    every = dict.fromkeys([*ranked, *report.configs])
    return sorted(every, key=lambda name: report.configs[name] == "control")


def attempts_by_square(report: Report) -> Mapping[tuple[str, str], list[Attempt]]:
    """Gives the attempts in order, by challenge and config. A square without any has an entry."""
    every: list[Attempt] = [*report.cells, *report.missing]
    attempts: dict[tuple[str, str], list[Attempt]] = defaultdict(list)
    for cell in sorted(every, key=attrgetter("attempt")):
        attempts[cell.challenge, cell.config].append(cell)
    return attempts


def square_of(attempts: Sequence[Attempt]) -> Square:
    verdicts = [cell.verdict for cell in attempts if isinstance(cell, CellResult)]
    if not verdicts:
        if attempts and all(isinstance(cell, MissingCell) and cell.stopped for cell in attempts):
            return "missing", "·", "not needed by the race"
        if any(isinstance(cell, MissingCell) and cell.error for cell in attempts):
            return "error", "!", "error"
        return "missing", "·", "not measured"
    passed = verdicts.count("passed")
    made = len(verdicts)
    text = f"{passed}/{made}"
    if len(attempts) == 1:
        text = "✓" if passed else "✗"
    return shade(passed, made), text, f"{passed} of {made} passed"


def shade(passed: int, made: int) -> str:
    if passed == made:
        return "all"
    if 2 * passed > made:
        return "most"
    return "some" if passed else "none"


def has_failure(square: Square) -> bool:
    return square[0] in ("most", "some", "none")


def caption(report: Report, challenge: str) -> str:
    """Gives a challenge's title, or else its prompt's first line. No summary may show that."""
    opening = report.prompts.get(challenge, "").lstrip("# \n").partition("\n")[0]
    return report.titles.get(challenge) or one_line(opening, 120)
