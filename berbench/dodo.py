"""`from berbench.dodo import *` in a dodo.py gives plain `doit` the benchmark's graph."""

from collections.abc import Iterator
from typing import Any

from berbench.config.project import Project
from berbench.graph.plain import DOIT_CONFIG, load_tasks
from berbench.report import artifacts
from berbench.store import Store

__all__ = ["DOIT_CONFIG", "report_path", "task_berbench"]


def task_berbench() -> Iterator[Any]:
    """One creator makes all the tasks, since doit lets none be called `task_run`."""
    yield from load_tasks()


def report_path(experiment: str) -> str:
    """The experiment's report.json. As a `file_dep`, it puts a task after `report:EXPERIMENT`."""
    return str(artifacts.path(Store(Project.find().results, print), experiment, "json"))
