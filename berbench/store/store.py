"""Reading and adding records. A folder, once in place, is never changed."""

import json
import logging
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from berbench.errors import InfrastructureError
from berbench.records.base import NeedsUpgrade, Record, digest, new_id, parse
from berbench.records.grade import Grade, Proof
from berbench.records.recipe import Grader, Recipe
from berbench.records.run import Run
from berbench.records.summary import Summary
from berbench.records.take import Take
from berbench.store import disk, layout
from berbench.store.kinds import GRADE, PROOF, REGRADE, TAKE, Kind, key_of, regrade_ids
from berbench.store.layout import Layout
from berbench.units import format_size

log = logging.getLogger(__name__)

R = TypeVar("R", bound=Record)

MIN_FREE_BYTES = 64 * 1024**2
_RESERVE_BYTES = 16 * 1024**2


class Claimed(Exception):
    """Another machine is working on this key."""


def counting_take(takes: Sequence[Take]) -> Take | None:
    """The earliest measured take of the highest generation that has one: never the best."""
    measured = (take for take in takes if take.measured)
    return min(measured, key=lambda t: (-t.generation, t.started_at, t.id), default=None)


def counting_proof(proofs: Sequence[Proof]) -> Proof:
    """The earliest of a grader's proofs, less the tests that a later one found to be flaky."""
    earliest, *later = proofs
    flaky = {name for proof in later for name in proof.flaky}.intersection(earliest.expected)
    if not flaky:
        return earliest
    changes = {
        "fail_to_pass": tuple(name for name in earliest.fail_to_pass if name not in flaky),
        "pass_to_pass": tuple(name for name in earliest.pass_to_pass if name not in flaky),
        "flaky": tuple(sorted({*earliest.flaky, *flaky})),
    }
    return earliest.model_copy(update=changes)


