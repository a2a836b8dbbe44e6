"""Lines of text for a terminal or a pipe."""

import textwrap
from collections.abc import Iterable, Sequence
from unicodedata import combining, east_asian_width

from berbench.report.blocks import Section, Table
from berbench.report.wording import one_line
from berbench.text import printable

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"

MAX_PROSE_WIDTH = 100


def width_of(text: str) -> int:
    """Counts the columns that a terminal gives to a text."""
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(each) in "WF") for each in text if not combining(each))


def fitted(text: str, width: int) -> str:
    """Cuts or pads a text to so many columns."""
    if width_of(text) > width:
        text = text[:width]
        while text and width_of(text) >= width:
            text = text[:-1]
        text += "…"
    return text + " " * (width - width_of(text))


class Page:
    """Lines of text. Whatever is added is made safe to print first, and only then coloured."""

    def __init__(self, width: int, colour: bool) -> None:
        self.width = max(width, 40)
        self.colour = colour
        self.lines: list[str] = []

    def line(self, text: str = "", style: str = "") -> None:
        self.parts([(printable(text).rstrip(), style)])

    def parts(self, parts: Iterable[tuple[str, str]]) -> None:
        """Adds a line of several texts, each with its style."""
        line = ""
        for text, style in parts:
            safe = printable(text)
            line += f"\x1b[{style}m{safe}\x1b[0m" if self.colour and style and safe else safe
        self.lines.append(line)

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

    def quote(self, text: str, style: str = "") -> None:
        """Adds someone else's text, indented, with its own line breaks and spacing."""
        for line in printable(text).rstrip().splitlines():
            parts = textwrap.wrap(line, self.width - 2, break_on_hyphens=False)
            for part in parts or [""]:
                self.line(f"  {part}", style)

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

    def section(self, section: Section) -> None:
        self.heading(section.title)
        self.prose(" ".join(section.sentences))
        if section.table:
            self.table(section.table)
        self.prose(section.legend, DIM)
        for item in section.bullets:
            self.bullet(item)
        self.commands(section.commands)

    def fits(self, table: Table) -> bool:
        columns = zip(table.header, *table.rows, strict=True)
        return sum(max(map(width_of, column)) + 2 for column in columns) - 2 <= self.width

    def table(self, table: Table, styles: Sequence[str] = (), remarks: Sequence[str] = ()) -> None:
        """Adds a table. A name that does not fit is never cut, and takes a line of its own."""
        headers = [table.header]
        if not self.fits(table) and any(" " in title for title in table.header):
            halves = (title.rpartition(" ")[::2] for title in table.header)
            headers = list(zip(*halves, strict=True))
        rows = [[one_line(text) for text in row] for row in (*headers, *table.rows)]
        widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
        name = table.name_column
        excess = sum(widths) + 2 * (len(widths) - 1) - self.width
        widths[name] = max(widths[name] - max(excess, 0), len(headers[-1][name]))
        indent = " " * sum(width + 2 for width in widths[:name])
        words = [index in table.word_columns for index in range(len(widths))]

        def laid_out(row: Sequence[str]) -> str:
            texts = []
            for text, width, is_words in zip(row, widths, words, strict=False):
                padding = " " * (width - width_of(text))
                texts.append(text + padding if is_words else padding + text)
            return "  ".join(texts)

        for row in rows[: len(headers)]:
            self.line(laid_out(row), DIM)
        for index, row in enumerate(rows[len(headers) :]):
            style = styles[index] if styles else ""
            if width_of(row[name]) > widths[name]:
                self.line(laid_out(row[: name + 1]), style)
                row = [""] * (name + 1) + row[name + 1 :]
            self.line(laid_out(row), style)
            if remarks:
                self.prose(remarks[index], YELLOW, indent + "  ", indent + "  ")

    def __str__(self) -> str:
        return "\n".join(self.lines)
