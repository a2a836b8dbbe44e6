"""Which merged pull requests would make challenges, and why the others would not."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from berbench.challenges.forge.protocol import Forge, PullRequest
from berbench.challenges.harvester import Harvester
from berbench.challenges.history import DEEPEN, History, Landing, is_shallow
from berbench.challenges.landing import locate
from berbench.challenges.runners import runnable
from berbench.challenges.split import Split
from berbench.challenges.tree import Change, changes_between
from berbench.errors import UserError
from berbench.git import Git

_BATCH = 2000
_BATCHES_AHEAD = 3


class Candidate(NamedTuple):
    id: str
    title: str
    base_commit: str
    fix_commit: str
    test_files: list[str]
    gold_files: list[str]


class LeftOut(NamedTuple):
    id: str
    title: str
    reason: str


def scan(
    harvester: Harvester,
    max_gold_files: int,
    since: int | None = None,
    limit: int | None = None,
    most: int | None = None,
) -> Iterator[Candidate | LeftOut]:
    """Every pull request, newest first, until there are `most` candidates."""
    history = harvester.history
    if since is not None or limit is not None:
        history = History(harvester.git, history.repository, since, limit)
    if is_shallow(harvester.git):
        harvester.warn(DEEPEN)
    # Each pull request that only the forge can place costs requests, so `most` takes small steps.
    batch, ahead = (_BATCH, _BATCHES_AHEAD) if most is None else (min(most, _BATCH), 1)
    found = 0
    for landing, changes in _diffed(harvester.git, _landings(harvester, history), batch, ahead):
        split = harvester.splitter.split(changes)
        reason = landing.unsuitable or _why_not(split, harvester.test_command, max_gold_files)
        if reason:
            yield LeftOut(str(landing.number), landing.title, reason)
            continue
        tests, gold = [each.path for each in split.tests], [each.path for each in split.reference]
        yield Candidate(str(landing.number), landing.title, landing.base, landing.fix, tests, gold)
        found += 1
        if found == most:
            return


def _why_not(split: Split, test_command: str, max_gold_files: int) -> str:
    if not split.tests:
        if any(change.path.endswith(".rs") for change in split.reference):
            return "changes no test file; Rust unit tests inside source files cannot be split off"
        return "changes no test file"
    if not split.reference:
        return "changes only tests and documentation"
    if any(change.submodule for part in split for change in part):
        return "moves a submodule"
    if len(split.reference) > max_gold_files:
        return f"changes more than {max_gold_files} source files (--max-gold-files)"
    takes_files = not test_command or "{tests}" in test_command
    if takes_files and not runnable(split.tests, test_command):
        return "changes no test that a known runner collects (see harvest.test_command)"
    return ""


def _diffed(
    git: Git, landings: Iterator[Landing], size: int, ahead: int
) -> Iterator[tuple[Landing, list[Change]]]:
    """git works on the next batches while this one is judged."""
    pending: deque[tuple[list[Landing], Future[list[list[Change]]]]] = deque()
    with ThreadPoolExecutor(ahead) as pool:
        while True:
            while len(pending) < ahead and (batch := list(islice(landings, size))):
                pairs = [(each.base, each.fix) for each in batch if not each.unsuitable]
                pending.append((batch, pool.submit(changes_between, git, pairs)))
            if not pending:
                return
            batch, future = pending.popleft()
            changes = iter(future.result())
            yield from ((each, [] if each.unsuitable else next(changes)) for each in batch)


def _landings(harvester: Harvester, history: History) -> Iterator[Landing]:
    local = history.claims
    unplaced = _only_the_forge_places(harvester, history)
    numbers = list(local)
    if unplaced:
        times = {n: history.commits[ids[0]].time for n, ids in local.items()}
        for number, pull in unplaced.items():
            commit = history.commits.get(pull.landed)
            times[number] = commit.time if commit else pull.opened
        numbers = sorted(times, key=lambda number: (times[number], number), reverse=True)
    for number in numbers:
        placed = _place(harvester, unplaced[number]) if number in unplaced else None
        if not placed and number not in local:
            placed = Landing(number, unplaced[number].title, "", "", "needs the forge's API")
        landing, *others = [placed] if placed else history.landings(number)
        if others:
            commits = ", ".join(each.fix[:12] for each in (landing, *others))
            yield landing._replace(unsuitable=f"is claimed by several commits: {commits}")
        elif not landing.base and not landing.unsuitable:
            yield landing._replace(unsuitable="has no earlier commit in this clone")
        else:
            yield landing


def _only_the_forge_places(harvester: Harvester, history: History) -> dict[int, PullRequest]:
    """A rebase or a fast-forward leaves no number in a message."""
    unplaced: dict[int, PullRequest] = {}
    if not harvester.has_api or (oldest := history.oldest_unexplained()) is None:
        return unplaced
    bounded = history.since is not None or history.limit is not None

    def collect(forge: Forge) -> None:
        for pull in forge.merged_since(oldest):
            fixes = [each.fix for each in history.landings(pull.number)]
            known = fixes == [pull.landed] or (fixes and not pull.landed)
            if not known and (pull.landed in history.commits or not bounded):
                unplaced[pull.number] = pull
            if _must_save_requests(harvester):
                return

    harvester.ask(collect)
    return unplaced


def _must_save_requests(harvester: Harvester) -> bool:
    if spent := harvester.connection.nearly_spent:
        harvester.warn(
            "The API's hourly limit is near, so some rebased pull requests may be missing. "
            f"For a higher limit, {harvester.site.how_to_sign_in}."
        )
    return spent


def _place(harvester: Harvester, pull: PullRequest) -> Landing | None:
    if _must_save_requests(harvester):
        return None

    def place(forge: Forge) -> Landing:
        whole = pull if pull.landed else forge.pull_request(pull.number)
        return locate(harvester.history, forge, whole)

    try:
        return harvester.ask(place)
    except UserError as error:
        return Landing(pull.number, pull.title, "", "", f"cannot be placed: {error.message}")