def _parse(record_type: type[R], path: Path | str) -> R | None:
    """Reads a record, or None if absent or damaged. Raises NeedsUpgrade for a later release's."""
    try:
        return parse(record_type, disk.read(path), path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def _parse_if_known(record_type: type[R], path: Path | str) -> R | None:
    """Reads a record that can be done without, and so gives None for a later release's too."""
    try:
        return _parse(record_type, path)
    except NeedsUpgrade:
        return None


class Store:
    """A results directory. Opening one changes nothing, and `warn` is told of all damage."""

    def __init__(self, root: Path, warn: Callable[[str], None] = log.warning) -> None:
        self.paths = Layout(root)
        self.warn = warn
        self._warned: set[str] = set()
        self.paths.check_format()

    def create(self) -> None:
        if not self.paths.marker.exists():
            disk.replace_file(self.paths.marker, json.dumps({"format": layout.FORMAT}).encode())

    def staging(self) -> AbstractContextManager[Path]:
        self.create()
        return disk.staging(self.paths.staging)

    def sweep(self) -> None:
        """Clears up after dead processes. Their paid work stays until it is salvaged."""
        accounts = (name.removesuffix(".jsonl") for name in disk.names_in(self.paths.ledger))
        disk.sweep(self.paths.staging, keep={name.partition("-")[2] for name in accounts})

    def lock(
        self, key: str, stop: threading.Event, on_wait: Callable[[], None] | None = None
    ) -> AbstractContextManager[None]:
        self.create()
        return disk.locked(self.paths.lock(key), stop, on_wait)

    def require_room(self) -> None:
        """Raises if the disk is nearly full: a take that cannot be saved is paid for twice."""
        self.create()
        if (free := shutil.disk_usage(self.paths.root).free) < MIN_FREE_BYTES:
            raise InfrastructureError(
                f"The disk of {self.paths.root} is nearly full: {format_size(free)} are free.",
                f"Free at least {format_size(MIN_FREE_BYTES)}, and run the same command again.",
            )

    @contextmanager
    def staging_paid_work(self) -> Iterator[Path]:
        """Gives a staging folder, and sets room aside in case that the disk fills meanwhile."""
        self.require_room()
        with disk.reserving(self.paths.staging, _RESERVE_BYTES), self.staging() as folder:
            yield folder

    # Results of any kind

    def add(self, kind: Kind[R], key: str, record: R, staged: Path) -> None:
        """Writes the record into the staged folder, and publishes that as one of the key's."""
        (staged / kind.record_file).write_text(record.model_dump_json(), encoding="utf-8")
        self.publish(kind, kind.name(key, kind.id_of(record)), staged)

    def publish(self, kind: Kind[R], name: str, staged: Path) -> None:
        """Moves a whole folder into place, and its shared file to the subject's folder."""
        if kind.shared_file:
            copy = staged / kind.shared_file
            disk.replace_file(self.shared_file(kind, key_of(name)), copy.read_bytes())
            copy.unlink()
        disk.publish(staged, self.paths.root / name)

    def shared_file(self, kind: Kind[R], key: str) -> Path:
        return self.paths.root / kind.subject(key) / kind.shared_file

    def ids(self, kind: Kind[R], key: str) -> list[str]:
        return disk.names_in(f"{self.paths.root}/{kind.parent(key)}")

    def names(self, kind: Kind[R], key: str) -> list[str]:
        return [kind.name(key, id) for id in self.ids(kind, key)]

    def record(self, kind: Kind[R], key: str, id: str) -> R | None:
        """Reads one record. None if it is absent, or was damaged and has been set aside."""
        name = kind.name(key, id)
        # Asked first, or one that arrives meanwhile would look damaged.
        if not os.path.exists(f"{self.paths.root}/{name}"):
            return None
        return self._record(kind, name)

    def records(self, kind: Kind[R], key: str) -> list[R]:
        """The key's records of this kind, by id. A damaged one is set aside."""
        records = (self._record(kind, name) for name in self.names(kind, key))
        return [record for record in records if record]

    def _record(self, kind: Kind[R], name: str) -> R | None:
        folder = f"{self.paths.root}/{name}"
        try:
            return kind.read(name, lambda path: disk.read(f"{folder}/{path}"))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            self._set_aside(Path(folder), "made again")
            return None

    # Takes

    def keys(self) -> list[str]:
        return disk.names_in(self.paths.cells)

    def recipe(self, key: str) -> Recipe | None:
        return _parse_if_known(Recipe, self.paths.recipe(key))

    def mend(self, path: Path, recipe_json: str) -> None:
        """Rewrites a stored recipe that is damaged or gone, from what gave its key."""
        content = recipe_json.encode()
        with suppress(OSError):
            if path.parent.is_dir() and not (path.is_file() and path.read_bytes() == content):
                disk.replace_file(path, content)
                self.warn(f"{path} was damaged, and has been written again.")

    def take_ids(self, key: str) -> tuple[str, ...]:
        return tuple(disk.names_in(self.paths.takes(key)))

    def takes(self, key: str) -> list[Take]:
        """The cell's takes, by id. Raises NeedsUpgrade if a later release's might count.

        To pass over such a take would pay for its cell again, or let the wrong take count.
        """
        found = self._takes_by_id(key).values()
        takes = [take for take in found if isinstance(take, Take)]
        for later in found:
            if isinstance(later, NeedsUpgrade):
                is_fault = json.loads(later.data).get("fault")
                if not (is_fault and counting_take(takes)):
                    raise later
                self._warn_once(f"{later.message} Its cost is left out: upgrade berbench.")
        return takes

    def readable_takes(self, key: str) -> list[Take]:
        """The takes that this release can read. They do for an estimate, and not for a result."""
        return [take for take in self._takes_by_id(key).values() if isinstance(take, Take)]

    def _takes_by_id(self, key: str) -> dict[str, Take | NeedsUpgrade]:
        found: dict[str, Take | NeedsUpgrade] = {}
        for take_id in self.take_ids(key):
            try:
                if take := self.take(key, take_id):
                    found[take_id] = take
            except NeedsUpgrade as error:
                found[take_id] = error
        return found

    def take(self, key: str, take_id: str) -> Take | None:
        path = self.paths.take(key, take_id) / layout.TAKE_RECORD
        take = _parse(Take, path)
        if take and (take.key, take.id) == (key, take_id):
            return take
        # A verdict file holds a copy, which saves paying for the take again.
        for verdict in self.paths.recipe(key).parent.glob("verdict-*.json"):
            summary = _parse_if_known(Summary, verdict)
            if summary and summary.take.id == take_id and path.parent.is_dir():
                self._set_aside(path, "rebuilt")
                disk.replace_file(path, summary.take.model_dump_json().encode())
                return summary.take
        self._set_aside(path.parent, "measured again")
        return None

    def add_take(self, recipe_json: str, take: Take, staged: Path) -> None:
        (staged / layout.RECIPE).write_text(recipe_json)
        self.add(TAKE, take.key, take, staged)

    def patches(self, take: Take) -> tuple[bytes, bytes]:
        """As `read_patches`, for a take that is of no use without them: damage sets it aside."""
        try:
            return self.read_patches(take)
        except InfrastructureError as error:
            self._set_aside(self.paths.take(take.key, take.id), "measured again")
            hint = "Run the command again to measure the cell anew."
            raise InfrastructureError(error.message, hint) from None

    def read_patches(self, take: Take) -> tuple[bytes, bytes]:
        """What `pre` changed, and what the agent changed, checked against the take's record."""
        folder = self.paths.take(take.key, take.id)

        def read(name: str, expected: str) -> bytes:
            if not expected:
                return b""
            with suppress(FileNotFoundError):
                patch = (folder / name).read_bytes()
                if digest(patch) == expected:
                    return patch
            raise InfrastructureError(f"{folder / name} is damaged.")

        return read(layout.PRE_PATCH, take.pre_patch_digest), read(layout.PATCH, take.patch_digest)

    # Grades

    def grade(self, key: str, take_id: str, grader: str) -> Grade | None:
        """The take's grade that counts: the last one made again, or else the first."""
        for id in reversed(["", *self.regrade_ids(key, take_id, grader)]):
            if grade := self.grade_by_id(key, take_id, grader, id):
                return grade
        return None

    def regrade_ids(self, key: str, take_id: str, grader: str) -> list[str]:
        if not os.access(self.paths.regrades(key), os.F_OK):  # the usual case, and the quickest
            return []
        return regrade_ids(self.names(REGRADE, key), take_id, grader)

    def grade_by_id(self, key: str, take_id: str, grader: str, id: str) -> Grade | None:
        folder = self.paths.grade(key, take_id, grader, id)
        if not folder.exists():  # asked first, or one that arrives meanwhile would look damaged
            return None
        grade = _parse(Grade, folder / layout.GRADE_RECORD)
        if grade and (grade.take, grade.grader, grade.id) == (take_id, grader, id):
            return grade
        self._set_aside(folder, "left out" if id else "graded again")
        with suppress(OSError):  # or the cell would still count as graded
            os.unlink(self.paths.verdict(key, grader))
        return None

    def graders_of(self, take: Take) -> list[str]:
        names = (name.rpartition("-") for name in disk.names_in(self.paths.grades(take.key)))
        return [grader for take_id, _, grader in names if take_id == take.id]

    def add_grade(self, key: str, grade: Grade, staged: Path) -> None:
        self.add(GRADE, key, grade, staged)

    def summary(self, key: str, grader: str) -> Summary | None:
        """The cell's result, or None while the take that counts is missing or not graded."""
        take_ids = self.take_ids(key)
        if not take_ids:
            return None
        summary = _parse_if_known(Summary, self.paths.verdict(key, grader))
        if summary and summary.take_ids == take_ids and self._is_current(summary, key, grader):
            return summary
        return self._summary_anew(key, grader, take_ids, was_read=bool(summary))

    def _summary_anew(
        self, key: str, grader: str, take_ids: tuple[str, ...], *, was_read: bool
    ) -> Summary | None:
        """Works the result out from the takes and grades, and rewrites the verdict file."""
        path = Path(self.paths.verdict(key, grader))
        with suppress(NeedsUpgrade):
            # Read again, since another run may have written it just now.
            if not was_read and os.path.exists(path) and not _parse(Summary, path):
                self._set_aside(path, "rebuilt")
        take = counting_take(self.takes(key))
        summary = None
        if take and (grade := self.grade(key, take.id, grader)):
            not_set_aside = tuple(id for id in take_ids if self.paths.take(key, id).exists())
            summary = Summary.of(take, grade, not_set_aside)
        with suppress(OSError):  # it is derived, so a store that cannot be written still reports
            if summary:
                content = summary.model_dump_json(exclude_defaults=True).encode()
                disk.replace_file(path, content, durable=False)
            else:
                path.unlink(missing_ok=True)
        return summary

    def _is_current(self, summary: Summary, key: str, grader: str) -> bool:
        if summary.take.key != key:
            return False
        if summary.verdict == "failed" and summary.doubtful is None:  # the first release wrote it
            return False
        regrades = self.regrade_ids(key, summary.take.id, grader)
        return summary.grade == (regrades[-1] if regrades else "")

    # Proofs

    def proofs(self, grader: str) -> list[Proof]:
        """Lists the grader's proofs, the earliest first: that one defines the expected tests."""
        proofs = self.records(PROOF, grader)
        return sorted(proofs, key=lambda proof: (proof.created_at, proof.id))

    def grader(self, key: str) -> Grader | None:
        paths = (self.paths.validations / key).glob(f"*/{layout.GRADER_RECORD}")
        return next(filter(None, (_parse_if_known(Grader, path) for path in paths)), None)

    def add_proof(self, grader: Grader, proof: Proof, staged: Path) -> None:
        (staged / layout.GRADER_RECORD).write_text(grader.canonical)
        self.add(PROOF, proof.grader, proof, staged)

    # Runs

    def run_ids(self) -> list[str]:
        """Lists the runs' ids, the oldest first."""
        return disk.names_in(self.paths.runs)

    def run(self, run_id: str) -> Run | None:
        run = _parse(Run, self.paths.runs / run_id / layout.RUN_RECORD)
        if not run:
            self._set_aside(self.paths.runs / run_id, "left out")
        return run

    def runs(self) -> Iterator[Run]:
        """Yields the runs, the newest first, without those that need a later release."""
        for run_id in reversed(self.run_ids()):
            try:
                if run := self.run(run_id):
                    yield run
            except NeedsUpgrade as error:
                self._warn_once(f"{error.message} {error.hint}")

    def add_run(self, run: Run) -> None:
        # No staging lock: a no-op run would spend more time importing it than writing this.
        self.create()
        staged = self.paths.runs / f".new-{run.id}"
        staged.mkdir(parents=True)
        try:
            (staged / layout.RUN_RECORD).write_text(run.model_dump_json(), encoding="utf-8")
            disk.publish(staged, self.paths.runs / run.id)
        finally:
            shutil.rmtree(staged, ignore_errors=True)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self.warn(text)

    def _set_aside(self, path: Path, fate: str) -> None:
        if not path.exists():
            return
        name = "-".join(path.relative_to(self.paths.root).parts)
        target = self.paths.damaged / f"{new_id()}-{name}"
        with suppress(OSError):
            target.parent.mkdir(exist_ok=True)
            path.rename(target)
        self.warn(f"{path} is damaged. It is set aside in {target.parent}, and will be {fate}.")
