"""`berbench tools`: listing, installing and updating the agent CLIs."""

import logging
from collections.abc import Iterable
from pathlib import Path

from berbench.agents import install as installer
from berbench.agents.definition import ARCHITECTURES, Architecture, builtin_names, is_version
from berbench.agents.lock import pin_of, read_pins, write_pins
from berbench.agents.registry import Registry, Tool, Workflow
from berbench.agents.update import newest_pin, pin_for
from berbench.api.arguments import require_choice
from berbench.api.bench import Bench, as_names
from berbench.config.project import Project
from berbench.errors import UserError, suggest

__all__ = [
    "ARCHITECTURES",
    "Architecture",
    "Tool",
    "Workflow",
    "install",
    "is_installed",
    "load",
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


def is_installed(tool: Tool) -> bool | None:
    """Whether a built-in agent's CLI is on this machine. None for a tool that has no CLI."""
    if not tool.builtin:
        return None
    return installer.is_installed(tool, tool.version, installer.host_architecture())


def versions(bench: Bench | None = None, specs: Iterable[str] = ()) -> list[tuple[str, str]]:
    """Gives the name and version that each TOOL[@VERSION] means, or those of every built-in."""
    pinned = {tool.name: tool.version for tool in Registry(_project(bench)).tools()}
    return [(name, version or pinned[name]) for name, version in _parse(specs)]


def install(bench: Bench | None, spec: str, *, architecture: Architecture | None = None) -> Path:
    """Downloads the CLI of TOOL[@VERSION], unless it is here already, and gives its folder.

    The version is by default the pinned one, and the sandbox's architecture this machine's.
    """
    architecture = architecture or installer.host_architecture()
    require_choice("architecture", architecture, Architecture)
    project = _project(bench)
    [(name, version)] = _parse([spec])
    tool = next(each for each in Registry(project).tools() if each.name == name)
    installed = installer.install_version(
        tool, version or tool.version, project, architecture=architecture, say=log.info
    )
    return installed.folder


def update(bench: Bench, specs: Iterable[str] = ()) -> dict[str, tuple[str, str]]:
    """Moves the pins in tools.lock, and gives each tool's old and new version.

    A spec is TOOL for its newest version, or TOOL@VERSION. Without any, every built-in moves.
    """
    project = bench.project
    before = {name: pin_of(project, name) for name in builtin_names()}
    after = {}
    for name, version in _parse(specs):
        if version:
            after[name] = pin_for(name, version)
        else:
            after[name] = newest_pin(name, before[name], log.warning)
    write_pins(project, read_pins(project) | before | after)
    return {name: (before[name].version, pin.version) for name, pin in after.items()}


def _project(bench: Bench | None) -> Project:
    """The CLIs are the user's, so they can be installed from outside any repository."""
    if bench:
        return bench.project
    here = Path.cwd()
    folders = (here, *here.parents)
    if any((folder / name).exists() for folder in folders for name in (".git", ".ber")):
        return Project.find(here)
    return Project.load(here)


def _parse(specs: Iterable[str]) -> list[tuple[str, str]]:
    """Splits each TOOL[@VERSION] into a pair. No spec at all means every built-in."""
    pairs = []
    for spec in as_names(specs) or builtin_names():
        name, _, version = spec.partition("@")
        if name not in builtin_names():
            raise UserError(f"'{name}' is not a built-in agent.", suggest(name, builtin_names()))
        if version and not is_version(version):
            raise UserError(
                f"'{version}' is not a version of {name}.",
                f"Write it in full, as in {name}@1.2.3, or leave it out.",
            )
        pairs.append((name, version))
    return pairs
