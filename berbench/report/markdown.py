"""A report for a pull request comment or a job summary."""

import html
import re
from collections.abc import Sequence

from berbench.report import glossary, leaderboard, measured, outline, sections
from berbench.report.blocks import Section, Table
from berbench.report.model import Report
from berbench.report.wording import one_line

MAX_ROWS = 50  # a comment on GitHub holds 65,536 characters
_MOST_SECTIONS = 20  # each workflow has one

_MARKUP = re.compile(r"[\\`*_\[\]|~$]|^[#+-]|(?<=^\d)[.)](?= )")
# A forge makes mentions, references and links of these, and ignores a backslash there.
_LIVE = re.compile(r"\B@(?=\w)|@(?=[\w-]+\.\w)|[#!](?=\d)|:(?=//)|(?<=www)\.", re.IGNORECASE)


def _text(text: str) -> str:
    inert = _LIVE.sub("\\g<0>\N{ZERO WIDTH SPACE}", one_line(text, 1000))
    return _MARKUP.sub(r"\\\g<0>", html.escape(inert, quote=False))


def _code(text: str) -> str:
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {one_line(text)} {fence}" if len(fence) > 1 else f"`{one_line(text)}`"


def _bullets(items: Sequence[str]) -> str:
    return "\n".join([f"- {item}" for item in items[:MAX_ROWS]] + _more(len(items)))


def _more(count: int) -> list[str]:
    return [f"\n{count - MAX_ROWS} more are in report.json."] if count > MAX_ROWS else []


def _table(table: Table) -> str:
    rule = [":--" if index in table.word_columns else "--:" for index in range(len(table.header))]
    header, *rows = ([*map(_text, row)] for row in (table.header, *table.rows[:MAX_ROWS]))
    lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
    return "\n".join(lines + _more(len(table.rows)))


def _commands(steps: Sequence[tuple[str, str]]) -> list[str]:
    return [f"{_text(purpose)}: {_code(command)}" for purpose, command in steps]


def _broken(report: Report) -> list[str]:
    if not report.broken:
        return []
    steps = _commands(sections.remedies(report))
    return [f"**{_text(sections.broken(report))}**", _bullets(steps)]


def _section(section: Section) -> list[str]:
    return [
        f"### {_text(section.title)}",
        " ".join(map(_text, section.sentences)),
        _table(section.table) if section.table else "",
        _text(section.legend),
        _bullets([*map(_text, section.bullets), *_commands(section.commands)]),
    ]


def _folded(summary: str, *blocks: str) -> list[str]:
    return [f"<details><summary>{summary}</summary>", *blocks, "</details>"]


def render(report: Report) -> str:
    first, *rest = map(_text, report.recommendation.decision)
    blocks = [
        f"## BERBench: {_text(measured.title(report))}",
        *_broken(report),
        " ".join([f"**{first}**", *rest]),
    ]
    if leaderboard.running(report):
        main = leaderboard.table(report, leaderboard.MAIN)
        more = leaderboard.table(report, leaderboard.MORE)
        blocks += [_table(main), _text(leaderboard.legend(report, main, more))]
        blocks += _folded("More figures", _table(more))
    blocks.append(_text(measured.health(report)))
    for section in (*outline.findings(report)[:_MOST_SECTIONS], *outline.small_print(report)):
        blocks += _section(section)
    if titles := [_text(f"{name}: {title}") for name, title in report.titles.items()]:
        blocks += _folded("The challenges", _bullets(titles))
    words = [f"{word}: {meaning}" for word, meaning in glossary.words_in(blocks)]
    blocks += _folded(glossary.TITLE, _bullets(words))
    return "\n\n".join(filter(None, blocks)) + "\n"
