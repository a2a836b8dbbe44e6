"""A report's cells as CSV, one line each, measured or not."""

import csv
import io

from berbench.report.model import CellResult, MissingCell, Report
from berbench.text import printable

_PLACE = ("challenge", "config", "kind", "attempt", "ranked", "verdict")
_FIGURES = ("timed_out", "cost_usd", "tokens", "lines_changed", "seconds", "weak", "isolated")
_REST = ("extra_hosts", "denied_hosts", "error", "message", "key", "path")


def render(report: Report) -> str:
    ranked = set(report.ranked_challenges)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(columns := (*_PLACE, *_FIGURES, *_REST))
    cells: list[CellResult | MissingCell] = [*report.cells, *report.missing]
    for cell in cells:
        derived = {"kind": report.configs[cell.config], "ranked": cell.challenge in ranked}
        writer.writerow(_field(getattr(cell, name, derived.get(name))) for name in columns)
    return text.getvalue()


def _field(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        value = " ".join(value)
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a field that starts like a formula. Where its separator is the
    # semicolon, one of those starts a field too.
    parts = printable(value).replace("\n", " ").replace("\t", " ").split(";")
    return ";".join(f"'{p}" if p.lstrip(' "').startswith(tuple("=+-@")) else p for p in parts)
