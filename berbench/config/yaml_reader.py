"""YAML as users mean it: every scalar stays text, and every key remembers its line.

PyYAML's own loaders read `no` as False, `3.10` as 3.1 and `0123` as 83, and keep the last of
two equal keys. So the values are built here, from its parser's events.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from berbench.config.files import read_text, shown
from berbench.errors import UserError

MAX_DEPTH = 32
MAX_VALUES = 100_000  # with aliases expanded

Location = tuple[str | int, ...]
Lines = dict[Location, int]

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
# Where YAML needs a real space. Nothing backtracks, since a line may be a megabyte of dashes.
_NO_BREAK_SPACE = r"(?m)^[ -]*+(?:(?:[\w.-]++|(?<=-)): ?)?\xa0"
_SMART_QUOTES = "\u201c\u201d\u201e\u2018\u2019"


def place_of(path: Path, lines: Lines, location: Location) -> str:
    """Returns `file:line` of the value at `location`, or of the nearest one around it."""
    while location and location not in lines:
        location = location[:-1]
    return f"{shown(path)}:{lines.get(location, 1)}"


def read_yaml(path: Path) -> tuple[Any, Lines]:
    """Returns a file's data, and the line of each value in it."""
    text = read_text(path)
    if "\xa0" in text and (found := re.search(_NO_BREAK_SPACE, text)):
        line = text.count("\n", 0, found.start()) + 1
        raise UserError(
            f"{shown(path)}:{line}: has a no-break space (U+00A0), as text from a web page may.",
            "Type an ordinary space in its place.",
        )
    builder = _Builder(path, yaml.parse(text, Loader=LOADER))
    try:
        return builder.document(), builder.lines
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(path, text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise UserError(f"{shown(path)}:{line}: holds a control character.", "Remove it.") from None


def _syntax_error(path: Path, text: str, error: yaml.MarkedYAMLError) -> UserError:
    lines = text.split("\n")
    index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    line = lines[index]
    where = f"{shown(path)}:{index + 1}"
    if "\t" in line[: len(line) - len(line.lstrip(" \t-"))]:
        return UserError(f"{where}: indented with a tab.", "YAML takes spaces only.")
    if any(quote in line for quote in _SMART_QUOTES):
        return UserError(f"{where}: has smart quotes.", "Use straight quotes (\" or ').")
    if line.startswith("```"):
        return UserError(f"{where}: is a Markdown code fence.", "Remove the lines with ```.")
    start = error.context_mark
    context = f" ({error.context} that starts on line {start.line + 1})" if start else ""
    return UserError(
        f"{where}: not valid YAML: {error.problem}{context}.",
        "Check the indentation and brackets; quote a value that holds ': ' or starts with * or {.",
    )


class _Builder:
    """Builds a file's values from the parser's events, and keeps them within the limits."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self.path = path
        self.events = events
        self.lines: Lines = {}
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.count = 0

    def fail(self, event: Any, message: str, hint: str) -> UserError:
        return UserError(f"{shown(self.path)}:{event.start_mark.line + 1}: {message}", hint)

    def document(self) -> Any:
        data = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self.value(next(self.events), ())
                if value is not None and data is not None:
                    raise self.fail(event, "a second document.", "Keep one document in a file.")
                if value is not None:
                    data = value
        return data

    def value(self, event: Any, location: Location) -> Any:
        if len(location) > MAX_DEPTH:
            raise self.fail(event, f"nested more than {MAX_DEPTH} deep.", "Flatten the file.")
        before = self.count
        self.count += 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.fail(
                    event,
                    f"*{event.anchor} refers to no earlier anchor.",
                    "Define the anchor first, or quote a value that starts with *.",
                )
            value, size = self.anchors[str(event.anchor)]
            self.count += size
        elif isinstance(event, yaml.ScalarEvent):
            value = self.scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self.sequence(location)
        else:
            value = self.mapping(location)
        if self.count > MAX_VALUES:
            raise self.fail(
                event, f"more than {MAX_VALUES:,} values, aliases included.", "Shorten the file."
            )
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            self.anchors[event.anchor] = (value, self.count - before)
        return value

    def scalar(self, event: Any) -> str | None:
        text: str = event.value
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:"):
            raise self.fail(event, f"'{event.tag}' is read as a YAML tag.", "Quote the value.")
        if "\0" in text:
            raise self.fail(event, "holds a NUL character.", "Remove it.")
        self.count += len(text) // 100  # an alias repeats long text too
        if event.style:
            return text
        if len(text) > 1 and text[0] in _SMART_QUOTES and text[-1] in _SMART_QUOTES:
            raise self.fail(event, f"{text} has smart quotes.", "Use straight quotes (\" or ').")
        return None if text in _NULLS else text

    def sequence(self, location: Location) -> list[Any]:
        items: list[Any] = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            self.lines[(*location, len(items))] = event.start_mark.line + 1
            items.append(self.value(event, (*location, len(items))))
        return items

    def mapping(self, location: Location) -> dict[str, Any]:
        items: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self.value(event, (*location, "?"))
            if not isinstance(key, str):
                raise self.fail(event, "a key must be a name.", "Quote it, or the value before it.")
            if key in items:
                raise self.fail(
                    event,
                    f"duplicate key '{key}', first set on line {self.lines[(*location, key)]}.",
                    "Keep one of the two.",
                )
            self.lines[(*location, key)] = event.start_mark.line + 1
            value = self.value(next(self.events), (*location, key))
            if key != "<<":
                items[key] = value
                continue
            for merged in value if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise self.fail(event, "<< merges mappings only.", "Give it a mapping's alias.")
                inherited = merged | inherited
        return inherited | items
