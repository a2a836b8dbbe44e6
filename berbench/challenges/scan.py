"""Which merged pull requests would make challenges, and why the others would not."""

import sys
from collections.abc import Iterator
from itertools import islice, tee

from berbench.challenges.causes import LEFT_OUT
from berbench.challenges.forge.protocol import Forge, Issue, PullRequest
from berbench.challenges.harvester import Harvester
from berbench.challenges.history import (
    DEEPEN,
    CommitRange,
    GitHistory,
    is_shallow,
)
from berbench.challenges.judging import Batch, Candidate, judge
from berbench.challenges.locate import locate
from berbench.challenges.prompt import closed_issues
from berbench.challenges.tree import changes_in_batches
from berbench.errors import UserError

_BATCH = 2000
_BATCHES_AHEAD = 3
_STEP = 50  # of a scan that may stop early
_MOST_DIFFS = 1000  # that a scan of everything reads: older candidates are ranked by their names


def scan(
    harvester: Harvester,
    max_gold_files: int,
    *,
    since: int | None = None,
    until: int | None = None,
    limit: int | None = None,
    most: int | None = None,
    stepwise: bool = False,
) -> Iterator[Candidate]:
    """Judges the pull requests, newest first, until `most` of them are candidates.

    Those with a doubt come after all others, or are left out if there are `most` without them.
    With `most` or `stepwise`, it works little ahead of its reader.
    """
    history = harvester.history
    if limit is not None:
        history = GitHistory(harvester.git, history.repository, limit=limit)
    if is_shallow(harvester.git):
        harvester.warn_once(DEEPEN)
    if until is None:
        until = sys.maxsize - 1
    ranges = _ranges(harvester, history, period=range(since or 0, until + 1))
    step = None
    if most or stepwise:
        step = min(most or _STEP, _STEP)
    batches = _with_changes(history, ranges, step)
    judged = _judged(harvester, batches, max_gold_files, is_stepwise=bool(step))
    must_be_issue = harvester.project.settings.harvest.prompt_source == "issue"
    doubted = []
    found = 0
    for each in judged:
        if not each.cause and must_be_issue and _closes_no_issue(harvester, each.landed):
            each.leave_out("no_issue")
        if each.doubt:
            doubted.append(each)
            continue
        yield each
        found += not each.cause
        if found == most:
            break
    causes = list(LEFT_OUT)
    for each in sorted(doubted, key=lambda each: causes.index(each.doubt or "")):
        if found == most and each.doubt:
            each.leave_out(each.doubt)
        else:
            found += 1
        yield each


def _judged(
    harvester: Harvester, batches: Iterator[Batch], max_gold_files: int, is_stepwise: bool
) -> Iterator[Candidate]:
    diffs_left = _MOST_DIFFS
    for batch in batches:
        judged = judge(harvester, batch, max_gold_files, most_diffs=diffs_left)
        if diffs_left and not is_stepwise:
            diffs_left = max(0, diffs_left - sum(not each.cause for each in judged))
        yield from judged


def _with_changes(
    history: GitHistory, ranges: Iterator[CommitRange], step: int | None
) -> Iterator[Batch]:
    """Yields batches of ranges with their changed files. git works ahead, on the next batches."""
    batches, ahead = tee(_batches(ranges, step or _BATCH))
    trees = (_trees(history, batch) for batch in ahead)
    # A pull request that only the forge can place costs requests, so small steps look no further.
    at_a_time = 1 if step else _BATCHES_AHEAD
    found = changes_in_batches(history.git, trees, at_a_time)
    for batch, changes in zip(batches, map(iter, found), strict=True):
        yield [(each, [] if each.cause else next(changes)) for each in batch]


def _batches(ranges: Iterator[CommitRange], size: int) -> Iterator[list[CommitRange]]:
    while batch := list(islice(ranges, size)):
        yield batch


def _trees(history: GitHistory, batch: list[CommitRange]) -> list[tuple[str, str]]:
    """The trees before and after each of the pull requests that are not left out already."""
    tree_of = history.tree_of
    return [(tree_of(each.base), tree_of(each.fix)) for each in batch if not each.cause]


def _ranges(harvester: Harvester, history: GitHistory, period: range) -> Iterator[CommitRange]:
    """Yields where each pull request of the period landed, newest first."""
    local = history.claims
    unplaced = _only_the_forge_places(harvester, history, period.start)
    times: dict[int, int] = {}
    numbers = list(local)
    if unplaced:
        times = {number: history.commits[ids[0]].time for number, ids in local.items()}
        for number, pull in unplaced.items():
            if commit := history.commits.get(pull.landed):
                times[number] = commit.time
            else:
                times[number] = pull.merged_at or pull.opened
        numbers = sorted(times, key=lambda number: (times[number], number), reverse=True)
    for number in numbers:
        placed = None
        if number in unplaced and times[number] in period:
            placed = _place(harvester, unplaced[number])
        if not placed and number not in local:
            placed = _without_a_place(unplaced[number], "needs_api")
        if placed:
            placed = placed._replace(time=times[number])
        places = [placed] if placed else history.ranges_of(number)
        landed = places[0]
        if landed.time not in period:
            continue
        if len(places) > 1:
            commits = ", ".join(each.fix[:12] for each in places)
            yield landed.left_out("several_commits", commits)
        elif not landed.base and not landed.cause:
            yield landed.left_out("no_base")
        else:
            yield landed


def _only_the_forge_places(
    harvester: Harvester, history: GitHistory, since: int
) -> dict[int, PullRequest]:
    """Lists the pull requests that no message names, as after a rebase or a fast-forward."""
    unplaced: dict[int, PullRequest] = {}
    if not harvester.has_api or (oldest := history.oldest_unexplained(since)) is None:
        return unplaced
    bounded = history.limit is not None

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


def _closes_no_issue(harvester: Harvester, landed: CommitRange) -> bool:
    """Whether the forge says so. Without its answer, `create` makes do with another text."""

    def issues(forge: Forge) -> list[Issue]:
        pull = forge.pull_request(landed.number or 0)
        return closed_issues(harvester.git, forge, pull, landed=landed)

    return not _must_save_requests(harvester) and harvester.ask(issues) == []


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

    was_up = harvester.has_api
    try:
        placed = harvester.ask(place)
    except UserError as error:
        return _without_a_place(pull, "cannot_place", error.message)
    if placed or pull.number in harvester.history.claims or not was_up:
        return placed
    return _without_a_place(pull, "forge_failed")


def _without_a_place(pull: PullRequest, cause: str, detail: str = "") -> CommitRange:
    return CommitRange(pull.number, pull.title, base="", fix="").left_out(cause, detail)
