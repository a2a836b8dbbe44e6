"""What the printed summary holds. Every list has a limit, so that it fits on two pages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from berbench.report import leaderboard, measured, outline, strengths
from berbench.report.blocks import Section
from berbench.report.findings import MORE_IN_JSON
from berbench.report.model import Report
from berbench.report.wording import labelled, listing, one_line

CHART_HEIGHT = 230
MOST_CONFIGS = 12
_MOST_ROWS = 5
_MOST_GROUPS = 11
_MOST_SENTENCES = 4
_MOST_TITLES = 14


def numbers_shown(report: Report) -> list[int]:
    """Numbers the leaderboard's rows that are shown: the first ones, and the pick in any case."""
    names = [row.config for row in leaderboard.running(report)]
    numbers = list(range(1, len(names) + 1))[:MOST_CONFIGS]
    if (pick := report.recommendation.pick) in names[MOST_CONFIGS:]:
        numbers[-1] = names.index(pick) + 1
    return numbers


def not_shown(report: Report) -> str:
    """Counts the configs that the table leaves out."""
    shown = numbers_shown(report)
    rows = enumerate(leaderboard.rivals(report), 1)
    standings = Counter(row.standing for number, row in rows if number not in shown)
    counts = listing(f"{count} {standing}" for standing, count in standings.items())
    return f"Configs not in this table: {counts}." if standings else ""


def sections_of(report: Report) -> list[Section]:
    findings = [each for each in outline.findings(report) if each.in_summary]
    every = [*findings, outline.summary_notes(report)]
    marked = [labelled(row.config, row.kind) for row in leaderboard.running(report)]
    pick = report.recommendation.pick
    kept = {pick, *(name for name in marked if name.partition(" (")[0] == pick)}
    return [*(_abridged(each, kept) for each in every if each), measured.section(report)]


def _abridged(section: Section, kept: set[str | None]) -> Section:
    """Shortens a section's lists. A table keeps the row of a name in `kept`."""
    table = section.table
    legend = section.legend
    is_grouped = section.title in (strengths.TITLE, strengths.BY_REPOSITORY)
    most = _MOST_GROUPS if is_grouped else _MOST_ROWS
    if table and len(table.rows) > most:
        rows = list(table.rows[:most])
        wanted = [row for row in table.rows if row[table.name_column] in kept]
        if wanted and wanted[0] not in rows:
            rows[-1] = wanted[0]
        legend = f"{legend.removesuffix(MORE_IN_JSON)} The full report has more rows."
        table = replace(table, rows=rows)
    return replace(
        section,
        sentences=_first(section.sentences),
        table=table,
        legend=legend,
        bullets=_first(section.bullets),
        commands=(),
    )


def _first(sentences: Sequence[str]) -> list[str]:
    first = [one_line(sentence, 400) for sentence in sentences[:_MOST_SENTENCES]]
    if len(sentences) > _MOST_SENTENCES:
        first[-1] += " (The full report has more.)"
    return first


def titles(report: Report) -> list[tuple[str, str]]:
    """Gives the ranked challenges that have a title, or some from all along their list."""
    titled = [name for name in report.ranked_challenges if name in report.titles]
    count = min(len(titled), _MOST_TITLES)
    chosen = (titled[index * len(titled) // count] for index in range(count))
    return [(name, report.titles[name]) for name in chosen]
