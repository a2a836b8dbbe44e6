"""The parts that a report is made of. The terminal, Markdown and HTML each lay them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    name_column: int = 1
    """The one that gives way in a narrow terminal."""

    @cached_property
    def word_columns(self) -> list[int]:
        """Words align left, and figures right."""
        found = [self.name_column]
        if self.header[0] != "#":
            found.append(0)
        for column in range(len(self.header)):
            texts = [row[column] for row in self.rows if row[column]]
            if all(text[0].isalpha() and not text.startswith("at least") for text in texts):
                found.append(column)
        return found


@dataclass(frozen=True)
class Section:
    """Plain text, which each view escapes and shows in the order of these fields."""

    title: str
    sentences: Sequence[str] = ()
    """One paragraph."""
    table: Table | None = None
    legend: str = ""
    bullets: Sequence[str] = ()
    commands: Sequence[tuple[str, str]] = ()
    """Each one's purpose, and the command."""
    in_summary: bool = False
    """It bears on the decision, and holds no source code, prompt or log."""

    def __bool__(self) -> bool:
        return bool(self.sentences or self.table or self.bullets or self.commands)

    def texts(self) -> list[str]:
        """Lists its words, without names, figures or commands."""
        header = self.table.header if self.table else ()
        purposes = (purpose for purpose, _ in self.commands)
        return [self.title, *self.sentences, *header, self.legend, *self.bullets, *purposes]
