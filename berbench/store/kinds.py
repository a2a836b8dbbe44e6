"""The kinds of result. Declaring one here is enough to store, share, verify and claim it.

A result is a folder that never changes. Its *name* is its path below the store's root, and its
*subject* is the folder of all that belongs to its key, such as `cells/<key>`.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic, TypeVar

from berbench.records.base import Record, digest, new_id, parse
from berbench.records.grade import Grade, Proof
from berbench.records.prompt import WrittenPrompt
from berbench.records.quality import Assessment, Baseline
from berbench.records.recipe import Grader, Recipe
from berbench.records.suite import Suite
from berbench.records.take import Take
from berbench.store import layout

R = TypeVar("R", bound=Record)

Read = Callable[[str], bytes]
"""Gives one of a folder's files, by its path in the folder."""

_KEY = "[0-9a-f]{32}"
_ID = "[0-9A-Za-z][0-9A-Za-z_-]{0,99}"
_GRADE_ID = f"[0-9]{{6}}-{_ID}"


@dataclass(frozen=True)
class Kind(Generic[R]):
    """A kind of result, kept in `<folder>/<key>/<subfolder>/<id>/<record_file>`."""

    noun: str
    folder: str
    record_type: type[R]
    record_file: str
    paid: bool
    """Whether making one again would cost money."""
    subfolder: str = ""
    id_of: Callable[[R], str] = attrgetter("id")
    id_pattern: str = _ID
    shared_file: str = ""
    """Stored once, in the subject's folder. It hashes to the key, and travels with each result."""
    check_record: Callable[[str, R], None] = lambda key, record: None
    """Raises ValueError unless the record belongs to the key."""
    check_files: Callable[[str, R, Read], None] = lambda key, record, read: None
    """Raises ValueError unless the folder's other files are those that the record describes."""

    def subject(self, key: str) -> str:
        return f"{self.folder}/{key}"

    def parent(self, key: str) -> str:
        """The folder that holds the key's results of this kind."""
        return f"{self.folder}/{key}/{self.subfolder}".rstrip("/")

    def name(self, key: str, id: str) -> str:
        return f"{self.parent(key)}/{id}"

    def has(self, name: str) -> bool:
        """Whether `name` is that of a result of this kind."""
        return bool(re.fullmatch(self.name(_KEY, self.id_pattern), name))

    def read(self, name: str, read: Read) -> R:
        """Reads the folder's record. Raises ValueError if it is damaged, or NeedsUpgrade."""
        record = parse(self.record_type, read(self.record_file), f"{name}/{self.record_file}")
        if self.id_of(record) != id_of(name):
            raise ValueError(f"{self.record_file} is not this {self.noun}'s")
        self.check_record(key_of(name), record)
        return record


def key_of(name: str) -> str:
    return name.split("/")[1]


def id_of(name: str) -> str:
    return name.rpartition("/")[2]


def subject_of(name: str) -> str:
    return "/".join(name.split("/")[:2])


def kind_of(name: str) -> Kind[Any] | None:
    """Finds a result's kind. None for a folder that this release does not know, and leaves."""
    return next((kind for kind in KINDS if kind.has(name)), None)


def is_paid(name: str) -> bool:
    kind = kind_of(name)
    return bool(kind and kind.paid)


def read_keyed(record_type: type[R], path: str, key: str, read: Read) -> R:
    """Reads a recipe, which must hash to its key."""
    data = read(path)
    if digest(data) != key:
        raise ValueError(f"{path} does not hash to the key")
    return parse(record_type, data, path)


def _check_take(key: str, take: Take) -> None:
    if take.key != key or not take.started_at.tzinfo:
        raise ValueError(f"{layout.TAKE_RECORD} is not this take's")
    if any("/" in step.name or "\0" in step.name for step in take.steps):
        raise ValueError("the name of a step is a path")


