"""The chart of cost against pass rate, and where things go in the picture of a race."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence

from berbench.report import leaderboard
from berbench.report.html import labels
from berbench.report.html.labels import Box, Place
from berbench.report.html.markup import element, path, text, tick
from berbench.report.model import RaceFigures, Report, Row
from berbench.report.wording import cost, dollars, labelled, percent

_WIDTH = 800
_LEFT = 50
_RIGHT = 770
_TOP = 18
_BELOW = 48  # for the ticks and the title of the x axis
_MOST_NAMED = 12  # with more configs than this, only the pick and the leader are named
_MOST_WITH_BARS = 6
_ROOM_FOR_A_RUNG = 4.5  # in percent of a lane


def cost_chart(report: Report, height: int = 380, listed: Collection[int] = ()) -> str:
    """Draws the chart, with its legend. Empty unless two configs have a cost that ranks.

    Where the page's table has only the `listed` numbers, no other stands without its name.
    """
    rivals = leaderboard.rivals(report)
    costs = {row.config: row.ranking_cost_usd for row in rivals if row.ranking_cost_usd is not None}
    if len(costs) < 2:
        return ""
    ticks, share, is_logarithmic = _scale(list(costs.values()))
    bottom = height - _BELOW

    def x(usd: float) -> float:
        return round(_LEFT + share(usd) * (_RIGHT - _LEFT), 1)

    def y(rate: float) -> float:
        return round(bottom - rate * (bottom - _TOP), 1)

    parts = []
    for rate in (0, 0.25, 0.5, 0.75, 1):
        parts.append(path("track", f"M{_LEFT} {y(rate)}H{_RIGHT}"))
        parts.append(tick(percent(rate), _LEFT - 12, y(rate), "end"))
    parts += [tick(dollars(usd), x(usd), bottom + 20, "middle") for usd in ticks]
    title = "cost per attempt, on a logarithmic scale" if is_logarithmic else "cost per attempt"
    parts.append(tick(title, (_LEFT + _RIGHT) / 2, height - 8, "middle"))

    rows = [row for row in rivals if row.config in costs]
    places = {row.config: (x(costs[row.config]), y(row.pass_rate)) for row in rows}
    if frontier := sorted(places[row.config] for row in rows if row.frontier):
        parts.append(path("frontier", _staircase(frontier)))
    for row in rows:
        if len(rows) <= _MOST_WITH_BARS or _is_notable(row, report):
            low, high = map(y, row.interval)
            parts.append(path("whisker", f"M{places[row.config][0]} {low}V{high}"))
    parts += _points(report, places, listed, within=(_LEFT - 6, 0, _WIDTH, bottom + 10))
    picture = element(
        "svg",
        *parts,
        id="chart",
        class_="chart",
        viewBox=f"0 0 {_WIDTH} {height}",
        role="img",
        aria_label="The leaderboard's cost and pass rate, as a chart",
    )
    return picture + element("p", text(_legend(report, rows)), class_="quiet")


def _is_notable(row: Row, report: Report) -> bool:
    return row.config in (report.recommendation.pick, report.recommendation.leader)


def _points(
    report: Report, places: Mapping[str, Place], listed: Collection[int], *, within: Box
) -> list[str]:
    """Draws each config's point, with its name where that is plainly its own, or its number."""
    numbered = enumerate(leaderboard.rivals(report), 1)
    drawn = [(number, row) for number, row in numbered if row.config in places]
    drawn.sort(key=lambda each: not _is_notable(each[1], report))  # they have the first choice
    every = list(places.values())
    taken = [labels.around(place) for place in every]
    pointers = []
    points = []
    for number, row in drawn:
        place = places[row.config]
        name = labelled(row.config, row.kind)
        label = f"{number} {name}"
        box = None
        if len(places) <= _MOST_NAMED or _is_notable(row, report):
            box = labels.claim_clear(place, label, taken, within=within, points=every)
        if not box and (not listed or number in listed):
            label = str(number)
            box = labels.claim_clear(place, label, taken, within=within, points=every)
            box = box or labels.claim_any(place, label, taken, within=within)
        inner = [
            element("title", text(f"{name}: {percent(row.pass_rate)}, {cost(row)}")),
            element("circle", cx=place[0], cy=place[1], r=labels.RADIUS),
        ]
        if box:
            inner.append(_label(label, box))
            if end := labels.pointer_end(place, box):
                pointers.append(path("pointer", "M{} {}L{:.1f} {:.1f}".format(*place, *end)))
        is_pick = row.config == report.recommendation.pick
        points.append(element("g", *inner, class_=row.standing + (" pick" if is_pick else "")))
    return [*pointers, *reversed(points)]  # the pick is drawn last, on top


def _label(label: str, box: Box) -> str:
    x = round(box[0], 1)
    y = round(box[1] + labels.HALF_LINE, 1)
    length = labels.length_of(label)
    backing = element("rect", x=round(x - 2, 1), y=round(y - 6, 1), width=length + 4, height=12)
    fit = {"textLength": length, "lengthAdjust": "spacingAndGlyphs"}
    return backing + element("text", text(label), class_="name", x=x, y=y, **fit)


def _legend(report: Report, drawn: Sequence[Row]) -> str:
    sentences = [
        "Up and to the left is better.",
        "Numbers are places in the leaderboard, and a bar is a 95% range.",
    ]
    if any(row.frontier for row in drawn):
        sentences.append("The dashed line is the best pass rate that each price buys.")
    if report.race and report.race.stopped:
        sentences.append("A ring was stopped early, and is shown over the challenges that it ran.")
    if len(drawn) < len(leaderboard.rivals(report)):
        sentences.append("Unknown costs are left out.")
    return " ".join(sentences)


def rung_marks(race: RaceFigures) -> list[tuple[float, str]]:
    """Gives each rung's place along the race's lanes, in percent, and its size if there is room."""
    marks = []
    last_named = math.inf
    for size in reversed(race.rungs):
        place = round(100 * size / race.challenges, 2)
        has_room = last_named - place >= _ROOM_FOR_A_RUNG
        marks.append((place, str(size) if has_room else ""))
        if has_room:
            last_named = place
    return marks


def _staircase(places: Sequence[Place]) -> str:
    """Gives the path of the best pass rate to be had at each cost."""
    steps = "".join(f"H{x}V{y}" for x, y in places)
    return "M{} {}".format(*places[0]) + f"{steps}H{_RIGHT}"


def _scale(costs: Sequence[float]) -> tuple[list[float], Callable[[float], float], bool]:
    """Round ticks, a cost's share of the axis, and whether that is logarithmic."""
    least = min(costs)
    most = max(costs) or 1.0
    if least and most / least > 12:
        low = math.floor(math.log10(least))
        high = math.ceil(math.log10(most))
        sizes = (1, 2, 5) if high - low <= 4 else (1,)
        every = [size * 10.0**power for power in range(low, high + 1) for size in sizes]
        first = max((usd for usd in every if usd <= least), default=every[0])
        last = min((usd for usd in every if usd >= most), default=every[-1])
        ticks = [usd for usd in every if first <= usd <= last]
        return ticks, lambda usd: math.log(usd / first) / math.log(last / first), True
    unit = 10.0 ** math.floor(math.log10(most / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 6 >= most)
    count = math.floor(most / step) + 1
    return [step * i for i in range(count + 1)], lambda usd: usd / (step * count), False
