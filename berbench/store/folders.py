"""The store's results as they travel, to a cache or a cluster. kinds.py explains their names."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from berbench.records.base import NeedsUpgrade, digest
from berbench.store import disk
from berbench.store.kinds import GRADE, KINDS, PROOF, TAKE, Kind, Read, key_of, kind_of
from berbench.store.store import Store
from berbench.text import plural
from cache_backends import Damaged

Packed = Mapping[str, Mapping[str, bytes]]
"""Folders by name, each with its files by path."""


def subjects_in(store: Store) -> list[str]:
    subjects = (
        kind.subject(key) for kind in KINDS for key in disk.names_in(store.paths.root / kind.folder)
    )
    return list(dict.fromkeys(subjects))


def names_in(store: Store, subject: str) -> set[str]:
    """The names of the subject's results, of every kind."""
    key = key_of(subject)
    names: set[str] = set()
    for kind in KINDS:
        if kind.subject(key) == subject:
            names.update(filter(kind.has, store.names(kind, key)))
    return names


def counted(names: Iterable[str]) -> str:
    """Counts results by kind, as in "2 takes, 2 grades and 1 proof"."""
    counts = Counter(dict.fromkeys([TAKE.noun, GRADE.noun, PROOF.noun], 0))
    counts.update(kind.noun for kind in map(kind_of, names) if kind)
    *others, last = (plural(count, noun) for noun, count in counts.items())
    return f"{', '.join(others)} and {last}"


def files_of(store: Store, name: str) -> dict[str, Path]:
    """The files that travel as this folder. They are checked, so that damage does not spread."""
    folder = store.paths.root / name
    paths = (Path(parent, file) for parent, _, files in os.walk(folder) for file in files)
    files = {path.relative_to(folder).as_posix(): path for path in paths if not path.is_symlink()}
    kind = _known_kind(name)
    if kind.shared_file:
        files[kind.shared_file] = store.shared_file(kind, key_of(name))
    _check(name, _reader(lambda path: files.get(path, folder / path)))
    return files


def check_folder(name: str, folder: Path) -> None:
    """Raises Damaged unless the folder is what its name says."""
    _check(name, _reader(folder.joinpath))


def admit(store: Store, name: str, staged: Path) -> None:
    """Checks and adds a folder that came from elsewhere."""
    check_folder(name, staged)
    store.publish(_known_kind(name), name, staged)


def pack(store: Store, names: Iterable[str]) -> Packed:
    """Reads folders into a value that can be pickled. A damaged one is left out, with a warning."""
    packed = {}
    for name in names:
        try:
            packed[name] = {path: file.read_bytes() for path, file in files_of(store, name).items()}
        except Damaged as error:
            store.warn(f"{store.paths.root / name} is not sent: {error}.")
    return packed


def unpack(store: Store, packed: Packed) -> None:
    """Adds those of the packed folders that the store lacks."""
    for name, files in packed.items():
        if (store.paths.root / name).exists():
            continue
        with store.staging() as staged:
            for path, content in files.items():
                (staged / path).parent.mkdir(parents=True, exist_ok=True)
                (staged / path).write_bytes(content)
            try:
                admit(store, name, staged)
            except Damaged as error:
                store.warn(f"{name} arrived damaged, and is not used: {error}.")


@contextmanager
def as_damage() -> Iterator[None]:
    """Turns a failed check of a record into the cache's own error."""
    try:
        yield
    except ValueError as error:
        raise Damaged(str(error)) from None


def _known_kind(name: str) -> Kind[Any]:
    kind = kind_of(name)
    if not kind:
        raise Damaged("it is no kind of result")
    return kind


def _check(name: str, read: Read) -> None:
    kind = _known_kind(name)
    key = key_of(name)
    if kind.shared_file and digest(read(kind.shared_file)) != key:
        raise Damaged(f"{kind.shared_file} does not hash to the key")
    # What a later release wrote travels as it is, so that nobody pays for it again.
    with as_damage(), suppress(NeedsUpgrade):
        kind.check_files(key, kind.read(name, read), read)


def _reader(locate: Callable[[str], Path]) -> Read:
    def read(path: str) -> bytes:
        try:
            return locate(path).read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            raise Damaged(f"{path} is missing") from None

    return read
