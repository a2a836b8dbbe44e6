"""`berbench setup`: from a bare clone to valid challenges. It is free, and it resumes."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path

from berbench import __version__
from berbench.api import challenges, repository
from berbench.api.arguments import require_positive
from berbench.api.bench import Bench, as_names
from berbench.challenges.causes import FIXES, LEFT_OUT
from berbench.challenges.environments import folder
from berbench.challenges.environments.search import Search, commit_of, name_added_dependencies
from berbench.challenges.environments.tries import Tries, Try
from berbench.challenges.origin import prompt_origin
from berbench.config.challenge import Challenge, challenge_id, load_challenges
from berbench.config.exclusion import is_excluded
from berbench.config.files import read_text, write_atomically
from berbench.config.project import Project
from berbench.engine.engine import Engine
from berbench.engine.events import OnEvent, Progress
from berbench.errors import BerbenchError, Interrupted, UserError
from berbench.grading.causes import CAUSES
from berbench.jobs.refusals import Refusal, recall, refusal_of, remember
from berbench.jobs.sandboxes import SandboxFactory, provider_of
from berbench.jobs.validate import Validation, name_cause
from berbench.paths import cache_dir
from berbench.plan.exam import Exam, exam_of
from berbench.records.base import digest
from berbench.records.recipe import Environment
from berbench.sandbox.protocol import Sink
from berbench.sandbox.source import Source
from berbench.stats.planning import detectable_gap
from berbench.store import Store, engine_items
from berbench.store.address import open_cache
from berbench.text import plural

__all__ = ["Funnel", "Refusal", "explain", "run"]

log = logging.getLogger(__name__)

DEFAULT_WANT = 100

_MOST_WITHOUT_AN_IMAGE = 10  # challenges, before it gives up on a run that has no valid one
# What may have been the machine's or the network's doing, and so is tried again by the next run.
_PASSING_CAUSES = ("sandbox_failed", "missing_image", "missing_commit", "missing_submodule")
_NETWORK_TROUBLE = re.compile(
    r"(?i)dns error|name resolution|could not resolve|timed? ?out|connection re|no space left"
    r"|ECONN|EAI_AGAIN|error sending request|\b(?:401|403|429|50[234]) [A-Z]"
)


@dataclass
class Funnel:
    """What became of the pull requests that `run` looked at."""

    valid: list[str] = field(default_factory=list)
    """The challenges' ids, with those that were valid before."""
    refused: dict[str, Refusal] = field(default_factory=dict)
    """The candidates that are not valid, by id."""
    left_out: dict[str, str] = field(default_factory=dict)
    """The pull requests that are no candidates, each with the code of its cause."""
    environments: int = 0
    """How many Dockerfiles the valid challenges have."""
    flawed_prompts: list[str] = field(default_factory=list)
    """The new valid challenges in which `lint` finds an error that it cannot mend."""

    @property
    def candidates(self) -> int:
        return len(self.valid) + len(self.refused)

    @property
    def pull_requests(self) -> int:
        return self.candidates + len(self.left_out)

    @property
    def detectable_gap(self) -> float | None:
        """The smallest gap in pass rate that shows between two configs, with one attempt each."""
        return detectable_gap(len(self.valid), attempts=1, configs=2)

    def as_json(self) -> dict[str, object]:
        """What `setup --json` prints."""
        causes = list(self.left_out.values())
        return {
            "valid": self.valid,
            "refused": [
                {"challenge": id, **refusal.model_dump(include={"cause", "message", "hint", "log"})}
                for id, refusal in self.refused.items()
            ],
            "environments": self.environments,
            "pull_requests": self.pull_requests,
            "candidates": self.candidates,
            "left_out": {cause: causes.count(cause) for cause in dict.fromkeys(causes)},
            "detectable_gap": self.detectable_gap,
        }


def explain(cause: str) -> str:
    """Says what to do about a cause in a funnel or, if nothing can be done, what it means."""
    if known := LEFT_OUT.get(cause):
        return f"{known[0].upper()}{known[1:]}. {FIXES.get(cause, '')}".strip()
    return CAUSES.get(cause, "")


def run(
    bench: Bench,
    pull_requests: Iterable[str] = (),
    *,
    want: int | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    use_api: bool = True,
    concurrency: int | None = None,
    on_event: OnEvent | None = None,
    on_file: Callable[[Path, bool], object] = lambda path, written: None,
    stop: threading.Event | None = None,
) -> Funnel:
    """Makes challenges of these pull requests, or of the newest, until `want` of them are valid.

    Without `want`, it is 100, or all that are named. It writes the settings that are missing, and
    tells `on_file`. A challenge that is valid, or ever was, keeps its files. A refused one is tried
    again if it is named, or if its files or the settings have changed. Setting `stop` ends it as
    Ctrl-C would.
    """
    require_positive(want=want, concurrency=concurrency)
    names = challenges.distinct(as_names(pull_requests))
    if names and (since or until):
        raise UserError("--since and --until choose pull requests, so name none beside them.")
    with ExitStack() as stack:
        pulls = stack.enter_context(challenges.PullRequests(bench, use_api=use_api))
        found: Iterable[challenges.Candidate] = ()
        if not names:
            found = pulls.walk(since=since, until=until)
        repository.init(bench, on_file=on_file, dockerfile=False)
        work = _Work(bench, concurrency, on_event, stop or threading.Event())
        stack.enter_context(closing(work))
        untried = work.take_stock([challenge_id(name) for name in names])
        if since or until:  # these may be from another time
            untried = []
        waiting = _candidates(work, found, first=names or untried)
        work.fill(want or len(names) or DEFAULT_WANT, waiting, pulls)
    return work.funnel


