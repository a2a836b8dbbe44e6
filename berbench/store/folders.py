"""The store's folders as they travel: takes, grades and proofs, by their paths below the root.

A *subject* is all that belongs to one key: `cells/<key>` or `validations/<grader>`.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from berbench.records.base import Record, digest
from berbench.records.grade import Grade, Proof
from berbench.records.recipe import Grader, Recipe
from berbench.records.take import Take
from berbench.store import disk, layout
from berbench.store.store import Store
from cache_backends import Damaged

R = TypeVar("R", bound=Record)
Read = Callable[[str], bytes]
"""Gives one of a folder's files, or raises Damaged."""

RECIPE = "cell.json"  # travels with every take, so that no one copy can spoil the cell

_KEY, _ID = "[0-9a-f]{32}", "[0-9A-Za-z][0-9A-Za-z_-]{0,99}"
_NAME = re.compile(rf"cells/{_KEY}/(takes/{_ID}|grades/{_ID}-{_KEY})|validations/{_KEY}/{_ID}")


def is_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def is_take(name: str) -> bool:
    return "/takes/" in name


def subject_of(name: str) -> str:
    return "/".join(name.split("/")[:2])


def subjects_in(store: Store) -> list[str]:
    kinds = ("cells", "validations")
    return [f"{kind}/{key}" for kind in kinds for key in disk.names_in(store.paths.root / kind)]


def names_in(store: Store, subject: str) -> set[str]:
    is_cell = subject.startswith("cells/")
    parents = [f"{subject}/takes", f"{subject}/grades"] if is_cell else [subject]
    root = store.paths.root
    found = (f"{at}/{name}" for at in parents for name in disk.names_in(f"{root}/{at}"))
    return set(filter(is_name, found))


def files_of(store: Store, name: str) -> dict[str, Path]:
    """Checked, so that damage does not spread."""
    folder = store.paths.root / name
    paths = (Path(parent, file) for parent, _, files in os.walk(folder) for file in files)
    files = {path.relative_to(folder).as_posix(): path for path in paths if not path.is_symlink()}
    if is_take(name):
        files[RECIPE] = store.paths.recipe(name.split("/")[1])
    check(name, _reader(lambda path: files.get(path, folder / path)))
    return files


def check_folder(name: str, folder: Path) -> None:
    check(name, _reader(folder.joinpath))


def admit(store: Store, name: str, staged: Path) -> None:
    """Adds a folder that came from elsewhere."""
    check_folder(name, staged)
    if is_take(name):
        disk.replace_file(store.paths.recipe(name.split("/")[1]), (staged / RECIPE).read_bytes())
        (staged / RECIPE).unlink()
    disk.publish(staged, store.paths.root / name)


def check(name: str, read: Read) -> None:
    """Raises Damaged unless the folder is what its name says."""
    key, last = name.split("/")[1], name.rpartition("/")[2]
    if is_take(name):
        take, _ = take_of(name, read)
        patches = {layout.PATCH: take.patch_digest, layout.PRE_PATCH: take.pre_patch_digest}
        for path, expected in patches.items():
            if expected and digest(read(path)) != expected:
                raise Damaged(f"{path} is not the patch that the take recorded")
    elif name.startswith("cells/"):
        grade = _parse(Grade, read, layout.GRADE_RECORD)
        if f"{grade.take}-{grade.grader}" != last:
            raise Damaged("the grade is of another take or grader")
    else:
        grader_of(name, read)
        proof = _parse(Proof, read, layout.PROOF_RECORD)
        if (proof.grader, proof.id) != (key, last) or not proof.created_at.tzinfo:
            raise Damaged(f"{layout.PROOF_RECORD} is not this proof's")


def take_of(name: str, read: Read) -> tuple[Take, Recipe]:
    _, key, _, take_id = name.split("/")
    take = _parse(Take, read, layout.TAKE_RECORD)
    if (take.key, take.id) != (key, take_id) or not take.started_at.tzinfo:
        raise Damaged(f"{layout.TAKE_RECORD} is not this take's")
    if any("/" in step.name or "\0" in step.name for step in take.steps):
        raise Damaged("the name of a step is a path")
    return take, _parse(Recipe, read, RECIPE, key)


def grader_of(name: str, read: Read) -> Grader:
    return _parse(Grader, read, layout.GRADER_RECORD, name.split("/")[1])


def _parse(kind: type[R], read: Read, path: str, key: str = "") -> R:
    data = read(path)
    if key and digest(data) != key:
        raise Damaged(f"{path} does not hash to the key")
    try:
        return kind.model_validate_json(data)
    except ValueError:
        raise Damaged(f"{path} cannot be read") from None


def _reader(locate: Callable[[str], Path]) -> Read:
    def read(path: str) -> bytes:
        try:
            return locate(path).read_bytes()
        except (FileNotFoundError, IsADirectoryError):
            raise Damaged(f"{path} is missing") from None

    return read
