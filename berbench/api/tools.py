"""`berbench tools`: listing, installing and updating the agents."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from berbench.agents import install as installer
from berbench.agents.definition import (
    ARCHITECTURES,
    SHIPPED,
    UNTESTED,
    Architecture,
    builtin_names,
    is_version,
)
from berbench.agents.lock import pin_of, read_pins, write_pins
from berbench.agents.registry import Registry, Tool, Workflow
from berbench.agents.update import newest_pin, package_pin, pin_for
from berbench.api.arguments import require_choice
from berbench.api.bench import Bench, as_names
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.errors import UserError, suggest
from berbench.models import catalogue

__all__ = [
    "ARCHITECTURES",
    "Architecture",
    "Tool",
    "Workflow",
    "install",
    "is_installed",
    "is_untested",
    "load",
    "models",
    "update",
    "versions",
]

log = logging.getLogger(__name__)


def load(bench: Bench | None = None) -> list[Tool | Workflow]:
    """Lists the tools that an experiment can name.

    Without `bench`, they are those of the working directory, which need not be in a repository.
    """
    registry = Registry(_project(bench))
    return [registry.get(name) for name in registry.names]


def models(bench: Bench | None = None) -> list[dict[str, Any]]:
    """Lists the catalogue: each `model` with its `id`, `provider`, `effort` and `cutoff`."""
    rates = load_rates(_project(bench))
    listed = []
    for name, model in catalogue.listed_models().items():
        cutoff = catalogue.cutoff_of(model.id, rates)
        listed.append(
            {
                "model": name,
                "id": model.id,
                "provider": catalogue.provider_of(model.id),
                "effort": model.effort,
                "cutoff": cutoff and cutoff.isoformat(),
            }
        )
    return listed


def is_installed(tool: Tool) -> bool | None:
    """Whether the tool's program is on this machine. None for one that berbench does not fetch."""
    if not tool.is_downloaded:
        return None
    return installer.is_installed(tool, tool.version, installer.host_architecture())


def is_untested(tool: Tool) -> bool:
    """Whether it is a definition that comes with berbench, and has never been run."""
    return tool.shipped and tool.name in UNTESTED


def versions(bench: Bench | None = None, specs: Iterable[str] = ()) -> list[tuple[str, str]]:
    """Gives the name and version that each TOOL[@VERSION] means, or those of the project's."""
    chosen = _parse(_project(bench), specs)
    return [(tool.name, tool.version_for(version, tool.name)) for tool, version in chosen]


def install(bench: Bench | None, spec: str, *, architecture: Architecture | None = None) -> Path:
    """Downloads TOOL[@VERSION], unless it is here already, and gives its folder.

    The version is by default the pinned one, and the sandbox's architecture this machine's.
    """
    architecture = architecture or installer.host_architecture()
    require_choice("architecture", architecture, Architecture)
    project = _project(bench)
    [(tool, version)] = _parse(project, [spec])
    version = tool.version_for(version, spec)
    return installer.install_version(
        tool, version, project, architecture=architecture, say=log.info
    )


def update(bench: Bench, specs: Iterable[str] = ()) -> dict[str, tuple[str, str]]:
    """Moves the pins in tools.lock, and gives each tool's old and new version.

    A spec is TOOL for its newest version, or TOOL@VERSION. Without any, the project's all move,
    except those whose own file names a version.
    """
    project = bench.project
    specs = as_names(specs)
    pins = read_pins(project) | {name: pin_of(project, name) for name in builtin_names()}
    moves = {}
    for tool, version in _parse(project, specs):
        if tool.builtin and version:
            pin = pin_for(tool.name, version)
        elif tool.builtin:
            pin = newest_pin(tool.name, pins[tool.name], log.warning)
        elif specs or tool.follows_lock:
            pin = package_pin(tool, version)
        else:
            continue
        pins[tool.name] = pin
        moves[tool.name] = (tool.pinned, pin.version)
    write_pins(project, pins)
    return moves


def _project(bench: Bench | None) -> Project:
    """Finds the project, or stands one in: the user's CLIs need no repository."""
    if bench:
        return bench.project
    here = Path.cwd()
    folders = (here, *here.parents)
    if any((folder / name).exists() for folder in folders for name in (".git", ".ber")):
        return Project.find(here)
    return Project.load(here)


def _parse(project: Project, specs: Iterable[str]) -> list[tuple[Tool, str]]:
    """Splits each TOOL[@VERSION]. No spec means each agent that tools.lock or a file names."""
    registry = Registry(project)
    found = (registry.get(name) for name in dict.fromkeys([*registry.own_names, *SHIPPED]))
    tools = {tool.name: tool for tool in found if isinstance(tool, Tool) and tool.is_downloaded}
    used = {*registry.own_names, *read_pins(project)}
    pairs = []
    for spec in as_names(specs) or [name for name in tools if name in used]:
        name, _, version = spec.partition("@")
        tool = tools.get(name) or (registry.get(name) if name in registry.names else None)
        if not (isinstance(tool, Tool) and tool.is_downloaded):
            raise UserError(
                f"'{name}' is not a built-in agent, or a tool with `install`.", suggest(name, tools)
            )
        if version and tool.builtin and not is_version(version):
            raise UserError(
                f"'{version}' is not a version of {name}.",
                f"Write it in full, as in {name}@1.2.3, or leave it out.",
            )
        pairs.append((tool, version and tool.version_for(version, spec)))
    return pairs
