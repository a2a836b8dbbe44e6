"""Why a challenge's last validation failed, kept so that it can be told from an untried one.

A refusal is no result: it may be this machine's doing, so no cache gets it and no run obeys it.
"""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from berbench.errors import BerbenchError
from berbench.grading.causes import CAUSES
from berbench.jobs.validate import Validation
from berbench.records.base import Record, now
from berbench.store import Store, disk

_FOLDER = "refusals"


class Refusal(Record):
    at: datetime
    cause: str
    message: str
    hint: str = ""
    log: str | None = None


def remember(store: Store, grader: str, found: Validation | BerbenchError) -> None:
    """Notes a refusal under the grader's key, or forgets the last one once there is a proof."""
    with suppress(OSError):  # a note is not worth a validation's outcome
        if isinstance(found, Validation) and found.proof:
            _path(store, grader).unlink(missing_ok=True)
        elif found.cause not in ("", "sandbox_failed"):  # which say nothing of the challenge
            store.create()
            disk.replace_file(_path(store, grader), refusal_of(found).model_dump_json().encode())


def has_refusals(store: Store) -> bool:
    return (store.paths.root / _FOLDER).is_dir()


def recall(store: Store, grader: str) -> Refusal | None:
    """Gives the last refusal of exactly these patches, commands and environment."""
    try:
        return Refusal.model_validate_json(_path(store, grader).read_bytes())
    except (OSError, ValueError):
        return None


def refusal_of(found: Validation | BerbenchError) -> Refusal:
    hint = found.hint or CAUSES.get(found.cause, "")
    if isinstance(found, BerbenchError):
        return Refusal(at=now(), cause=found.cause, message=found.message, hint=hint)
    log = str(found.log) if found.log else None
    return Refusal(at=now(), cause=found.cause, message=found.problem, hint=hint, log=log)


def _path(store: Store, grader: str) -> Path:
    return store.paths.root / _FOLDER / f"{grader}.json"
