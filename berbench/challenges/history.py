"""The pull requests that local history shows, whichever way they were merged."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property
from typing import NamedTuple

from berbench.challenges.background import read_log
from berbench.challenges.causes import LEFT_OUT
from berbench.challenges.messages import LONG_LIVED_BRANCH, Mention, mention
from berbench.errors import UserError
from berbench.git import Git

DEEPEN = "This is a shallow clone. Fetch the rest of its history with: git fetch --unshallow"
_GIT_INT_MAX = 2**31 - 1
_DAY_SECONDS = 86_400


class Commit(NamedTuple):
    id: str
    tree: str
    parents: list[str]
    time: int
    by_forge: bool
    message: str
    mention: Mention | None

    @property
    def first_parent(self) -> str:
        return self.parents[0] if self.parents else ""


class CommitRange(NamedTuple):
    """A pull request as it reached its target: everything between `base` and `fix`."""

    number: int | None
    title: str
    base: str
    fix: str
    time: int = 0  # at which it landed
    cause: str = ""  # the code of why it makes a poor challenge
    detail: str = ""

    def left_out(self, cause: str, detail: str = "") -> "CommitRange":
        return self._replace(cause=cause, detail=detail)

    @property
    def unsuitable(self) -> str:
        """Its cause in words, or nothing if it has none."""
        if self.detail:
            return f"{LEFT_OUT[self.cause]}: {self.detail}"
        return self.cause and LEFT_OUT[self.cause]


def day_of(time: int) -> str:
    """Writes a commit's time as its day in UTC: 2026-01-31."""
    return _day(time // _DAY_SECONDS)


@cache
def _day(number: int) -> str:
    epoch = date(1970, 1, 1).toordinal()
    return date.fromordinal(min(epoch + number, date.max.toordinal())).isoformat()


def is_shallow(git: Git) -> bool:
    return git.text("rev-parse", "--is-shallow-repository") == "true"


def read_commits(git: Git, *revisions: str) -> dict[str, Commit]:
    """Reads the commits that `git log` lists for `revisions`, newest first."""
    commits = {}
    for record in read_log(git, "%H %T %ct %P%n%ce%n%B", *revisions):
        head, committer, message = record.split("\n", 2)
        id, tree, time, *parents = head.split()
        by_forge = committer == "noreply@github.com"
        commits[id] = Commit(id, tree, parents, int(time), by_forge, message, mention(message))
    return commits


@dataclass(frozen=True)
class GitHistory:
    """The current branch, and the maintenance branches beside it."""

    git: Git
    repository: str = ""  # owner/name
    limit: int | None = None

    @cached_property
    def tips(self) -> list[str]:
        head = self.git.commit_id("HEAD")
        if not head:
            raise UserError(
                f"{self.git.path} has no commits.",
                "Challenges are made from history: use a clone that has merged pull requests.",
            )
        form = "--format=%(objectname) %(refname:lstrip=1)"
        tips = [head]
        for line in self.git.text("for-each-ref", form, "refs/heads", "refs/remotes").splitlines():
            commit, _, ref = line.partition(" ")
            branch = re.sub(r"^(?:heads|remotes/[^/]*|remotes)/", "", ref)
            if branch == "HEAD" or LONG_LIVED_BRANCH.fullmatch(branch):
                tips.append(commit)
        return list(dict.fromkeys(tips))

    @cached_property
    def commits(self) -> dict[str, Commit]:
        bounds = []
        if self.limit is not None:
            bounds.append(f"--max-count={min(self.limit, _GIT_INT_MAX)}")
        return read_commits(self.git, *bounds, *self.tips)

    @cached_property
    def claims(self) -> dict[int, list[str]]:
        """Each pull request's number with the commits that name it, newest first."""
        claims: dict[int, list[str]] = {}
        for id, found in self._mentions.items():
            claims.setdefault(found.number, []).append(id)
            for number in found.batch:
                claims.setdefault(number, []).append(id)
        return claims

    def tree_of(self, id: str) -> str:
        """Gives the id of a commit's tree. The commit may lie outside this history."""
        if commit := self.commits.get(id):
            return commit.tree
        return self.git.text("rev-parse", f"{id}^{{tree}}")

    def ranges_of(self, number: int) -> list[CommitRange]:
        """Finds where a pull request landed: several places, if history cannot tell which."""
        ids = self.claims.get(number, [])
        if len(ids) == 1:
            return [self._range(number, ids[0])]
        return [self._range(number, id) for id in self._likeliest(ids)]

    def find(self, number: int) -> CommitRange:
        """Gives the one place where a pull request landed, or refuses."""
        ranges = self.ranges_of(number)
        by_commit = f"berbench challenge create --commit REV --id {number}"
        if len(ranges) > 1:
            listing = "".join(f"\n  {each.fix[:12]} {each.title}" for each in ranges)
            raise UserError(
                f"Several commits claim to be pull request {number}:{listing}",
                f"Choose one with: {by_commit}",
                cause="several_commits",
            )
        if not ranges:
            hint = (
                "If it was merged lately, run git fetch. A rebase or a fast-forward leaves "
                f"no number, so it needs the forge's API, or: {by_commit}"
            )
            raise UserError(
                f"No commit in the local history names pull request {number}.",
                DEEPEN if is_shallow(self.git) else hint,
                cause="not_found",
            )
        return ranges[0]

    def oldest_unexplained(self, since: int) -> int | None:
        """The time of the first commit from `since` on that is of no pull request that is named."""
        times = [
            commit.time
            for id, commit in self.commits.items()
            if commit.parents
            and commit.time >= since
            and id not in self._mentions
            and self._brought_by.get(id) not in self._mentions
        ]
        return min(times, default=None)

    @cached_property
    def _mentions(self) -> dict[str, Mention]:
        return {id: commit.mention for id, commit in self.commits.items() if commit.mention}

    def _is_certain(self, id: str) -> bool:
        commit = self.commits[id]
        return self._mentions[id].certain or commit.by_forge or len(commit.parents) > 1

    def _likeliest(self, ids: list[str]) -> list[str]:
        """Narrows the commits that name one pull request to those that may have landed it."""
        found = self._mentions
        own = self.repository.lower()
        ids = [id for id in ids if not found[id].reverts] or ids
        ids = [id for id in ids if found[id].repository.lower() in ("", own)] or ids
        ids = [id for id in ids if not set(self._merges_around(id)) & set(ids)]
        ids = [id for id in ids if not self._part_of(id)] or ids
        # A copy on a branch that was never merged back is a backport.
        return [id for id in ids if id in self._on_current_branch] or ids

    def _range(self, number: int, id: str) -> CommitRange:
        found = self._mentions[id]
        commit = self.commits[id]
        landed = CommitRange(number, found.title, commit.first_parent, id, commit.time)
        if found.reverts:
            return landed.left_out("revert")
        if found.batch:
            return landed.left_out("batch")
        if found.syncs(self._owner):
            return landed.left_out("branch_sync")
        if id in self._carriers:
            return landed.left_out("rollup")
        if outer := self._part_of(id):
            return landed.left_out("inside_another", str(outer))
        return landed

    @cached_property
    def _owner(self) -> str:
        return self.repository.partition("/")[0]

    def _part_of(self, id: str) -> int | None:
        """The pull request that holds this commit, if its own number may be typed by hand."""
        merge = self._brought_by.get(id, "")
        if merge not in self._mentions or self._is_certain(id):
            return None
        outer = self._mentions[merge]
        carries = merge in self._carriers or LONG_LIVED_BRANCH.fullmatch(outer.branch)
        if carries or outer.syncs(self._owner):
            return None
        return outer.number

    @cached_property
    def _carriers(self) -> set[str]:
        """The merges that bring in the landing of another pull request."""
        carriers: set[str] = set()
        bringers = set(self._brought_by.values())
        for id, found in self._mentions.items():
            if not self._brought_by.get(id):  # it is on a branch's own line
                continue
            # One that brings in nothing is how a fork, with numbers of its own, catches up.
            lands = id in bringers or len(self.commits[id].parents) == 1
            if lands and self._is_certain(id):
                for merge in self._merges_around(id):
                    if merge in carriers:
                        break
                    if merge not in self._mentions or self._mentions[merge].number != found.number:
                        carriers.add(merge)
        return carriers

    def _merges_around(self, id: str) -> Iterator[str]:
        while id := self._brought_by.get(id, ""):
            yield id

    @cached_property
    def _brought_by(self) -> dict[str, str]:
        return self._walk(self.tips)

    @cached_property
    def _on_current_branch(self) -> set[str]:
        return set(self._walk(self.tips[:1]))

    def _walk(self, tips: Iterable[str]) -> dict[str, str]:
        """Maps each commit to the merge that brought it in, or to "" on a branch's own line."""
        merges: dict[str, str] = {}
        pending = [(tip, "") for tip in reversed(list(tips))]
        while pending:
            id, merge = pending.pop()
            # A line is followed to its end, and then its merges are opened oldest first.
            while id not in merges and (commit := self.commits.get(id)):
                merges[id] = merge
                for parent in commit.parents[1:]:
                    pending.append((parent, id))
                id = commit.first_parent
        return merges
