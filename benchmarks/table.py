"""The Markdown table, and the line that says where it was measured."""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import run

SLOWDOWN = 1.15
"""The highest ratio to an earlier commit that meets the target."""


@dataclass(frozen=True)
class Row:
    work: str
    figures: Sequence[float]
    """One for each version, the checkout's first."""
    against: str
    baseline: float
    target: float
    """The highest ratio of figure to baseline that meets it."""
    unit: str = "s"

    def markdown(self, judged: bool) -> str:
        figure, *earlier = self.figures
        ratio = figure / self.baseline
        cells = [
            self.work,
            self._amount(figure),
            f"{self.against}: {self._amount(self.baseline)}",
            f"{ratio:.3f}×",
            f"≤ {self.target:g}×",
            _result(ratio <= self.target, judged),
        ]
        for before in earlier:
            ratio = figure / before
            cells += [self._amount(before), f"{ratio:.3f}×", _result(ratio <= SLOWDOWN, judged)]
        return _line(cells)

    def _amount(self, value: float) -> str:
        if self.unit == "bytes":
            return f"{value / 1e6:,.0f} MB"
        return f"{value * 1000:,.0f} ms" if value < 2 else f"{value:.2f} s"


def head(commits: Sequence[str]) -> str:
    titles = ["work", "figure", "baseline", "ratio", "target", "result"]
    for commit in commits:
        titles += [commit, "ratio", f"≤ {SLOWDOWN}×"]
    return f"{_line(titles)}\n{_line(['---'] * len(titles))}"


def _result(met: bool, judged: bool) -> str:
    if not judged:
        return "not judged"
    return "met" if met else "**missed**"


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{memory / 1024**3:.0f} GiB, {platform.system()} {platform.release()}, "
        f"Python {platform.python_version()}, {run(['git', '--version']).out.strip()}. "
        f"Load average at the start: {os.getloadavg()[0]:.1f}."
    )
