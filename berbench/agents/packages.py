"""Installs a PyPI or npm package for the sandbox's platform, without running any of its code.

A tool's folder has `python/` or `node/` with the interpreter, and `bin/` with the package's own
commands. Those of its dependencies stay out of `bin/`, so that they hide none of the project's.
"""

import json
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from berbench.agents import download
from berbench.agents.definition import Architecture
from berbench.agents.interpreters import OLDEST_GLIBC
from berbench.config.files import read_text, shown
from berbench.config.tool import Install
from berbench.errors import UserError
from berbench.loose_json import Json

PYTHON = "python/bin/python3"
NODE = "node/bin/node"
MAX_LOCK_BYTES = 8 * 1024**2
# Half of the source that an agent's dependencies bring. What is imported after all still works.
_SELDOM_IMPORTED = "/(tests?|idlelib|pandas|pyarrow|numpy|litellm/proxy|pygments/lexers)/"
_PIN = re.compile(r"[A-Za-z0-9][\w.-]*==[\w.!+-]+")


def published_version(package: Install, version: str) -> str:
    """Returns the version as the registry spells it, or without one the newest."""
    if package.npm:
        return download.npm_version(package.at(version or "latest"))
    wanted = package.at(version) if version else package.name
    found = download.uv("compile", wanted, "--no-deps", *_listing(package, "x86_64"))
    return found.strip().partition("==")[2]


def resolve(package: Install, version: str, architecture: Architecture, staging: Path) -> str:
    """Returns the package and all that it needs, each at one version, as a lock file's text."""
    if package.pypi:
        options = _listing(package, architecture)
        return download.uv("compile", package.at(version), *options, cache=staging / "cache")
    folder = _npm_project(package, version, staging / "resolving")
    download.npm_install(package.at(version), folder, architecture, "--package-lock-only")
    return (folder / "package-lock.json").read_text(encoding="utf-8")


def read_lock(package: Install, path: Path) -> str:
    """Returns the text of a package's lock file, or "" if there is none.

    It refuses all but pins, since a list of requirements could also name another index, or a URL.
    """
    if not path.exists():
        return ""
    lines = read_text(path, MAX_LOCK_BYTES).splitlines()
    text = "".join(f"{line}\n" for line in lines)
    if package.npm:
        is_whole = bool(Json.parse(text)["packages"].items())
    else:
        pins = [line for line in map(str.strip, lines) if line and not line.startswith("#")]
        is_whole = bool(pins) and all(map(_PIN.fullmatch, pins))
    if not is_whole:
        raise UserError(
            f"{shown(path)} is not a list of pinned packages.",
            "Restore it, or delete it to have the versions chosen again.",
        )
    return text


def add_wheels(
    package: Install, version: str, locked: str, architecture: Architecture, staging: Path
) -> None:
    """Installs into the interpreter at staging/tree/python, where its own children look too."""
    tree = staging / "tree"
    site = tree / f"python/lib/python{package.python}/site-packages"
    (staging / "pins.txt").write_text(locked, encoding="utf-8")
    options = [f"--target={site}", f"--constraint={staging / 'pins.txt'}"]
    options += _platform(package, architecture)
    download.uv("install", package.at(version), *options, cache=staging / "cache")
    name = package.name.partition("[")[0]
    for installed in metadata.distributions(name=name, path=[str(site)]):
        entry_points = installed.entry_points.names
        for file in installed.files or ():
            if file.parts[:-1] == ("bin",):
                is_python = file.name in entry_points or _is_run_by("python", site / file)
                # -I keeps the project's PYTHONPATH and modules away from the agent's own code.
                _add_command(tree, file.name, site / file, f"{PYTHON} -I" if is_python else "")


def add_node_modules(
    package: Install, version: str, locked: str, architecture: Architecture, staging: Path
) -> None:
    tree = staging / "tree"
    folder = _npm_project(package, version, tree / "npm")
    (folder / "package-lock.json").write_text(locked, encoding="utf-8")
    download.npm_install(package.at(version), folder, architecture)
    own = (folder / "node_modules" / package.name).resolve()
    for link in sorted(folder.glob("node_modules/.bin/*")):
        program = link.resolve()
        if program.is_relative_to(own) and program.is_file():
            _add_command(tree, link.name, program, NODE if _is_run_by("node", program) else "")


def compile_bytecode(tree: Path, folder: Path, version: str) -> None:
    """Saves each cell the seconds that compiling takes, where some Python here is of that version.

    The folder is read-only in a sandbox, so what is not compiled now never will be.
    """
    python = tree / PYTHON
    if version == "{}.{}".format(*sys.version_info):
        python = Path(sys.executable)
    argv = [str(python), "-I", "-S", "-m", "compileall", "-qq", "-j0", "-x", _SELDOM_IMPORTED]
    argv += ["--invalidation-mode", "unchecked-hash", "-s", str(tree), str(folder)]
    with suppress(OSError):  # it is a program for another machine
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, cwd="/")


def _platform(package: Install, architecture: Architecture) -> list[str]:
    return [
        f"--python-version={package.python}",
        f"--python-platform={architecture}-manylinux_{OLDEST_GLIBC.replace('.', '_')}",
        "--only-binary=:all:",
        *(f"--no-binary={name}" for name in package.build),
    ]


def _listing(package: Install, architecture: Architecture) -> list[str]:
    return [*_platform(package, architecture), "--no-header", "--no-annotate"]


def _npm_project(package: Install, version: str, folder: Path) -> Path:
    folder.mkdir()
    manifest = {"name": "agent", "private": True, "dependencies": {package.name: version}}
    (folder / "package.json").write_text(json.dumps(manifest), encoding="utf-8")
    return folder


def _is_run_by(interpreter: str, program: Path) -> bool:
    with program.open("rb") as file:
        first = file.readline(1000)
    if first.startswith(b"#!"):
        return interpreter.encode() in first
    return interpreter == "node" and program.suffix in (".js", ".cjs", ".mjs")


def _add_command(tree: Path, name: str, program: Path, interpreter: str) -> None:
    """Writes bin/NAME, which finds the rest from its own place, wherever the folder is mounted."""
    path = shlex.quote(program.resolve().relative_to(tree.resolve()).as_posix())
    line = " ".join(f'"${{0%/*}}"/../{part}' for part in (interpreter, path) if part)
    command = tree / "bin" / name
    command.parent.mkdir(exist_ok=True)
    command.write_text(f'#!/bin/sh\nexec {line} "$@"\n', encoding="utf-8")
    command.chmod(0o755)
