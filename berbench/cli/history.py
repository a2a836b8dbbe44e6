"""`berbench history`."""

import shutil
import textwrap
from collections.abc import Sequence

import click
import cloup

import berbench
from berbench import api
from berbench.cli import completion, output
from berbench.cli.params import challenge_option
from berbench.errors import EXIT_CHECK_FAILED

_MAX_ROWS = 12  # of each config
_MAX_WIDTH = 100


@cloup.command(epilog="Example: berbench history weekly --fail-if-worse")
@cloup.argument("name", shell_complete=completion.experiments)
@challenge_option
@cloup.option("--json", "as_json", is_flag=True, help="Print JSON.")
@cloup.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit 1 if a config's latest results are shown to be worse than those before.",
)
def history(name: str, only: Sequence[str], as_json: bool, fail_if_worse: bool) -> None:
    """Show how each config of experiment NAME has done over time.

    There is a line for each `run --fresh` and for each version of its agent. Each is compared
    with the one before, challenge by challenge. It starts nothing, and costs nothing.
    """
    found = api.history.build(berbench.open(), name, only, require_cache=fail_if_worse)
    if as_json:
        output.say_json(api.history.as_json(found))
    else:
        _show(found)
        if all(len(config.generations) < 2 for config in found.configs):
            output.next_step(output.command(["run", name, "--fresh", "--dry-run"]))
    if fail_if_worse and found.worse:
        raise click.exceptions.Exit(EXIT_CHECK_FAILED)


def _show(found: "api.history.History") -> None:
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    output.say(textwrap.fill(api.history.headline(found), width), bold=True)
    for sentence in api.history.exclusions(found):
        output.say(textwrap.fill(sentence, width, break_on_hyphens=False))
    for config in sorted(found.configs, key=lambda each: not each.worse):
        kind = " (script)" if config.kind == "script" else ""
        output.say(f"\n{config.config}{kind}", fg="red" if config.worse else "cyan")
        rows = api.history.rows(config)
        remarks = api.history.remarks(config, found.comparisons)
        if rows:
            output.table(api.history.HEADER, rows[-_MAX_ROWS:])
        if len(rows) > _MAX_ROWS:
            remarks.append(f"--json has {len(rows) - _MAX_ROWS} earlier lines too.")
        if remarks:
            output.say(textwrap.fill(" ".join(remarks), width, break_on_hyphens=False))
