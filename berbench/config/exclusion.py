"""excluded.yaml in a challenge's folder, which keeps it out of every plan, run and ranking.

It is a file of its own, so it is in no key, and the first release passes over it.
"""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import yaml
from pydantic import AfterValidator, Field

from berbench.config.challenge import Challenge
from berbench.config.files import write_atomically
from berbench.config.model import FileModel, Text, fault
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.records.base import now
from berbench.text import printable

_LONGEST_REASON = 500
_NAMES = ("excluded.yaml", "excluded.yml")


def _reason(text: str) -> str:
    reason = " ".join(text.split())
    if not reason:
        raise fault("must not be empty", "Say why the challenge is unfair or of no use.")
    if len(reason) > _LONGEST_REASON:
        raise fault(
            f"is over the limit of {_LONGEST_REASON} characters", "Say it in a sentence or two."
        )
    return reason


def _in_utc(moment: datetime) -> datetime:
    return moment.replace(tzinfo=moment.tzinfo or UTC)


class Exclusion(FileModel):
    reason: Annotated[Text, AfterValidator(_reason)]
    at: Annotated[datetime, AfterValidator(_in_utc)] | None = None
    results: Annotated[int, Field(ge=0)] = 0
    """How many results the challenge had then, as far as that machine could see."""

    @property
    def as_skip_reason(self) -> str:
        return f"excluded: {self.reason}"


def exclusions_in(project: Project) -> dict[str, Exclusion]:
    """Reads all of a project's exclusions, by challenge."""
    found = (path for folder in project.challenge_folders for path in folder.glob("*/excluded.y*"))
    paths = sorted(path for path in found if path.name in _NAMES and path.parent.name[0] != ".")
    return {path.parent.name: Exclusion.read(path) for path in paths}


def is_excluded(challenge: Challenge) -> bool:
    return any(path.exists() for path in _paths(challenge))


def checked_reason(text: str) -> str:
    """Gives a reason as one line, or refuses it."""
    reason = printable(" ".join(text.split()))
    if not reason:
        raise UserError(
            "An exclusion needs a reason, since reports show it.",
            "Say why the challenge is unfair or of no use.",
        )
    if len(reason) > _LONGEST_REASON:
        raise UserError(
            f"The reason has {len(reason):,} characters, over the limit of {_LONGEST_REASON}.",
            "Say it in a sentence or two.",
        )
    return reason


def write_exclusion(challenge: Challenge, reason: str, results: int) -> Exclusion:
    paths = _paths(challenge)
    path = next(filter(Path.exists, paths), paths[0])
    with suppress(UserError):  # there is no earlier one, or this takes a broken one's place
        results = max(results, Exclusion.read(path).results)
    fields = {"reason": reason, "at": now().isoformat(), "results": results}
    text = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=2**20)
    write_atomically(
        path, f"# To take this back: berbench challenge include {challenge.id}\n{text}"
    )
    return Exclusion.read(path)


def remove_exclusion(challenge: Challenge) -> None:
    for path in _paths(challenge):
        path.unlink(missing_ok=True)


def _paths(challenge: Challenge) -> list[Path]:
    return [challenge.path.parent / name for name in _NAMES]
