"""What every forge offers. It gives metadata only: trees and diffs come from git."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol, TypeVar

from berbench.errors import BerbenchError

log = logging.getLogger(__name__)

T = TypeVar("T")

_ISSUE = r"(?:https?://[^/\s]+/([\w./-]+?)(?:/-)?/(?:issues|work_items)/|([\w.-]+(?:/[\w.-]+)+)?#)(\d+)\b"
# Templates hold sample references in comments and code.
_NOT_PROSE = re.compile(r"<!--.*?(?:-->|\Z)|(```|~~~).*?(?:\1|\Z)|`[^`\n]*`", re.DOTALL)
GITHUB_KEYWORDS = re.compile(
    rf"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +{_ISSUE}", re.IGNORECASE
)
GITLAB_KEYWORDS = re.compile(
    r"\b(?:(?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implement(?:s|ed|ing)?):? +"
    rf"(?:issues? +)?{_ISSUE}(?:(?: *,? +and +| *, *| +)(?:issues? +)?{_ISSUE})*",
    re.IGNORECASE,
)


class ForgeError(BerbenchError):
    """The API gave no usable answer to one question. Callers fall back to local history."""


class NotFound(ForgeError):
    """The API works, and does not show this one thing."""


class Unusable(ForgeError):
    """The API will answer no other question either."""


@dataclass(frozen=True)
class PullRequest:
    number: int
    title: str
    body: str
    url: str
    merged: bool
    opened: int  # like every time here, in seconds since the epoch
    target: str  # the branch
    landed: str  # the last commit that reached the target; empty when the forge does not say
    heads: tuple[str, ...]  # what a merge commit of it has as its second parent
    earlier: str = ""  # a commit that the target had before the merge; not the base
    branch_point: str = ""  # only where it is the base, as after a fast-forward
    squashed: bool = False  # only where the forge says so
    merged_at: int = 0


@dataclass(frozen=True)
class Issue:
    url: str
    title: str
    body: str
    may_be_edited: bool  # since the pull request was opened


class Forge(Protocol):
    def name(self) -> str:
        """Gives the repository's path as the forge has it today, in one request."""

    def pull_request(self, number: int) -> PullRequest: ...

    def merged_since(self, time: int) -> Iterator[PullRequest]:
        """Lists at least the pull requests that were merged after `time`."""

    def commits(self, pull: PullRequest) -> list[str]:
        """Lists its commits, each as `authorship_of` writes it."""

    def paths(self, pull: PullRequest) -> set[str]:
        """Lists every path that it changes, old names included, or none if the forge cannot."""

    def issues(self, pull: PullRequest, texts: Sequence[str]) -> list[Issue]:
        """Gives its linked issues, or else those that `texts` close, as they read at its start."""


def authorship_of(email: str | None, time: int, message: str) -> str:
    """Writes what a rebase keeps of a commit, by which its copy can be recognised."""
    subject = message.strip().partition("\n")[0].strip()
    return f"<{(email or '').lower()}> {time} {subject}"


def seconds(timestamp: str | None) -> int:
    """Reads an API's timestamp as seconds since the epoch, and none as 0."""
    if not timestamp:
        return 0
    moment = datetime.fromisoformat(timestamp)
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def closed_by(
    texts: Iterable[str], keywords: re.Pattern[str], own_path: str
) -> list[tuple[str, int]]:
    """Finds the issues that `texts` say they close, each as its repository and number."""
    prose = "\n".join(_NOT_PROSE.sub(" ", text) for text in texts)
    phrases = (match[0] for match in keywords.finditer(prose))
    found = (issue for phrase in phrases for issue in re.findall(_ISSUE, phrase))
    issues = ((linked or named or own_path, int(number)) for linked, named, number in found)
    return list(dict.fromkeys(issue for issue in issues if ".." not in issue[0].split("/")))


def read_issues(
    pull: PullRequest, wanted: Iterable[T], read: Callable[[T], Issue | None], fault: str = ""
) -> list[Issue]:
    """Reads those of the issues that can be read, and warns if a fault leaves the prompt none.

    `fault` is why `wanted` may lack some.
    """
    issues: list[Issue] = []
    for each in wanted:
        try:
            issues += filter(None, [read(each)])
        except ForgeError as error:
            fault = error.message
            if isinstance(error, Unusable):
                break
    if fault and not issues:
        log.warning(
            f"{pull.number}: the issues that it closes could not be read ({fault}). "
            "A prompt from its description or commit messages may state the fix. "
            "Read it, or remove the challenge's folder and create it again later."
        )
    return issues
