"""The true base of a pull request that the forge knows: the target just before it landed."""

import re

from berbench.challenges.background import read_log
from berbench.challenges.forge.protocol import Forge, PullRequest, authorship_of
from berbench.challenges.history import DEEPEN, CommitRange, GitHistory, is_shallow, read_commits
from berbench.challenges.messages import Mention
from berbench.challenges.tree import changes_between
from berbench.errors import UserError
from berbench.git import Git, GitError


def locate(history: GitHistory, forge: Forge, pull: PullRequest) -> CommitRange:
    """Finds the commits between which `pull` landed. It refuses rather than guess."""
    git = history.git
    if not pull.merged:
        raise UserError(
            f"Pull request {pull.number} is not merged.",
            "Choose one from: berbench challenge scan",
            cause="not_merged",
        )
    if not pull.landed:
        if pull.number not in history.claims:
            raise _unknown(pull, "the API gives no merge_commit_sha, and no commit names it")
        return history.find(pull.number)
    fix = _in_target(history, pull) or _rewritten(history, forge, pull)
    [commit] = read_commits(git, "--max-count=1", fix).values()
    parents = commit.parents
    if not parents:
        return CommitRange(pull.number, pull.title, base="", fix=fix)
    found = commit.mention
    named = bool(found and pull.number in (found.number, *found.batch))
    if _is_ancestor(git, pull.branch_point, fix) and pull.branch_point != fix == pull.landed:
        base = pull.branch_point
        confirmed = True
    elif len(parents) > 1:
        if fix in pull.heads or (found and not named and parents[1] not in pull.heads):
            raise _unknown(pull, "it reached its target through a push or another pull request")
        base = parents[0]
        confirmed = named or parents[1] in pull.heads
    elif pull.squashed:
        base = parents[0]
        confirmed = True
    else:
        base = _before_rebase(git, forge.commits(pull), fix, earlier=pull.earlier) or parents[0]
        confirmed = named and base == parents[0]
    if not confirmed:
        listed = forge.paths(pull)
        changed = {change.path for change in changes_between(git, base, fix)}
        if listed and changed - listed:
            raise _unknown(pull, f"{min(changed - listed)} landed with it but is not its own")
        if len(parents) > 1 and not listed:
            raise _unknown(pull, f"{fix[:12]} merges something other than its head")
    landed = CommitRange(pull.number, pull.title, base=base, fix=fix)
    by_title = Mention(pull.number, pull.title)
    if by_title.reverts:
        return landed.left_out("revert")
    if by_title.syncs(""):
        return landed.left_out("branch_sync")
    local = next((each for each in history.ranges_of(pull.number) if each.fix == fix), landed)
    return landed.left_out(local.cause, local.detail)


def _unknown(pull: PullRequest, reason: str) -> UserError:
    return UserError(
        f"The base of pull request {pull.number} cannot be told: {reason}.",
        f"Give it yourself: berbench challenge create --commit BASE..FIX --id {pull.number}",
        cause="cannot_place",
    )


def _is_ancestor(git: Git, older: str, newer: str) -> bool:
    if not re.fullmatch(r"[0-9a-f]{40}", older):
        return False
    try:
        git.run("merge-base", "--is-ancestor", older, newer)
    except GitError:
        return False
    return True


def _in_target(history: GitHistory, pull: PullRequest) -> str:
    """Gives the commit that the forge names, or "" if no local branch has it."""
    if pull.landed in history.commits:
        return pull.landed
    refs = history.git.text("for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes")
    targets = [ref for ref in refs.splitlines() if ref.endswith(f"/{pull.target}")]
    reached = any(_is_ancestor(history.git, pull.landed, tip) for tip in (*targets, *history.tips))
    return pull.landed if reached else ""


def _rewritten(history: GitHistory, forge: Forge, pull: PullRequest) -> str:
    """Finds the copy of the last commit that a merge train made, whose id no forge gives."""
    git = history.git
    if pull.landed in pull.heads and not pull.squashed:
        own = set(forge.commits(pull))
        log = _log(git, "--topo-order", f"--max-age={pull.opened}", *history.tips)
        if copy := next((id for id, _, authorship in log if authorship in own), ""):
            return copy
    if is_shallow(git):
        hint = DEEPEN
    elif git.commit_id(pull.landed):
        hint = f"It was merged into '{pull.target}'. Fetch that branch, or choose another."
    else:
        hint = "Fetch it with: git fetch --all"
    raise UserError(
        f"Pull request {pull.number} landed as {pull.landed[:12]}, "
        "which is not in the local history.",
        hint,
        cause="not_found",
    )


def _before_rebase(git: Git, commits: list[str], fix: str, earlier: str) -> str:
    """Finds the commit that `commits` were rebased onto, which is "" for a squash.

    Counting will not do: a rebase drops merges and empty commits.
    """
    revisions = ["--first-parent", f"-{len(commits)}", fix]
    if earlier != fix and _is_ancestor(git, earlier, fix):
        revisions.append(f"^{earlier}")
    unused = list(commits)
    base = ""
    for _, parents, authorship in _log(git, *revisions):
        if authorship not in unused or len(parents) > 1:
            break
        if not parents:
            raise UserError(f"The history before {fix[:12]} is not here.", DEEPEN, cause="no_base")
        unused.remove(authorship)
        base = parents[0]
    return base


def _log(git: Git, *revisions: str) -> list[tuple[str, list[str], str]]:
    """Lists each commit's id, parents and authorship."""
    commits = []
    for record in read_log(git, "%H %at %P%n%ae%n%B", *revisions):
        head, email, message = record.split("\n", 2)
        id, time, *parents = head.split()
        commits.append((id, parents, authorship_of(email, int(time), message)))
    return commits
