"""What a take leaves in its folder after each step, so that no finished step is paid for twice."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import ConfigDict

from berbench.records.base import Record, digest
from berbench.records.take import Take
from berbench.sandbox.protocol import File, FileKind
from berbench.store import Store, layout

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.jsonl"


class Checkpoint(Record):
    """A take as it stood after a finished step. The time left follows from its steps' seconds.

    It is one file, so that a kill leaves either it or the one before. The second line is the
    digest of the first. Patches start from the tree that `pre` left.
    """

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    take: Take
    patch: bytes = b""
    """Of all steps so far. Once no work is left, the take's own patch file holds it instead."""
    before_post: bytes | None = None
    """The last step's `post` has yet to run, and this is the patch of the steps before it."""
    handover: tuple[tuple[bytes, bytes, FileKind], ...] = ()
    """Each file's path, content and kind."""
    handover_missed: int = 0
    """How many files were over the limits."""

    @property
    def handover_files(self) -> list[File]:
        return [File(os.fsdecode(path), content, kind) for path, content, kind in self.handover]

    def with_handover(self, files: Iterable[File], missed: int) -> "Checkpoint":
        handover = tuple((os.fsencode(file.path), file.content, file.kind) for file in files)
        return self.model_copy(update={"handover": handover, "handover_missed": missed})

    def to_bytes(self) -> bytes:
        line = self.model_dump_json().encode()
        return line + f'\n"{digest(line)}"\n'.encode()


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """Reads the checkpoint of a take's folder with its patch. None if it is absent or damaged."""
    try:
        line, _, check = (folder / CHECKPOINT).read_bytes().partition(b"\n")
    except OSError:
        return None
    try:
        _require_digest(line, check.decode().strip('"\n'))
        checkpoint = Checkpoint.model_validate_json(line)
        take = checkpoint.take
        read_pre_patch(folder, take)
        patch = checkpoint.patch or _read_patch(folder / layout.PATCH, take.patch_digest)
    except (OSError, ValueError):
        log.warning("The saved work in %s is damaged, so it is not used.", folder)
        return None
    return checkpoint.model_copy(update={"patch": patch})


def read_pre_patch(folder: Path, take: Take) -> bytes:
    """Reads what `pre` changed. Raises OSError or ValueError if that is damaged."""
    return _read_patch(folder / layout.PRE_PATCH, take.pre_patch_digest)


def stored_checkpoints(store: Store, key: str, generation: int) -> list[Checkpoint]:
    """Those of a cell's unmeasured takes of this generation, the furthest first."""
    found = []
    for take in store.takes(key):
        if take.measured or take.generation != generation:
            continue
        checkpoint = read_checkpoint(store.paths.take(key, take.id))
        if checkpoint and (checkpoint.take.key, checkpoint.take.id) == (key, take.id):
            found.append(checkpoint)
    return sorted(found, key=_progress, reverse=True)


def _progress(checkpoint: Checkpoint) -> tuple[int, bool, str]:
    return len(checkpoint.take.steps), checkpoint.before_post is None, checkpoint.take.id


def _read_patch(path: Path, expected: str) -> bytes:
    if not expected:
        return b""
    patch = path.read_bytes()
    _require_digest(patch, expected)
    return patch


def _require_digest(data: bytes, expected: str) -> None:
    if digest(data) != expected:
        raise ValueError("the digest differs")
