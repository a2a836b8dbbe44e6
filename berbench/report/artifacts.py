"""A report's files, under the store's reports/ folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from berbench.config.project import Project
from berbench.records.base import digest
from berbench.report.model import Report, to_json
from berbench.store import Store, disk

Format = Literal["json", "html", "markdown", "csv", "summary"]

_FILES = {"markdown": "report.md", "summary": "summary.html"}


def path(store: Store, name: str, kind: Format, only: Sequence[str] = ()) -> Path:
    """`name` is an experiment's, or a run's id. `only` are its challenges or its repositories."""
    folder = store.paths.reports / quote(name, safe=" ")
    if only:
        folder /= f"only-{digest(chr(0).join(sorted(set(only))))[:12]}"
    return folder / _FILES.get(kind, f"report.{kind}")


def write(report: Report, store: Store, kind: Format, project: Project | None = None) -> Path:
    """Writes one of the report's files. For HTML, `html.render` says what `project` is for."""
    parts = [*report.only, *(repository.path for repository in report.repositories)]
    target = path(store, report.run or report.experiment, kind, parts)
    data = _content(report, store, kind, project)
    store.create()
    disk.replace_file(target, data, durable=False)
    return target


def _content(report: Report, store: Store, kind: Format, project: Project | None) -> bytes:
    """Each view is imported when it is asked for: a run writes JSON, and needs no jinja2."""
    if kind == "json":
        return to_json(report)
    if kind == "html":
        from berbench.report import html

        return html.render(report, store, project).encode()
    if kind == "summary":
        from berbench.report import html

        return html.render_summary(report).encode()
    from berbench.report import markdown, spreadsheet

    if kind == "markdown":
        return markdown.render(report).encode()
    return spreadsheet.render(report).encode()
