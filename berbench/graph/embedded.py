"""doit's scheduler inside berbench's own commands, with no database and no output of its own."""

import io
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from doit.control import TaskControl
from doit.dependency import Dependency, JsonDB
from doit.reporter import ZeroReporter
from doit.runner import MThreadRunner

from berbench.graph.tasks import Node, doit_tasks


class NoDatabase(JsonDB):  # type: ignore[misc]
    def __init__(self, name: str, codec: object, **options: object) -> None:
        self.name = name
        self._db: dict[str, Any] = {}

    def dump(self) -> None:
        pass


def run_nodes(nodes: Sequence[Node], threads: int, stop: threading.Event) -> None:
    """Starts them in order. An exception stops the others, and is raised once all have ended."""
    raised: list[Exception] = []

    def guarded(node: Node) -> None:
        try:
            node.work()
        except Exception as error:
            raised.append(error)
            stop.set()

    control = TaskControl(doit_tasks(replace(node, work=partial(guarded, node)) for node in nodes))
    control.selected_tasks = [node.name for node in nodes]
    database, reporter = Dependency(NoDatabase, ""), ZeroReporter(io.StringIO(), {})
    runner = MThreadRunner(database, reporter, continue_=True, num_process=threads)
    runner.run_all(control.task_dispatcher())
    if raised:
        raise raised[0]
