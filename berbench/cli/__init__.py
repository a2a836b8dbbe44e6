"""The `berbench` command. Its modules parse, call and print; `--help` imports none of them."""

import atexit
import gc
import importlib
import os
import sys
from typing import Any

import click
import cloup

from berbench import __version__
from berbench.errors import EXIT_CHECK_FAILED, EXIT_INTERRUPTED, BerbenchError

# Each command is the attribute of that name in the module berbench.cli.<name>.
_SECTIONS = {
    "Get started": {
        "demo": "See a whole benchmark of scripted agents, for free.",
        "setup": "Turn this repository's pull requests into valid challenges.",
        "init": "Write the settings and a Dockerfile, to go step by step.",
        "doctor": "Check that everything a run needs is in place.",
    },
    "Benchmark": {
        "challenge": "Turn merged pull requests into challenges.",
        "experiment": "Choose the tools, models and efforts to compare.",
        "run": "Measure the cells that have no result yet.",
        "report": "Print a leaderboard from the stored results.",
        "compare": "Say whether one config is better than another.",
        "history": "Show each config over time, and whether it has got worse.",
    },
    "Maintain": {
        "tools": "List, install and update the agent CLIs.",
        "cache": "Share results through a cache, check it, and clear up.",
        "export": "Write challenges, patches or trajectories for other tools.",
        "skill": "Teach your own coding agent to set a benchmark up.",
        "doit": "Run the same graph through doit's own commands.",
    },
}
_ALIASES = {"challenge": ["task"], "experiment": ["evaluation", "eval"]}


class _LazyGroup(cloup.Group):
    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in self.commands:
            return None
        command: click.Command = getattr(importlib.import_module(f"berbench.cli.{name}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except (KeyboardInterrupt, click.Abort):
            click.echo("Interrupted.", err=True)
            ctx.exit(EXIT_INTERRUPTED)
        except Exception as error:
            if ctx.params["debug"]:
                raise
            ctx.exit(_print_error(error))


def _print_error(error: Exception) -> int:
    from berbench.cli import output

    if isinstance(error, BerbenchError):
        output.error(error.message, error.hint)
        return error.exit_code
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        output.error(
            f"{where}{error.strerror or error}.", "Check the path, its permissions and free space."
        )
    else:
        output.error(
            f"{type(error).__name__}: {error}",
            "This is a bug in berbench. Run the command again with --debug to see where.",
        )
    return EXIT_CHECK_FAILED


@cloup.group(
    "berbench",
    cls=_LazyGroup,
    show_subcommand_aliases=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Start with: berbench demo",
)
@click.version_option(__version__, prog_name="berbench")
@click.option("--debug", is_flag=True, help="Show the traceback of an error.")
def berbench(debug: bool) -> None:
    """Find out which coding agent, model and effort works best on your own repository."""
    importlib.import_module("berbench.cli.output").show_logs(debug)


for _title, _summaries in _SECTIONS.items():
    _stand_ins = (
        cloup.Command(name, short_help=summary, aliases=_ALIASES.get(name))
        for name, summary in _summaries.items()
    )
    berbench.section(_title, *_stand_ins)


def main() -> None:
    # --debug is taken anywhere on the line, since that is where people add it.
    args = sorted(sys.argv[1:], key=lambda arg: arg != "--debug")
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace")
    # Another package's plug-in has no business with our files, and looking for one is slow.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # A plan makes several objects for each cell and frees none, so looking for cycles every few
    # hundred of them, and once more at exit, would take a third of a large run's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    berbench.main(args, prog_name="berbench")
