"""`berbench doit`."""

import click
import cloup


@cloup.command(
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False},
    epilog="Example: berbench doit run -n 4 'cell:smoke/123/*'",
)
@cloup.argument("args", nargs=-1, type=click.UNPROCESSED)
def doit(args: tuple[str, ...]) -> None:
    """Run the benchmark's graph through doit's own commands: list, info, run and the others.

    The tasks are challenge:ID, validate:ID, cell:EXPERIMENT/ID/CONFIG/N, run:EXPERIMENT and
    report:EXPERIMENT. Agents start only under cell and run. Without a task, it reports.
    """
    from berbench.graph.plain import main

    raise click.exceptions.Exit(main(list(args)))
