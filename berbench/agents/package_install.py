"""Gives a tool with `install:` or `type: acp` its folder, and pins what went into it."""

import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from berbench.agents import folders, packages
from berbench.agents.definition import Architecture, is_version, shipped_lock
from berbench.agents.interpreters import fetch_interpreter
from berbench.agents.lock import Pin, read_pins, write_lock, write_pins
from berbench.agents.registry import Tool
from berbench.config.files import shown, write_atomically
from berbench.config.project import Project
from berbench.config.tool import DEFAULT_PYTHON, Install
from berbench.records.base import digest

Say = Callable[[str], None]

_LOCK_COPY = "dependencies.lock"  # in the tool's folder


def build_name(tool: Tool, version: str, architecture: Architecture) -> str:
    package = tool.file.install
    if not package:
        return f"python-{DEFAULT_PYTHON}-{architecture}"
    recipe = digest(f"{package.keyed} {sorted(_interpreters(tool, package))}")[:8]
    return f"{_file_name(package, version)}-{architecture}-{recipe}"


def install_package(
    tool: Tool, version: str, project: Project, architecture: Architecture, say: Say
) -> Path:
    package = tool.file.install
    if not package:  # the agent is in the image, and only the ACP client needs Python
        return interpreter("python", DEFAULT_PYTHON, architecture, say)
    path = project.folder / "locks" / f"{_file_name(package, version)}.lock"
    locked = packages.read_lock(package, path)
    if not locked and package.pypi and package.python == DEFAULT_PYTHON:
        locked = packages.read_lock(package, shipped_lock(path.name))

    def make(staging: Path) -> str:
        say(f"Downloading {package.name} {version} for {architecture}")
        text = locked or packages.resolve(package, version, architecture, staging)
        tree = staging / "tree"
        for name, wanted in _interpreters(tool, package).items():
            source = interpreter(name, wanted, architecture, say) / name
            shutil.copytree(source, tree / name, symlinks=True, copy_function=_link_or_copy)
        if package.npm:
            packages.add_node_modules(
                package, version, text, architecture=architecture, staging=staging
            )
        else:
            packages.add_wheels(package, version, text, architecture=architecture, staging=staging)
            site = tree / f"python/lib/python{package.python}/site-packages"
            packages.compile_bytecode(tree, site, package.python)
        (tree / _LOCK_COPY).write_text(text, encoding="utf-8")
        return _checksum(text)

    build = build_name(tool, version, architecture)
    installed = folders.find_or_make(build, locked and _checksum(locked), make)
    if project.folder.is_dir():
        with suppress(OSError):  # the checkout may be read-only
            written = [project.lock_path] if _pin(tool, version, project) else []
            if not path.exists():
                write_atomically(path, (installed / _LOCK_COPY).read_text(encoding="utf-8"))
                written.append(path)
            if written:
                say(f"Pinned {tool.name} {version}. Commit {' and '.join(map(shown, written))}.")
    return installed


def _pin(tool: Tool, version: str, project: Project) -> bool:
    """Notes the tool's version in tools.lock, so that no upgrade moves it. True if it is new."""
    pin = Pin(version=version)
    # The first release cannot read a lock that has another form of version.
    if version != tool.pinned or not is_version(version):
        return False
    if read_pins(project).get(tool.name) == pin:
        return False
    write_lock(project)
    write_pins(project, read_pins(project) | {tool.name: pin})
    return True


def _interpreters(tool: Tool, package: Install) -> dict[str, str]:
    if package.pypi:
        return {"python": package.python}
    if tool.speaks_acp:
        return {"node": package.node, "python": package.python}
    return {"node": package.node}


def interpreter(name: str, version: str, architecture: Architecture, say: Say) -> Path:
    def make(staging: Path) -> str:
        say(f"Downloading {name} {version} for {architecture}")
        contents = fetch_interpreter(name, version, architecture, staging)
        if name == "python":
            tree = staging / "tree"
            packages.compile_bytecode(tree, tree / f"python/lib/python{version}", version)
        return _checksum(contents)

    return folders.find_or_make(f"{name}-{version}-{architecture}", "", make)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _file_name(package: Install, version: str) -> str:
    return re.sub(r"[^\w.]+", "-", f"{package.name} {version}").strip("-")


def _checksum(text: str) -> str:
    return f"list:{digest(text)}"
