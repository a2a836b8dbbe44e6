"""What a person decides about a challenge: that it is fair as it stands, or that it is excluded."""

from berbench.challenges.wording import as_typed
from berbench.config.challenge import Challenge
from berbench.config.exclusion import (
    Exclusion,
    checked_reason,
    remove_exclusion,
    write_exclusion,
)
from berbench.config.experiment import experiment_paths
from berbench.config.files import read_text, write_atomically
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.plan.cells import load_matrix
from berbench.records.base import digest
from berbench.store import Store
from berbench.store.address import open_cache
from berbench.store.kinds import TAKE

_ACCEPTED = "reviewed.txt"


def accept(challenge: Challenge) -> None:
    """Notes that today's prompt and patches were read and found fair. Any change undoes that."""
    text = f"Accepted in `berbench challenge review`, as {_fingerprint(challenge)}\n"
    write_atomically(challenge.path.parent / _ACCEPTED, text)
    remove_exclusion(challenge)


def is_accepted(challenge: Challenge) -> bool:
    """Whether the prompt and patches are as they were when someone accepted them."""
    path = challenge.path.parent / _ACCEPTED
    try:
        return path.exists() and _fingerprint(challenge) in read_text(path)
    except UserError:
        return False


def _fingerprint(challenge: Challenge) -> str:
    words = " ".join(as_typed(challenge.prompt).split())
    return digest(digest(words) + digest(challenge.tests_patch) + digest(challenge.reference_patch))


def exclude(project: Project, challenge: Challenge, reason: str) -> Exclusion:
    """Writes the exclusion, with the number of results that whoever made it could have seen."""
    reason = checked_reason(reason)
    return write_exclusion(challenge, reason, count_results(project, challenge.id))


def count_results(project: Project, id: str) -> int:
    """Counts its measured cells: in the store, under any earlier prompt too, and in the cache."""
    store = Store(project.results)
    keys = {
        key
        for key in store.keys()  # noqa: SIM118
        if any(take.challenge == id and take.measured for take in store.readable_takes(key))
    }
    cache = open_cache(project, store)
    if cache.shared:
        cache.load()
        keys.update(key for key in _todays_keys(project, id) if cache.absent(TAKE.subject(key)))
    return len(keys)


def _todays_keys(project: Project, id: str) -> set[str]:
    keys: set[str] = set()
    for name in experiment_paths(project):
        try:
            matrix = load_matrix(project, name, [id], include_unvalidated=True)
        except UserError:  # a run of that experiment says why
            continue
        keys.update(cell.key for cell in matrix.cells)
    return keys
