"""A tool with all of its files laid over each other, and a workflow."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from berbench.agents.definition import is_version
from berbench.config.files import MAX_PATCH_BYTES, read_bytes
from berbench.config.project import layered
from berbench.config.tool import ModelSpec, OptionSpec, ToolFile, is_package_version
from berbench.errors import UserError, suggest
from berbench.git import Git
from berbench.records.recipe import ToolKind

if TYPE_CHECKING:
    from berbench.agents.native import Builtin
    from berbench.sandbox.protocol import File


@dataclass(frozen=True, eq=False)
class Tool:
    """An agent CLI, a script or a control, with all of its layers applied."""

    name: str
    kind: ToolKind
    layers: tuple[ToolFile, ...] = ()
    builtin: Builtin | None = None  # a plug-in's agent has the kind "builtin", and none of this
    pinned: str = ""  # what `latest` means
    models: Mapping[str, ModelSpec] = field(default_factory=dict)
    options: Mapping[str, OptionSpec] = field(default_factory=dict)
    builtin_options: frozenset[str] = frozenset()  # those that no layer defines anew
    revision: int = 1
    claimed_models: frozenset[str] = frozenset()  # a workflow's sweep of one moves a step here
    shipped: bool = False  # it comes with berbench, and is defined as a plug-in's agent is
    gateway: str = ""  # for a tool with `providers`, the protocol of the step's model

    @property
    def providers(self) -> tuple[str, ...]:
        """The makers whose models it can name without listing them."""
        if self.builtin:
            return (self.builtin.provider,)
        if self.file.providers or not self.file.gateway:
            return self.file.providers
        return (self.file.gateway,)

    @property
    def speaks_acp(self) -> bool:
        return any(layer.type == "acp" for layer in self.layers)

    @property
    def has_interpreter(self) -> bool:
        """Whether it gets a Python or a Node.js of its own, for its package or for ACP."""
        return bool(self.file.install) or self.speaks_acp

    @property
    def is_downloaded(self) -> bool:
        return bool(self.builtin) or self.has_interpreter

    @cached_property
    def file(self) -> ToolFile:
        """The layers as one file."""
        merged = ToolFile.blank()
        for layer in self.layers:
            joined = {n: getattr(merged, n) | getattr(layer, n) for n in ("env", "require_env")}
            install = layer.install or merged.install
            merged = layered(merged, layer).model_copy(update={**joined, "install": install})
        if self.gateway and not merged.gateway:
            return merged.model_copy(update={"gateway": self.gateway})
        return merged

    @property
    def version(self) -> str:
        own = self.file.version
        has_versions = self.builtin or self.file.install
        return self.pinned if has_versions and own in ("", "latest") else own

    @property
    def follows_lock(self) -> bool:
        """Whether tools.lock chooses its package's version. A user's own file wins over the lock,
        and the lock over a file that an upgrade replaces."""
        package = self.file.install
        return package is not None and (self.kind == "builtin" or not package.version)

    def version_for(self, asked: str, where: str) -> str:
        """Returns the version that a `tool_version` means, which may be `latest` or empty."""
        version = asked or self.version
        if asked == "latest":
            version = self.pinned or self.version
        if self.file.install and not version:
            raise UserError(
                f"{where}: no version of {self.name} is pinned yet.",
                f"Pin the newest with: berbench tools update {self.name}",
            )
        is_valid = is_version if self.builtin else is_package_version
        if (self.builtin or self.file.install) and not is_valid(version):
            raise UserError(
                f"{where}: '{version}' is not a version of {self.name}.",
                f"Write it in full, as in {self.pinned or '1.2.3'}, or write latest.",
            )
        if not (self.builtin or self.file.install) and version != self.version:
            raise UserError(
                f"{where}: {self.name} has no versions to choose from.",
                "Only built-in agents and tools with `install` have. Make an option of it instead.",
            )
        return version

    @cached_property
    def files(self) -> tuple[File, ...]:
        """What the tool finds under {tooldir}, without the line ends that a checkout added."""
        files = self.files_on_disk
        if not self._files_layer or not any(b"\r\n" in file.content for file in files):
            return files
        converted = Git(self._files_layer.path.parent).files_given_crlf()
        return tuple(_with_lf(file) if file.path in converted else file for file in files)

    @property
    def _files_layer(self) -> ToolFile | None:
        return next((layer for layer in reversed(self.layers) if layer.files), None)

    @cached_property
    def files_on_disk(self) -> tuple[File, ...]:
        layer = self._files_layer
        if not layer:
            return ()
        found = {file.path: file for name in layer.files for file in _read(layer, name)}
        return tuple(found[path] for path in sorted(found))


def _with_lf(file: File) -> File:
    return replace(file, content=file.content.replace(b"\r\n", b"\n"))


def _read(layer: ToolFile, name: str) -> list[File]:
    """Reads one entry of `files`, which may be a folder."""
    from berbench.sandbox.protocol import File  # a plan has no other use for a sandbox's types

    folder = layer.path.parent
    if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
        raise UserError(
            f"{layer.where('files')}: '{name}' is not beside this file.",
            "Move it to the tool's folder, and name it from there.",
        )
    if not (folder / name).exists():
        raise UserError(
            f"{layer.where('files')}: there is no '{name}' beside this file.",
            suggest(name, os.listdir(folder)),
        )
    paths = [folder / name]
    if paths[0].is_dir():
        paths = [p for p in paths[0].rglob("*") if "__pycache__" not in p.parts and p.is_file()]
    # All are executable, so that a mode which git or an archive loses changes no key.
    return [
        File(path.relative_to(folder).as_posix(), read_bytes(path, MAX_PATCH_BYTES), "executable")
        for path in paths
    ]


Workflow = ToolFile
"""A workflow has no layers, so it is only its file: a `name` and the `steps`."""
