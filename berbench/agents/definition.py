"""The built-in tools, each defined by a YAML file in builtin/, and those of plug-ins."""

import re
from functools import cache, cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal

from berbench.config import plugins
from berbench.config.model import FileModel, Many, Model
from berbench.config.tool import ModelSpec, OptionSpec
from berbench.models import catalogue

Architecture = Literal["x86_64", "aarch64"]
ARCHITECTURES: tuple[Architecture, ...] = ("x86_64", "aarch64")

# Agents that are defined as a plug-in's are, by an adapter and a tool file. Any other tool of the
# same name wins, since users had these names first.
SHIPPED = {
    "mini-swe-agent": "mini_swe_agent:MiniSweAgent",
    "mistral-vibe": "mistral_vibe:MistralVibe",
    "openhands": "openhands:OpenHands",
    "antigravity": "antigravity:Antigravity",
    "gemini-cli": "gemini_cli:GeminiCli",
    "opencode": "opencode:Opencode",
    "copilot-cli": "copilot_cli:CopilotCli",
}
UNTESTED = ("gemini-cli", "opencode", "copilot-cli")

_FOLDER = Path(__file__).with_name("builtin")
_PLUGIN_MEMBERS = ("tool_file", "artifacts", "check", "launch", "read", "events")


def is_version(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+(-[A-Za-z0-9.-]+)?", text))


class Wheel(Model):
    requirement: str
    checksums: dict[Architecture, str]


class Distribution(Model):
    """Where a CLI comes from. `{version}`, `{architecture}` and `{cpu}` (npm's) are replaced."""

    executable: str
    """Below the installed folder."""
    companions: Many[str] = ()
    """Globs of what the executable needs beside it, for a `binary:` that is copied."""
    needs_glibc: bool = False
    wheels: dict[str, Wheel]
    """By the CLI's version. Locks name these, so none is ever removed."""
    wheel_folder: str
    npm_package: str
    """Its `latest` tag names the newest version."""
    npm_build: str
    npm_folder: str


class Route(Model):
    """One way to log in: variables of the host, or a JSON file."""

    env: Many[str] = ()
    optional_env: Many[str] = ()
    file: str = ""
    """Below the home, on the host and in the sandbox."""
    folder_env: str = ""
    """Names the folder that holds the file on the host, if it is set."""
    holds: str = ""
    """The entry that the file must have."""
    keep: Many[str] = ()
    """Other entries to pass on."""
    api_key: bool = False
    """The secret reaches the CLI as its `key_variable`."""
    provider: str = ""
    """The value of the `provider` option that this route serves."""
    hosts: Many[str] = ()
    """In place of the tool's. `{region}` is the AWS region."""


class Builtin(FileModel):
    revision: int
    version: str
    adapter: str
    """An import path, as `module:Class`."""
    install: Distribution
    hosts: Many[str]
    key_variable: str
    routes: Many[Route]
    """In order of preference."""
    login_hint: str
    macos_hint: str = ""
    provider: str
    """It runs the catalogue's models of this maker."""
    model_prefixes: Many[str] = ()
    first_models: Many[str]
    """Those of the first release. Files were written against just these, so none is added."""
    efforts_above_max: Many[str] = ()
    same_effort: dict[str, dict[str, str]] = {}
    """By API id: efforts that the CLI takes, and runs as another."""
    options: dict[str, OptionSpec]
    """Each one's default does nothing, and stays out of the key."""
    counts: Many[str] = ()
    """The options that take a whole number."""

    @cached_property
    def models(self) -> dict[str, ModelSpec]:
        listed = catalogue.listed_models((self.provider,))
        return {
            prefix + name: self._with_own_efforts(model)
            for prefix in ("", *self.model_prefixes)
            for name, model in listed.items()
        }

    def find_model(self, name: str) -> ModelSpec | None:
        """Returns the model of a name or an API id, even of one that is newer than the release."""
        for prefix in self.model_prefixes:
            name = name.removeprefix(prefix)
        model = catalogue.find_model(name, (self.provider,))
        return model and self._with_own_efforts(model)

    def _with_own_efforts(self, model: ModelSpec) -> ModelSpec:
        if "max" not in model.effort:
            return model
        return model.model_copy(update={"effort": (*model.effort, *self.efforts_above_max)})


@cache
def builtin_names() -> tuple[str, ...]:
    """The makers' native CLIs, whose names no other tool can take."""
    return tuple(sorted(path.stem for path in _FOLDER.glob("*.yaml") if path.stem not in SHIPPED))


@cache
def builtin(name: str) -> Builtin:
    return Builtin.read(_FOLDER / f"{name}.yaml")


@cache
def plugin(name: str) -> Any:
    """An installed package's agent: an Adapter whose `tool_file` is the path of its settings."""
    if is_shipped(name):
        adapter = resolve_name(f"berbench.agents.builtin.{SHIPPED[name]}")()
        adapter.tool_file = _FOLDER / f"{name}.yaml"
        return adapter
    return plugins.call(plugins.AGENTS, name, needs=_PLUGIN_MEMBERS)


def is_shipped(name: str) -> bool:
    return name in SHIPPED and name not in plugins.names(plugins.AGENTS)


def shipped_lock(file_name: str) -> Path:
    """Returns where the dependencies are listed with which a package was tested, if it was."""
    return _FOLDER / "locks" / file_name
