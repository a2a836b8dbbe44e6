"""Challenges that were excluded once their results were known, which a reader has to be told.

Leaving out what one config failed can make any config the winner.
"""

from collections.abc import Mapping
from dataclasses import replace

from berbench.config.exclusion import Exclusion
from berbench.records.run import Run, Skipped
from berbench.report.model import Note, Report
from berbench.report.wording import one_line
from berbench.store import Store
from berbench.text import plural


def with_late_exclusions(
    report: Report, exclusions: Mapping[str, Exclusion], store: Store
) -> Report:
    """Adds the late exclusions to a report, as data and as notes before all others."""
    late = late_exclusions(exclusions, store)
    notes = [Note("late_exclusion", text) for text in sentences(late)]
    return replace(report, late_exclusions=late, notes=(*notes, *report.notes))


def late_exclusions(exclusions: Mapping[str, Exclusion], store: Store) -> dict[str, str]:
    """Gives the reason, by challenge, of each exclusion that was made after it had a result.

    The file says what its author's machine could see. This machine's runs may show more.
    """
    late = {id for id, exclusion in exclusions.items() if exclusion.results}
    if len(late) < len(exclusions):
        for run in store.runs():
            measured = {cell.challenge for cell in run.cells if cell.take and not cell.error}
            late.update(
                id for id in measured & exclusions.keys() if _came_after(exclusions[id], run)
            )
    return {id: exclusion.reason for id, exclusion in exclusions.items() if id in late}


def _came_after(exclusion: Exclusion, run: Run) -> bool:
    return exclusion.at is None or run.started_at < exclusion.at


def sentences(late: Mapping[str, str]) -> list[str]:
    """Says what it means for the ranking, and then names every one with its reason."""
    if not late:
        return []
    verb = "was" if len(late) == 1 else "were"
    warning = (
        f"{plural(len(late), 'challenge')} {verb} excluded after results existed. "
        "A choice made with the results in view can favour a config."
    )
    reasons = (
        f"Excluded after results existed: {id} ({one_line(why, 500)})." for id, why in late.items()
    )
    return [warning, *reasons]


def without_excluded(run: Run, exclusions: Mapping[str, Exclusion]) -> Run:
    """Gives a run's record less the challenges that have been excluded since."""
    had = {*run.challenges, *(cell.challenge for cell in run.cells)}
    gone = [id for id in exclusions if id in had]
    if not gone:
        return run
    skipped = (Skipped(challenge=id, reason=exclusions[id].as_skip_reason) for id in gone)
    changes = {
        "cells": tuple(cell for cell in run.cells if cell.challenge not in exclusions),
        "challenges": tuple(id for id in run.challenges if id not in exclusions),
        "dropped": {id: grader for id, grader in run.dropped.items() if id not in exclusions},
        "skipped": (*(each for each in run.skipped if each.challenge not in gone), *skipped),
    }
    return run.model_copy(update=changes)
