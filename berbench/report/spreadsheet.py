"""A report's cells as CSV, one line each, measured or not."""

import csv
import io

from berbench.report.model import COLUMNS, Report
from berbench.text import printable


def render(report: Report) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for row in report.rows():
        writer.writerow(map(_field, row.values()))
    return text.getvalue()


def _field(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A spreadsheet runs a field that starts like a formula. Where its separator is the
    # semicolon, one of those starts a field too.
    parts = printable(value).replace("\n", " ").replace("\t", " ").split(";")
    return ";".join(map(_inert, parts))


def _inert(text: str) -> str:
    is_formula = text.lstrip(' "').startswith(tuple("=+-@"))
    return f"'{text}" if is_formula else text
