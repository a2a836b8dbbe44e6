"""`berbench challenge scan` and `berbench challenge create`."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime

import click
import cloup

import berbench
from berbench import api
from berbench.cli import output
from berbench.cli.memory import keeping_everything
from berbench.cli.params import no_api_option, since_option, until_option
from berbench.errors import EXIT_CHECK_FAILED, EXIT_USAGE, BerbenchError
from berbench.text import plural

_COUNT = click.IntRange(min=1)
_CANDIDATE_FIELDS = (
    "id",
    "title",
    "date",
    "base_commit",
    "fix_commit",
    "test_files",
    "gold_files",
    "doubt",
)


@cloup.command("scan")
@click.option(
    "--max-gold-files",
    type=_COUNT,
    default=10,
    show_default=True,
    metavar="N",
    help="Leave out fixes of more source files than this.",
)
@since_option
@until_option
@click.option("--limit", type=_COUNT, metavar="N", help="Walk only the newest N commits.")
@click.option("--max", "most", type=_COUNT, metavar="N", help="Stop at N candidates.")
@no_api_option
@click.option("--verbose", is_flag=True, help="Say why each other pull request is left out.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--create", is_flag=True, help="Make a challenge of each new candidate.")
def scan(
    max_gold_files: int,
    since: datetime | None,
    until: datetime | None,
    limit: int | None,
    most: int | None,
    no_api: bool,
    verbose: bool,
    as_json: bool,
    create: bool,
) -> None:
    """Find merged pull requests that change both source and tests.

    The newest come first, and last those that are unlikely to be valid, such as version bumps.
    With --create, it exits 1 if it had to refuse every candidate.

    \b
    Example:
      berbench challenge scan --since '1 year ago' --max 20 --create
    """
    with api.challenges.PullRequests(berbench.open(), use_api=not no_api) as pulls:
        with keeping_everything():
            found = pulls.scan(
                max_gold_files=max_gold_files, since=since, until=until, limit=limit, most=most
            )
        next_step = show_scan(pulls, found, create=create, verbose=verbose, as_json=as_json)
    output.next_step(next_step)


def show_scan(
    pulls: api.challenges.PullRequests,
    found: Sequence[api.challenges.Candidate],
    *,
    create: bool,
    verbose: bool = False,
    as_json: bool = False,
) -> str:
    """Prints what a scan found, and makes its challenges if asked to. Gives the next command."""
    candidates = [each for each in found if not each.left_out]
    left_out = [each for each in found if each.left_out]
    if as_json:
        _print_json(candidates, left_out, verbose)
    elif candidates:
        _print_candidates(candidates)
    _print_counts(candidates, left_out, verbose)

    new = (each.id for each in candidates if not pulls.has_challenge(each.id))
    if create and candidates:
        names = list(new)
        made = _create_each(names, pulls.create, say=output.note if as_json else output.say)
        output.note(
            f"Created {plural(len(made), 'challenge')}; refused {len(names) - len(made)}; "
            f"{len(candidates) - len(names)} existed already."
        )
        if not made and len(names) == len(candidates):
            raise click.exceptions.Exit(EXIT_CHECK_FAILED)
        return "berbench challenge lint"
    if id := next(new, None):
        return f"berbench challenge create {id}"
    if candidates:
        return "berbench challenge list"
    if left_out and not verbose:
        return "berbench challenge scan --verbose"
    return "berbench challenge create --commit REV"


def _print_json(
    candidates: list[api.challenges.Candidate],
    left_out: list[api.challenges.Candidate],
    verbose: bool,
) -> None:
    result = {
        "candidates": [
            {name: getattr(each, name) for name in _CANDIDATE_FIELDS} for each in candidates
        ]
    }
    if verbose:
        result["left_out"] = [
            {
                "id": each.id,
                "title": each.title,
                "date": each.date,
                "cause": each.cause,
                "reason": each.left_out,
            }
            for each in left_out
        ]
    click.echo(json.dumps(result))  # indenting a long history takes longer than scanning it


def _print_candidates(candidates: list[api.challenges.Candidate]) -> None:
    width = max(2, *(len(each.id) for each in candidates))
    output.say(f"{'ID':{width}}  DATE        SOURCE  TESTS  TITLE", bold=True)

    def row(each: api.challenges.Candidate) -> str:
        counts = f"{len(each.gold_files):<6}  {len(each.test_files):<5}"
        doubt = f"  [{each.doubt}]" if each.doubt else ""
        return f"{each.id:{width}}  {each.date}  {counts}  {each.title}{doubt}"

    output.say("\n".join(map(row, candidates)))  # at once: there can be tens of thousands


def _print_counts(
    candidates: list[api.challenges.Candidate],
    left_out: list[api.challenges.Candidate],
    verbose: bool,
) -> None:
    if verbose and left_out:
        lines = (f"left out {each.id} ({each.title[:60]}): {each.left_out}" for each in left_out)
        output.note("\n".join(lines))
    total = len(candidates) + len(left_out)
    output.note(f"{plural(len(candidates), 'candidate')} among {plural(total, 'pull request')}.")
    for doubt, count in Counter(each.doubt for each in candidates if each.doubt).items():
        output.note(f"{count:>7} ranked last: {api.challenges.LEFT_OUT[doubt]} [{doubt}]")
    reasons = Counter(each.left_out.partition(":")[0] for each in left_out if each.left_out)
    for reason, count in reasons.most_common():
        output.note(f"{count:>7} left out: {reason}")
    if not total:
        output.note("No commit in range names a pull request. Rebased ones need the forge's API.")


@cloup.command("create")
@click.argument("names", nargs=-1, metavar="NUMBER|URL...")
@click.option("--commit", metavar="REV", help="Use a commit, or BASE..FIX, from local history.")
@click.option("--id", metavar="ID", help="With --commit: the challenge's name.")
@no_api_option
def create(names: tuple[str, ...], commit: str | None, id: str | None, no_api: bool) -> None:
    """Make a challenge of each merged pull request. It replaces none.

    \b
    Example:
      berbench challenge create 123 https://github.com/example/project/pull/130
      berbench challenge create --commit v1.2..v1.2.1 --id empty-cart
    """
    if bool(names) == bool(commit):
        raise click.UsageError("Give either pull requests or --commit REV.")
    if id and not commit:
        raise click.UsageError("--id goes with --commit. A pull request is named by its number.")
    with api.challenges.PullRequests(berbench.open(), use_api=not no_api) as pulls:
        if commit:
            wanted = [commit]
            made = _create_each(wanted, lambda rev: pulls.create_from_commits(rev, id or ""))
        else:
            wanted = api.challenges.distinct(names)
            made = _create_each(wanted, pulls.create)
    if made:
        output.next_step(f"berbench challenge lint {' '.join(made)}")
    if len(made) < len(wanted):
        raise click.exceptions.Exit(EXIT_CHECK_FAILED if made else EXIT_USAGE)


def _create_each(
    names: Sequence[str],
    make: Callable[[str], api.challenges.Challenge],
    say: Callable[[str], None] = output.say,
) -> list[str]:
    """Makes each challenge, and gives their ids. One that is refused does not stop the others."""
    made = []
    for name in names:
        try:
            challenge = make(name)
        except BerbenchError as error:
            output.error(error.message, error.hint)
            continue
        source = challenge.file.harvest.prompt_source.replace("_", " ")
        say(f"Created {api.paths.shown(challenge.path.parent)} (prompt: {source})")
        made.append(challenge.id)
    return made
