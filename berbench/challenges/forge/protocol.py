"""What every forge offers. It gives metadata only: trees and diffs come from git."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from berbench.errors import BerbenchError


class ForgeError(BerbenchError):
    """The API gave no usable answer. Callers fall back to local history."""


class NotFound(ForgeError):
    """The API works, and does not show this one thing."""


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


class Authorship(NamedTuple):
    """What a rebase keeps of a commit."""

    email: str
    time: int
    subject: str

    @classmethod
    def of(cls, email: str | None, time: int, message: str) -> "Authorship":
        return cls((email or "").lower(), time, message.strip().partition("\n")[0].strip())


@dataclass(frozen=True)
class Issue:
    url: str
    title: str
    body: str
    may_be_edited: bool  # since the pull request was opened


class Forge(Protocol):
    def pull_request(self, number: int) -> PullRequest: ...

    def merged_since(self, time: int) -> Iterator[PullRequest]:
        """At least those that were merged after `time`."""

    def commits(self, pull: PullRequest) -> list[Authorship]: ...

    def paths(self, pull: PullRequest) -> set[str]:
        """All that it changes, old names included. Empty when the forge cannot list them all."""

    def issues(self, pull: PullRequest, texts: Sequence[str]) -> list[Issue]:
        """Those linked to it, or else those that `texts` close; as they read when it was opened."""


def seconds(timestamp: str | None) -> int:
    """0 for none."""
    if not timestamp:
        return 0
    moment = datetime.fromisoformat(timestamp)
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