def _check_take_files(key: str, take: Take, read: Read) -> None:
    patches = {layout.PATCH: take.patch_digest, layout.PRE_PATCH: take.pre_patch_digest}
    for path, expected in patches.items():
        if expected and digest(read(path)) != expected:
            raise ValueError(f"{path} is not the patch that the take recorded")
    read_keyed(Recipe, layout.RECIPE, key, read)


def _check_proof(key: str, proof: Proof) -> None:
    if proof.grader != key or not proof.created_at.tzinfo:
        raise ValueError(f"{layout.PROOF_RECORD} is not this proof's")


def _check_proof_files(key: str, proof: Proof, read: Read) -> None:
    read_keyed(Grader, layout.GRADER_RECORD, key, read)


def _check_suite(key: str, suite: Suite) -> None:
    if suite.grader != key or not suite.created_at.tzinfo:
        raise ValueError(f"{layout.SUITE_RECORD} is not this grader's")


def _check_prompt(key: str, prompt: WrittenPrompt) -> None:
    if prompt.key != key:
        raise ValueError(f"{layout.PROMPT_RECORD} is not this prompt's")


TAKE: Kind[Take] = Kind(
    noun="take",
    folder="cells",
    subfolder="takes",
    record_type=Take,
    record_file=layout.TAKE_RECORD,
    paid=True,
    shared_file=layout.RECIPE,
    check_record=_check_take,
    check_files=_check_take_files,
)
GRADE: Kind[Grade] = Kind(
    noun="grade",
    folder="cells",
    subfolder="grades",
    record_type=Grade,
    record_file=layout.GRADE_RECORD,
    paid=False,
    id_of=lambda grade: f"{grade.take}-{grade.grader}",
    id_pattern=f"{_ID}-{_KEY}",
)
REGRADE: Kind[Grade] = Kind(
    noun="grade",
    folder="cells",
    subfolder="regrades",
    record_type=Grade,
    record_file=layout.GRADE_RECORD,
    paid=False,
    id_of=lambda grade: f"{grade.take}-{grade.grader}-{grade.id}",
    id_pattern=f"{_ID}-{_KEY}-{_GRADE_ID}",
)
PROOF: Kind[Proof] = Kind(
    noun="proof",
    folder="validations",
    record_type=Proof,
    record_file=layout.PROOF_RECORD,
    paid=False,
    check_record=_check_proof,
    check_files=_check_proof_files,
)
SUITE: Kind[Suite] = Kind(
    noun="suite result",
    folder="suites",
    record_type=Suite,
    record_file=layout.SUITE_RECORD,
    paid=False,
    check_record=_check_suite,
)
QUALITY: Kind[Assessment] = Kind(
    noun="quality result",
    folder="quality",
    subfolder="takes",
    record_type=Assessment,
    record_file="quality.json",
    paid=False,
)
BASELINE: Kind[Baseline] = Kind(
    noun="quality result",
    folder="quality",
    subfolder="baselines",
    record_type=Baseline,
    record_file="baseline.json",
    paid=False,
)
PROMPT: Kind[WrittenPrompt] = Kind(
    noun="written prompt",
    folder="prompts",
    record_type=WrittenPrompt,
    record_file=layout.PROMPT_RECORD,
    paid=True,
    check_record=_check_prompt,
)

KINDS: list[Kind[Any]] = [TAKE, GRADE, REGRADE, PROOF, SUITE, QUALITY, BASELINE, PROMPT]


def grade_name(key: str, take: str, grader: str, id: str) -> str:
    if id:
        return REGRADE.name(key, f"{take}-{grader}-{id}")
    return GRADE.name(key, f"{take}-{grader}")


def regrade_ids(names: Iterable[str], take: str, grader: str) -> list[str]:
    """The ids of those of the named results that grade this take again, in order."""
    start = f"{take}-{grader}-"
    folders = (id_of(name) for name in names if REGRADE.has(name))
    return sorted(folder.removeprefix(start) for folder in folders if folder.startswith(start))


def grade_id_after(id: str) -> str:
    """A new id that supersedes `id`. It counts up, so that no machine's clock has a say."""
    number = int(id.partition("-")[0] or 0)
    return f"{number + 1:06}-{new_id()}"
