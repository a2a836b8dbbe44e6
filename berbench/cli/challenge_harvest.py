"""`berbench challenge scan` and `berbench challenge create`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click
import cloup

from berbench.cli import output
from berbench.errors import EXIT_CHECK_FAILED, EXIT_USAGE, BerbenchError
from berbench.text import plural

if TYPE_CHECKING:
    from berbench.challenges.scan import Candidate, LeftOut
    from berbench.config.challenge import Challenge

_COUNT = click.IntRange(min=1)
_no_api = click.option("--no-api", is_flag=True, help="Use local history only.")


def _moment(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    import re
    import time
    from datetime import datetime

    if text is None:
        return None
    days = {"day": 1, "week": 7, "month": 30.44, "year": 365.25}
    if ago := re.fullmatch(rf"(\d{{1,5}})[ .]?({'|'.join(days)})s?(?:[ .]ago)?", text.strip()):
        return max(0, int(time.time() - int(ago[1]) * days[ago[2]] * 86400))
    try:
        return max(0, int(datetime.fromisoformat(text.strip()).timestamp()))
    except (ValueError, OverflowError):
        raise click.BadParameter(f"write '{text}' as 2026-01-31 or '6 months ago'.") from None


@cloup.command("scan")
@click.option(
    "--max-gold-files",
    type=_COUNT,
    default=10,
    show_default=True,
    metavar="N",
    help="Leave out fixes of more source files than this.",
)
@click.option("--since", metavar="DATE", callback=_moment, help="2026-01-31, or '6 months ago'.")
@click.option("--limit", type=_COUNT, metavar="N", help="Walk only the newest N commits.")
@click.option("--max", "most", type=_COUNT, metavar="N", help="Stop at N candidates.")
@_no_api
@click.option("--verbose", is_flag=True, help="Say why each other pull request is left out.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--create", is_flag=True, help="Make a challenge of each new candidate.")
def scan(
    max_gold_files: int,
    since: int | None,
    limit: int | None,
    most: int | None,
    no_api: bool,
    verbose: bool,
    as_json: bool,
    create: bool,
) -> None:
    """Find merged pull requests that change both source and tests.

    \b
    Example:
      berbench challenge scan --since '1 year ago' --max 20 --create
    """
    from berbench.challenges.create import folder_of, from_pull_request
    from berbench.challenges.harvester import Harvester
    from berbench.challenges.scan import Candidate, LeftOut
    from berbench.challenges.scan import scan as walk
    from berbench.config.project import Project

    project = Project.find()
    with Harvester(project, not no_api, output.warn) as harvester:
        found = list(walk(harvester, max_gold_files, since, limit, most))
        candidates = [each for each in found if isinstance(each, Candidate)]
        left_out = [each for each in found if isinstance(each, LeftOut)]
        _print_scan(candidates, left_out, verbose, as_json)
        new = (each.id for each in candidates if not folder_of(project, each.id))
        if create and candidates:
            say = output.note if as_json else output.say
            names = list(new)
            made = _create_each(names, lambda id: from_pull_request(harvester, id), say)
            output.note(
                f"Created {plural(len(made), 'challenge')}; refused {len(names) - len(made)}; "
                f"{len(candidates) - len(names)} existed already."
            )
            output.next_step("berbench challenge lint")
        elif candidates:
            id = next(new, None)
            output.next_step(f"berbench challenge {f'create {id}' if id else 'list'}")
        elif left_out and not verbose:
            output.next_step("berbench challenge scan --verbose")
        else:
            output.next_step("berbench challenge create --commit REV")


def _print_scan(
    candidates: "list[Candidate]", left_out: "list[LeftOut]", verbose: bool, as_json: bool
) -> None:
    import json
    from collections import Counter

    if as_json:
        result = {"candidates": [each._asdict() for each in candidates]}
        result |= {"left_out": [each._asdict() for each in left_out]} if verbose else {}
        # Not indented: for a long history, that takes longer than the scan.
        click.echo(json.dumps(result))
    elif candidates:
        width = max(2, *(len(each.id) for each in candidates))
        output.say(f"{'ID':{width}}  SOURCE  TESTS  TITLE", bold=True)
        rows = (
            f"{each.id:{width}}  {len(each.gold_files):<6}  {len(each.test_files):<5}  {each.title}"
            for each in candidates
        )
        output.say("\n".join(rows))  # at once: there can be tens of thousands
    if verbose and left_out:
        lines = (f"left out {each.id} ({each.title[:60]}): {each.reason}" for each in left_out)
        output.note("\n".join(lines))
    total = plural(len(candidates) + len(left_out), "pull request")
    output.note(f"{plural(len(candidates), 'candidate')} among {total}.")
    for reason, count in Counter(each.reason.split(":")[0] for each in left_out).most_common():
        output.note(f"{count:>7} left out: {reason}")
    if not candidates and not left_out:
        output.note("No commit in range names a pull request. Rebased ones need the forge's API.")


@cloup.command("create")
@click.argument("names", nargs=-1, metavar="NUMBER|URL...")
@click.option("--commit", metavar="REV", help="Use a commit, or BASE..FIX, from local history.")
@click.option("--id", metavar="ID", help="With --commit: the challenge's name.")
@_no_api
def create(names: tuple[str, ...], commit: str | None, id: str | None, no_api: bool) -> None:
    """Make a challenge of each merged pull request. It replaces none.

    \b
    Example:
      berbench challenge create 123 https://github.com/example/project/pull/130
      berbench challenge create --commit v1.2..v1.2.1 --id empty-cart
    """
    from berbench.challenges.create import from_commits, from_pull_request
    from berbench.challenges.harvester import Harvester
    from berbench.config.challenge import challenge_id
    from berbench.config.project import Project

    if bool(names) == bool(commit):
        raise click.UsageError("Give either pull requests or --commit REV.")
    if id and not commit:
        raise click.UsageError("--id goes with --commit. A pull request is named by its number.")
    with Harvester(Project.find(), not no_api, output.warn) as harvester:
        if commit:
            names = (commit,)
            made = _create_each(names, lambda rev: from_commits(harvester, rev, id or ""))
        else:
            # Of two spellings the URL stays, since it can turn out to be another repository's.
            by_id = {challenge_id(name): name for name in names}
            by_id |= {challenge_id(name): name for name in names if "://" in name}
            names = tuple(by_id.values())
            made = _create_each(names, lambda name: from_pull_request(harvester, name))
    if made:
        output.next_step(f"berbench challenge lint {' '.join(made)}")
    if len(made) < len(names):
        raise click.exceptions.Exit(EXIT_CHECK_FAILED if made else EXIT_USAGE)


def _create_each(
    names: Sequence[str],
    make: "Callable[[str], Challenge]",
    say: Callable[[str], None] = output.say,
) -> list[str]:
    """One that is refused does not stop the others."""
    from berbench.config.files import shown

    made = []
    for name in names:
        try:
            challenge = make(name)
        except BerbenchError as error:
            output.error(error.message, error.hint)
            continue
        source = challenge.file.harvest.prompt_source.replace("_", " ")
        say(f"Created {shown(challenge.path.parent)} (prompt: {source})")
        made.append(challenge.id)
    return made
