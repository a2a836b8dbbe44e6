"""`berbench skill`."""

import click
import cloup

import berbench
from berbench import api
from berbench.cli import output


@cloup.group("skill")
def skill() -> None:
    """Teach your own coding agent to set a benchmark up.

    \b
    Example:
      berbench skill install
    """


@skill.command("install")
@click.option(
    "--for",
    "targets",
    type=click.Choice(["claude-code", "agents-md"]),
    multiple=True,
    help="Write only Claude Code's skill, or only the section of AGENTS.md.",
)
@click.option("--print", "only_print", is_flag=True, help="Print the text, and write nothing.")
def install(targets: tuple[str, ...], only_print: bool) -> None:
    """Write a skill for Claude Code, and the same text into AGENTS.md.

    It tells an agent how to make challenges, mend their environments, review their prompts and
    plan a run, and never to spend without asking. The rest of AGENTS.md stays as it is.

    \b
    Example:
      berbench skill install --for claude-code
    """
    if only_print:
        output.say(api.skill.text().rstrip())
        return
    for path, changed in api.skill.install(berbench.open(), targets).items():
        name = api.paths.shown(path)
        output.say(f"Wrote {name}" if changed else f"{name} is up to date.")
    output.note("\nNext, ask your agent: Set up a benchmark of this repository with berbench.")
