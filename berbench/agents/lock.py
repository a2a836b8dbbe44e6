"""tools.lock: the version of each agent CLI that a project measures, and its checksums."""

from collections.abc import Mapping
from typing import Annotated

import yaml
from pydantic import AfterValidator, Field

from berbench.agents.definition import Architecture, builtin, builtin_names, is_version
from berbench.config.files import shown, write_atomically
from berbench.config.model import FileModel, Model, Text
from berbench.config.project import Project
from berbench.config.tool import check_package_version
from berbench.errors import UserError

_HEADER = "# What `latest` means. Commit this file; only `berbench tools update` moves it.\n"

Checksum = Annotated[str, Field(pattern=r"^(sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128})$")]


class Pin(Model):
    version: Annotated[Text, AfterValidator(check_package_version)]
    checksums: dict[Architecture, Checksum] = {}
    """Of the download: sha256 for a wheel, sha512 for an npm package."""


class LockFile(FileModel):
    tools: dict[str, Pin] = {}


def read_pins(project: Project) -> dict[str, Pin]:
    return LockFile.read(project.lock_path).tools if project.lock_path.exists() else {}


def wheel_pin(tool: str, version: str) -> Pin:
    return Pin(version=version, checksums=builtin(tool).install.wheels[version].checksums)


def pin_of(project: Project, tool: str) -> Pin:
    pin = read_pins(project).get(tool) or wheel_pin(tool, builtin(tool).version)
    if not is_version(pin.version):
        raise UserError(
            f"{shown(project.lock_path)}: '{pin.version}' is not a version of {tool}.",
            "Write it in full, as in 1.2.3.",
        )
    return pin


def write_pins(project: Project, pins: Mapping[str, Pin]) -> None:
    tools = {name: pins[name].model_dump(exclude_defaults=True) for name in sorted(pins)}
    write_atomically(project.lock_path, _HEADER + yaml.safe_dump({"tools": tools}, sort_keys=False))


def write_lock(project: Project) -> bool:
    """Pins the versions that are in force, so no key changes. False if there is a lock already."""
    if project.lock_path.exists():
        return False
    write_pins(project, {name: pin_of(project, name) for name in builtin_names()})
    return True
