"""The small charts of each config's pass rate over time."""

from collections.abc import Sequence

from berbench.report import leaderboard
from berbench.report.history import ConfigHistory, Generation, History, is_worse
from berbench.report.html.markup import element, path, text, tick
from berbench.report.model import Report
from berbench.report.wording import labelled, one_line, percent

_LEFT = 40
_RIGHT = 310
_TOP = 8
_BOTTOM = 108
_MOST_GENERATIONS = 26  # half a year of weeks
_MOST_CHARTS = 40


def figures(report: Report) -> str:
    """Draws each config that was measured again, those that got worse first."""
    past: History | None = report.analyses.get("history")
    if not past:
        return ""
    rank = {row.config: n for n, row in enumerate(leaderboard.rivals(report))}
    configs = sorted(
        (each for each in past.configs if len(each.generations) > 1),
        key=lambda each: (not each.worse, rank.get(each.config, len(rank))),
    )
    return "".join(_figure(each, report) for each in configs[:_MOST_CHARTS])


def _figure(config: ConfigHistory, report: Report) -> str:
    generations = [each for each in config.generations[-_MOST_GENERATIONS:] if each.interval]
    if not generations:
        return ""
    caption = [text(labelled(config.config, report.configs[config.config]))]
    if config.worse:
        caption += [" ", element("b", "worse", class_="badge worse")]
    rates = ", ".join(percent(each.pass_rate or 0) for each in generations)
    picture = element(
        "svg",
        *_axes(generations),
        *_marks(generations),
        class_="chart",
        viewBox="0 0 320 146",
        role="img",
        aria_label=f"Pass rate over time: {rates}",
    )
    return element("figure", element("figcaption", *caption), picture)


def _y(rate: float) -> float:
    return round(_BOTTOM - rate * (_BOTTOM - _TOP), 1)


def _axes(generations: Sequence[Generation]) -> list[str]:
    parts = []
    for rate in (0, 0.5, 1):
        parts.append(path("track", f"M{_LEFT} {_y(rate)}H{_RIGHT}"))
        parts.append(tick(percent(rate), _LEFT - 5, _y(rate), "end"))
    for each, x, anchor in ((generations[0], _LEFT, "start"), (generations[-1], _RIGHT, "end")):
        parts.append(tick(f"{each.started_at:%Y-%m-%d}", x, _BOTTOM + 15, anchor))
        parts.append(tick(one_line(each.version, 16), x, _BOTTOM + 30, anchor))
    return parts


def _marks(generations: Sequence[Generation]) -> list[str]:
    """Draws the measurements evenly spaced, since two may be minutes or months apart."""
    step = (_RIGHT - _LEFT - 20) / max(1, len(generations) - 1)
    line = []
    marks = []
    for index, each in enumerate(generations):
        assert each.pass_rate is not None and each.interval
        x = round(_LEFT + 10 + index * step, 1)
        low, high = map(_y, each.interval)
        title = f"{each.started_at:%Y-%m-%d} {each.version}: {percent(each.pass_rate)}"
        mark = element(
            "g",
            element("title", text(title)),
            path("whisker", f"M{x} {low}V{high}"),
            element("circle", cx=x, cy=_y(each.pass_rate), r=4),
            class_="worse" if is_worse(each.versus_previous) else "tied",
        )
        marks.append(mark)
        line.append(f"{x} {_y(each.pass_rate)}")
    return [path("trend", "M" + "L".join(line)), *marks]
