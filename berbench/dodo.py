"""`from berbench.dodo import *` in a dodo.py gives plain `doit` the benchmark's graph."""

from collections.abc import Iterator
from typing import Any

import berbench
from berbench import api
from berbench.api.graphs import DOIT_CONFIG
from berbench.cli.doit import tasks_for_dodo

__all__ = ["DOIT_CONFIG", "report_path", "task_berbench"]


def task_berbench() -> Iterator[Any]:
    """Gives all of the tasks. One creator makes them, since doit lets none be called `task_run`."""
    yield from tasks_for_dodo()


def report_path(experiment: str) -> str:
    """The experiment's report.json. As a `file_dep`, it puts a task after `report:EXPERIMENT`."""
    return str(api.reports.path(berbench.open(), experiment))
