"""Finds room for a chart's labels, so that none covers another, or a point."""

import math
from collections.abc import Iterator

from berbench.report.page import width_of

Box = tuple[float, float, float, float]  # left, top, right, bottom

HALF_LINE = 7.5
_MARGIN = 1.5
_NARROW_LETTERS = " ./:-()fijlrtI"
_DIRECTIONS = (180, 0, 315, 45, 225, 135, 270, 90, 340, 20, 200, 160, 295, 65, 245, 115)


def length_of(text: str) -> float:
    """Guesses a label's width. The page stretches the text to it, whatever the font."""
    return round(6.6 * width_of(text) - 2.8 * sum(map(text.count, _NARROW_LETTERS)), 1)


def claim(
    point: tuple[float, float], length: float, taken: list[Box], *, within: Box, reach: int
) -> Box | None:
    """Takes the nearest free box for a label, no further from its point than `reach`."""
    for box in _boxes_around(*point, length, reach=reach):
        left, top, right, bottom = box
        if left < within[0] or top < within[1] or right > within[2] or bottom > within[3]:
            continue
        if not any(_overlap(box, other) for other in taken):
            taken.append(box)
            return box
    return None


def _boxes_around(x: float, y: float, length: float, *, reach: int) -> Iterator[Box]:
    for distance in range(8, reach + 1, 6):
        for degrees in _DIRECTIONS:
            across = math.cos(math.radians(degrees))
            down = math.sin(math.radians(degrees))
            left = x + distance * across - length / 2
            if abs(across) > 0.1:
                left += math.copysign(length / 2, across)
            middle = y + (distance + HALF_LINE) * down
            yield left, middle - HALF_LINE, left + length, middle + HALF_LINE


def _overlap(first: Box, second: Box) -> bool:
    apart_across = first[0] >= second[2] + _MARGIN or second[0] >= first[2] + _MARGIN
    return not (apart_across or first[1] >= second[3] or second[1] >= first[3])


def pointer(x: float, y: float, box: Box) -> str:
    """Gives an SVG path from a point to its label, unless they are side by side."""
    nearest_x = min(max(x, box[0]), box[2])
    nearest_y = min(max(y, box[1] + 2), box[3] - 2)
    if math.hypot(nearest_x - x, nearest_y - y) < 12:
        return ""
    return f"M{x} {y}L{nearest_x:.1f} {nearest_y:.1f}"
