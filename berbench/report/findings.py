"""The analyses of a full report, each as a section. `SECTIONS` puts them into every view."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from berbench.report import audit, history, leaderboard, quality, recall
from berbench.report.blocks import Section, Table
from berbench.report.evidence import capped
from berbench.report.model import Report
from berbench.report.wording import UNKNOWN, labelled

HISTORY = "Over time"
MORE_IN_JSON = " report.json has every config."

_MOST_CONFIGS = 12
_MOST_REMARKS = 3
_MOST_BULLETS = 5


def sections_of(report: Report) -> tuple[Section, ...]:
    found = report.analyses
    return tuple(show(found[name], report) for name, show in SECTIONS.items() if found.get(name))


def _first_configs(report: Report, having: Sequence[str]) -> list[str]:
    """Chooses the configs that a section has room for: the pick, and the best ranked."""
    ranked = [row.config for row in leaderboard.rivals(report) if row.config in having]
    every = list(dict.fromkeys([*ranked, *having]))
    pick = report.recommendation.pick
    chosen = sorted(every, key=lambda config: config != pick)[:_MOST_CONFIGS]
    return [config for config in every if config in chosen]


def _rest(shown: int, every: int) -> str:
    return MORE_IN_JSON if every > shown else ""


def _quality(configs: Sequence[quality.ConfigQuality], report: Report) -> Section:
    by_name = {each.config: each for each in configs}
    shown = [by_name[name] for name in _first_configs(report, list(by_name))]
    rows = [
        [labelled(each.config, report.configs[each.config]), *quality.row(each)[1:]]
        for each in shown
    ]
    unknown = ""
    if any(UNKNOWN in row for row in rows):
        unknown = f" {UNKNOWN} is unknown, as the checks are until config.yaml names `checks`."
    pick_first = sorted(shown, key=lambda each: each.config != report.recommendation.pick)
    return Section(
        "Would it be merged?",
        table=Table(quality.HEADER, rows, 0),
        legend=quality.LEGEND + unknown + _rest(len(shown), len(configs)),
        bullets=quality.remarks(pick_first[:_MOST_REMARKS]),
        in_summary=True,
    )


def _history(past: history.History, report: Report) -> Section:
    changed = {each.config: each for each in past.configs if len(each.generations) > 1}
    shown = dict.fromkeys([*past.worse, *_first_configs(report, list(changed))])
    rows = []
    for name in shown:
        *_, before, now = history.rows(changed[name])
        rate = history.HEADER.index("pass")
        rows.append([labelled(name, report.configs[name]), before[rate], now[rate], now[-1]])
    return Section(
        HISTORY,
        [history.headline(past)],
        Table(["config", "before", "now", "change in points"], rows, 0),
        "Each config's latest measurement, against the one before it on the same challenges."
        + _rest(len(shown), len(changed)),
        commands=[("For every measurement", f"berbench history {shlex.quote(report.experiment)}")],
        in_summary=bool(past.worse),
    )


def _common_failures(failures: Sequence[audit.CommonFailure], _: Report) -> Section:
    sentences = capped([audit.sentence(each) for each in failures], _MOST_BULLETS)
    return Section("Failures that every config shares", bullets=sentences)


def _recall(signs: Sequence[recall.Recall], _: Report) -> Section:
    bullets = recall.sentences(signs)
    caveat = [recall.CAVEAT] if bullets else []
    return Section("Had the models seen the fixes?", caveat, bullets=capped(bullets, _MOST_BULLETS))


# By the name of its data in `Report.analyses`, in the order in which they are shown.
SECTIONS: Mapping[str, Callable[[Any, Report], Section]] = {
    "quality": _quality,
    "history": _history,
    "common_failures": _common_failures,
    "recall": _recall,
}
