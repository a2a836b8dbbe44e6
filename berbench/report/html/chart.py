"""Where things go in the chart of cost against pass rate, and in the picture of a race."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from berbench.report.model import RaceFigures, Report, Row
from berbench.report.wording import dollars, labelled

WIDTH, HEIGHT = 640, 340
LEFT, RIGHT, TOP, BOTTOM = 46, 616, 16, 292
RADIUS = 10
_LETTER_WIDTH = 6.4
_MOST_NAMED = 40
_ROOM_FOR_A_RUNG = 4.5  # in percent of a lane

_Box = tuple[float, float, float]  # left, right and middle height: all are a line high
_Label = tuple[float, float, str]  # x, y, and which end of the text is there


@dataclass(frozen=True)
class Point:
    row: Row
    x: float
    y: float
    low_y: float
    high_y: float
    label: _Label | None  # None where there is no room for the name


@dataclass(frozen=True)
class Chart:
    points: Sequence[Point]
    frontier: str  # an SVG path
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    logarithmic: bool
    box: tuple[int, ...] = (WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM, RADIUS)


def chart_of(report: Report) -> Chart | None:
    """None when no config but a control has a cost that ranks."""
    rows = [(row, row.ranking_cost_usd) for row in report.leaderboard if row.kind != "control"]
    priced = [(row, cost) for row, cost in rows if cost is not None]
    if not priced:
        return None
    ticks, share, logarithmic = _scale([cost for _, cost in priced])

    def x(cost: float) -> float:
        return round(LEFT + share(cost) * (RIGHT - LEFT), 1)

    def y(rate: float) -> float:
        return round(BOTTOM - rate * (BOTTOM - TOP), 1)

    taken = [(x(cost) - RADIUS, x(cost) + RADIUS, y(row.pass_rate)) for row, cost in priced]
    points = []
    for index, (row, cost) in enumerate(priced):
        place = x(cost), y(row.pass_rate)
        name = labelled(row.config, row.kind)
        label = _room_for(name, *place, taken) if index < _MOST_NAMED else None
        points.append(
            Point(row, *place, low_y=y(row.interval[0]), high_y=y(row.interval[1]), label=label)
        )
    return Chart(
        points=points[::-1],  # the best is drawn last, on top
        frontier=_staircase([point for point in reversed(points) if point.row.frontier]),
        x_ticks=[(x(tick), dollars(tick)) for tick in ticks],
        y_ticks=[(y(rate / 100), f"{rate}%") for rate in range(0, 101, 25)],
        logarithmic=logarithmic,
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
    if least and most / least > 30:
        low = math.floor(math.log10(least))
        high = math.ceil(math.log10(most))
        decades = [10.0**power for power in range(low, high + 1)]
        return decades, lambda cost: (math.log10(cost) - low) / (high - low), True
    unit = 10.0 ** math.floor(math.log10(most / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if unit * size * 6 >= most)
    count = math.floor(most / step) + 1
    return [step * i for i in range(count + 1)], lambda cost: cost / (step * count), False


def _room_for(name: str, x: float, y: float, taken: list[_Box]) -> _Label | None:
    """Claims the space beside a point, or else above or below it."""
    length = len(name) * _LETTER_WIDTH
    reach = RADIUS + 4
    for across, down in ((reach, 0), (0, -1.8 * RADIUS), (0, 1.8 * RADIUS)):
        for anchor, left in (("start", x + across), ("end", x - across - length)):
            near = (box for box in taken if abs(box[2] - y - down) < 1.5 * RADIUS)
            free = all(left + length < start or left > end for start, end, _ in near)
            if free and LEFT <= left <= WIDTH - length and RADIUS < y + down <= BOTTOM:
                taken.append((left, left + length, y + down))
                edge = left + length if anchor == "end" else left
                return round(edge, 1), y + down, anchor
    return None
