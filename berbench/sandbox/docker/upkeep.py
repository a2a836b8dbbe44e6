"""Looking up and removing one image or volume of berbench's."""

from contextlib import suppress
from typing import Literal

from docker.errors import NotFound

from berbench.sandbox.docker.engine import LABEL, Engine
from berbench.sandbox.docker.volumes import volume_name

Kind = Literal["image", "volume"]


def idle_size(engine: Engine, kind: Kind, name: str) -> int | None:
    """The size in bytes, or 0 if unknown. None if it is gone, is not ours, or has a container."""
    with engine.errors(f"inspect the {kind}"), suppress(NotFound):
        if kind == "image":
            found = engine.api.inspect_image(name)
            users = {"ancestor": name}
            labels = found["Config"]["Labels"]
        else:
            found = engine.api.inspect_volume(volume_name(name))
            users = {"volume": volume_name(name)}
            labels = found["Labels"]
        if LABEL in (labels or {}) and not engine.api.containers(all=True, filters=users):
            return int(found.get("Size", 0))
    return None


def remove(engine: Engine, kind: Kind, name: str) -> None:
    """Removes it, never by force: the engine refuses what has come into use meanwhile."""
    with engine.errors(f"remove the {kind}"), suppress(NotFound):
        if kind == "image":
            engine.api.remove_image(name)
        else:
            engine.api.remove_volume(volume_name(name))
