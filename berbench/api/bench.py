"""`berbench.open`, and the `Bench` that it gives.

Every command imports this file, so it reaches the heavy modules through `api`, which is lazy.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from berbench import api
from berbench.config.project import Project
from berbench.errors import UserError

if TYPE_CHECKING:
    from berbench.report.model import Report


def open(path: str | os.PathLike[str] = ".") -> Bench:
    """Gives the benchmark of the repository that holds `path`, which is a folder or a file.

    Raises `UserError` if there is no such repository, or if its settings cannot be read.
    """
    start = Path(os.path.expanduser(path))
    if not start.exists():
        raise UserError(f"{start}: no such file or folder.", "Give a path inside a repository.")
    return Bench(Project.find(start).root)


@dataclass(frozen=True)
class Bench:
    """A repository's benchmark. Get one from `berbench.open`.

    It holds only the repository's path. Each call reads the files as they are then, from any
    working directory and any thread.
    """

    root: Path

    @property
    def project(self) -> Project:
        """The repository with its settings, read anew each time."""
        return Project.load(self.root)

    def report(self, name: str, challenges: Iterable[str] = ()) -> Report:
        """Builds the model behind report.json from the stored results. It runs nothing.

        `name` is an experiment, a run's id or the start of one, or "latest" for the last run.
        `challenges` narrows the report to those ids.
        """
        return api.reports.build(self, name, challenges)


def as_names(names: Iterable[str]) -> tuple[str, ...]:
    """Reads an argument that lists names. One string is one name, not a list of letters."""
    if isinstance(names, str):
        return (names,)
    return tuple(map(str, names))
