"""A person's say on challenges: `berbench challenge edit`, `review`, `exclude` and `include`."""

from __future__ import annotations

import os
import shutil
import sys
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

import click
import cloup

import berbench
from berbench import api
from berbench.cli import completion, output
from berbench.cli.params import ids_argument
from berbench.errors import BerbenchError, UserError
from berbench.text import plural, printable

if TYPE_CHECKING:
    from rich.text import Text

_ANSWERS = {"a": "accept", "e": "edit", "x": "exclude", "v": "view", "s": "skip", "q": "quit"}
_QUESTION = "[a]ccept, [e]dit the prompt, e[x]clude, [v]iew all, [s]kip or [q]uit"
_COLOURS = {"error": "red", "warning": "yellow"}
_id_argument = click.argument("id", shell_complete=completion.challenges)


@cloup.command("edit")
@_id_argument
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


@cloup.command("exclude")
@_id_argument
@click.option("--reason", required=True, metavar="TEXT", help="Why. Plans and reports show it.")
def exclude(id: str, reason: str) -> None:
    """Keep a challenge out of every plan, run and ranking.

    Its files and results stay. If it has results already, every report says so.

    \b
    Example:
      berbench challenge exclude 123 --reason 'The tests pin the exact wording'
    """
    _exclude(berbench.open(), id, reason)


def _exclude(bench: berbench.Bench, id: str, reason: str) -> None:
    exclusion = api.review.exclude(bench, id, reason)
    output.say(f"Excluded {exclusion.path.parent.name}, in {api.paths.shown(exclusion.path)}.")
    if exclusion.results:
        output.warn(
            f"It has {plural(exclusion.results, 'result')}, so every report will list it "
            "as excluded after results existed."
        )


@cloup.command("include")
@_id_argument
def include(id: str) -> None:
    """Take an exclusion back. The challenge's earlier results count again.

    \b
    Example:
      berbench challenge include 123
    """
    was_excluded = api.review.include(berbench.open(), id)
    output.say(f"Included {id} again." if was_excluded else f"{id} is not excluded.")


@cloup.command("review")
@ids_argument
@click.option("--all", "every", is_flag=True, help="Also those accepted, refused or excluded.")
def review(ids: tuple[str, ...], every: bool) -> None:
    """Read each prompt beside its tests and its reference, and accept, edit or exclude it.

    Ask whether someone with only the prompt and the repository could pass the tests. Each answer
    is saved at once, so the same command goes on where you stopped.

    \b
    Example:
      berbench challenge review
    """
    bench = berbench.open()
    found = api.review.standings(bench, ids)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise UserError(
            "`challenge review` needs a terminal.",
            "Without one, read the files that `berbench challenge list --json` names, and use: "
            "berbench challenge exclude ID --reason TEXT",
        )
    waiting = [each for each in found if each.state in ("valid", "untried") and not each.reviewed]
    chosen = found if ids or every else waiting
    if not chosen:
        output.note("No challenge waits for review." if found else "There are no challenges yet.")
        output.next_step("berbench challenge review --all" if found else "berbench setup")
        return
    done: Counter[str] = Counter()
    for number, standing in enumerate(chosen, 1):
        answer = _review_one(bench, standing.challenge.id, f"{number} of {len(chosen)}")
        if answer == "quit":
            break
        done[answer] += 1
    left = len(chosen) - done["accept"] - done["exclude"]
    output.say(f"\n{done['accept']} accepted, {done['exclude']} excluded, {left} left.")
    output.next_step("berbench challenge review" if left else "berbench challenge list")


def _review_one(bench: berbench.Bench, id: str, position: str) -> str:
    """Shows a challenge and asks until it is settled. Gives the last answer."""
    _show(bench, id, position, whole=False)
    while True:
        answer = _ask()
        try:
            if answer == "view":
                _show(bench, id, position, whole=True)
            elif answer == "edit":
                if _edit_prompt(bench, id):
                    _show(bench, id, position, whole=False)
            elif answer == "exclude":
                if reason := _read("Why? Reports show it. Leave it empty to go back").strip():
                    _exclude(bench, id, reason)
                    return answer
            else:
                if answer == "accept":
                    api.review.accept(bench, id)
                return answer
        except BerbenchError as error:
            output.error(error.message, error.hint)


def _ask() -> str:
    while True:
        typed = _read(_QUESTION).strip().lower()
        if typed in _ANSWERS.values():
            return typed
        if typed in _ANSWERS:
            return _ANSWERS[typed]


def _read(question: str) -> str:
    return str(click.prompt(question, default="", show_default=False))


def _edit_prompt(bench: berbench.Bench, id: str) -> bool:
    if results := api.review.count_results(bench, id):
        output.warn(f"It has {plural(results, 'result')}. A new prompt makes runs pay again.")
        if not click.confirm("Edit it all the same?"):
            return False
    _open_in_editor(str(api.challenges.path(bench, id)))
    return True


def _show(bench: berbench.Bench, id: str, position: str, whole: bool) -> None:
    from rich.console import Console  # which `--help` need not wait for

    from berbench.cli.review_page import draw

    [standing] = api.review.standings(bench, [id])
    challenge = standing.challenge
    head = _head(bench, standing, position)
    prompt = _or_error(lambda: challenge.prompt)
    patches = {
        "Hidden tests": _or_error(lambda: challenge.tests_patch.decode(errors="replace")),
        "Reference": _or_error(lambda: challenge.reference_patch.decode(errors="replace")),
    }
    console = Console(highlight=False)
    with console.capture() as page:
        draw(console, head, prompt, patches, whole=whole)
    if whole:
        click.echo_via_pager(page.get())
    else:
        click.echo(f"\n{page.get()}", nl=False)


def _or_error(read: Callable[[], str]) -> str:
    try:
        return read()
    except UserError as error:
        return error.message


def _head(bench: berbench.Bench, standing: api.review.Standing, position: str) -> list[Text]:
    """Names the challenge, and gives what validation and lint have to say of it."""
    from rich.text import Text

    challenge = standing.challenge
    state = standing.state + (f" ({standing.cause})" if standing.state == "refused" else "")
    origin = f"prompt: {standing.prompt.replace('_', ' ')}"
    facts = (position, standing.date, state, "accepted" if standing.reviewed else "", origin)
    lines = [
        (f"Challenge {challenge.id}  {challenge.file.harvest.title}", "bold reverse"),
        (" · ".join(filter(None, facts)), "dim"),
    ]
    if standing.state == "excluded":
        lines.append((f"Excluded: {standing.message} To accept it takes that back.", "yellow"))
    try:
        findings = api.challenges.lint(bench, challenge)
        lines += [(f"{each.level}: {each.message}", _COLOURS[each.level]) for each in findings]
    except BerbenchError as error:
        lines.append((f"error: {error.message}", "red"))
    return [Text(printable(text), style=style) for text, style in lines]
