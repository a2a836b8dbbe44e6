"""A report as text for a terminal or a pipe."""

import textwrap
from collections.abc import Sequence

from berbench.report import sections
from berbench.report.model import Report
from berbench.report.sections import Table
from berbench.report.wording import one_line
from berbench.text import printable

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"

MAX_PROSE_WIDTH = 100


class Page:
    """Lines of text. Whatever is added is made safe to print first, and only then coloured."""

    def __init__(self, width: int, colour: bool) -> None:
        self.width = max(width, 40)
        self.colour = colour
        self.lines: list[str] = []

    def line(self, text: str = "", style: str = "") -> None:
        text = printable(text).rstrip()
        self.lines.append(f"\x1b[{style}m{text}\x1b[0m" if self.colour and style and text else text)

    def prose(self, text: str, style: str = "", first: str = "", rest: str = "") -> None:
        wrapped = textwrap.wrap(
            " ".join(printable(text).split()),
            min(self.width, MAX_PROSE_WIDTH),
            initial_indent=first,
            subsequent_indent=rest,
            break_on_hyphens=False,
        )
        for line in wrapped:
            self.line(line, style)

    def heading(self, text: str) -> None:
        self.line()
        self.prose(text, BOLD)

    def bullet(self, text: str) -> None:
        self.prose(text, first="- ", rest="  ")

    def bullets(self, heading: str, items: Sequence[str]) -> None:
        if items:
            self.heading(heading)
        for item in items:
            self.bullet(item)

    def commands(self, steps: Sequence[tuple[str, str]]) -> None:
        """Adds each purpose as a bullet, and its command on one line, so that it can be copied."""
        for purpose, command in steps:
            self.bullet(purpose)
            self.line(f"    {command}", CYAN)

    def fits(self, table: Table) -> bool:
        columns = zip(table.header, *table.rows, strict=True)
        return sum(max(map(len, column)) + 2 for column in columns) - 2 <= self.width

    def table(self, table: Table, styles: Sequence[str] = (), remarks: Sequence[str] = ()) -> None:
        """A name is never cut. One that does not fit takes a line of its own."""
        rows = [[one_line(text) for text in row] for row in (table.header, *table.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        name = table.name_column
        excess = sum(widths) + 2 * (len(widths) - 1) - self.width
        widths[name] = max(widths[name] - max(excess, 0), len(table.header[name]))
        indent = " " * sum(width + 2 for width in widths[:name])

        def laid_out(row: Sequence[str]) -> str:
            return "  ".join(
                text.ljust(widths[index]) if table.is_words(index) else text.rjust(widths[index])
                for index, text in enumerate(row)
            )

        self.line(laid_out(rows[0]), DIM)
        for index, row in enumerate(rows[1:]):
            style = styles[index] if styles else ""
            if len(row[name]) > widths[name]:
                self.line(laid_out(row[: name + 1]), style)
                row = [""] * (name + 1) + row[name + 1 :]
            self.line(laid_out(row), style)
            if remarks:
                self.prose(remarks[index], YELLOW, indent + "  ", indent + "  ")

    def __str__(self) -> str:
        return "\n".join(self.lines)


def render(report: Report, width: int = 80, colour: bool = False) -> str:
    page = Page(width, colour)
    advice = report.recommendation
    page.prose(f"{sections.title(report)}: {sections.scope(report)}", DIM)
    page.line()
    add_broken(page, report)
    page.prose(advice.headline, f"{BOLD};{GREEN}" if advice.outcome == "winner" else BOLD)
    for reason in advice.reasons:
        page.bullet(reason)
    if report.leaderboard:
        _leaderboard(page, report)
    page.bullets(sections.EFFECTS, sections.effects(report))
    for caption, table in sections.workflows(report):
        page.heading(caption)
        page.table(table)
    page.bullets("Notes", [note.text for note in report.notes])
    page.bullets(sections.ERRORS, sections.errors(report))
    if gaps := sections.gaps_to_fill(report):
        page.heading("Not measured")
        page.commands(gaps)
    if spending := sections.spending(report):
        page.line()
        page.prose(spending)
    return str(page)


def add_broken(page: Page, report: Report) -> None:
    """Adds the errors of the benchmark, if it has any, and what to do about them."""
    if report.broken:
        page.prose(sections.broken(report), f"{BOLD};{RED}")
        page.commands(sections.remedies(report))
        page.line()


def _leaderboard(page: Page, report: Report) -> None:
    rows = sections.running(report)
    pick = report.recommendation.pick
    styles = [GREEN if r.config == pick else DIM if r.kind == "control" else "" for r in rows]
    page.line()
    main = sections.table(report, "pass", "95% CI", "solved", "cost", "standing")
    page.table(main, styles, [sections.shortfall(row) for row in rows])
    page.line()
    details = ("$/solved", "time", "tokens", "lines", "pass@k", "pass^k")
    wide = sections.table(report, "cost 95% CI", *details)
    page.table(wide if page.fits(wide) else sections.table(report, *details), styles)
    page.prose(sections.legend(report), DIM)
    if stopped := sections.stopped_table(report):
        page.heading(sections.STOPPED)
        page.table(stopped)
        page.prose(sections.STOPPED_LEGEND, DIM)
