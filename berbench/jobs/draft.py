"""A take while it is being made: its record so far, and the files in its folder."""

import logging
import shutil
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from berbench.grading.redact import Redactor
from berbench.jobs.checkpoint import CHECKPOINT, Checkpoint
from berbench.jobs.collect import try_to_write
from berbench.models.ledger import Account
from berbench.plan.cells import Cell
from berbench.records.base import digest
from berbench.records.take import EgressEvent, Fault, StepResult, Take
from berbench.store import disk, layout
from berbench.text import printable

log = logging.getLogger(__name__)

MAX_EGRESS_EVENTS = 20_000
MAX_LISTED = 100
_SPARE_ROOM = ".new-spare-room"  # named as an unfinished file is, so that it is never kept
_SPARE_BYTES = 2 * 1024**2
MIN_FREE_BYTES = 4 * 1024**2  # for the take's record, and then its grade
DISK_FILLED = "The agent filled the disk, so its change could not be taken."
LOGS_DROPPED = "The store's disk was full, so transcripts and logs were not kept."


class Draft:
    """Starts from a take with no steps. Every text that it is given is made fit to store."""

    def __init__(self, cell: Cell, take: Take, account: Account, secrets: Iterable[str]) -> None:
        self.cell = cell
        self.account = account
        self.folder = account.folder
        self.redactor = Redactor(secrets)
        self.results: list[StepResult] = []
        self.fault: Fault | None = None
        self.captured = False  # the patch is in hand
        self.filled_disk = False  # a step did, with its own files
        self._take = take
        self._egress: list[bytes] = []  # the log's lines
        self._denied: set[str] = set()
        self._refused: set[str] = set()
        self._lock = threading.Lock()

    # The record

    def take(self) -> Take:
        """Returns the record as it stands."""
        with self._lock:
            fields = {
                "steps": tuple(self.results),
                "fault": self.fault,
                "denied_hosts": tuple(sorted(self._denied)),
                "refused_requests": tuple(sorted(self._refused)),
            }
        return self._take.model_copy(update=fields)

    def update(self, **fields: object) -> None:
        self._take = self._take.model_copy(update=fields)

    def update_step(self, notes: Sequence[str] = (), **fields: object) -> None:
        """Changes the last step's result, and adds to its notes."""
        result = self.results[-1]
        fields["notes"] = tuple(dict.fromkeys([*result.notes, *map(self.storable, notes)]))
        self.results[-1] = result.model_copy(update=fields)

    def fail(self, fault: Fault) -> None:
        """Keeps the first fault. Once the patch is in hand, nothing spoils the measurement."""
        if not self.captured and not self.fault:
            self.fault = fault.model_copy(update={"message": self.storable(fault.message)})

    def fail_in_sandbox(self, message: str) -> None:
        """Notes that the machine failed, unless a step brought that about by filling the disk."""
        if self.captured or self.fault or not self.filled_disk:
            self.fail(Fault(kind="infrastructure", message=message))
            return
        if self.results[-1].ending == "fault":
            self.update_step(ending="failed")
        self.update(guard_violation=DISK_FILLED)

    def storable(self, text: str) -> str:
        return printable(self.redactor.text(text))

    def on_connection(self, event: EgressEvent) -> None:
        """Logs a decision of the proxy."""
        self._log(event, self._denied, event.host)

    def on_request(self, event: EgressEvent) -> None:
        """Logs a decision of a gateway."""
        self._log(event, self._refused, event.reason)

    def _log(self, event: EgressEvent, refusals: set[str], name: str) -> None:
        with self._lock:
            if len(self._egress) < MAX_EGRESS_EVENTS:
                self._egress.append(self.redactor.bytes(f"{event.model_dump_json()}\n".encode()))
            if not event.allowed and name and len(refusals) < MAX_LISTED:
                refusals.add(self.storable(name))

    # What comes next

    @property
    def seconds_left(self) -> float:
        return self.cell.exam.problem.timeout_seconds - sum(each.seconds for each in self.results)

    @property
    def has_next_step(self) -> bool:
        steps = self.cell.config.steps
        if self.fault or len(self.results) == len(steps):
            return False
        if not self.results:
            return True
        if self.seconds_left <= 0:
            return False
        if self.results[-1].ending == "timeout":
            return steps[len(self.results) - 1].recipe.on_timeout == "continue"
        return self.results[-1].ending == "finished"

    def take_over(self, earlier: Take, folder: Path) -> None:
        """Adopts the steps of an earlier take, with their files and all that was noted of them."""
        for index, result in enumerate(earlier.steps):
            step = self.cell.config.steps[index]  # names are in no key, so they may have changed
            source = layout.step_folder(folder, index, result.name)
            target = layout.step_folder(self.folder, index, step.name)
            with suppress(OSError):
                shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True)
            self.results.append(result)
            self.update_step(
                name=step.name, tool=step.tool.name, paid_by=result.paid_by or earlier.id
            )
        self.update(
            ignored_files=earlier.ignored_files,
            isolated=self._take.isolated and earlier.isolated,
            extra_hosts=tuple(dict.fromkeys([*self._take.extra_hosts, *earlier.extra_hosts])),
        )
        with self._lock:
            self._denied.update(earlier.denied_hosts)
            self._refused.update(earlier.refused_requests)
            with suppress(OSError):
                self._egress[:0] = (folder / layout.EGRESS_LOG).read_bytes().splitlines(True)

    # The folder

    def write_patch(self, name: str, patch: bytes) -> str:
        """Writes one of the take's two patches, and returns the digest for its record."""
        self._write(name, patch)
        return digest(patch) if patch else ""

    def save(self, checkpoint: Checkpoint) -> None:
        """Writes a checkpoint, and tells the account. The work goes on even if that fails."""
        self.write_egress_log()
        try:
            self._write(CHECKPOINT, checkpoint.to_bytes())
        except OSError as error:
            log.warning("%s: its finished steps could not be saved: %s", self.cell, error)
        else:
            self.account.saved()

    def write_egress_log(self) -> None:
        with self._lock:
            lines = b"".join(self._egress)
        try_to_write(self.folder / layout.EGRESS_LOG, lines)

    def _write(self, name: str, content: bytes) -> None:
        """Writes a file that matters more than the logs."""
        durable = self.cell.config.paid
        try:
            disk.replace_file(self.folder / name, content, durable)
        except OSError:
            self.drop_logs()
            disk.replace_file(self.folder / name, content, durable)

    def keep_spare_room(self) -> None:
        """Holds a little of the disk until the patch needs it.

        The store's reserve is given back early, and whatever is filling the disk may take that too.
        """
        if self.cell.config.paid:
            disk.allocate(self.folder / _SPARE_ROOM, _SPARE_BYTES)

    def make_room(self) -> None:
        """Gives the spare room back, and drops the logs if the disk is nearly full."""
        (self.folder / _SPARE_ROOM).unlink(missing_ok=True)
        with suppress(OSError):
            if shutil.disk_usage(self.folder).free < MIN_FREE_BYTES:
                self.drop_logs()

    def drop_logs(self) -> None:
        """Deletes what grading and the cost can do without, and says so in a note."""
        (self.folder / _SPARE_ROOM).unlink(missing_ok=True)
        for path in list(self.folder.glob("steps/*/*.log")):
            with suppress(OSError):
                path.unlink()
        for path in list(self.folder.glob(f"steps/*/{layout.ARTIFACTS}")):
            shutil.rmtree(path, ignore_errors=True)
        if self.results:
            self.update_step([LOGS_DROPPED])
