"""Hands a graph to doit: its scheduler inside our own commands, or its whole command line."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

from doit import doit_cmd
from doit.cmd_base import ModuleTaskLoader
from doit.control import TaskControl
from doit.dependency import Dependency, JsonDB
from doit.exceptions import InvalidDodoFile
from doit.reporter import ZeroReporter
from doit.runner import MThreadRunner
from doit.task import Task

from berbench.engine.graph import Graph
from berbench.errors import EXIT_USAGE, BerbenchError, UserError, suggest

DOIT_CONFIG = {"default_tasks": ["report"], "continue": True, "par_type": "thread"}

_WAITING_THREADS = 256  # so that cells which wait for a rate limit hold up no other provider's
_GROUPS = {
    "challenge": "Check a challenge's files.",
    "validate": "Prove that a challenge's hidden tests fail at the base and pass with its fix.",
    "cell": "Run one agent on one challenge, unless the store has the result. Costs money.",
    "report": "Write an experiment's report.json from the store. Starts no agent.",
}


@contextmanager
def _passing_database() -> Iterator[str]:
    """Names a file for the database that doit insists on. The store says what is done."""
    with TemporaryDirectory(prefix="berbench-doit-") as folder:
        yield f"{folder}/doit.json"


def run_tasks(graph: Graph, names: Sequence[str]) -> None:
    """Runs these tasks and all that they need, silently. Raises the first of `graph.errors`."""
    engine = graph.engine
    control = TaskControl(list(graph.tasks.values()))
    control.process(list(names))
    threads = min(len(graph.tasks), engine.scheduler.limit + _WAITING_THREADS)
    reporter = ZeroReporter(io.StringIO(), {})
    reporter.runtime_error = lambda message: graph.errors.append(RuntimeError(message))
    with _passing_database() as path:
        database = Dependency(JsonDB, path)
        runner = MThreadRunner(database, reporter, continue_=True, num_process=threads)
        try:
            runner.run_all(control.task_dispatcher())
        except BaseException:  # such as Ctrl-C in a notebook: doit would abandon running agents
            engine.stop.set()
            engine.wait_until_idle()
            raise
    if graph.errors:
        raise graph.errors[0]


def for_plain_doit(graph: Graph) -> list[Any]:
    """The graph's tasks with their groups, and with guards against spending by mistake."""
    everything_selected = False

    def notice_everything() -> str:
        nonlocal everything_selected
        everything_selected = True
        return ""

    def refusal() -> str:
        if everything_selected:
            return "Not started, as no task was named. Name one, such as run:EXPERIMENT"
        if variables := doit_cmd._CMDLINE_VARS:
            name = next(iter(variables))
            return f"Not started: doit took {name}=... for a variable, not a selection."
        return ""

    graph.refusal = refusal
    tasks = list(graph.tasks.values())
    # With no default_tasks, bare `doit` selects every task, and this hidden one first.
    graph.add("_berbench_everything", lambda: None, missing=notice_everything)
    groups = {name: Task(name, None, doc=doc, has_subtask=True) for name, doc in _GROUPS.items()}
    for task in tasks:
        if group := groups.get(task.name.partition(":")[0]):
            task.subtask_of = group.name
            group.task_dep.append(task.name)
    return [graph.tasks["_berbench_everything"], *groups.values(), *tasks]


def loaded(load: Callable[[], list[Any]]) -> list[Any]:
    """Calls `load`, and turns our errors into doit's, which it shows without a traceback."""
    try:
        return load()
    except BerbenchError as error:
        raise InvalidDodoFile(str(error)) from None


def run_command_line(args: Sequence[str], load: Callable[[], list[Any]]) -> int:
    """Runs one of doit's commands on the tasks that `load` gives, with no dodo.py or database."""

    def task_berbench() -> Iterator[Any]:
        tasks = loaded(load)
        if len(args) > 1 and args[0] == "info" and not args[-1].startswith("-"):
            _require_task(args[-1], tasks)
        yield from tasks

    _check_arguments(args)
    with _passing_database() as path:
        config = {**DOIT_CONFIG, "backend": "json", "dep_file": path}
        dodo = {"DOIT_CONFIG": config, "task_berbench": task_berbench}
        main = doit_cmd.DoitMain(ModuleTaskLoader(dodo), config_filenames=())
        main.BIN_NAME = "berbench doit"
        status = int(main.run(list(args)) or 0)
    return min(status, EXIT_USAGE)  # doit has 3 for bad usage and files


def _require_task(name: str, tasks: Sequence[Any]) -> None:
    """Refuses an unknown name, for which `doit info` would give a traceback."""
    names = [task.name for task in tasks if not task.name.startswith("_")]
    if name not in names:
        raise InvalidDodoFile(f"There is no task '{name}'. {suggest(name, names)}")


def _check_arguments(args: Sequence[str]) -> None:
    if args and args[0] in ("ignore", "dumpdb"):
        raise UserError(
            f"`{args[0]}` needs doit's database, and `berbench doit` keeps none.",
            "Use plain doit, with `from berbench.dodo import *` in a dodo.py.",
        )
    for arg in args:
        if "=" in arg and not arg.startswith("-"):
            raise UserError(
                f"doit would read '{arg}' as a variable, not as a task.",
                "Select by name or glob, as in 'cell:smoke/123/*'. See: berbench doit list --all",
            )
