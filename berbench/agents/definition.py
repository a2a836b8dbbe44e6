"""The built-in tools, each defined by a YAML file in builtin/."""

from functools import cache
from pathlib import Path

from berbench.config.model import FileModel, Many
from berbench.config.tool import ModelSpec, OptionSpec

_FOLDER = Path(__file__).with_name("builtin")


class Builtin(FileModel):
    revision: int
    version: str
    hosts: Many[str]
    models: dict[str, ModelSpec]
    options: dict[str, OptionSpec]
    """Each one's default does nothing, and stays out of the key."""


@cache
def builtin_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _FOLDER.glob("*.yaml")))


@cache
def builtin(name: str) -> Builtin:
    return Builtin.read(_FOLDER / f"{name}.yaml")
