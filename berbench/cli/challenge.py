"""`berbench challenge`."""

from __future__ import annotations

import os
import shutil
import sys

import click
import cloup

import berbench
from berbench import api
from berbench.cli import completion, output
from berbench.cli.challenge_harvest import create, scan
from berbench.cli.prompts import lint, write
from berbench.cli.validate import validate
from berbench.errors import UserError

_FIRST_STEP = "berbench challenge scan"


@cloup.group("challenge", aliases=["task"])
def challenge() -> None:
    """Turn merged pull requests into challenges.

    \b
    Example:
      berbench challenge scan
      berbench challenge create 123
      berbench challenge lint 123
      berbench challenge validate 123
    """


@cloup.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_challenges(as_json: bool) -> None:
    """List this repository's challenges.

    \b
    Example:
      berbench challenge list --json
    """
    challenges = api.challenges.load(berbench.open())
    if as_json:
        listed = [
            {
                "id": each.id,
                "title": each.file.harvest.title,
                "validated": each.file.opted_in,
                "base_commit": each.file.source.base_commit,
                "fix_commit": each.file.fix_commit or None,
                "pull_request": each.file.source.pull_request or None,
                "prompt_source": each.file.harvest.prompt_source or None,
                "path": str(each.path.parent),
            }
            for each in challenges
        ]
        output.say_json({"challenges": listed})
        return
    if not challenges:
        output.note("There are no challenges yet.")
        output.next_step(_FIRST_STEP)
        return
    rows = [
        (
            each.id,
            "yes" if each.file.opted_in else "no",
            each.file.source.base_commit[:12],
            each.file.harvest.prompt_source or "-",
            each.file.harvest.title,
        )
        for each in challenges
    ]
    output.table(("ID", "VALIDATED", "BASE", "PROMPT", "TITLE"), rows)
    ready = all(each.file.opted_in for each in challenges)
    output.next_step("berbench experiment create NAME" if ready else "berbench challenge validate")


@cloup.command("edit")
@click.argument("id", shell_complete=completion.challenges)
@click.option(
    "--file",
    type=click.Choice(["prompt", "challenge", "tests", "gold"]),
    default="prompt",
    show_default=True,
    help="Which of its files.",
)
def edit(id: str, file: api.challenges.FileKind) -> None:
    """Open a challenge's file in $VISUAL or $EDITOR.

    \b
    Example:
      berbench challenge edit 123 --file prompt
    """
    bench = berbench.open()
    _open_in_editor(str(api.challenges.path(bench, id, file)))
    [edited] = api.challenges.load(bench, [id])  # refuses a file that the edit broke
    output.next_step(f"berbench challenge {'lint' if file == 'prompt' else 'validate'} {edited.id}")


def _open_in_editor(path: str) -> None:
    import subprocess  # which `--help` need not wait for

    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor and sys.stdin.isatty():
        editor = next(filter(shutil.which, ("sensible-editor", "nano", "vi")), None)
    hint = f"Set EDITOR, or open the file yourself: {path}"
    if not editor:
        raise UserError("There is no editor to open.", hint)
    # As git does it: the setting may hold arguments, and the path is never shell text.
    if code := subprocess.run(["/bin/sh", "-c", f'{editor} "$1"', "sh", path]).returncode:
        raise UserError(f"The editor '{editor}' exited with {code}.", hint)


for _command in (scan, create, list_challenges, edit, lint, write, validate):
    challenge.add_command(_command)
