"""Tries one environment after another for a challenge, until it has a proof or none is left."""

import logging
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from berbench.challenges import services
from berbench.challenges.environments import folder, ladder, languages
from berbench.challenges.environments.commit import Choices, FixCommit
from berbench.challenges.environments.tries import Entry, Tries, Try
from berbench.challenges.lint import opened
from berbench.challenges.origin import prompt_origin, replace_prompt
from berbench.challenges.runners import is_collected
from berbench.challenges.tree import Tree
from berbench.challenges.wording import NOTE_HEADING
from berbench.config.challenge import Challenge
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.jobs.validate import name_cause

log = logging.getLogger(__name__)

MAX_TRIES = 8  # of derived environments, for one challenge

_NEIGHBOURHOOD = timedelta(days=365)
_MOST_OWN_FAILURES = 5  # in a row, after which the project's own Dockerfile is passed over
_NAMES_A_PYTHON = re.compile(r"(?m)^[+-](?![+-]{2}).*(?:version_info|(?i:\bpy(?:thon)?[ _]?3)).*")


@contextmanager
def commit_of(project: Project, challenge: Challenge) -> Iterator[FixCommit]:
    """Reads a challenge as a pull request. If its last commit is absent, its patch stands in."""
    git = project.git
    file = challenge.file
    with opened(project, challenge) as change:
        fix = git.commit_id(file.fix_commit) if file.fix_commit else None
        seconds = git.text("show", "-s", "--format=%ct", fix or challenge.base_commit, "--")
        patches = (challenge.reference_patch + challenge.tests_patch).decode(errors="replace")
        tests = change.base.paths_changed_in(change.tested)
        yield FixCommit(
            Tree(git, challenge.base_commit),
            Tree(git, fix) if fix else change.solved,
            time=datetime.fromtimestamp(int(seconds), UTC),
            tests=tuple(path for path in tests if is_collected(path) and path in change.tested),
            sources=tuple(change.base.paths_changed_in(change.solved)),
            commands="\n".join(file.verify.commands),
            title=file.harvest.title,
            mentions="\n".join(_NAMES_A_PYTHON.findall(patches)),
        )


