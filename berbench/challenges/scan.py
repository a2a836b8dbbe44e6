"""Which merged pull requests would make challenges, and why the others would not."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from berbench.challenges.forge.protocol import Forge, PullRequest
from berbench.challenges.harvester import Harvester
from berbench.challenges.history import DEEPEN, CommitRange, History, is_shallow
from berbench.challenges.locate import locate
from berbench.challenges.runners import runnable
from berbench.challenges.split import Split
from berbench.challenges.suitability import no_tests
from berbench.challenges.tree import FileChange, changes_between
from berbench.errors import UserError
from berbench.git import Git

_BATCH = 2000
_BATCHES_AHEAD = 3


class Candidate(NamedTuple):
    """A merged pull request, as a scan judged it."""

    id: str
    title: str
    base_commit: str
    fix_commit: str
    test_files: list[str]
    gold_files: list[str]
    left_out: str | None  # why it would not make a challenge


def scan(
    harvester: Harvester,
    max_gold_files: int,
    since: int | None = None,
    limit: int | None = None,
    most: int | None = None,
) -> Iterator[Candidate]:
    """Judges every pull request, newest first, until `most` of them are not left out."""
    history = harvester.history
    if since is not None or limit is not None:
        history = History(harvester.git, history.repository, since=since, limit=limit)
    if is_shallow(harvester.git):
        harvester.warn_once(DEEPEN)
    found = 0
    for landed, changes in _with_changes(harvester.git, _ranges(harvester, history), most):
        split = harvester.splitter.split(changes)
        reason = landed.unsuitable or _why_not(split, harvester.test_command, max_gold_files)
        yield Candidate(
            id=str(landed.number),
            title=landed.title,
            base_commit=landed.base,
            fix_commit=landed.fix,
            test_files=[each.path for each in split.with_tests],
            gold_files=[each.path for each in split.reference],
            left_out=reason,
        )
        if not reason:
            found += 1
        if found == most:
            return


def _why_not(split: Split, test_command: str, max_gold_files: int) -> str | None:
    if not split.with_tests:
        return no_tests(split)
    if not split.reference:
        return "changes only tests and documentation"
    if any(change.submodule for part in split for change in part):
        return "moves a submodule"
    if len(split.reference) > max_gold_files:
        return f"changes more than {max_gold_files} source files (--max-gold-files)"
    takes_files = not test_command or "{tests}" in test_command
    if takes_files and not runnable(split.with_tests, test_command):
        return "changes no test that a known runner collects (see harvest.test_command)"
    return None


def _with_changes(
    git: Git, ranges: Iterator[CommitRange], most: int | None
) -> Iterator[tuple[CommitRange, list[FileChange]]]:
    """Yields each range with its changed files. git works ahead, on the next batches."""
    size = _BATCH
    ahead = _BATCHES_AHEAD
    if most is not None:
        # A pull request that only the forge can place costs requests, so take small steps.
        size = min(most, _BATCH)
        ahead = 1
    pending: deque[tuple[list[CommitRange], Future[list[list[FileChange]]]]] = deque()
    with ThreadPoolExecutor(ahead) as pool:
        while True:
            while len(pending) < ahead and (batch := list(islice(ranges, size))):
                pairs = [(each.base, each.fix) for each in batch if not each.unsuitable]
                pending.append((batch, pool.submit(changes_between, git, pairs)))
            if not pending:
                return
            batch, future = pending.popleft()
            changes = iter(future.result())
            yield from ((each, [] if each.unsuitable else next(changes)) for each in batch)


def _ranges(harvester: Harvester, history: History) -> Iterator[CommitRange]:
    """Yields where each pull request landed, newest first."""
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
            placed = CommitRange(
                number, unplaced[number].title, base="", fix="", unsuitable="needs the forge's API"
            )
        landed, *others = [placed] if placed else history.ranges_of(number)
        if others:
            commits = ", ".join(each.fix[:12] for each in (landed, *others))
            yield landed._replace(unsuitable=f"is claimed by several commits: {commits}")
        elif not landed.base and not landed.unsuitable:
            yield landed._replace(unsuitable="has no earlier commit in this clone")
        else:
            yield landed


def _only_the_forge_places(harvester: Harvester, history: History) -> dict[int, PullRequest]:
    """Lists the pull requests that no message names, as after a rebase or a fast-forward."""
    unplaced: dict[int, PullRequest] = {}
    if not harvester.has_api or (oldest := history.oldest_unexplained()) is None:
        return unplaced
    bounded = history.since is not None or history.limit is not None

    def collect(forge: Forge) -> None:
        for pull in forge.merged_since(oldest):
            fixes = [each.fix for each in history.ranges_of(pull.number)]
            known = fixes == [pull.landed] or (fixes and not pull.landed)
            if not known and (pull.landed in history.commits or not bounded):
                unplaced[pull.number] = pull
            if _must_save_requests(harvester):
                return

    harvester.ask(collect)
    return unplaced


def _must_save_requests(harvester: Harvester) -> bool:
    if spent := harvester.api_nearly_spent:
        harvester.warn_once(
            "The API's hourly limit is near, so some rebased pull requests may be missing. "
            f"For a higher limit, {harvester.site.how_to_sign_in}."
        )
    return spent


def _place(harvester: Harvester, pull: PullRequest) -> CommitRange | None:
    if _must_save_requests(harvester):
        return None

    def place(forge: Forge) -> CommitRange:
        whole = pull if pull.landed else forge.pull_request(pull.number)
        return locate(harvester.history, forge, whole)

    try:
        return harvester.ask(place)
    except UserError as error:
        reason = f"cannot be placed: {error.message}"
        return CommitRange(pull.number, pull.title, base="", fix="", unsuitable=reason)
