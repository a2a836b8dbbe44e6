"""The built-in tools, each defined by a YAML file in builtin/, and those of plug-ins."""

import re
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

from berbench.config import plugins

if TYPE_CHECKING:
    from berbench.agents.native import Builtin

Architecture = Literal["x86_64", "aarch64"]
ARCHITECTURES: tuple[Architecture, ...] = ("x86_64", "aarch64")

# Agents that are defined as a plug-in's are, by code and a tool file. Any other tool of the same
# name wins, since users had these names first.
SHIPPED = (
    "mini-swe-agent",
    "mistral-vibe",
    "openhands",
    "antigravity",
    "gemini-cli",
    "opencode",
    "copilot-cli",
)
UNTESTED = ("gemini-cli", "opencode", "copilot-cli")

_FOLDER = Path(__file__).with_name("builtin")
_PLUGIN_MEMBERS = ("tool_file", "artifacts", "check", "launch", "read", "events")


def is_version(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+(-[A-Za-z0-9.-]+)?", text))


@cache
def builtin_names() -> tuple[str, ...]:
    """The makers' native CLIs, whose names no other tool can take."""
    return tuple(sorted(path.stem for path in _FOLDER.glob("*.yaml") if path.stem not in SHIPPED))


@cache
def builtin(name: str) -> "Builtin":
    """Reads the definition of a native CLI."""
    from berbench.agents.native import Builtin  # an experiment of other tools needs none of it

    return Builtin.read(builtin_file(name))


def builtin_file(name: str) -> Path:
    return _FOLDER / f"{name}.yaml"


def builtin_module(name: str) -> ModuleType:
    """Imports the code of a native CLI or of a shipped agent."""
    return import_module(f"berbench.agents.builtin.{name.replace('-', '_')}")


@cache
def plugin(name: str) -> Any:
    """An installed package's agent: an Adapter whose `tool_file` is the path of its settings."""
    return plugins.call(plugins.AGENTS, name, needs=_PLUGIN_MEMBERS)


def is_shipped(name: str) -> bool:
    return name in SHIPPED and name not in plugins.names(plugins.AGENTS)


def shipped_lock(file_name: str) -> Path:
    """Returns where the dependencies are listed with which a package was tested, if it was."""
    return _FOLDER / "locks" / file_name
