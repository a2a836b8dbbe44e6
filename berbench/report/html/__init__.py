"""A report as one HTML file that needs no network: in full, or as a summary to print."""

import base64
import hashlib
from collections.abc import Callable, Mapping
from importlib.resources import files

import jinja2

from berbench.config.project import Project
from berbench.report import (
    details,
    glossary,
    leaderboard,
    measured,
    outline,
    sections,
    strengths,
    wording,
)
from berbench.report.findings import HISTORY
from berbench.report.html import grid, summary, trend
from berbench.report.html.chart import cost_chart, rung_marks
from berbench.report.model import Report
from berbench.report.squares import columns, shade
from berbench.store import Store
from berbench.text import printable


def render(report: Report, store: Store, project: Project | None = None) -> str:
    """Gives the whole page.

    With its `project`, a report is completed here, while other processors read the evidence.
    """
    add_quality = None
    if project and not report.is_complete:
        add_quality = details.quality_adder(project, store)
    with grid.packing(report, store, add_quality) as finish_packing:
        if project:
            report = details.complete(report, project, store)
        return _whole_page(report, finish_packing)


def _whole_page(report: Report, finish_packing: Callable[[], list[bytes]]) -> str:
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
        chart=cost_chart(report),
        trends=trend.figures(report),
        history_title=HISTORY,
        grid_columns=columns(report),
        grid_rows=grid.rows(report),
        finish_packing=finish_packing,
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
        chart=cost_chart(report, summary.CHART_HEIGHT, summary.numbers_shown(report)),
    )


def _names(report: Report) -> list[str]:
    """Lists the marks that stand beside the configs' names."""
    marks = [wording.labelled("", row.kind) for row in leaderboard.rivals(report)]
    return [*marks, "pick"] if report.recommendation.pick else marks


def _page(template: str, sources: Mapping[str, str], report: Report, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        optimized=False,  # a template is used once, so that would cost more than it saves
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
