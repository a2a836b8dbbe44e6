"""Saves what a container changed as an image, where the engine is slow to find that out.

On fuse-overlayfs, as under rootless Docker, a commit walks two copies of the whole image and takes
seconds. Here the container lists its files once, and the engine loads those that differ.
"""

import hashlib
import io
import json
import os
import posixpath
import tarfile
import tempfile
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from shlex import join
from typing import IO, Any

from docker.errors import DockerException

from berbench.errors import InfrastructureError
from berbench.sandbox.docker.shell import Shell

_LIST = r"find / -xdev -printf '%D %y %s/%T@/%C@ %p\0'"
_PACK = (
    "tar -c --numeric-owner --xattrs --xattrs-include=security.capability"
    " --no-recursion -C / --null -T -"
)
_FOLDER = "d"


def listing(shell: Shell) -> bytes:
    """Lists the container's files, with a stamp that any change alters. It is empty on failure."""
    try:
        return shell.run(_LIST)
    except InfrastructureError:  # its `find` is not GNU's
        return b""


def save(shell: Shell, before: bytes, tag: str, config: Mapping[str, Any]) -> bool:
    """Does what a commit would, given the `listing` of the container's image, or returns False."""
    try:
        changed, removed = _differences(_stamps(before), _stamps(shell.run(_LIST)))
        with tempfile.TemporaryFile() as layer, tempfile.TemporaryFile() as archive:
            _pack_layer(shell, changed, removed, layer)
            _pack_image(_description(shell, config, layer), layer, tag, archive)
            return not any("error" in event for event in shell.engine.api.load_image(archive))
    except (DockerException, InfrastructureError):
        return False


def _stamps(listed: bytes) -> dict[str, str]:
    """Gives each path's kind and stamp, less what is mounted, such as /etc/hosts."""
    records = [line.split(" ", 3) for line in os.fsdecode(listed).split("\0")[:-1]]
    own_device = records[0][0]
    return {path: kind + stamp for device, kind, stamp, path in records if device == own_device}


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """Gives the paths to store, and those to mark as removed."""
    gone = old.keys() - new.keys()
    removed = {path for path in gone if new.get(posixpath.dirname(path), "").startswith(_FOLDER)}
    changed = {path for path, stamp in new.items() if old.get(path) != stamp}
    # With their folders, or the engine would make those anew, as root's.
    for path in [*changed, *removed]:
        while (path := posixpath.dirname(path)) != "/":
            changed.add(path)
    return changed - {"/"}, removed


def _pack_layer(
    shell: Shell, changed: Collection[str], removed: Collection[str], layer: IO[bytes]
) -> None:
    for path in sorted(removed):
        folder, name = posixpath.split(path)
        layer.write(tarfile.TarInfo(f".{posixpath.join(folder, f'.wh.{name}')}").tobuf())
    names = join(f".{path}" for path in sorted(changed))
    shell.run(f"printf '%s\\0' {names} | {_PACK}", layer.write)  # type: ignore[arg-type]


def _description(shell: Shell, config: Mapping[str, Any], layer: IO[bytes]) -> dict[str, Any]:
    """Describes the container's image with one more layer, and with `config` over its settings."""
    api = shell.engine.api
    container = api.inspect_container(shell.container)
    parent = api.inspect_image(container["Image"])
    layer.seek(0)
    checksum = hashlib.file_digest(layer, "sha256").hexdigest()  # type: ignore[call-overload]
    layers = [*parent["RootFS"]["Layers"], f"sha256:{checksum}"]
    labels = container["Config"]["Labels"] | config["Labels"]
    created = datetime.now(UTC).isoformat()
    return {
        "architecture": parent["Architecture"],
        "os": parent["Os"],
        "created": created,
        "config": {**container["Config"], **config, "Labels": labels},
        "rootfs": {"type": "layers", "diff_ids": layers},
        "history": [{"created": created} for _ in layers],
    }


def _pack_image(
    description: Mapping[str, Any], layer: IO[bytes], tag: str, archive: IO[bytes]
) -> None:
    """Writes what `docker load` reads. The engine opens no file for a layer that it has."""
    known = ["known"] * (len(description["rootfs"]["diff_ids"]) - 1)
    manifest = [{"Config": "image.json", "RepoTags": [tag], "Layers": [*known, "layer.tar"]}]
    contents = {
        "manifest.json": io.BytesIO(json.dumps(manifest).encode()),
        "image.json": io.BytesIO(json.dumps(description).encode()),
        "layer.tar": layer,
    }
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in contents.items():
            entry = tarfile.TarInfo(name)
            entry.size = content.seek(0, os.SEEK_END)
            content.seek(0)
            tar.addfile(entry, content)
    archive.seek(0)
