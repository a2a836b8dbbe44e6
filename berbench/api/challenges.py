"""`berbench challenge`: making, listing and linting challenges. None of it starts an agent."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from berbench.api.arguments import require_choice, require_positive
from berbench.api.bench import Bench, as_names
from berbench.challenges.causes import LEFT_OUT
from berbench.challenges.create import folder_of, from_commits, from_pull_request
from berbench.challenges.harvester import Harvester
from berbench.challenges.judging import Candidate
from berbench.challenges.scan import scan
from berbench.config.challenge import Challenge, challenge_id, challenge_paths, load_challenges
from berbench.config.challenge_file import ChallengeFile
from berbench.errors import BerbenchError, UserError

__all__ = [
    "LEFT_OUT",
    "Candidate",
    "Challenge",
    "FileKind",
    "Finding",
    "PullRequests",
    "check_forge",
    "distinct",
    "lint",
    "load",
    "names",
    "path",
]

FileKind = Literal["prompt", "challenge", "tests", "gold"]

# Lint is loaded on its first use: a scan need not wait for it.
if TYPE_CHECKING:
    from berbench.challenges.lint import Finding
else:

    def __getattr__(name: str) -> object:
        if name != "Finding":
            raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
        return import_module("berbench.challenges.lint").Finding


class PullRequests:
    """A repository's merged pull requests, to scan and to make challenges of.

    Use it in a `with` block, which reads the settings and the history once, and shares one
    connection to the forge. With `use_api=False`, it asks no forge and uses local history alone.
    """

    def __init__(self, bench: Bench, *, use_api: bool = True) -> None:
        self._harvester = Harvester(bench.project, use_api)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._harvester.close()

    def scan(
        self,
        *,
        max_gold_files: int = 10,
        since: datetime | None = None,
        until: datetime | None = None,
        limit: int | None = None,
        most: int | None = None,
    ) -> list[Candidate]:
        """Judges the pull requests, newest first. One that is no use says why in `left_out`.

        Its `cause` is a key of `LEFT_OUT`. So is the `doubt` of a candidate that is unlikely to be
        valid, and comes last. A fix of more than `max_gold_files` source files is left out.
        `since` and `until` bound the time of landing, `limit` the commits that are walked, and
        `most` stops the scan at that many candidates.
        """
        require_positive(max_gold_files=max_gold_files, limit=limit, most=most)
        first, last = _period(since, until)
        harvester = self._harvester
        return list(
            scan(harvester, max_gold_files, since=first, until=last, limit=limit, most=most)
        )

    def walk(
        self,
        *,
        max_gold_files: int = 10,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[Candidate]:
        """Yields what `scan` lists, in the same order, and works only as far as it is read.

        Take candidates from it until enough of them are valid.
        """
        require_positive(max_gold_files=max_gold_files)
        first, last = _period(since, until)
        return scan(self._harvester, max_gold_files, since=first, until=last, stepwise=True)

    def has_challenge(self, id: str) -> bool:
        """Whether a challenge of this id exists already, so that `create` would refuse it."""
        return folder_of(self._harvester.project, id) is not None

    def create(self, name: str | int) -> Challenge:
        """Writes the challenge of pull request 123, "#123", "!123" or a URL. It replaces none.

        The error that refuses one has a `cause`, which is a key of `LEFT_OUT`.
        """
        try:
            return from_pull_request(self._harvester, str(name))
        except BerbenchError as error:
            error.cause = error.cause or "cannot_create"
            raise

    def create_from_commits(self, revision: str, id: str = "") -> Challenge:
        """Writes the challenge of one commit, or of "BASE..FIX", from local history."""
        return from_commits(self._harvester, revision, id)


def _period(since: datetime | None, until: datetime | None) -> tuple[int | None, int | None]:
    first = max(0, int(since.timestamp())) if since else None
    last = int(until.timestamp()) if until else None
    if since and until and since.timestamp() > until.timestamp():
        raise UserError(
            f"The period ends on {until:%Y-%m-%d}, before it starts on {since:%Y-%m-%d}.",
            "Swap --since and --until.",
        )
    return first, last


def check_forge(bench: Bench) -> str:
    """Makes one tiny request to the forge's API, and says in a sentence or two what it found.

    Raises `BerbenchError` if that fails. Where no forge is known, it says so and asks nobody.
    """
    from berbench.challenges.forge.connect import check  # httpx is slow to import

    return check(bench.project)


def distinct(pull_requests: Iterable[str]) -> list[str]:
    """Keeps one spelling of each pull request, in their order."""
    spellings = as_names(pull_requests)
    by_id = {challenge_id(name): name for name in spellings}
    # Of two spellings the URL stays, since it can turn out to be another repository's.
    by_id |= {challenge_id(name): name for name in spellings if "://" in name}
    return list(by_id.values())


def names(bench: Bench) -> list[str]:
    """Lists the challenges' ids, without reading their files."""
    return list(challenge_paths(bench.project))


def load(bench: Bench, ids: Iterable[str] = ()) -> list[Challenge]:
    """Reads the challenges that `ids` name, or all of them."""
    return load_challenges(bench.project, as_names(ids))


def path(bench: Bench, id: str, file: FileKind = "prompt") -> Path:
    """Gives the path of one of a challenge's files, to edit it."""
    require_choice("file", file, FileKind)
    project = bench.project
    paths = challenge_paths(project)
    if id not in paths:
        id = challenge_id(id)
    if file == "challenge" and id in paths:
        return paths[id]  # not read first: it may be opened because it is broken
    [challenge] = load_challenges(project, [id])
    if file == "tests":
        return challenge.tests_path
    if file == "gold":
        return challenge.reference_path
    return challenge.prompt_path


def lint(bench: Bench, challenge: Challenge, *, fix: bool = False) -> "list[Finding]":
    """Finds where a challenge's prompt gives the fix away, or withholds what the tests need.

    With `fix`, it rewrites the prompt, and each change is a finding of the level "fixed".
    """
    from berbench.challenges import lint as linting

    # A challenge keeps the files that it has read, and they may have been edited since.
    today = Challenge(challenge.id, ChallengeFile.read(challenge.path), challenge.root)
    return linting.lint(bench.project, today, fix)
