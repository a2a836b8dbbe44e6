"""Installs agents on the host, in one folder for each version and architecture."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from berbench.agents import download, folders, package_install
from berbench.agents.adapters import adapter_for
from berbench.agents.definition import Architecture, builtin
from berbench.agents.lock import pin_of
from berbench.agents.step import Step
from berbench.agents.tool import Tool
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.records.base import digest

_ELF_MACHINES = {"x86_64": b"\x3e\x00", "aarch64": b"\xb7\x00"}


def host_architecture() -> Architecture:
    return "aarch64" if platform.machine().lower() in ("aarch64", "arm64") else "x86_64"


def install(
    step: Step, project: Project, architecture: Architecture, libc: str, say: Callable[[str], None]
) -> Path | None:
    """Installs the step's CLI, for an image of this architecture and C library.

    None for a tool whose program is in the image or among its `files`.
    """
    tool = step.tool
    version = step.recipe.version
    adapter_for(tool.name, tool.kind).check(step, project.settings.sandbox)
    if not tool.is_downloaded:
        return None
    needs_glibc = tool.has_interpreter or builtin(tool.name).install.needs_glibc
    if libc == "musl" and needs_glibc and not _binary(tool, version):
        raise UserError(
            f"{tool.name} needs glibc, and this image has musl, as Alpine does.",
            "Base the Dockerfile on Debian or Ubuntu, such as a -slim image.",
        )
    return install_version(tool, version, project, architecture=architecture, say=say)


def install_version(
    tool: Tool,
    version: str,
    project: Project,
    architecture: Architecture,
    say: Callable[[str], None],
) -> Path:
    if tool.has_interpreter:
        return package_install.install_package(
            tool, version, project, architecture=architecture, say=say
        )
    pin = pin_of(project, tool.name)
    checksum = ""
    if pin.version == version and pin.checksums:
        checksum = pin.checksums.get(architecture, "")
    elif wheel := builtin(tool.name).install.wheels.get(version):
        checksum = wheel.checksums.get(architecture, "")
    binary = _binary(tool, version)

    def make(staging: Path) -> str:
        if binary:
            say(f"Copying {tool.name} {version} from {binary}")
            _copy(tool, binary, architecture, tree=staging / "tree")
            return f"copy:{digest(build)}"
        say(f"Downloading {tool.name} {version} for {architecture}")
        return _fetch(tool.name, version, architecture, expected=checksum, staging=staging)

    build = _build_name(tool, version, architecture)
    return folders.find_or_make(build, "" if binary else checksum, make)


def is_installed(tool: Tool, version: str, architecture: Architecture) -> bool:
    try:
        return folders.find(_build_name(tool, version, architecture)) is not None
    except UserError:
        return False


def _build_name(tool: Tool, version: str, architecture: Architecture) -> str:
    if tool.has_interpreter:
        return package_install.build_name(tool, version, architecture)
    name = f"{tool.name}-{version}-{architecture}"
    if binary := _binary(tool, version):
        stats = [(str(path), path.stat()) for path in _own_files(tool, binary).values()]
        name += f"-{digest(repr([(p, s.st_size, s.st_ctime_ns) for p, s in stats]))[:8]}"
    return name


def _fetch(
    name: str, version: str, architecture: Architecture, expected: str, staging: Path
) -> str:
    """Fills staging/tree, and returns the download's checksum."""
    source = builtin(name).install
    wheel = None if expected.startswith("sha512:") else source.wheels.get(version)
    if wheel:
        requirement = f"{source.wheel_package}=={wheel.version}"
        archive = download.download_wheel(requirement, architecture, staging)
        files = _wheel_files(archive)
        folder = source.wheel_folder
    elif expected.startswith("sha256:"):
        raise UserError(
            f"tools.lock pins a wheel of {name} {version}, which this berbench does not know.",
            "Upgrade berbench, or pin that version again with: "
            f"berbench tools update {name}@{version}",
        )
    else:
        archive = download.download_npm(download.npm_build(source, version, architecture), staging)
        files = _npm_files(archive)
        folder = source.npm_folder.format(architecture=architecture)
    algorithm = "sha256" if wheel else "sha512"
    with archive.open("rb") as file:
        checksum = f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}"
    if expected and checksum != expected:
        raise UserError(
            f"{archive.name} has the checksum {checksum}, not the pinned {expected}.",
            "Nothing was installed. Check .ber/bench/tools.lock, and the mirror that you use.",
        )
    for member, content in files:
        path = PurePosixPath(member)
        if path.is_relative_to(folder) and ".." not in path.parts:
            _save(content, staging / "tree" / path.relative_to(folder))
    if not (staging / "tree" / source.executable).is_file():
        raise UserError(
            f"{archive.name} has no {folder}/{source.executable}.",
            f"This version of {name} is packaged in another way. Choose another version.",
        )
    return checksum


def _wheel_files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(archive) as wheel:
        for member in wheel.infolist():
            if not member.is_dir():
                with wheel.open(member) as content:
                    yield member.filename, content


def _npm_files(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(archive, "r|gz") as package:
        for member in package:
            if member.isfile() and (content := package.extractfile(member)):
                yield member.name, content


def _save(content: IO[bytes], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(content, file, 1024**2)
        os.fsync(file.fileno())
    path.chmod(0o755)


def _binary(tool: Tool, version: str) -> Path | None:
    return Path(tool.file.binary) if tool.file.binary and version == tool.version else None


def _where(tool: Tool) -> str:
    return next(layer for layer in reversed(tool.layers) if layer.binary).where("binary")


def _own_files(tool: Tool, binary: Path) -> dict[str, Path]:
    """The user's executable and its companions, by their places in the installed folder."""
    source = builtin(tool.name).install
    executable = (binary / source.executable if binary.is_dir() else binary).resolve()
    if not executable.is_file():
        raise UserError(f"{_where(tool)}: there is no {executable}.", "Correct the path.")
    root = executable.parents[min(source.executable.count("/"), len(executable.parents) - 1)]
    companions = (path for pattern in source.companions for path in sorted(root.glob(pattern)))
    found = {path.relative_to(root).as_posix(): path for path in companions if path.is_file()}
    return found | {source.executable: executable}


def _copy(tool: Tool, binary: Path, architecture: Architecture, tree: Path) -> None:
    files = _own_files(tool, binary)
    executable = files[builtin(tool.name).install.executable]
    with executable.open("rb") as file:
        header = file.read(20)
    is_program = header[:4] == b"\x7fELF" and header[18:] == _ELF_MACHINES[architecture]
    if not (is_program or header.startswith(b"#!")):
        raise UserError(
            f"{_where(tool)}: {executable} is not a Linux program for {architecture}.",
            "It runs in the sandbox, so it must be the build for that, whatever this machine is.",
        )
    said = _own_version(executable, architecture, tree.parent)
    if said and tool.version not in said.split():
        raise UserError(
            f"{_where(tool)}: {executable} says '{said[:80]}', not {tool.version}.",
            "Results are stored by version: set `version:` in this file to the binary's own.",
        )
    for name, path in files.items():
        with path.open("rb") as content:
            _save(content, tree / name)


def _own_version(executable: Path, architecture: Architecture, home: Path) -> str:
    """Returns what the program says to --version. Empty where this machine cannot run it."""
    if sys.platform != "linux" or architecture != host_architecture():
        return ""
    try:
        done = subprocess.run(
            [executable, "--version"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={"HOME": str(home), "PATH": os.defpath},
            timeout=60,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout.decode(errors="replace").strip()
