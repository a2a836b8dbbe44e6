"""Chooses the version that `berbench tools update` pins."""

from collections.abc import Callable

from berbench.agents import download, packages
from berbench.agents.definition import ARCHITECTURES, builtin, is_version
from berbench.agents.lock import Pin, wheel_pin
from berbench.agents.registry import Tool
from berbench.config.tool import is_package_version
from berbench.errors import UserError


def pin_for(tool: str, version: str) -> Pin:
    """With checksums for every architecture, so that one lock serves the whole team."""
    source = builtin(tool).install
    if version in source.wheels:
        return wheel_pin(tool, version)
    builds = {each: download.npm_build(source, version, each) for each in ARCHITECTURES}
    checksums = {each: download.npm_checksum(build) for each, build in builds.items()}
    return Pin(version=version, checksums=checksums)


def newest_pin(tool: str, current: Pin, warn: Callable[[str], None]) -> Pin:
    """npm's latest, else the newest that this release has a wheel for. Never an older one."""
    source = builtin(tool).install
    versions = [current.version, *source.wheels]
    try:
        versions.append(download.npm_version(f"{source.npm_package}@latest"))
    except UserError as error:
        warn(f"{error.message}\nOnly the versions of {tool} that berbench knows were considered.")
    newest = max(filter(is_version, versions), key=_order)
    return current if newest == current.version and current.checksums else pin_for(tool, newest)


def package_pin(tool: Tool, version: str) -> Pin:
    """Returns the pin of a tool with `install`: of this version, or of its registry's newest."""
    package = tool.file.install
    if not package:
        raise UserError(f"{tool.name} has no `install`, and so no version to pin.")
    if not tool.follows_lock:
        raise UserError(
            f"{tool.layers[-1].where('install')}: tools.lock does not choose this version.",
            "Change it in this file, or write the package's name alone under `install`.",
        )
    found = packages.published_version(package, version)
    if not is_package_version(found):
        raise UserError(
            f"{package.at(version or 'latest')} is not published.", "Check the version."
        )
    return Pin(version=found)


def _order(version: str) -> tuple[list[int], bool]:
    release, _, prerelease = version.partition("-")
    return [int(number) for number in release.split(".")], not prerelease
