"""A report for a pull request comment or a job summary."""

import html
import re
from collections.abc import Sequence

from berbench.report import sections
from berbench.report.model import Report
from berbench.report.sections import Table
from berbench.report.wording import one_line

MAX_ROWS = 50  # a comment on GitHub holds 65,536 characters

_MARKUP = re.compile(r"[\\`*_\[\]|~$]|^[#+-]|(?<=^\d)[.)](?= )")
# A forge makes mentions, references and links of these, and ignores a backslash there.
_LIVE = re.compile(r"\B@(?=\w)|@(?=[\w-]+\.\w)|[#!](?=\d)|:(?=//)|(?<=www)\.", re.IGNORECASE)


def _text(text: str) -> str:
    inert = _LIVE.sub("\\g<0>\N{ZERO WIDTH SPACE}", one_line(text, 1000))
    return _MARKUP.sub(r"\\\g<0>", html.escape(inert, quote=False))


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {one_line(text)} {fence}" if len(fence) > 1 else f"`{one_line(text)}`"


def _bullets(heading: str, items: Sequence[str]) -> str:
    lines = [f"- {item}" for item in items[:MAX_ROWS]] + _more(len(items))
    return "\n".join([f"### {heading}\n", *lines] if heading and items else lines)


def _more(count: int) -> list[str]:
    return [f"\n{count - MAX_ROWS} more are in report.json."] if count > MAX_ROWS else []


def _table(table: Table) -> str:
    rule = [":--" if table.is_words(index) else "--:" for index in range(len(table.header))]
    header, *rows = ([*map(_text, row)] for row in (table.header, *table.rows[:MAX_ROWS]))
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join(lines + _more(len(table.rows)))


def _commands(steps: Sequence[tuple[str, str]]) -> list[str]:
    return [f"{_text(purpose)}: {_code(command)}" for purpose, command in steps]


def _broken(report: Report) -> list[str]:
    if not report.broken:
        return []
    steps = _commands(sections.remedies(report))
    return [f"**{_text(sections.broken(report))}**", _bullets("", steps)]


def render(report: Report) -> str:
    advice = report.recommendation
    blocks = [
        f"## BERBench: {_text(sections.title(report))}",
        *_broken(report),
        f"**{_text(advice.headline)}**",
        _bullets("", [*map(_text, advice.reasons)]),
    ]
    if report.leaderboard:
        counts = ("solved", "measured", "timeouts", "errors")
        details = ("cost 95% CI", "$/solved", "time", "tokens", "lines", "pass@k", "pass^k")
        blocks += [
            _table(sections.table(report, "standing", "pass", "95% CI", *counts, "cost")),
            "<details><summary>More figures</summary>",
            _table(sections.table(report, *details)),
            "</details>",
            _text(sections.legend(report)),
        ]
    if stopped := sections.stopped_table(report):
        blocks += [f"### {sections.STOPPED}", _table(stopped), _text(sections.STOPPED_LEGEND)]
    blocks.append(_text(f"{sections.scope(report)}. {sections.spending(report)}"))
    blocks.append(_bullets(sections.EFFECTS, [*map(_text, sections.effects(report))]))
    if workflows := sections.workflows(report)[: sections.MAX_LISTED]:
        blocks.append("### Workflows by step")
    for caption, table in workflows:
        blocks += [_text(caption), _table(table)]
    blocks += [
        _bullets("Notes", [_text(note.text) for note in report.notes]),
        _bullets(sections.ERRORS, [*map(_text, sections.errors(report))]),
        _bullets("Not measured", _commands(sections.gaps_to_fill(report))),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
