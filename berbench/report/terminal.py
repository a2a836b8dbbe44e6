"""A report as text for a terminal or a pipe."""

from berbench.report import glossary, leaderboard, measured, outline, sections
from berbench.report.model import Report
from berbench.report.page import BOLD, DIM, GREEN, RED, Page

# They join the leaderboard in this order, as long as there is room.
_OPTIONAL = ("solved", "time", "$/attempt", "pass@k", "pass^k", "tokens", "lines", "cost range")


def render(report: Report, width: int = 80, colour: bool = False) -> str:
    page = Page(width, colour)
    advice = report.recommendation
    page.prose(", ".join(filter(None, (measured.title(report), measured.dates(report)))), DIM)
    page.line()
    add_broken(page, report)
    page.prose(advice.headline, f"{BOLD};{GREEN}" if advice.outcome == "winner" else BOLD)
    for sentence in advice.decision[1:]:
        page.prose(sentence)
    if leaderboard.running(report):
        _add_leaderboard(page, report)
    if health := measured.health(report):
        page.line()
        page.prose(health, RED if report.broken else "")
    for section in outline.findings(report):
        page.section(section)
    if report.is_complete:
        from berbench.report import text_grid

        text_grid.add(page, report)
    for section in outline.small_print(report):
        page.section(section)
    words = glossary.words_in(page.lines)
    page.line()
    page.prose(" ".join(f"{word.capitalize()}: {meaning}." for word, meaning in words), DIM)
    return str(page)


def add_broken(page: Page, report: Report) -> None:
    """Adds the errors of the benchmark, if it has any, and what to do about them."""
    if report.broken:
        page.prose(sections.broken(report), f"{BOLD};{RED}")
        page.commands(sections.remedies(report))
        page.line()


def _add_leaderboard(page: Page, report: Report) -> None:
    columns = list(leaderboard.ESSENTIAL)
    for name in _OPTIONAL:
        if not page.fits(leaderboard.table(report, [*columns, name])):
            break
        columns.append(name)
    table = leaderboard.table(report, columns)
    rows = leaderboard.running(report)
    styles = [GREEN if row.config == report.recommendation.pick else "" for row in rows]
    page.line()
    page.table(table, styles, [leaderboard.shortfall(row) for row in rows])
    page.prose(leaderboard.legend(report, table), DIM)
