"""Finds room for a chart's labels, so that none covers another, or a point."""

import math
from collections.abc import Iterator, Sequence

from berbench.report.page import width_of

Box = tuple[float, float, float, float]  # left, top, right, bottom
Place = tuple[float, float]

RADIUS = 5  # of a point
HALF_LINE = 7.5
_NEAR = 56  # how far from its point a label can plainly be its own
_FAR = 140
_SIDE_BY_SIDE = 12  # a label any nearer needs no pointer
_MARGIN = 1.5
_NARROW_LETTERS = " ./:-()fijlrtI"
_DIRECTIONS = (180, 0, 315, 45, 225, 135, 270, 90, 340, 20, 200, 160, 295, 65, 245, 115)


def length_of(text: str) -> float:
    """Guesses a label's width. The page stretches the text to it, whatever the font."""
    return round(6.6 * width_of(text) - 2.8 * sum(map(text.count, _NARROW_LETTERS)), 1)


def around(place: Place, radius: float = RADIUS) -> Box:
    x, y = place
    return x - radius, y - radius, x + radius, y + radius


def claim_clear(
    point: Place, label: str, taken: list[Box], *, within: Box, points: Sequence[Place]
) -> Box | None:
    """Takes the nearest free box that no reader would give to another of the `points`.

    No other point is beside it, and its pointer passes no other point, label or pointer.
    """
    others = [other for other in points if other != point]
    for box in _free_boxes(point, label, taken, within=within, reach=_NEAR):
        if any(math.dist(other, _nearest(other, box)) < _SIDE_BY_SIDE for other in others):
            continue
        dots = _dots_on_pointer(point, box)
        if not any(_overlap(dot, other) for dot in dots for other in taken):
            taken += [box, *dots]
            return box
    return None


def claim_any(point: Place, label: str, taken: list[Box], *, within: Box) -> Box | None:
    """Takes the nearest free box, even at the end of a long line."""
    box = next(_free_boxes(point, label, taken, within=within, reach=_FAR), None)
    if box:
        taken.append(box)
    return box


def _free_boxes(
    point: Place, label: str, taken: Sequence[Box], *, within: Box, reach: int
) -> Iterator[Box]:
    for box in _boxes_around(*point, length_of(label), reach=reach):
        left, top, right, bottom = box
        if left < within[0] or top < within[1] or right > within[2] or bottom > within[3]:
            continue
        if not any(_overlap(box, other) for other in taken):
            yield box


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


def _nearest(point: Place, box: Box) -> Place:
    x, y = point
    return min(max(x, box[0]), box[2]), min(max(y, box[1] + 2), box[3] - 2)


def pointer_end(point: Place, box: Box) -> Place | None:
    """Says where the line from a point to its label ends. None if they are side by side."""
    end = _nearest(point, box)
    return end if math.dist(point, end) >= _SIDE_BY_SIDE else None


def _dots_on_pointer(point: Place, box: Box) -> list[Box]:
    """Gives dots along a label's pointer, from outside its own point."""
    end = pointer_end(point, box)
    if not end:
        return []
    length = math.dist(point, end)
    shares = (distance / length for distance in range(2 * RADIUS, int(length), 6))
    x, y = point
    return [around((x + share * (end[0] - x), y + share * (end[1] - y)), 0) for share in shares]
