"""A report's cells as CSV, one line each, measured or not."""

import csv
import io
import json
from collections.abc import Mapping

from berbench.records.quality import Quality
from berbench.records.usage import BUCKETS
from berbench.report.model import CellResult, MissingCell, Report
from berbench.text import printable

_NAMED_AXES = ("tool", "model", "effort", "tool_version")

# Of `Report.rows()` and the CSV. A new one goes last, where it moves no other.
COLUMNS = (
    *("challenge", "config", "kind", "attempt", "ranked", "verdict"),
    *("timed_out", "cost_usd", "tokens", "lines_changed", "seconds", "weak", "isolated"),
    *("extra_hosts", "denied_hosts", "error", "message", "key", "path", "cost_at_least_usd"),
    *("broken", "stopped"),
    *("tool", "model", "effort", "options", "tool_version", "berbench_version"),
    *("started_at", "generation", *(f"{bucket}_tokens" for bucket in BUCKETS)),
    *("repository", "title", "prompt_origin", *Quality.model_fields),
)

_Line = dict[str, str | int | float | bool | None]


def rows_of(report: Report) -> list[_Line]:
    """Gives a flat dict for each cell, with `COLUMNS` as its keys."""
    ranked = set(report.ranked_challenges)
    settings = {config: _settings(axes) for config, axes in report.axes.items()}
    homes = {name: each.name for each in report.repositories for name in each.challenges}
    cells: list[CellResult | MissingCell] = [*report.cells, *report.missing]
    rows = []
    for cell in cells:
        row = {name: getattr(cell, name, None) for name in COLUMNS}
        row |= settings.get(cell.config, {})
        row["kind"] = report.configs[cell.config]
        row["repository"] = homes.get(cell.challenge, report.repository) or None
        row["title"] = report.titles.get(cell.challenge)
        row["prompt_origin"] = report.prompt_origins.get(cell.challenge)
        row["ranked"] = cell.challenge in ranked
        row["broken"] = report.broken.get(cell.challenge)
        if isinstance(cell, CellResult):
            row |= _measurement(cell)
        rows.append(row)
    return rows


def _settings(axes: Mapping[str, str]) -> _Line:
    """Gives a config's columns. Those of a workflow's steps are joined with a plus sign."""
    line: _Line = {}
    for name in _NAMED_AXES:
        of_steps = [value for axis, value in axes.items() if axis.endswith(f".{name}")]
        line[name] = axes.get(name) or " + ".join(of_steps) or None
    options = {k: v for k, v in axes.items() if k.rpartition(".")[2] not in _NAMED_AXES}
    line["options"] = json.dumps(options, sort_keys=True, ensure_ascii=False) if options else None
    return line


def _measurement(cell: CellResult) -> _Line:
    line: _Line = {
        "stopped": False,
        "extra_hosts": " ".join(cell.extra_hosts),
        "denied_hosts": " ".join(cell.denied_hosts),
    }
    for name, value in cell.quality or ():
        line[name] = " ".join(value) if isinstance(value, tuple) else value
    take = cell.record
    if not take:
        return line
    line["berbench_version"] = take.berbench
    line["started_at"] = take.started_at.isoformat(timespec="seconds")
    line["generation"] = take.generation
    if cell.tokens is not None:
        used = [model.tokens for step in take.steps for model in step.usage.models or ()]
        for bucket in BUCKETS:
            line[f"{bucket}_tokens"] = sum(getattr(tokens, bucket) for tokens in used)
    return line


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
