"""Fetches with pip, uv or npm, so that the user's mirrors, proxies and logins apply."""

import base64
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from berbench.agents.definition import Architecture
from berbench.agents.native import Distribution
from berbench.errors import UserError
from berbench.git import without_credentials
from berbench.loose_json import Json
from berbench.text import last_lines

BINARY_HINT = (
    "Without one, give the CLI's path as `binary:` in an overlay (docs/reference/tools.md)."
)
_NPM_CPUS = {"x86_64": "x64", "aarch64": "arm64"}


def download_wheel(requirement: str, architecture: Architecture, folder: Path) -> Path:
    options = ["--no-deps", "--only-binary", ":all:"]
    options += ["--platform", f"manylinux_2_17_{architecture}"]
    options += ["--no-input", "--disable-pip-version-check", "--progress-bar", "off"]
    _run("pip", [*_pip(), "download", *options, "--dest", str(folder), requirement], requirement)
    return next(folder.glob("*.whl"))


def _pip() -> list[str]:
    """Returns a command that runs pip. Environments made by uv and pipx have none of their own."""
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-P", "-m", "pip"]
    if program := shutil.which("pip3") or shutil.which("pip"):
        return [program]
    if (spec := importlib.util.find_spec("ensurepip")) and spec.origin:
        for folder in (Path(spec.origin).with_name("_bundled"), Path("/usr/share/python-wheels")):
            for wheel in folder.glob("pip-*.whl"):
                return [sys.executable, str(wheel / "pip")]
    if program := shutil.which("uv"):
        return [program, "tool", "run", "pip"]
    raise UserError(
        "Agent CLIs are downloaded with pip, and there is none.", f"Install pip. {BINARY_HINT}"
    )


def uv(command: str, requirement: str, *options: str, cache: Path | None = None) -> str:
    """Runs `uv pip COMMAND`, which unlike pip resolves for a platform that is not this one."""
    from uv import find_uv_bin

    argv = [find_uv_bin(), "pip", command, "--quiet", f"--python={sys.executable}", *options]
    argv.append(f"--cache-dir={cache}" if cache else "--no-cache")
    argv += ["-"] if command == "compile" else ["--requirements=-"]
    env = {**_as_pip_is_configured(), **os.environ, "UV_PYTHON_DOWNLOADS": "never"}
    hint = (
        "Check the name and the version, that the index can be reached, and `python:` under "
        "`install`. To build a dependency that has no wheel, name it in `build:` there."
    )
    return _run("uv", argv, requirement, env=env, stdin=requirement, hint=hint).decode()


def _as_pip_is_configured() -> dict[str, str]:
    """Returns pip's index as uv's variables, since uv reads neither pip.conf nor PIP_*."""
    listed = ""
    with suppress(UserError):
        listed = _run("pip", [*_pip(), "config", "list"], "its settings").decode(errors="replace")
    variables = {
        "index-url": "UV_INDEX_URL",
        "extra-index-url": "UV_EXTRA_INDEX_URL",
        "cert": "SSL_CERT_FILE",
    }
    env = {"UV_SYSTEM_CERTS": "1"}
    for section in ("global", "install", ":env:"):  # each wins over the last
        for name, value in re.findall(rf"(?m)^{section}\.([\w-]+)='(.*)'$", listed):
            if name in variables:
                env[variables[name]] = value.replace("\\n", " ").strip()
    return env


def npm_install(package: str, folder: Path, architecture: Architecture, *options: str) -> None:
    """Installs what folder/package.json names, for Linux. A lock that it writes has no URL."""
    options += (f"--prefix={folder}", "--os=linux", f"--cpu={_NPM_CPUS[architecture]}")
    options += ("--libc=glibc", "--ignore-scripts", "--omit-lockfile-registry-resolved")
    options += ("--save-exact", "--package-lock", "--no-audit", "--no-fund")
    _npm("install", package, *options, hint="")


def npm_build(source: Distribution, version: str, architecture: Architecture) -> str:
    return source.npm_build.format(version=version, cpu=_NPM_CPUS[architecture])


def download_npm(package: str, folder: Path) -> Path:
    _npm("pack", package, "--ignore-scripts", "--pack-destination", str(folder))
    return next(folder.glob("*.tgz"))


def npm_version(package: str) -> str:
    return Json.parse(_npm("view", package, "version", "--json", hint="")).text


def npm_checksum(package: str) -> str:
    integrity = Json.parse(_npm("view", package, "dist.integrity", "--json")).text
    if not integrity.startswith("sha512-"):
        raise UserError(f"npm has no checksum for {package}.", "Check that this version exists.")
    return f"sha512:{base64.b64decode(integrity.split()[0].removeprefix('sha512-')).hex()}"


def _npm(command: str, package: str, *options: str, hint: str = BINARY_HINT) -> bytes:
    if not (program := shutil.which("npm")):
        raise UserError(
            f"{package} comes from npm, which is not installed.", f"Install npm. {hint}".strip()
        )
    # By default npm waits for over a minute before it says that the registry is out of reach.
    quiet = ["--no-update-notifier", "--loglevel=error", "--fetch-retry-maxtimeout=1000"]
    quiet.append("--fetch-retry-mintimeout=500")
    hint = f"Check the version, and that npm can reach its registry. {hint}".strip()
    return _run("npm", [program, command, package, *options, *quiet], package, hint=hint)


def _run(
    client: str,
    argv: list[str],
    package: str,
    *,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    hint: str = f"Check the version, and that pip can reach its registry. {BINARY_HINT}",
) -> bytes:
    # Away from the repository, whose own .npmrc should not choose where agents come from.
    done = subprocess.run(argv, input=stdin.encode(), env=env, capture_output=True, cwd="/")
    if done.returncode:
        lines = without_credentials(last_lines(done.stderr, 30)).splitlines()
        said = "\n".join(lines[-3:] if client == "pip" else lines[:3])  # where each gives the cause
        if client != "pip" and len(lines) > 3:
            said += " …"
        raise UserError(f"{client} could not fetch {package}:\n{said}", hint)
    return done.stdout
