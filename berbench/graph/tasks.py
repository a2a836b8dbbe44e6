"""The graph's doit tasks: challenge:ID → validate:ID → cell:EXP/ID/CONFIG/N → report:EXP."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from doit.dependency import UptodateCalculator
from doit.exceptions import TaskFailed
from doit.task import Task

from berbench.errors import BerbenchError
from berbench.plan.cells import Cell
from berbench.plan.exam import Exam
from berbench.store import Store


def task_name(kind: str, *parts: object) -> str:
    """doit reads `=` as a variable, and `*`, `?` and `[` as a glob."""
    plain = (re.sub(r"[=*?\[\]%]", lambda m: f"%{ord(m[0]):02X}", str(part)) for part in parts)
    return f"{kind}:{'/'.join(plain)}"


@dataclass(frozen=True)
class Node:
    """A task. None has a `clean` action: a take is never thrown away."""

    name: str
    work: Callable[[], str | None]  # returns what went wrong
    target: str = ""
    missing: Callable[[], str] = lambda: "it always runs"  # the reason to run, or ""
    files: Sequence[Path] = ()
    after: Sequence[str] = ()
    after_trying: Sequence[str] = ()  # waits for these, and runs even if they fail
    doc: str = ""


def validate_node(exam: Exam, store: Store, work: Callable[[], str | None]) -> Node:
    target = store.paths.validations / exam.grader.key
    return Node(task_name("validate", exam.id), work, str(target))


def cell_node(experiment: str, cell: Cell, store: Store, work: Callable[[], str | None]) -> Node:
    name = task_name("cell", experiment, cell.exam.id, cell.config.name, cell.attempt)
    return Node(name, work, store.paths.verdict(cell.key, cell.exam.grader.key))


class InStore(UptodateCalculator):  # type: ignore[misc]
    """Makes the store, not doit's database, say whether a task is done."""

    def __init__(self, missing: Callable[[], str]) -> None:
        super().__init__()
        self._missing = missing

    def setup(self, dep_manager: Any, tasks_dict: Any) -> None:
        self._database = dep_manager

    def __call__(self, task: Any) -> bool:
        if self._missing():
            return False
        # Or a lost database, a `touch` or a `forget` would show the task as out of date.
        self._database.save_success(task)
        return True

    def __repr__(self) -> str:
        """What `doit info` gives as the reason."""
        return self._missing()


def doit_tasks(nodes: Iterable[Node]) -> list[Any]:
    """Two experiments may share a cell. A target has one task, so the other follows it."""
    tasks = []
    owners: dict[str, str] = {}
    for node in nodes:
        owner = owners.setdefault(node.target or node.name, node.name)
        tasks.append(
            Task(
                node.name,
                [_action(node.work)],
                file_dep=[str(path) for path in node.files],
                task_dep=[*node.after, *([owner] if owner != node.name else [])],
                setup=list(node.after_trying),
                targets=[node.target] if node.target and owner == node.name else [],
                uptodate=[InStore(node.missing)],
                doc=node.doc,
                io={"capture": False},  # capturing swaps sys.stdout, which threads cannot share
            )
        )
    return tasks


def _action(work: Callable[[], str | None]) -> Callable[[], Any]:
    def action() -> Any:
        try:
            failure = work()
        except BerbenchError as error:
            failure = str(error)
        return TaskFailed(failure) if failure else None

    return action