class Search:
    """Finds environments for challenges, from any thread, and learns from each for the next."""

    def __init__(self, tries: Tries, known: Iterable[Challenge]) -> None:
        self._tries = tries
        self._project = tries.project
        self._proven: list[Choices] = []
        self._resolved: list[Choices] = []
        for challenge in known:
            if choices := folder.choices_of(challenge):
                kept = self._proven if challenge.file.opted_in else self._resolved
                kept.append(choices)
        self._own_failures = 0
        self._is_undated = False  # whether the index turned out to give no upload times
        # By toolchains, so that commits which start together resolve once.
        self._choosing: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def find(self, challenge: Challenge, commit: FixCommit, say: Callable[[str], None]) -> Try:
        """Leaves the challenge naming the environment that came furthest, and gives its outcome."""
        given = self._given(challenge, commit)
        own = self._with_own_dockerfile(challenge, given, say)
        if own and (own.valid or own.found.cause in ladder.FINAL):
            return own
        start = languages.first_choices(commit)
        if not start.versions:
            error = UserError("No toolchain is known for its tests.", cause="no_toolchain")
            name_cause(error)
            return own or Try(error)
        # From here on the challenge names a Dockerfile, wherever this is interrupted.
        challenge = challenge.record_environment(self._tries.name(commit, start, given))
        best = self._climb(challenge, commit, self._informed(start), given=given, say=say)
        if own and own.progress > best.progress:
            best = own
        if best.valid and best.choices:
            self._proven.append(best.choices)
        challenge.record_environment(best.entry)
        return best

    def _given(self, challenge: Challenge, commit: FixCommit) -> Entry:
        """Gives the challenge's `environment` with CI's servers, and less what was derived."""
        own = challenge.file.environment
        if previous := folder.choices_of(challenge):
            derived = languages.setup_commands(commit, previous)
            own = own.model_copy(update={"setup": tuple(c for c in own.setup if c not in derived)})
        if not own.services and not self._project.settings.environment.services:
            found = services.detect(commit.fix) or services.detect(commit.base)
            own = own.model_copy(update={"services": tuple(found)})
        return own.model_dump(mode="json", exclude_defaults=True, exclude={"dockerfile"})

    def _with_own_dockerfile(
        self, challenge: Challenge, given: Entry, say: Callable[[str], None]
    ) -> Try | None:
        name = self._project.settings.dockerfile
        if not (self._project.root / name).is_file() or self._own_failures >= _MOST_OWN_FAILURES:
            return None
        say(name)
        if given or challenge.file.environment.dockerfile:
            challenge = challenge.record_environment(given)
        tried = self._tries.as_it_is(challenge)
        if tried.valid:
            self._own_failures = 0
        elif tried.found.cause != "base_passes":
            self._own_failures += 1
        return replace(tried, entry=given)

    def _informed(self, start: Choices) -> Choices:
        """Adds what the nearest valid challenge of the same languages turned out to need."""
        alike = [each for each in self._proven if each.versions.keys() == start.versions.keys()]
        if nearest := min(alike, key=lambda each: _distance(each, start), default=None):
            learnt = ("added", "all_extras", "system", "variables", "build_first")
            start = replace(start, **{name: getattr(nearest, name) for name in learnt})
        return replace(start, date=None) if self._is_undated else start

    def _neighbour(self, commit: FixCommit, start: Choices) -> Choices | None:
        """Finds the nearest commit's choices that meet this one's needs, a valid one's if any."""
        for known in (self._proven, self._resolved):
            for each in sorted(known, key=lambda each: _distance(each, start)):
                if _distance(each, start) <= _NEIGHBOURHOOD and _suits(commit, start, each):
                    return each
        return None

    def _climb(
        self,
        challenge: Challenge,
        commit: FixCommit,
        start: Choices,
        given: Entry,
        say: Callable[[str], None],
    ) -> Try:
        tries = self._tries
        made: dict[str, Try] = {}  # by the entry, since other choices may give the same one

        def attempt(words: str, choices: Choices, may_borrow: bool = False) -> Try:
            say(words)
            while True:
                choices = tries.available(commit, choices)
                ready = self._ready(challenge, commit, choices, may_borrow)
                tried = ready if isinstance(ready, Try) else validated(ready)
                if tried.found.cause != "missing_image":
                    break
                if tries.available(commit, choices) == choices:
                    break
            assert tried.choices
            entry = tries.name(commit, tried.choices, given)
            return replace(tried, entry=entry)

        def validated(choices: Choices) -> Try:
            entry = tries.name(commit, choices, given)
            if repr(entry) not in made:
                made[repr(entry)] = tries.as_it_is(challenge.record_environment(entry))
            return replace(made[repr(entry)], choices=choices)

        last = attempt(", ".join(map(" ".join, start.versions.items())), start, may_borrow=True)
        first = last
        if not last.valid and last.found.cause not in ladder.FINAL:
            assert last.choices
            if not self._is_as_its_own(challenge, commit, last.choices, start):
                last = attempt("its own dependencies", start)
        best = last
        others = _alternatives(commit, best)
        for _ in range(MAX_TRIES - 1):
            if last.valid or best.found.cause in (*ladder.FINAL, "missing_image"):
                break
            assert last.choices
            self._note_undated(last)
            mended = ladder.mend(commit, last.choices, last.found.cause, last.log)
            rung = mended or next(others, None)
            if not rung:
                break
            goes_on_from_best = bool(mended) and last is best
            last = attempt(*rung)
            is_level = goes_on_from_best and last.progress == best.progress
            if last.progress > best.progress or is_level:
                best = last
                others = _alternatives(commit, best)
        return max(best, first, key=lambda tried: tried.progress)

    def _ready(
        self, challenge: Challenge, commit: FixCommit, choices: Choices, may_borrow: bool
    ) -> Choices | Try:
        """Gives a neighbour's choices if they may do, and else resolves these."""
        if not may_borrow:
            return self._tries.resolved(challenge, commit, choices)
        with self._choosing[repr(choices.versions)]:
            if neighbour := self._neighbour(commit, choices):
                return neighbour
            found = self._tries.resolved(challenge, commit, choices)
            if isinstance(found, Choices):
                self._resolved.append(found)
            return found

    def _is_as_its_own(
        self, challenge: Challenge, commit: FixCommit, tried: Choices, start: Choices
    ) -> bool:
        """Whether the choices that were tried are `start`, or give all the same versions."""
        own = self._tries.available(commit, start)
        if replace(tried, pins={}) == own:
            return True
        if tried.pins.keys() != own.versions.keys():  # the date decides what is not pinned
            return False
        return self._tries.resolved(challenge, commit, own) == replace(tried, date=own.date)

    def _note_undated(self, tried: Try) -> None:
        if not self._is_undated and ladder.NO_UPLOAD_TIMES.search(tried.log):
            self._is_undated = True
            log.warning(
                "The package index gives no upload times, so commits without a lock get today's "
                "dependencies. Fewer of the old ones will be valid."
            )


def _alternatives(commit: FixCommit, tried: Try) -> Iterator[ladder.Rung]:
    assert tried.choices
    rungs = ladder.alternatives(commit, tried.choices, tried.found.cause, tried.log)
    seen = [tried.choices]
    for words, choices in rungs:
        if choices not in seen:
            seen.append(choices)
            yield words, choices


def _suits(commit: FixCommit, start: Choices, other: Choices) -> bool:
    """Whether another commit started from the same toolchains, and ended with what will do here."""
    if other.first_versions != start.first_versions:
        return False
    for name, module in languages.used(other).items():
        allowed = (start.versions.get(name), *module.versions(commit))
        if other.versions[name] not in allowed or not module.fits(commit, other):
            return False
    return True


def _distance(one: Choices, other: Choices) -> timedelta:
    today = datetime.now(UTC)
    return abs((one.date or today) - (other.date or today))


def name_added_dependencies(challenge: Challenge, commit: FixCommit) -> None:
    """Tells the agent of the packages that the pull request adds, which it could not guess."""
    prompt = challenge.prompt
    modules = [languages.MODULES[name] for name in languages.needed(commit)]
    names = [name for module in modules for name in module.added(commit)]
    if unnamed := [name for name in names if f"`{name}`" not in prompt]:
        parts = [prompt.rstrip()]
        if NOTE_HEADING not in prompt:
            parts.append(NOTE_HEADING)
        parts.append("These packages are available offline. Add them as dependencies:")
        parts.append("\n".join(f"- `{name}`" for name in unnamed))
        replace_prompt(challenge, "\n\n".join(parts) + "\n", prompt_origin(challenge))
