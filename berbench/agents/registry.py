"""The tools that a project can name: built-in or plug-in, then the user's and project's files."""

import re
from dataclasses import replace
from pathlib import Path

from berbench.agents.definition import (
    SHIPPED,
    builtin,
    builtin_file,
    builtin_module,
    builtin_names,
    is_shipped,
    is_version,
    plugin,
)
from berbench.agents.tool import Tool as Tool
from berbench.agents.tool import Workflow as Workflow
from berbench.config import plugins
from berbench.config.files import add_once, yaml_files
from berbench.config.project import Project, layered
from berbench.config.tool import ModelSpec, ToolFile, is_package_version
from berbench.errors import UserError, suggest
from berbench.models.catalogue import listed_models

CONTROLS = ("gold", "noop")
_A_TOOL = {"script": "a script", "acp": "an ACP agent", "workflow": "a workflow"}
_OWN_TYPES = tuple(_A_TOOL)


def _tool_files(folder: Path) -> list[ToolFile]:
    """Reads a folder's tools. A YAML file that one lists under `files` is its data."""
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
        return list(dict.fromkeys([*self._layers, *SHIPPED, *plugins.names(plugins.AGENTS)]))

    @property
    def own_names(self) -> list[str]:
        """Those of the native CLIs, the controls, and the tools that a file defines or adjusts."""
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
        is_own = any(layer.declared_type in _OWN_TYPES for layer in layers)
        if not is_own and (name in SHIPPED or name in plugins.names(plugins.AGENTS)):
            return self._with_pin(_plugin_tool(name, layers))
        type = _type_of(name, layers)
        # A project's tool of another type replaces the user's tool of that name.
        layers = [layer for layer in layers if layer.declared_type in (type, None)]
        for layer in layers:
            _check_layer(layer, type)
        if type == "workflow":
            return layers[-1]
        tool = _with_layers(Tool(name, "script"), layers)
        if not tool.file.run:
            raise UserError(
                f"{layers[-1].where()}: a tool of the type {type} needs 'run'.",
                "Add its command, as in `run: sh {tooldir}/agent.sh`.",
            )
        return self._with_pin(tool)

    def _with_pin(self, tool: Tool) -> Tool:
        """Returns the tool with the version of its package that `latest` means."""
        package = tool.file.install
        if not package:
            return tool
        for layer in tool.layers:
            if layer.version not in ("", "latest") and not is_package_version(layer.version):
                raise UserError(
                    f"{layer.where('version')}: '{layer.version}' is not a version.",
                    "Write it in full, as in 1.2.3, or leave it out.",
                )
        from berbench.agents.lock import read_pins  # a script needs none of it

        pin = read_pins(self.project).get(tool.name)
        if pin and tool.follows_lock:
            return replace(tool, pinned=pin.version)
        return replace(tool, pinned=package.version)

    def _builtin_tool(self, name: str, layers: list[ToolFile]) -> Tool:
        from berbench.agents.lock import pin_of

        for layer in layers:
            _check_layer(layer, "builtin")
        base = builtin(name)
        first = [prefix + m for prefix in ("", *base.model_prefixes) for m in base.first_models]
        tool = Tool(
            name,
            "builtin",
            builtin=base,
            pinned=pin_of(self.project, name).version,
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
    """Lays the user's files over a plug-in's or a shipped agent's, which is as a script's."""
    shipped = is_shipped(name)
    if shipped:
        code = builtin_module(name)
        path = builtin_file(name)
    else:
        code = plugin(name)
        path = Path(code.tool_file)
    layers = [ToolFile.read(path), *overlays]
    for layer in layers:
        _check_layer(layer, "script")
    tool = Tool(name, "builtin", revision=getattr(code, "revision", 1), shipped=shipped)
    return _with_layers(tool, layers)


def _with_layers(tool: Tool, layers: list[ToolFile]) -> Tool:
    providers = next((layer.providers for layer in reversed(layers) if layer.providers), ())
    models = {**listed_models(providers), **tool.models}
    options = dict(tool.options)
    builtin_options = tool.builtin_options
    for layer in layers:
        for name, model in layer.models.items():
            models[name] = layered(models.get(name, ModelSpec.blank()), model)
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
    if type in _OWN_TYPES:
        return type
    raise UserError(
        f"{layers[-1].where('tool')}: '{name}' is not a built-in tool.",
        f"{suggest(name, [*builtin_names(), *SHIPPED])} "
        "For a tool of your own, set `type: script` and `run`.",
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
        raise UserError(f"{layer.where(key)}: {_A_TOOL[type]} has no '{key}'.", "Remove it.")
