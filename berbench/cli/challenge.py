"""`berbench challenge`."""

from __future__ import annotations

from collections import Counter, defaultdict

import click
import cloup

import berbench
from berbench import api
from berbench.cli import output
from berbench.cli.challenge_harvest import create, scan
from berbench.cli.prompts import lint, write
from berbench.cli.review import edit, exclude, include, review
from berbench.cli.validate import validate
from berbench.text import listed, plural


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
    """List the challenges: valid, refused, untried or excluded, and why.

    \b
    Example:
      berbench challenge list --json
    """
    found = api.review.standings(berbench.open())
    if as_json:
        output.say_json({"challenges": [_as_json(each) for each in found]})
        return
    if not found:
        output.note("There are no challenges yet.")
        output.next_step("berbench setup")
        return
    rows = [
        (
            each.challenge.id,
            each.date or "-",
            each.state,
            each.cause if each.state == "refused" and each.cause else "-",
            each.prompt,
            each.challenge.file.harvest.title,
        )
        for each in found
    ]
    output.table(("ID", "DATE", "STATE", "CAUSE", "PROMPT", "TITLE"), rows)
    states = Counter(each.state for each in found)
    counts = ", ".join(f"{count} {state}" for state, count in states.most_common())
    output.note(f"\n{plural(len(found), 'challenge')}: {counts}.")
    _explain(found)
    if states["untried"] or (states["refused"] and not states["valid"]):
        output.next_step("berbench challenge validate")
    elif states["valid"]:
        output.next_step("berbench experiment create NAME TOOL/MODEL/EFFORT...")


def _as_json(standing: api.review.Standing) -> dict[str, object]:
    fields = standing._asdict()
    challenge = fields.pop("challenge")
    file = challenge.file
    return {
        "id": challenge.id,
        "title": file.harvest.title,
        **fields,
        "validated": file.opted_in,
        "base_commit": file.source.base_commit,
        "fix_commit": file.fix_commit or None,
        "pull_request": file.source.pull_request or None,
        "prompt_source": file.harvest.prompt_source or None,
        "path": str(challenge.path.parent),
    }


def _explain(found: list[api.review.Standing]) -> None:
    """Gives each cause of refusal once, with its fix, and the reason of each exclusion."""
    by_cause = defaultdict(list)
    for each in found:
        if each.state == "refused":
            by_cause[each.cause].append(each)
    for cause, refused in by_cause.items():
        fix = (refused[0].hint or "").partition("\n")[0]
        output.note(f"  {cause} ({listed([each.challenge.id for each in refused])}): {fix}")
    if by_cause:
        output.note("  --json gives each one's whole message, and its log.")
    for each in found:
        if each.state == "excluded":
            output.note(f"  {each.challenge.id} is excluded: {each.message}")


_COMMANDS = (scan, create, list_challenges, edit, lint, write, validate, review, exclude, include)
for _command in _COMMANDS:
    challenge.add_command(_command)
