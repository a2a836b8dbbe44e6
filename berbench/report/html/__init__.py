"""A report as one HTML file that needs no network."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files

import jinja2

from berbench.report import sections, wording
from berbench.report.html.chart import chart_of, rung_marks
from berbench.report.html.grid import grid_columns, grid_rows
from berbench.report.model import Report
from berbench.store import Store
from berbench.text import printable


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _policy(sources: Mapping[str, str]) -> str:
    """The browser runs our own script and style, and fetches nothing, whatever the page holds."""
    hashes = (
        f"{kind}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
        for kind, text in sources.items()
    )
    return "; ".join(["default-src 'none'", "img-src data:", "base-uri 'none'", *hashes])


def render(report: Report, store: Store) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    sources = {"script": _asset("page.js"), "style": _asset("page.css")}
    return environment.from_string(_asset("page.html")).render(
        report=report,
        sections=sections,
        wording=wording,
        chart=chart_of(report),
        rung_marks=rung_marks,
        grid_columns=grid_columns(report),
        grid_rows=grid_rows(report, store),
        policy=_policy(sources),
        **sources,
    )
