"""`berbench challenge`."""

import click
import cloup

from berbench.cli import completion, output
from berbench.cli.challenge_harvest import create, scan
from berbench.cli.params import ids_argument
from berbench.cli.validate import validate
from berbench.errors import EXIT_CHECK_FAILED, UserError
from berbench.text import plural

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
    from berbench.config.challenge import load_challenges
    from berbench.config.project import Project

    challenges = load_challenges(Project.find())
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
def edit(id: str, file: str) -> None:
    """Open a challenge's file in $VISUAL or $EDITOR.

    \b
    Example:
      berbench challenge edit 123 --file prompt
    """
    from berbench.config.challenge import challenge_id, challenge_paths, load_challenges
    from berbench.config.project import Project

    project = Project.find()
    paths = challenge_paths(project)
    id = id if id in paths else challenge_id(id)
    if file == "challenge" and id in paths:
        path = paths[id]  # not read first: it may be opened because it is broken
    else:
        found = load_challenges(project, [id])[0]
        attributes = {"prompt": "prompt_path", "tests": "tests_path", "gold": "reference_path"}
        path = getattr(found, attributes[file])
    _open_in_editor(str(path))
    load_challenges(project, [id])
    output.next_step(f"berbench challenge {'lint' if file == 'prompt' else 'validate'} {id}")


def _open_in_editor(path: str) -> None:
    import os
    import shutil
    import subprocess
    import sys

    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor and sys.stdin.isatty():
        editor = next(filter(shutil.which, ("sensible-editor", "nano", "vi")), None)
    hint = f"Set EDITOR, or open the file yourself: {path}"
    if not editor:
        raise UserError("There is no editor to open.", hint)
    # As git does it: the setting may hold arguments, and the path is never shell text.
    if code := subprocess.run(["/bin/sh", "-c", f'{editor} "$1"', "sh", path]).returncode:
        raise UserError(f"The editor '{editor}' exited with {code}.", hint)


@cloup.command("lint")
@ids_argument
@click.option(
    "--fix",
    is_flag=True,
    help="Remove identifiers from the prompt, and append the names that the tests need.",
)
def lint(ids: tuple[str, ...], fix: bool) -> None:
    """Find prompts that give the fix away, or withhold what the tests need.

    Exits 1 on errors, and 0 on warnings alone.

    \b
    Example:
      berbench challenge lint 123 --fix
    """
    from berbench.challenges import lint as checks
    from berbench.config.challenge import load_challenges
    from berbench.config.project import Project

    project = Project.find()
    challenges = load_challenges(project, ids)
    if not challenges:
        output.note("There are no challenges yet.")
        output.next_step(_FIRST_STEP)
        return
    findings: list[tuple[str, checks.Finding]] = []
    for each in challenges:
        linted = checks.lint(project, each, fix)
        for done in linted.fixed:
            output.say(f"{each.id}: {done}")
        for finding in linted.findings:
            level, colour = ("error", "red") if finding.is_error else ("warning", "yellow")
            output.say(f"{finding.where}: {level}: {finding.message}", fg=colour)
            findings.append((each.id, finding))
    errors = [id for id, finding in findings if finding.is_error]
    counts = f"{plural(len(errors), 'error')}, {plural(len(findings) - len(errors), 'warning')}"
    output.say(f"{plural(len(challenges), 'challenge')} checked: {counts if findings else 'ok'}.")
    fixable = {id: finding.is_error for id, finding in reversed(findings) if finding.fixable}
    with_fix = f"berbench challenge lint {' '.join(sorted(fixable))} --fix"
    if not errors:
        if fixable:
            output.note(f"To append what the tests need to the prompt: {with_fix}")
        named = [each.id for each in challenges] if ids else []
        output.next_step(" ".join(("berbench challenge validate", *named)))
        return
    output.next_step(with_fix if any(fixable.values()) else f"berbench challenge edit {errors[0]}")
    raise click.exceptions.Exit(EXIT_CHECK_FAILED)


for _command in (scan, create, list_challenges, edit, lint, validate):
    challenge.add_command(_command)
