"""What follows the leaderboard, in order. A section that is listed here is in every view."""

from collections.abc import Iterable

from berbench.report import contexts, measured, sections
from berbench.report.blocks import Section
from berbench.report.model import Report

# The notes that quote nothing which an agent, a test or a provider wrote.
_OWN_NOTES = (
    *("not_isolated", "not_sealed", "max_cost", "weak_grading", "restored", "estimated_cost"),
    *("dropped", "other_tolerance", "predates", "unranked", "uneven", "unsolved", "mixed_images"),
    *("repositories", "left_out", "late_exclusion", "differs", "worse"),
)
_IN_OTHER_WORDS = {
    "extra_hosts": "Some agents were allowed to reach more than their model.",
    "unknown_cost": "Some costs are not fully known, and are given as lower bounds.",
}


def findings(report: Report) -> list[Section]:
    """Lists what the results show, beyond the leaderboard."""
    return _filled(
        [
            Section("How sure is this?", bullets=report.recommendation.reasons, in_summary=True),
            sections.race(report),
            *(each for each in report.findings if each.in_summary),
            contexts.section(report),
            _strengths(report),
            sections.effects(report),
            *sections.workflows(report),
            *(each for each in report.findings if not each.in_summary),
        ]
    )


def _strengths(report: Report) -> Section:
    if not report.groups:  # as at the end of a run, which then loads less
        return Section("")
    from berbench.report import strengths

    return strengths.section(report)


def small_print(report: Report) -> list[Section]:
    """Lists what was measured, and what was not."""
    return _filled(
        [
            measured.section(report),
            Section("Notes", bullets=[note.text for note in report.notes]),
            Section(sections.ERRORS, bullets=sections.errors(report)),
            Section("Not measured", commands=sections.gaps_to_fill(report)),
        ]
    )


def summary_notes(report: Report) -> Section:
    """Gives the notes that bear on the decision, and hold no source code, prompt or log."""
    notes = [
        note.text if note.kind in _OWN_NOTES else _IN_OTHER_WORDS.get(note.kind, "")
        for note in report.notes
    ]
    return Section("Notes", bullets=list(filter(None, notes)))


def _filled(every: Iterable[Section]) -> list[Section]:
    return [section for section in every if section]
