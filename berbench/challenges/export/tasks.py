"""Which challenges can be exported, and what every format needs of one."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from berbench.config.challenge import Challenge
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.git import Remote
from berbench.plan.exam import Exam, exam_of
from berbench.records.base import digest
from berbench.records.grade import Proof
from berbench.sandbox.source import Source
from berbench.store import Store
from berbench.store.address import open_cache


@dataclass(frozen=True)
class Task:
    name: str  # owner__repo-ID, fit for a folder and a container
    repository: str  # owner/repo
    challenge: Challenge
    exam: Exam
    proof: Proof
    dockerfile: str
    source: Source

    @property
    def sheet(self) -> str:
        """All that the exported grader knows of the answer, as one line of JSON."""
        exam = self.exam
        return json.dumps(
            {
                "id": exam.id,
                "grader": exam.grader.model_dump(mode="json", exclude={"environment"}),
                "proof": self.proof.model_dump(mode="json"),
                "tests_patch": exam.tests_patch.decode("latin-1"),  # which holds any bytes
                "reference_patch": exam.reference_patch.decode("latin-1"),
            }
        )


@dataclass(frozen=True)
class Omission:
    what: str
    why: str
    hint: str = ""


@dataclass
class Omissions:
    """What was asked for and could not be written."""

    found: list[Omission] = field(default_factory=list)

    @contextmanager
    def of(self, what: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self.found.append(Omission(what, error.message, error.hint))


def tasks_of(
    project: Project,
    store: Store,
    challenges: Sequence[Challenge],
    dockerfile: str | None,
    omissions: Omissions,
) -> list[Task]:
    """`dockerfile`, if given, takes the place of each challenge's own."""
    exams = {each.id: exam_of(project, each) for each in challenges if each.file.opted_in}
    keys = [exam.grader.key for exam in exams.values()]
    lacking = [f"validations/{key}" for key in keys if not store.proofs(key)]
    if lacking:
        open_cache(project, store).load().pull(lacking)
    tasks, repository = [], _repository(project)
    for challenge in challenges:
        with omissions.of(f"challenge {challenge.id}"):
            hint = f"It is free: berbench challenge validate {challenge.id}"
            if not (exam := exams.get(challenge.id)):
                raise UserError("it is not validated.", hint)
            if not (proofs := store.proofs(exam.grader.key)):
                raise UserError("there is no proof for its files as they are now.", hint)
            name = f"{repository.replace('/', '__')}-{slug(challenge.id)}"
            source = Source.of(project.git, challenge.base_commit)
            text = exam.environment.dockerfile if dockerfile is None else dockerfile
            tasks.append(Task(name, repository, challenge, exam, proofs[0], text, source))
    return tasks


def slug(text: str) -> str:
    """Fit for any file system and for Docker. Different texts stay different."""
    plain = _plain(text.lower())
    return plain if plain == text else f"{plain or 'x'}-{digest(text)[:6]}"


def _plain(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+|\.\.+", "-", text)[:60].strip("._-")


def _repository(project: Project) -> str:
    named, remote = project.settings.source, Remote.parse(project.remote_url)
    owner, _, name = (remote.path if remote else project.root.name).rpartition("/")
    return f"{_plain(named.owner or owner) or 'local'}/{_plain(named.repo or name) or 'repo'}"
