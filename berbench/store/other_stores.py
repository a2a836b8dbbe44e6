"""Copies results from the user's other stores, so that a renamed repository pays for none again.

The other stores are only read.
"""

import logging
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from berbench.errors import UserError
from berbench.paths import data_dir
from berbench.store import disk
from berbench.store.kinds import PROOF, TAKE
from berbench.store.store import Store, counting_take

log = logging.getLogger(__name__)

_WORKER = "worker"  # a cluster's worker keeps its store there, for any client


def merge(store: Store, own: Iterable[Path]) -> None:
    """Copies everything from those of the repository's `own` stores that have a new run."""
    for other in _opened(store, own):
        runs = set(other.run_ids()) - set(store.run_ids())
        if not runs:
            continue
        from berbench.store import folders

        with suppress(OSError):  # a store that cannot be written still reports
            _copy(other, store, folders.subjects_in(other))
            for run in runs:
                with store.staging() as staged:
                    shutil.copytree(other.paths.runs / run, staged, dirs_exist_ok=True)
                    disk.publish(staged, store.paths.runs / run)


def find_missing(store: Store, graders: Mapping[str, str]) -> None:
    """Copies the cells that the store has not measured from any store that lies beside it.

    `graders` gives each cell's grader, by key. A key covers the commit, the prompt and the agent,
    so a match is the same work, whatever the repository was called then.
    """
    if store.paths.root.parent != data_dir():
        return
    beside = (data_dir() / name for name in disk.names_in(data_dir()) if name != _WORKER)
    for other in _opened(store, beside):
        known = graders.keys() & other.keys()
        missing = [key for key in known if not _is_measured(store, key, graders[key])]
        unproved = {graders[key] for key in missing if not store.names(PROOF, graders[key])}
        if missing:
            with suppress(OSError):
                _copy(other, store, [*map(PROOF.subject, unproved), *map(TAKE.subject, missing)])


def _is_measured(store: Store, key: str, grader: str) -> bool:
    if os.path.exists(store.paths.verdict(key, grader)):
        return True
    return counting_take(store.readable_takes(key)) is not None


def _opened(store: Store, roots: Iterable[Path]) -> Iterable[Store]:
    for root in roots:
        if root != store.paths.root:
            with suppress(UserError):  # not a store, or not of this format
                yield Store(root, store.warn)


def _copy(source: Store, target: Store, subjects: Iterable[str]) -> None:
    from berbench.store import folders

    copied = []
    for subject in subjects:
        for name in folders.names_in(source, subject) - folders.names_in(target, subject):
            packed = folders.pack(source, [name])
            folders.unpack(target, packed)
            copied += list(packed)
    if copied:
        log.info("Copied %s from the store %s.", folders.counted(copied), source.paths.root)