def _candidates(
    work: "_Work", found: Iterable[challenges.Candidate], first: list[str]
) -> Iterator[str]:
    """Yields the pull requests to try, and notes in the funnel those that are left out."""
    funnel = work.funnel
    settled = {*funnel.valid, *funnel.refused, *work.excluded}
    yield from (name for name in first if challenge_id(name) not in settled)
    settled.update(first)
    for candidate in found:
        if candidate.id in settled:
            continue
        if candidate.left_out:
            funnel.left_out[candidate.id] = candidate.cause or "cannot_create"
        else:
            yield candidate.id


class _Work:
    """One invocation. Only `_try` and what it calls run on other threads."""

    def __init__(
        self,
        bench: Bench,
        concurrency: int | None,
        on_event: OnEvent | None,
        stop: threading.Event,
    ) -> None:
        self.funnel = Funnel()
        self.excluded: set[str] = set()
        self._bench = bench
        self._project = project = bench.project
        self._stop = stop
        self._progress = Progress(on_event)
        self._store = Store(project.results)
        self._provider = provider_of(project)
        self._existing = {each.id: each for each in load_challenges(project)}
        self._tries = Tries(project, self._build, self._validate)
        self._search = Search(self._tries, self._existing.values())
        self._had = {path.parent for path in (project.root / folder.FOLDER).glob("*/Dockerfile")}
        cache = open_cache(project, self._store)
        self._engine = Engine(
            project, self._store, cache, concurrency=1, validations_at_a_time=concurrency, stop=stop
        )

    def close(self) -> None:
        """Removes the environments that it wrote and that no challenge has kept."""
        self._engine.close()
        self._progress.flush()
        now = {each.id: each.file.environment.dockerfile for each in load_challenges(self._project)}
        root = self._project.root
        new = {path for path in self._tries.written if (root / path).parent not in self._had}
        folder.remove(root, new - set(now.values()))
        if self._project.settings.sandbox == "docker":
            self.funnel.environments = len({now[id] for id in self.funnel.valid if id in now})

    def take_stock(self, named: list[str]) -> list[str]:
        """Enters what is settled already in the funnel, and lists the other challenges."""
        untried = []
        for id, challenge in reversed(self._existing.items()):
            if named and id not in named:
                continue
            if is_excluded(challenge):
                self.excluded.add(id)
            elif challenge.file.opted_in:
                self.funnel.valid.append(id)
            elif not named and (refusal := self._settled_refusal(challenge)):
                self.funnel.refused[id] = refusal
            else:
                untried.append(id)
        return untried

    def fill(self, want: int, waiting: Iterator[str], pulls: challenges.PullRequests) -> None:
        """Keeps as many candidates in work as there are threads, or valid ones still wanted."""
        funnel = self.funnel
        if len(funnel.valid) >= want:
            return
        self._engine.check([])
        missing = want - len(funnel.valid)
        self._progress.begin(f"Looking for {plural(missing, 'valid challenge')}", [""] * missing)
        threads = self._engine.validations_at_a_time
        running: dict[Future[Validation | BerbenchError], tuple[str, float]] = {}
        with ThreadPoolExecutor(threads) as pool:
            try:
                while True:
                    has_room = len(running) < min(threads, want - len(funnel.valid))
                    name = next(waiting, None) if has_room and not self._gives_up() else None
                    if name and (challenge := self._challenge(name, pulls)):
                        running[pool.submit(self._try, challenge)] = challenge.id, time.monotonic()
                    elif not name and not running:
                        return
                    elif not name:
                        for future in wait(running, return_when=FIRST_COMPLETED).done:
                            id, started = running.pop(future)
                            self._note(id, future.result(), time.monotonic() - started)
            except BaseException:
                self._stop.set()  # or leaving the pool would wait for each ladder's end
                raise

    def _gives_up(self) -> bool:
        causes = [refusal.cause for refusal in self.funnel.refused.values()]
        no_images = (
            not self.funnel.valid and causes.count("missing_image") >= _MOST_WITHOUT_AN_IMAGE
        )
        return self._stop.is_set() or no_images

    def _challenge(self, name: str, pulls: challenges.PullRequests) -> Challenge | None:
        id = challenge_id(name)
        try:
            return self._existing.get(id) or pulls.create(name)
        except BerbenchError as error:
            self._note(id, error, seconds=0)
            return None

    def _note(self, id: str, found: Validation | BerbenchError, seconds: float) -> None:
        if isinstance(found, Validation) and found.proof:
            self.funnel.valid.append(id)
            self._progress.finish(id, "valid", f"{id}: valid", group="", seconds=seconds)
        elif not self._stop.is_set():  # Ctrl-C also reaches the programs that it had started
            self.funnel.refused[id] = refusal_of(found)
            self._progress.send("finished", f"{id}: refused ({found.cause})", id, "not valid")

    def _try(self, challenge: Challenge) -> Validation | BerbenchError:
        try:
            with ExitStack() as activity:

                def say(words: str) -> None:
                    activity.close()
                    activity.enter_context(self._progress.activity(f"{challenge.id}: {words}"))
                    log.debug("%s: trying %s", challenge.id, words)

                say("as it is")
                found = self._outcome(challenge, say).found
            return self._recorded(challenge.id, found)
        except BerbenchError as error:
            name_cause(error)
            return error
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # A manifest may hold anything, and one odd commit must not end the work on the rest.
            log.debug("%s met a bug:", challenge.id, exc_info=error)
            message = f"Its environment could not be derived: {error!r}. --debug shows where."
            return BerbenchError(message, CAUSES["no_toolchain"], cause="no_toolchain")

    def _outcome(self, challenge: Challenge, say: Callable[[str], None]) -> Try:
        if self._was_ever_valid(challenge):  # results may have been paid for, under its keys
            return self._tries.as_it_is(challenge)
        findings = challenges.lint(self._bench, challenge, fix=prompt_origin(challenge) != "edited")
        if any(finding.level == "error" and not finding.in_context for finding in findings):
            self.funnel.flawed_prompts.append(challenge.id)
        [challenge] = load_challenges(self._project, [challenge.id])
        is_the_users = challenge.file.environment.dockerfile and not folder.is_as_derived(challenge)
        if is_the_users or self._project.settings.sandbox != "docker":
            return self._tries.as_it_is(challenge)
        with commit_of(self._project, challenge) as commit:
            tried = self._search.find(challenge, commit, say)
            if tried.valid:
                name_added_dependencies(challenge, commit)
        return tried

    def _was_ever_valid(self, challenge: Challenge) -> bool:
        if challenge.file.validated or challenge.file.validation:
            return True
        with suppress(UserError):  # it has no Dockerfile yet
            return bool(self._store.proofs(exam_of(self._project, challenge).grader.key))
        return False

    def _recorded(self, id: str, found: Validation | BerbenchError) -> Validation | BerbenchError:
        """Opts a valid challenge in to runs, or notes that nothing is left to try for it."""
        [challenge] = load_challenges(self._project, [id])
        if isinstance(found, Validation) and found.proof:
            grader = exam_of(self._project, challenge).grader.key
            challenge.record_validation(True, True, grader)
            for warning in found.warnings:
                level = logging.WARNING if "second copy" in warning else logging.DEBUG
                log.log(level, "%s: %s", id, warning)
            return found
        with suppress(UserError, OSError):
            grader = exam_of(self._project, challenge).grader.key
            remember(self._store, grader, found)
            if not _may_pass(found) and not self._stop.is_set():
                write_atomically(_mark_of_the_end(self._project, grader), "")
        return found

    def _settled_refusal(self, challenge: Challenge) -> Refusal | None:
        with suppress(UserError):
            grader = exam_of(self._project, challenge).grader.key
            if _mark_of_the_end(self._project, grader).exists():
                return recall(self._store, grader)
        return None

    def _build(self, environment: Environment, build_log: Sink) -> None:
        """Builds apart from validation, which would keep too little of the log for the ladder."""

        def both(data: bytes) -> None:
            build_log(data)
            self._progress.send("build", data.decode(errors="replace").rstrip())

        source_of = partial(Source.of, self._project.git)
        own_hosts = self._project.own_hosts
        sandboxes = SandboxFactory(self._provider, source_of, own_hosts, self._stop, both)
        image = sandboxes.image(environment)
        if image.built:
            purpose = engine_items.image_purpose(environment)
            item = engine_items.EngineItem(kind="image", name=image.digest, purpose=purpose)
            engine_items.note(self._store, item)

    def _validate(self, exam: Exam) -> Validation | BerbenchError:
        self._engine.validate(exam)
        if self._stop.is_set():
            raise Interrupted
        return self._engine.validations[exam.id]


def _may_pass(found: Validation | BerbenchError) -> bool:
    """Whether a failure may have been the machine's or the network's, and so is not final."""
    if found.cause == "build_failed":
        return bool(_NETWORK_TROUBLE.search(str(found)))
    return found.cause in _PASSING_CAUSES


def _mark_of_the_end(project: Project, grader: str) -> Path:
    """Gives the file that says: with these settings, this release has nothing more to try."""
    own = project.root / project.settings.dockerfile
    inputs = [__version__, grader, project.settings.environment.model_dump_json()]
    if own.is_file():
        inputs.append(read_text(own))
    return cache_dir() / "setup" / digest("\n".join(inputs))
