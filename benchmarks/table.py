"""The Markdown table, and the line that says where it was measured."""

import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from benchmarks.timing import run

HEAD = "| work | figure | baseline | ratio | target | result |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    work: str
    figure: float
    against: str
    baseline: float
    target: float
    """The highest ratio of figure to baseline that meets it."""
    unit: str = "s"

    def markdown(self, judged: bool) -> str:
        ratio = self.figure / self.baseline
        result = "met" if ratio <= self.target else "**missed**"
        cells = (
            self.work,
            self._amount(self.figure),
            f"{self.against}: {self._amount(self.baseline)}",
            f"{ratio:.3f}×",
            f"≤ {self.target:g}×",
            result if judged else "not judged",
        )
        return f"| {' | '.join(cells)} |"

    def _amount(self, value: float) -> str:
        if self.unit == "bytes":
            return f"{value / 1e6:,.0f} MB"
        return f"{value * 1000:,.0f} ms" if value < 2 else f"{value:.2f} s"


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
