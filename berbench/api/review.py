"""Where each challenge stands, and what a person decides about it."""

from collections.abc import Iterable

from berbench.api.bench import Bench
from berbench.api.challenges import load
from berbench.challenges import review, standing
from berbench.challenges.standing import Standing
from berbench.config.exclusion import Exclusion, is_excluded, remove_exclusion

__all__ = ["Exclusion", "Standing", "accept", "count_results", "exclude", "include", "standings"]


def standings(bench: Bench, ids: Iterable[str] = ()) -> list[Standing]:
    """Says whether each challenge, or each of `ids`, is valid, refused, untried or excluded."""
    return standing.standings(bench.project, load(bench, ids))


def exclude(bench: Bench, id: str, reason: str) -> Exclusion:
    """Keeps a challenge out of every plan, run and ranking. No key changes, and nothing is lost."""
    [challenge] = load(bench, [id])
    return review.exclude(bench.project, challenge, reason)


def include(bench: Bench, id: str) -> bool:
    """Takes an exclusion back, and says whether there was one."""
    [challenge] = load(bench, [id])
    was_excluded = is_excluded(challenge)
    remove_exclusion(challenge)
    return was_excluded


def accept(bench: Bench, id: str) -> None:
    """Notes that a challenge was read and found fair as it now is. That ends any exclusion."""
    [challenge] = load(bench, [id])
    review.accept(challenge)


def count_results(bench: Bench, id: str) -> int:
    """Counts a challenge's measured cells, in the store and in the cache."""
    [challenge] = load(bench, [id])
    return review.count_results(bench.project, challenge.id)
