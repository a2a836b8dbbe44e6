"""Notes on the conditions in which the agents worked: time given back, and images that changed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from operator import attrgetter

from berbench.report.model import CellResult, Report
from berbench.report.wording import listing, one_line
from berbench.text import plural
from berbench.units import format_duration

_LEAST_SECONDS = 1
_LEAST_SHARE = 0.01  # of a result's own time
_DIGEST_SHOWN = 12
_TIME_GIVEN_BACK = {
    "waited_seconds": "waiting for a busy or failing provider",
    "frozen_seconds": "with berbench or the sandbox stopped",
    "starved_seconds": "waiting for a processor",
}


def on_conditions(report: Report) -> Iterator[tuple[str, str]]:
    """Yields each note's kind and text."""
    yield from _on_time(report.cells)
    yield from _on_images(report)


def _on_time(cells: Sequence[CellResult]) -> Iterator[tuple[str, str]]:
    for field, cause in _TIME_GIVEN_BACK.items():
        lost = attrgetter(field)
        held_up = filter(lost, cells)
        some = [c for c in held_up if lost(c) >= max(_LEAST_SECONDS, _LEAST_SHARE * c.seconds)]
        if not some:
            continue
        configs = listing(one_line(name, 80) for name in dict.fromkeys(c.config for c in some))
        duration = format_duration(round(sum(map(lost, some))))
        yield (
            "time_given_back",
            f"{plural(len(some), 'result')} of {configs} spent {duration} {cause}. "
            "That counts towards neither the time nor its limit.",
        )


def _on_images(report: Report) -> Iterator[tuple[str, str]]:
    """Names the scripts that ran on several images, in which their agent may have changed."""
    scripts = {row.config for row in report.leaderboard if "script" in row.kind}
    attempts: dict[tuple[str, str], dict[str, list[CellResult]]] = defaultdict(dict)
    for cell in report.cells:
        if cell.config in scripts and cell.image:
            attempts[cell.config, cell.challenge].setdefault(cell.image, []).append(cell)
    mixed: dict[str, list[str]] = defaultdict(list)
    for (config, challenge), by_image in attempts.items():
        if len(by_image) > 1:
            images = " and ".join(_image(name, cells) for name, cells in by_image.items())
            mixed[config].append(f"{one_line(challenge, 80)} on {images}")
    for config, challenges in mixed.items():
        yield (
            "mixed_images",
            f"The attempts of {one_line(config, 80)} ran on different images, so its agent may "
            f"have changed between them: {listing(challenges)}. `run --fresh` measures them anew.",
        )


def _image(digest: str, cells: Sequence[CellResult]) -> str:
    kind, colon, number = digest.rpartition(":")
    passed = sum(cell.verdict == "passed" for cell in cells)
    return f"{one_line(kind + colon + number[:_DIGEST_SHOWN])} ({passed} of {len(cells)} passed)"
