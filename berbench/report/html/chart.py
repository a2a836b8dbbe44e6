"""Where things go in the chart of cost against pass rate, and in the picture of a race."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from berbench.report import leaderboard
from berbench.report.html import labels
from berbench.report.model import RaceFigures, Report, Row
from berbench.report.wording import dollars, labelled

WIDTH = 800
LEFT = 50
RIGHT = 770
TOP = 18
BELOW = 48  # for the ticks and the title of the x axis
_RADIUS = 5
_MOST_NAMED = 12  # with more configs than this, only the pick and the leader are named
_MOST_WITH_BARS = 6
_ROOM_FOR_A_RUNG = 4.5  # in percent of a lane

Label = tuple[float, float, float, str]  # left, middle height, length and text


@dataclass(frozen=True)
class Point:
    row: Row
    x: float
    y: float
    whisker: str  # an SVG path, like the pointer to its label
    pointer: str
    label: Label | None  # None where there is no room even for its number


@dataclass(frozen=True)
class Chart:
    points: Sequence[Point]
    frontier: str  # an SVG path
    x_title: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    box: tuple[int, ...]  # width, height, and the plot's left, right and bottom


def chart_of(report: Report, height: int = 380, listed: Collection[int] = ()) -> Chart | None:
    """None unless two configs have a cost that ranks.

    Where the page's table has only the `listed` numbers, no other stands without its name.
    """
    rivals = leaderboard.rivals(report)
    costs = {row.config: row.ranking_cost_usd for row in rivals if row.ranking_cost_usd is not None}
    if len(costs) < 2:
        return None
    ticks, share, logarithmic = _scale(list(costs.values()))
    bottom = height - BELOW

    def x(cost: float) -> float:
        return round(LEFT + share(cost) * (RIGHT - LEFT), 1)

    def y(rate: float) -> float:
        return round(bottom - rate * (bottom - TOP), 1)

    places = {r.config: (x(costs[r.config]), y(r.pass_rate)) for r in rivals if r.config in costs}
    taken = [(a - _RADIUS, b - _RADIUS, a + _RADIUS, b + _RADIUS) for a, b in places.values()]
    within = (LEFT - 6, 0, WIDTH, bottom + 10)
    notable = (report.recommendation.pick, report.recommendation.leader)
    numbered = [(n, row) for n, row in enumerate(rivals, 1) if row.config in costs]
    points = []
    for number, row in sorted(numbered, key=lambda each: each[1].config not in notable):
        place = places[row.config]
        is_named = len(costs) <= _MOST_NAMED or row.config in notable
        # A name must be near its point. A number, which is short, can be at the end of a line.
        texts = {f"{number} {labelled(row.config, row.kind)}": 56} if is_named else {}
        if not listed or number in listed:
            texts[str(number)] = 140
        point = Point(row, *place, whisker="", pointer="", label=None)
        if len(costs) <= _MOST_WITH_BARS or row.config in notable:
            point = replace(point, whisker=f"M{place[0]} {y(row.interval[0])}V{y(row.interval[1])}")
        for text, reach in texts.items():
            length = labels.length_of(text)
            if box := labels.claim(place, length, taken, within=within, reach=reach):
                label = round(box[0], 1), round(box[1] + labels.HALF_LINE, 1), length, text
                point = replace(point, label=label, pointer=labels.pointer(*place, box))
                break
        points.append(point)
    on_frontier = [point for point in points if point.row.frontier]
    return Chart(
        points=points[::-1],  # the pick is drawn last, on top
        frontier=_staircase(sorted(on_frontier, key=lambda point: point.x)),
        x_title="cost per attempt, on a logarithmic scale" if logarithmic else "cost per attempt",
        x_ticks=[(x(tick), dollars(tick)) for tick in ticks],
        y_ticks=[(y(rate / 100), f"{rate}%") for rate in range(0, 101, 25)],
        box=(WIDTH, height, LEFT, RIGHT, bottom),
    )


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


def _staircase(points: Sequence[Point]) -> str:
    """The best pass rate to be had at each cost."""
    steps = "".join(f"H{point.x}V{point.y}" for point in points)
    return f"M{points[0].x} {points[0].y}{steps}H{RIGHT}" if points else ""


def _scale(costs: Sequence[float]) -> tuple[list[float], Callable[[float], float], bool]:
    """Round ticks, a cost's share of the axis, and whether that is logarithmic."""
    least = min(costs)
    most = max(costs) or 1.0
    if least and most / least > 12:
        low = math.floor(math.log10(least))
        high = math.ceil(math.log10(most))
        sizes = (1, 2, 5) if high - low <= 4 else (1,)
        every = [size * 10.0**power for power in range(low, high + 1) for size in sizes]
        first = max((tick for tick in every if tick <= least), default=every[0])
        last = min((tick for tick in every if tick >= most), default=every[-1])
        ticks = [tick for tick in every if first <= tick <= last]
        return ticks, lambda cost: math.log(cost / first) / math.log(last / first), True
    unit = 10.0 ** math.floor(math.log10(most / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 6 >= most)
    count = math.floor(most / step) + 1
    return [step * i for i in range(count + 1)], lambda cost: cost / (step * count), False
