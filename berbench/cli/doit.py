"""`berbench doit`, and what a dodo.py shares with it: the printing, the budget and the signals."""

import atexit
import os
import threading
from contextlib import ExitStack
from typing import Any

import click
import cloup

import berbench
from berbench import api
from berbench.cli import output
from berbench.cli.params import BUDGET_VARIABLE, budget_option
from berbench.cli.progress import Display, spend_in_words
from berbench.cli.signals import stopping_on_signals
from berbench.errors import EXIT_INTERRUPTED, UserError


@cloup.command(
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False},
    epilog="Example: berbench doit --budget 20 run -n 4 'cell:smoke/123/*'",
)
@budget_option
@cloup.argument("args", nargs=-1, type=click.UNPROCESSED)
def doit(budget: float | None, args: tuple[str, ...]) -> None:
    """Run the benchmark's graph through doit's own commands: list, info, run and the others.

    The tasks are challenge:ID, validate:ID, cell:EXPERIMENT/ID/CONFIG/N, run:EXPERIMENT and
    report:EXPERIMENT. Agents start only under cell and run. Without a task, it reports.
    """
    with ExitStack() as cleanup:
        code = api.graphs.run_command_line(args, lambda: _load(budget, cleanup))
    raise click.exceptions.Exit(code)


def tasks_for_dodo() -> list[Any]:
    """The tasks for a process that is doit's own, and so is cleared up when it exits."""
    output.show_logs(debug=False)
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    return api.graphs.loaded(lambda: _load(_budget_from_environment(), cleanup))


def _budget_from_environment() -> float | None:
    text = os.environ.get(BUDGET_VARIABLE, "").strip()
    try:
        return float(text) if text else None
    except ValueError:
        raise UserError(f"{BUDGET_VARIABLE} is '{text}'.", "Give it in USD, as in 50.") from None


class _Stopped(SystemExit):
    """doit makes a thread's exception anew from its text, which would lose the status."""

    def __init__(self, *_: object) -> None:
        super().__init__(EXIT_INTERRUPTED)


def _load(budget: float | None, cleanup: ExitStack) -> list[Any]:
    display = Display(live=False)
    stop = threading.Event()

    def on_event(event: berbench.Event) -> None:
        if event.report:
            output.say(api.reports.render(event.report))
        display.show(event)

    def end_doit() -> None:
        raise _Stopped

    graph = api.graphs.DoitTasks(
        berbench.open().project, budget=budget, on_event=on_event, stop=stop, on_stopped=end_doit
    )

    def sum_up() -> None:
        if spend := spend_in_words(graph.spent, budget):
            output.note(spend)
        if stop.is_set():
            output.note("Interrupted. Finished cells are saved: the same command resumes.")

    cleanup.callback(sum_up)
    cleanup.callback(graph.close)
    if threading.current_thread() is threading.main_thread():
        cleanup.enter_context(stopping_on_signals(stop, lambda: graph.is_working))
    return graph.tasks
