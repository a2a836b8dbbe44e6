"""The tools that a project can name: built-in or plug-in, then the user's and project's files."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from berbench.agents.definition import Builtin, builtin, builtin_names, is_version, plugin
from berbench.agents.lock import pinned_version
from berbench.config import plugins
from berbench.config.files import MAX_PATCH_BYTES, add_once, read_bytes, yaml_files
from berbench.config.project import Project, layered
from berbench.config.tool import ModelSpec, OptionSpec, ToolFile
from berbench.errors import UserError, suggest
from berbench.git import Git
from berbench.records.recipe import ToolKind
from berbench.sandbox.protocol import File

CONTROLS = ("gold", "noop")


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

    @property
    def providers(self) -> tuple[str, ...]:
        """The makers whose models it can name without listing them."""
        if self.builtin:
            return (self.builtin.provider,)
        return (self.file.gateway,) if self.file.gateway else ()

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
        found = {f.path: f for name in layer.files for f in _read(layer, name)} if layer else {}
        return tuple(found[path] for path in sorted(found))


@dataclass(frozen=True)
class Workflow:
    name: str
    file: ToolFile


def _with_lf(file: File) -> File:
    return replace(file, content=file.content.replace(b"\r\n", b"\n"))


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
    files = []
    errors = {}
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
        """Those of every tool, plug-ins included."""
        return list(dict.fromkeys([*self._layers, *plugins.names(plugins.AGENTS)]))

    @property
    def own_names(self) -> list[str]:
        """Those of the tools that are built in, or that a file defines or adjusts."""
        return list(self._layers)

    def tools(self) -> list[Tool]:
        """Those of `own_names` that are no workflow. To install a plug-in changes nothing here."""
        return [tool for name in self.own_names if isinstance(tool := self.get(name), Tool)]

    def get(self, name: str, where: str = "") -> Tool | Workflow:
        if name not in self._layers and name not in self.names:
            place = f"{where}: " if where else ""
            raise UserError(f"{place}no tool called '{name}'.", suggest(name, self.names))
        if name not in self._resolved:
            self._resolved[name] = self._resolve(name, self._layers.get(name, []))
        return self._resolved[name]

    def _resolve(self, name: str, layers: list[ToolFile]) -> Tool | Workflow:
        if name in CONTROLS:
            if layers:
                raise UserError(
                    f"{layers[0].where('tool')}: '{name}' is a control, and cannot be changed.",
                    "Give your tool another name.",
                )
            return Tool(name, "control")
        if name in builtin_names():
            return self._builtin_tool(name, layers)
        is_own = any(layer.declared_type in ("script", "workflow") for layer in layers)
        if not is_own and name in plugins.names(plugins.AGENTS):
            return _plugin_tool(name, layers)
        type = _type_of(name, layers)
        # A project's tool of another type replaces the user's tool of that name.
        layers = [layer for layer in layers if layer.declared_type in (type, None)]
        for layer in layers:
            _check_layer(layer, type)
        if type == "workflow":
            return Workflow(name, layers[-1])
        tool = _with_layers(Tool(name, "script"), layers)
        if not tool.file.run:
            raise UserError(
                f"{layers[-1].where()}: a script tool needs 'run'.",
                "Add its command, as in `run: sh {tooldir}/agent.sh`.",
            )
        return tool

    def _builtin_tool(self, name: str, layers: list[ToolFile]) -> Tool:
        for layer in layers:
            _check_layer(layer, "builtin")
        base = builtin(name)
        first = [prefix + m for prefix in ("", *base.model_prefixes) for m in base.first_models]
        tool = Tool(
            name,
            "builtin",
            builtin=base,
            pinned=pinned_version(self.project, name),
            models={model: base.models[model] for model in first},
            claimed_models=frozenset(first),
            options=base.options,
            builtin_options=frozenset(base.options),
            revision=base.revision,
        )
        tool = _with_layers(tool, layers)
        # A file that defined one of the later names means by it what it always did.
        return replace(tool, models={**base.models, **tool.models})


def _plugin_tool(name: str, overlays: list[ToolFile]) -> Tool:
    """A plug-in's file has the settings of a script, and the user's files are laid over it."""
    adapter = plugin(name)
    layers = [ToolFile.read(Path(adapter.tool_file)), *overlays]
    for layer in layers:
        _check_layer(layer, "script")
    return _with_layers(Tool(name, "builtin", revision=getattr(adapter, "revision", 1)), layers)


def _with_layers(tool: Tool, layers: list[ToolFile]) -> Tool:
    models = dict(tool.models)
    options = dict(tool.options)
    builtin_options = tool.builtin_options
    for layer in layers:
        for name, model in layer.models.items():
            models[name] = layered(models.get(name, ModelSpec()), model)
        for name, option in layer.options.items():
            if name in options and option.model_fields_set <= {"default"}:
                options[name] = layered(options[name], option)
            else:
                options[name] = option
                builtin_options -= {name}
    return replace(
        tool,
        layers=tuple(layers),
        models=models,
        claimed_models=tool.claimed_models.union(*(layer.models for layer in layers)),
        options=options,
        builtin_options=builtin_options,
    )


def _type_of(name: str, layers: list[ToolFile]) -> str:
    if not re.fullmatch(r"\w[\w. -]*", name):
        raise UserError(
            f"{layers[0].where('tool')}: '{name}' cannot be a tool's name.",
            "Use letters, digits, dots, hyphens and underscores.",
        )
    type = next((layer.declared_type for layer in reversed(layers) if layer.declared_type), None)
    if type in ("script", "workflow"):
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
