"""Which versions of a toolchain suit a commit, the likeliest first."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import PurePosixPath

from berbench.challenges.environments.commit import FixCommit, read, upwards

_OFFICIAL = {
    "python": "python:{version}",
    "java": "maven:3-eclipse-temurin-{version}",
    "rust": "rust:{version}",
    "go": "golang:{version}",
    "node": "node:{version}",
}
# For each language with a regular schedule: one release, its day, and the days between two.
_SCHEDULES = {
    "python": (8, datetime(2019, 10, 14, tzinfo=UTC), 365.25),
    "rust": (31, datetime(2018, 12, 6, tzinfo=UTC), 42.0),
    "go": (12, datetime(2019, 2, 25, tzinfo=UTC), 182.6),
    "node": (12, datetime(2019, 4, 23, tzinfo=UTC), 182.6),
    "java": (11, datetime(2018, 9, 25, tzinfo=UTC), 182.6),
}
# Oldest first. A project that names another version gets that one too.
KNOWN = {
    "python": [f"3.{minor}" for minor in range(8, 15)],
    "rust": [f"1.{minor}" for minor in range(68, 96)],
    "go": [f"1.{minor}" for minor in range(16, 27)],
    "node": [str(major) for major in range(12, 25, 2)],
    "java": ["8", "11", "17", "21", "25"],
}
_SETTLED = timedelta(days=180)  # by then, packages have been built for a new release


def image(language: str, version: str, images: dict[str, str]) -> str:
    """Names a toolchain's image. `images` is the setting `environment.images`."""
    return images.get(language, _OFFICIAL[language]).replace("{version}", version)


def number(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def released(language: str, version: str) -> datetime:
    """Gives the day of a release, to within a few weeks."""
    known, day, days = _SCHEDULES[language]
    return day + timedelta(days=days * (min(number(version)[-1], 999) - known))


def of_the_day(language: str, versions: Sequence[str], moment: datetime) -> str:
    """Gives the newest of the versions that had settled by then, or else the oldest."""
    settled = [each for each in versions if released(language, each) + _SETTLED <= moment]
    if settled:
        return max(settled, key=number)
    return min(versions, key=number)


def around(first: str, others: Iterable[str]) -> list[str]:
    """Orders versions by their distance from the first. Of two, the older leads."""
    ordered = sorted({first, *others}, key=number)
    start = ordered.index(first)
    return sorted(ordered, key=lambda each: abs(ordered.index(each) - start))


def pinned(commit: FixCommit, folders: Sequence[PurePosixPath], tool: str, *files: str) -> str:
    """Gives the version that a version manager's file names, to two numbers at most."""
    version = r"(\d{1,3}(?:\.\d{1,3})?)"
    for folder in upwards(folders or [PurePosixPath()]):
        searches = [(name, rf"^(?:{tool} *=? *)?(?:[a-z]+-|v)?{version}") for name in files]
        for name in (".tool-versions", "mise.toml", ".mise.toml"):
            searches.append((name, rf"^(?:{tool})[ =][^\d\n]*{version}"))
        for name, pattern in searches:
            if found := re.search(pattern, read(commit.fix, folder / name), re.MULTILINE):
                return found[1]
    return ""
