"""Where things go in the small charts of each config's pass rate over time."""

from berbench.report import leaderboard
from berbench.report.history import ConfigHistory, History, is_worse
from berbench.report.model import Report
from berbench.report.wording import labelled, percent

LEFT = 40
RIGHT = 310
TOP = 8
BOTTOM = 108
_MOST_GENERATIONS = 26  # half a year of weeks
_MOST_CHARTS = 40

_Mark = dict[str, object]


def trends_of(report: Report) -> list[dict[str, object]]:
    """Gives a chart for each config that was measured again, those that got worse first."""
    past: History | None = report.analyses.get("history")
    rank = {row.config: n for n, row in enumerate(leaderboard.rivals(report))}
    configs = sorted(
        (each for each in (past.configs if past else ()) if len(each.generations) > 1),
        key=lambda each: (not each.worse, rank.get(each.config, len(rank))),
    )
    return [
        {
            "name": labelled(each.config, report.configs[each.config]),
            "is_worse": each.worse,
            "marks": marks,
            "line": "M" + "L".join(f"{mark['x']} {mark['y']}" for mark in marks),
            "levels": [(_y(rate), percent(rate)) for rate in (0, 0.5, 1)],
        }
        for each in configs[:_MOST_CHARTS]
        if (marks := _marks(each))
    ]


def _y(rate: float) -> float:
    return round(BOTTOM - rate * (BOTTOM - TOP), 1)


def _marks(config: ConfigHistory) -> list[_Mark]:
    """Spaces the measurements evenly, since two may be minutes or months apart."""
    generations = config.generations[-_MOST_GENERATIONS:]
    step = (RIGHT - LEFT - 20) / (len(generations) - 1)
    return [
        {
            "x": round(LEFT + 10 + index * step, 1),
            "y": _y(each.pass_rate),
            "low": _y(each.interval[0]),
            "high": _y(each.interval[1]),
            "is_worse": is_worse(each.versus_previous),
            "date": f"{each.started_at:%Y-%m-%d}",
            "version": each.version,
            "rate": percent(each.pass_rate),
        }
        for index, each in enumerate(generations)
        if each.pass_rate is not None and each.interval
    ]
