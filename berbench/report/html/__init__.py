"""A report as one HTML file that needs no network: in full, or as a summary to print."""

import base64
import hashlib
from collections.abc import Mapping
from importlib.resources import files

import jinja2

from berbench.report import glossary, leaderboard, measured, outline, sections, strengths, wording
from berbench.report.findings import HISTORY
from berbench.report.html import summary
from berbench.report.html.chart import chart_of, rung_marks
from berbench.report.html.trend import trends_of
from berbench.report.model import Report
from berbench.report.squares import columns, shade
from berbench.store import Store
from berbench.text import printable


def render(report: Report, store: Store) -> str:
    from berbench.report.html.grid import grid_rows

    findings = outline.findings(report)
    small_print = outline.small_print(report)
    texts = (text for section in (*findings, *small_print) for text in section.texts())
    return _page(
        "page.html",
        {"script": _asset("page.js"), "style": _asset("common.css") + _asset("page.css")},
        report,
        findings=findings,
        small_print=small_print,
        words=glossary.words_in(["config challenge reference", *texts, *_names(report)]),
        chart=chart_of(report),
        trends=trends_of(report),
        history_title=HISTORY,
        grid_columns=columns(report),
        grid_rows=grid_rows(report, store),
    )


def render_summary(report: Report) -> str:
    """Gives at most two printed pages. It reads no store, and shows no source, prompt or log."""
    findings = summary.sections_of(report)
    texts = (text for section in findings for text in section.texts())
    opening = ["config challenge", *report.recommendation.decision]
    return _page(
        "summary.html",
        {"style": _asset("common.css") + _asset("summary.css")},
        report,
        findings=findings,
        summary=summary,
        words=glossary.words_in([*opening, *texts, *_names(report)]),
        chart=chart_of(report, summary.CHART_HEIGHT, summary.numbers_shown(report)),
    )


def _names(report: Report) -> list[str]:
    """Lists the marks that stand beside the configs' names."""
    marks = [wording.labelled("", row.kind) for row in leaderboard.rivals(report)]
    return [*marks, "pick"] if report.recommendation.pick else marks


def _page(template: str, sources: Mapping[str, str], report: Report, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals.update(
        report=report,
        leaderboard=leaderboard,
        measured=measured,
        sections=sections,
        strengths=strengths,
        wording=wording,
        rung_marks=rung_marks,
        shade=shade,
        policy=_policy(sources),
        **sources,
    )
    return environment.get_template(template).render(values)


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _policy(sources: Mapping[str, str]) -> str:
    """The browser runs our own script and style, and fetches nothing, whatever the page holds."""
    hashes = (
        f"{kind}-src 'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
        for kind, text in sources.items()
    )
    return "; ".join(["default-src 'none'", "img-src data:", "base-uri 'none'", *hashes])
