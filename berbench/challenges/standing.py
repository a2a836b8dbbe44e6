"""Where each challenge stands: valid, refused, untried or excluded, and why."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Literal, NamedTuple

from berbench.challenges.history import day_of
from berbench.challenges.origin import Origin, prompt_origin
from berbench.challenges.review import is_accepted
from berbench.config.challenge import Challenge
from berbench.config.exclusion import exclusions_in
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.git import GitError
from berbench.grading.causes import CAUSES
from berbench.jobs.refusals import Refusal, has_refusals, recall
from berbench.plan.exam import exam_of
from berbench.records.base import now
from berbench.store import Store

State = Literal["valid", "refused", "untried", "excluded"]


class Standing(NamedTuple):
    challenge: Challenge
    date: str | None  # the day on which its fix landed, if the clone has that commit
    prompt: Origin
    reviewed: bool  # whether its prompt and patches are as someone accepted them
    state: State
    cause: str | None = None  # a stable code, for one that is refused or excluded
    message: str | None = None
    hint: str | None = None
    log: str | None = None


def standings(project: Project, challenges: Sequence[Challenge]) -> list[Standing]:
    store = None
    with suppress(UserError):  # the challenges can be listed whatever is wrong with the results
        store = Store(project.results)
    if store and not has_refusals(store):  # which spares reading every patch
        store = None
    exclusions = exclusions_in(project)
    days = _days(project, challenges)
    found = []
    for challenge in challenges:
        standing = Standing(
            challenge,
            date=days.get(challenge.id),
            prompt=prompt_origin(challenge),
            reviewed=is_accepted(challenge),
            state="valid" if challenge.file.opted_in else "untried",
        )
        if exclusion := exclusions.get(challenge.id):
            standing = standing._replace(
                state="excluded",
                cause="excluded",
                message=exclusion.reason,
                hint=f"To take that back: berbench challenge include {challenge.id}",
            )
        elif refusal := _refusal(project, store, challenge):
            standing = standing._replace(state="refused", **refusal.model_dump(exclude={"at"}))
        found.append(standing)
    return found


def _refusal(project: Project, store: Store | None, challenge: Challenge) -> Refusal | None:
    """This machine's refusal of today's files, or else one that the challenge's file tells of."""
    file = challenge.file
    if store:
        with suppress(UserError):  # `validate` says what is wrong with the files
            refusal = recall(store, exam_of(project, challenge).grader.key)
            if refusal and not _validated_after(challenge, refusal.at):
                return refusal
    if file.opted_in or not file.stamp:
        return None
    cause = "base_passes" if file.stamp.fix_passed else "reference_fails"
    message = f"Its last validation failed, as {challenge.path.name} records."
    return Refusal(at=now(), cause=cause, message=message, hint=CAUSES[cause])


def _validated_after(challenge: Challenge, moment: datetime) -> bool:
    """Whether it has been proved since, as on a teammate's machine."""
    stamp = challenge.file.stamp
    try:
        return bool(stamp and stamp.is_valid and datetime.fromisoformat(stamp.at) > moment)
    except (ValueError, TypeError):
        return False


def _days(project: Project, challenges: Sequence[Challenge]) -> dict[str, str]:
    """Dates each challenge by its fix, or else by its base, in one call of git."""
    if not (project.root / ".git").exists():
        return {}
    named = {
        each.id: [
            name for name in (each.file.fix_commit, each.file.source.base_commit) if name.isalnum()
        ]
        for each in challenges
    }
    wanted = "".join(f"{name}\n" for names in named.values() for name in names)
    if not wanted:
        return {}
    options = ("--no-walk=unsorted", "--ignore-missing", "--timestamp", "--stdin")
    try:
        listing = project.git.text(
            "rev-list", *options, stdin=wanted.encode(), env={"GIT_NO_LAZY_FETCH": "1"}
        )
    except GitError:
        return {}
    times = {line.split()[1]: int(line.split()[0]) for line in listing.splitlines()}
    days = {}
    for id, names in named.items():
        for name in reversed(names):
            whole = name if name in times else next((c for c in times if c.startswith(name)), "")
            if whole:
                days[id] = day_of(times[whole])
    return days
