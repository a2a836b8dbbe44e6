"""Host folders as volumes, since the engine may be on another machine. Each is sent only once."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from docker.errors import APIError

from berbench.records.base import digest
from berbench.sandbox.common import OURS
from berbench.sandbox.docker.archive import packed
from berbench.sandbox.docker.engine import LABEL, Engine
from berbench.sandbox.docker.image import exclusively
from berbench.sandbox.docker.shell import Shell, open_shell


def volume_name(name: str) -> str:
    return f"berbench-{digest(name)}"


def content(name: str) -> str:
    """Where a sandbox finds the folder. It appears by a rename, so it is whole if it is there."""
    return f"{_target(name)}/content"


def mount(name: str, *, writable: bool = False) -> dict[str, Any]:
    """The settings that mount the volume. The engine makes it, empty, if there is none yet."""
    return {
        "Type": "volume",
        "Source": volume_name(name),
        "Target": _target(name),
        "ReadOnly": not writable,
        "VolumeOptions": {"NoCopy": True, "Labels": {LABEL: "mount", f"{LABEL}.name": name}},
    }


def fill(sandbox: Shell, image: str, mounts: Mapping[str, Path]) -> None:
    """Uploads each folder whose volume is still empty."""
    for name, folder in mounts.items():
        if not _is_filled(sandbox, name):
            with exclusively(volume_name(name)):
                if not _is_filled(sandbox, name):
                    _upload(sandbox.engine, image, name, folder=folder)


def _is_filled(shell: Shell, name: str) -> bool:
    return bool(shell.run_in_place(f"[ ! -d {content(name)} ] || echo yes"))


def _upload(engine: Engine, image: str, name: str, folder: Path) -> None:
    staging = f"new-{secrets.token_hex(8)}"
    with (
        open_shell(engine, image, Mounts=[mount(name, writable=True)]) as shell,
        packed(folder=folder, name=f"{staging}/content") as archive,
    ):
        try:
            engine.api.put_archive(shell.container, _target(name), archive)
        except APIError:
            if not _is_filled(shell, name):  # or another machine finished, and cleared ours away
                raise
        # The move fails if another machine was quicker. Other uploads are of no use after it.
        shell.run(
            f"cd {_target(name)}; mv {staging}/content . || [ -d content ]; rm -rf new-* || :"
        )


def _target(name: str) -> str:
    return f"{OURS}/mounts/{digest(name)[:16]}"
