"""Fetches a CLI with pip or npm, so that the user's mirrors, proxies and logins apply."""

import base64
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

from berbench.agents.definition import Architecture, Distribution
from berbench.errors import UserError
from berbench.git import without_credentials
from berbench.loose_json import Json
from berbench.text import last_lines

BINARY_HINT = "Without one, give the CLI's path as `binary:` in an overlay (docs/tools.md)."
_NPM_CPUS = {"x86_64": "x64", "aarch64": "arm64"}


def download_wheel(requirement: str, architecture: Architecture, folder: Path) -> Path:
    options = [
        "--no-deps",
        "--only-binary",
        ":all:",
        "--platform",
        f"manylinux_2_17_{architecture}",
    ]
    options += ["--no-input", "--disable-pip-version-check", "--progress-bar", "off"]
    _run("pip", [*_pip(), "download", *options, "--dest", str(folder), requirement], requirement)
    return next(folder.glob("*.whl"))


def _pip() -> list[str]:
    """Environments made by uv and pipx have no pip of their own."""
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


def npm_build(source: Distribution, version: str, architecture: Architecture) -> str:
    return source.npm_build.format(version=version, cpu=_NPM_CPUS[architecture])


def download_npm(package: str, folder: Path) -> Path:
    _npm("pack", package, "--ignore-scripts", "--pack-destination", str(folder))
    return next(folder.glob("*.tgz"))


def npm_latest(source: Distribution) -> str:
    return Json.parse(_npm("view", f"{source.npm_package}@latest", "version", "--json")).text


def npm_checksum(package: str) -> str:
    integrity = Json.parse(_npm("view", package, "dist.integrity", "--json")).text
    if not integrity.startswith("sha512-"):
        raise UserError(f"npm has no checksum for {package}.", "Check that this version exists.")
    return f"sha512:{base64.b64decode(integrity.split()[0].removeprefix('sha512-')).hex()}"


def _npm(command: str, package: str, *options: str) -> bytes:
    if not (program := shutil.which("npm")):
        raise UserError(
            f"{package} comes from npm, which is not installed.", f"Install npm. {BINARY_HINT}"
        )
    # By default npm waits for over a minute before it says that the registry is out of reach.
    quiet = ["--no-update-notifier", "--loglevel=error", "--fetch-retry-maxtimeout=1000"]
    quiet.append("--fetch-retry-mintimeout=500")
    return _run("npm", [program, command, package, *options, *quiet], package)


def _run(client: str, argv: list[str], package: str) -> bytes:
    # Away from the repository, whose own .npmrc should not choose where agents come from.
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, cwd="/")
    if done.returncode:
        lines = without_credentials(last_lines(done.stderr, 30)).splitlines()
        said = "\n".join(lines[:3] if client == "npm" else lines[-3:])  # where each gives the cause
        raise UserError(
            f"{client} could not fetch {package}:\n{said}",
            f"Check the version, and that {client} can reach its registry. {BINARY_HINT}",
        )
    return done.stdout
