"""`.ber/bench/environments/`: for each, a Dockerfile and the choices that it was written from."""

import shutil
from collections.abc import Collection
from pathlib import Path

from pydantic import TypeAdapter

from berbench.challenges.environments.commit import Choices
from berbench.challenges.environments.languages import used
from berbench.config.challenge import Challenge
from berbench.config.files import read_text, write_atomically
from berbench.config.project import BENCH_FOLDER
from berbench.errors import UserError
from berbench.records.base import digest

FOLDER = BENCH_FOLDER / "environments"

_CHOICES = "choices.json"
_JSON = TypeAdapter(Choices)


def save(root: Path, dockerfile: str, choices: Choices) -> str:
    """Writes an environment unless it is there, and gives its Dockerfile's path from the root."""
    name = "-".join(f"{language}{choices.versions[language]}" for language in used(choices))
    folder = FOLDER / f"{name}-{_mark(dockerfile)}"
    while (root / folder / "Dockerfile").exists():
        if read_text(root / folder / "Dockerfile") == dockerfile:
            return (folder / "Dockerfile").as_posix()
        folder = folder.with_name(f"new-{folder.name}")  # someone has edited that one
    write_atomically(root / folder / _CHOICES, _JSON.dump_json(choices, exclude_defaults=True))
    write_atomically(root / folder / "Dockerfile", dockerfile)
    return (folder / "Dockerfile").as_posix()


def _mark(dockerfile: str) -> str:
    return digest(dockerfile)[:8]


def is_as_derived(challenge: Challenge) -> bool:
    """Whether the challenge names a Dockerfile that `save` wrote, and that nobody has edited."""
    path = challenge.root / challenge.file.environment.dockerfile
    if path.parent.parent != challenge.root / FOLDER:
        return False
    return not path.exists() or path.parent.name.endswith(f"-{_mark(read_text(path))}")


def choices_of(challenge: Challenge) -> Choices | None:
    """Gives the choices behind a challenge's derived environment, if they can be read."""
    try:
        if is_as_derived(challenge):
            path = challenge.root / challenge.file.environment.dockerfile
            return _JSON.validate_json(read_text(path.with_name(_CHOICES)))
    except (UserError, ValueError):
        pass
    return None


def remove(root: Path, dockerfiles: Collection[str]) -> None:
    for dockerfile in dockerfiles:
        shutil.rmtree((root / dockerfile).parent, ignore_errors=True)
