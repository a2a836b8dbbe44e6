"""The tools that a project can name: built-in, then the user's files, then the project's."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from berbench.agents.definition import Builtin, builtin, builtin_names, is_version
from berbench.agents.lock import pinned_version
from berbench.config.files import MAX_PATCH_BYTES, add_once, read_bytes, yaml_files
from berbench.config.project import Project, layered
from berbench.config.tool import ModelSpec, OptionSpec, ToolFile
from berbench.errors import UserError, suggest
from berbench.records.recipe import ToolKind
from berbench.sandbox.protocol import File

CONTROLS = ("gold", "noop")


@dataclass(frozen=True, eq=False)
class Tool:
    """An agent CLI, a script or a control, with all of its layers applied."""

    name: str
    kind: ToolKind
    layers: tuple[ToolFile, ...] = ()
    builtin: Builtin | None = None
    pinned: str = ""  # what `latest` means
    models: Mapping[str, ModelSpec] = field(default_factory=dict)
    options: Mapping[str, OptionSpec] = field(default_factory=dict)
    builtin_options: frozenset[str] = frozenset()  # those that no layer defines anew

    @cached_property
    def file(self) -> ToolFile:
        """The layers as one file."""
        merged = ToolFile()
        for layer in self.layers:
            joined = {n: getattr(merged, n) | getattr(layer, n) for n in ("env", "require_env")}
            merged = layered(merged, layer).model_copy(update=joined)
        return merged

    @property
    def version(self) -> str:
        own = self.file.version
        return self.pinned if self.builtin and own in ("", "latest") else own

    @cached_property
    def files(self) -> tuple[File, ...]:
        """What the tool finds under {tooldir}."""
        layer = next((each for each in reversed(self.layers) if each.files), None)
        found = {f.path: f for name in layer.files for f in _read(layer, name)} if layer else {}
        return tuple(found[path] for path in sorted(found))


@dataclass(frozen=True)
class Workflow:
    name: str
    file: ToolFile


def _read(layer: ToolFile, name: str) -> list[File]:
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
    inside = (p for p in (folder / name).rglob("*") if "__pycache__" not in p.parts and p.is_file())
    # All are executable, so that a mode which git or an archive loses changes no key.
    return [
        File(path.relative_to(folder).as_posix(), read_bytes(path, MAX_PATCH_BYTES), "executable")
        for path in (inside if (folder / name).is_dir() else [folder / name])
    ]


def _tool_files(folder: Path) -> list[ToolFile]:
    """A YAML file that a script lists under `files` is its data, not a tool."""
    files, errors = [], {}
    for path in yaml_files(folder).values():
        try:
            files.append(ToolFile.read(path))
        except UserError as error:
            errors[path] = error
    data = {folder / name for file in files for name in file.files}
    for path in sorted(errors.keys() - data):
        raise errors[path]
    files = [file for file in files if file.path not in data]
    seen: dict[str, Path] = {}
    for file in files:
        add_once(seen, file.name, file.path)
    return files


class Registry:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._layers: dict[str, list[ToolFile]] = {n: [] for n in (*builtin_names(), *CONTROLS)}
        self._resolved: dict[str, Tool | Workflow] = {}
        for folder in project.tool_folders:
            for file in _tool_files(folder):
                self._layers.setdefault(file.name, []).append(file)

    @property
    def names(self) -> list[str]:
        return list(self._layers)

    def tools(self) -> list[Tool]:
        return [tool for name in self.names if isinstance(tool := self.get(name), Tool)]

    def get(self, name: str, where: str = "") -> Tool | Workflow:
        if name not in self._layers:
            raise UserError(
                f"{where}{': ' if where else ''}no tool called '{name}'.", suggest(name, self.names)
            )
        if name not in self._resolved:
            self._resolved[name] = self._resolve(name, self._layers[name])
        return self._resolved[name]

    def _resolve(self, name: str, layers: list[ToolFile]) -> Tool | Workflow:
        if name in CONTROLS:
            if layers:
                raise UserError(
                    f"{layers[0].where('tool')}: '{name}' is a control, and cannot be changed.",
                    "Give your tool another name.",
                )
            return Tool(name, "control")
        base = builtin(name) if name in builtin_names() else None
        type = "builtin" if base else _type_of(name, layers)
        for layer in layers:
            _check_layer(layer, type)
        if type == "workflow":
            return Workflow(name, layers[-1])

        models, options = (dict(base.models), dict(base.options)) if base else ({}, {})
        own = set(options)
        for layer in layers:
            for key, model in layer.models.items():
                models[key] = layered(models.get(key, ModelSpec()), model)
            for key, option in layer.options.items():
                if key in options and option.model_fields_set <= {"default"}:
                    options[key] = layered(options[key], option)
                else:
                    options[key] = option
                    own.discard(key)
        pinned = pinned_version(self.project, name) if base else ""
        kind: ToolKind = "builtin" if base else "script"
        tool = Tool(name, kind, tuple(layers), base, pinned, models, options, frozenset(own))
        if not base and not tool.file.run:
            raise UserError(
                f"{layers[-1].where()}: a script tool needs 'run'.",
                "Add its command, as in `run: sh {tooldir}/agent.sh`.",
            )
        return tool


def _type_of(name: str, layers: list[ToolFile]) -> str:
    if not re.fullmatch(r"\w[\w. -]*", name):
        raise UserError(
            f"{layers[0].where('tool')}: '{name}' cannot be a tool's name.",
            "Use letters, digits, dots, hyphens and underscores.",
        )
    type = next((layer.declared_type for layer in reversed(layers) if layer.declared_type), None)
    if type in ("script", "workflow"):
        # A project's tool of another type replaces the user's tool of that name.
        layers[:] = [layer for layer in layers if layer.declared_type in (type, None)]
        return type
    raise UserError(
        f"{layers[-1].where('tool')}: '{name}' is not a built-in tool.",
        f"{suggest(name, builtin_names())} For a tool of your own, set `type: script` and `run`.",
    )


def _check_layer(layer: ToolFile, type: str) -> None:
    if type == "builtin" and layer.declared_type not in (type, None):
        raise UserError(
            f"{layer.where('tool')}: '{layer.name}' is a built-in, not a {layer.declared_type}.",
            "Give your tool another name, or adjust the built-in with `extends: builtin`.",
        )
    if type == "builtin" and layer.version not in ("", "latest") and not is_version(layer.version):
        raise UserError(
            f"{layer.where('version')}: '{layer.version}' is not a version of {layer.name}.",
            f"Write it in full, as in {builtin(layer.name).version}, or leave it out.",
        )
    key = layer.misplaced(type)
    if key and type == "builtin":
        raise UserError(
            f"{layer.where(key)}: an overlay cannot replace a built-in's '{key}'.",
            "An option's value can add hosts (network.allow) and variables (require_env).",
        )
    if key:
        raise UserError(f"{layer.where(key)}: a {type} has no '{key}'.", "Remove it.")
