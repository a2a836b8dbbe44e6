"""Which challenges can be exported, and what every format needs of one."""

import json
import logging
import re
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from berbench.config.challenge import Challenge
from berbench.config.project import Project
from berbench.errors import BerbenchError, Interrupted, UserError
from berbench.git import Remote
from berbench.jobs.grade import expected_by, shortened_ids, stored_id
from berbench.jobs.sandboxes import SandboxFactory, provider_of
from berbench.jobs.validate import find_long_names, recorded_long_names
from berbench.plan.exam import Exam, exam_of
from berbench.records.base import digest
from berbench.records.grade import Proof
from berbench.sandbox.dockerfile import with_mirrors
from berbench.sandbox.source import Source
from berbench.store import Store, engine_items
from berbench.store.address import open_cache
from berbench.store.store import counting_proof
from berbench.text import plural

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    """A challenge that has a proof, with all that an export needs of it."""

    name: str  # owner__repo-ID, fit for a folder and a container
    repository: str  # owner/repo
    challenge: Challenge
    exam: Exam
    proof: Proof
    long_ids: Mapping[str, str]  # the proof's shortened ids, by the tests' whole names
    dockerfile: str
    source: Source

    @property
    def exam_json(self) -> str:
        """All that the exported grader knows of the answer, as one line of JSON."""
        exam = self.exam
        grader = exam.grader.model_dump(mode="json", exclude={"environment"})
        grader["timeout_seconds"] = self.proof.limit_seconds or exam.grader.timeout_seconds
        return json.dumps(
            {
                "id": exam.id,
                "grader": grader,
                "proof": self.proof.model_dump(mode="json"),
                "expected": asdict(expected_by(self.proof)),
                "long_ids": self.long_ids,
                "tests_patch": exam.tests_patch.decode("latin-1"),  # which holds any bytes
                "reference_patch": exam.reference_patch.decode("latin-1"),
            }
        )


@contextmanager
def leaving_out(what: str, left_out: list[BerbenchError]) -> Iterator[None]:
    """Notes why `what` cannot be written, in place of raising, so that the export goes on."""
    try:
        yield
    except UserError as error:
        left_out.append(UserError(f"Left out {what}: {error.message}", error.hint))


def tasks_of(
    project: Project,
    store: Store,
    challenges: Sequence[Challenge],
    dockerfile: str | None,
    left_out: list[BerbenchError],
) -> list[Task]:
    """Makes a task of each challenge that can be exported, and adds the others to `left_out`.

    `dockerfile`, if given, takes the place of each challenge's own.
    """
    exams = {each.id: exam_of(project, each) for each in challenges if each.file.opted_in}
    keys = [exam.grader.key for exam in exams.values()]
    lacking = [f"validations/{key}" for key in keys if not store.proofs(key)]
    if lacking:
        open_cache(project, store).load().pull(lacking)
    tasks = []
    repository = _repository(project)
    if secrets := project.settings.environment.secrets:
        log.warning(
            "The export carries no build secret (%s). If its images need one, mount it in a copy "
            "of the Dockerfile, name that with --dockerfile, and build with --secret.",
            ", ".join(secrets),
        )
    for challenge in challenges:
        with leaving_out(f"challenge {challenge.id}", left_out):
            hint = f"It is free: berbench challenge validate {challenge.id}"
            if not (exam := exams.get(challenge.id)):
                raise UserError("it is not validated.", hint)
            if not (proofs := store.proofs(exam.grader.key)):
                raise UserError("there is no proof for its files as they are now.", hint)
            if exam.grader.suite:
                log.warning("Challenge %s is exported without its wider suite.", exam.id)
            text = exam.environment.dockerfile if dockerfile is None else dockerfile
            task = Task(
                name=f"{repository.replace('/', '__')}-{slug(challenge.id)}",
                repository=repository,
                challenge=challenge,
                exam=exam,
                proof=counting_proof(proofs),
                long_ids=_long_ids(project, store, exam, proofs=proofs),
                dockerfile=with_mirrors(text, project.settings.environment.images),
                source=Source.of(
                    project.git, challenge.base_commit, exam.environment.skip_submodules
                ),
            )
            tasks.append(task)
    return tasks


def _long_ids(
    project: Project, store: Store, exam: Exam, proofs: Sequence[Proof]
) -> dict[str, str]:
    """Finds the whole name behind each shortened id that the earliest proof expects.

    Such an id ends in a hash that an exported grader cannot compute, and its beginning alone may
    fit another test. So a name counts only if it hashes to the id.
    """
    wanted = shortened_ids(proofs[0])
    found: dict[str, str] = {}

    def take(names: Iterable[str]) -> None:
        found.update((name, id) for name in sorted(names) if (id := stored_id(name)) in wanted)

    for proof in proofs:
        take(recorded_long_names(store.paths.proof(proof.grader, proof.id)))
    if len(found) == len(wanted):
        return found
    problem = f"its proof has only shortened names for {plural(len(wanted) - len(found), 'test')}"
    hint = f"Where its sandbox works, this records them: berbench challenge validate {exam.id}"
    log.info("%s: running the reference once, for the whole names of long tests", exam.id)
    try:
        take(_long_names_from_a_run(project, store, exam))
    except Interrupted:
        raise
    except BerbenchError as error:
        raise UserError(f"{problem}, and its tests cannot run: {error.message}", hint) from None
    if len(found) < len(wanted):
        raise UserError(f"{problem}, and a run of the reference did not give them all.", hint)
    return found


def _long_names_from_a_run(project: Project, store: Store, exam: Exam) -> Iterable[str]:
    source_of = partial(Source.of, project.git)
    with (
        SandboxFactory(
            provider_of(project), source_of, project.own_hosts, stop=threading.Event()
        ) as sandboxes,
        tempfile.TemporaryDirectory(prefix="berbench-export-") as folder,
    ):
        image = sandboxes.image(exam.environment)
        if image.built:  # or `cache gc` would never remove it
            purpose = engine_items.image_purpose(exam.environment)
            item = engine_items.EngineItem(kind="image", name=image.digest, purpose=purpose)
            engine_items.note(store, item)
        return find_long_names(sandboxes, exam, Path(folder, "tests.log"))


def slug(text: str) -> str:
    """Makes `text` fit for any file system and for Docker. Different texts stay different."""
    plain = _plain(text.lower())
    return plain if plain == text else f"{plain or 'x'}-{digest(text)[:6]}"


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+|\.\.+", "-", text)[:60].strip("._-")


def _repository(project: Project) -> str:
    named = project.settings.source
    remote = Remote.parse(project.remote_url)
    owner, _, name = (remote.path if remote else project.root.name).rpartition("/")
    return f"{_plain(named.owner or owner) or 'local'}/{_plain(named.repo or name) or 'repo'}"
