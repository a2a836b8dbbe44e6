"""Python and Node.js for Linux, from conda-forge, whose builds run from any folder."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from berbench.agents.definition import Architecture
from berbench.errors import UserError
from berbench.git import without_credentials

OLDEST_GLIBC = "2.28"
_CHANNEL_VARIABLE = "BERBENCH_CONDA_CHANNEL"
_PACKAGES = {"python": "python", "node": "nodejs"}
# In place of this machine's path, in the few files that name where they were installed.
_PREFIX = "/opt/berbench"


def fetch_interpreter(name: str, version: str, architecture: Architecture, staging: Path) -> str:
    """Installs `python` or `node` as staging/tree/NAME. Returns the list of its packages."""
    try:
        with ThreadPoolExecutor(1) as pool:  # a notebook's thread has an event loop already
            return pool.submit(asyncio.run, _install(name, version, architecture, staging)).result()
    except Exception as error:  # the library's errors share no base class
        said = without_credentials(str(error)).strip()[:500]
        raise UserError(
            f"{name} {version} could not be fetched from conda-forge:\n{said}",
            f"Check the version and the connection. For a mirror, set {_CHANNEL_VARIABLE} to "
            "the URL of its conda-forge channel.",
        ) from None


async def _install(name: str, version: str, architecture: Architecture, staging: Path) -> str:
    import rattler

    platform = rattler.Subdir("linux-64" if architecture == "x86_64" else "linux-aarch64")
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(part), rattler.Version(oldest), rattler.BuildString("0")
        )
        for part, oldest in {"__glibc": OLDEST_GLIBC, "__linux": "4.18", "__unix": "0"}.items()
    ]
    records = await rattler.solve(
        [os.environ.get(_CHANNEL_VARIABLE) or "conda-forge"],
        [f"{_PACKAGES[name]} {version}.*"],
        gateway=rattler.Gateway(cache_dir=staging / "index"),
        platforms=[platform, "noarch"],
        virtual_packages=system,
    )
    await rattler.install(
        records,
        staging / "tree" / name,
        cache_dir=staging / "packages",
        platform=platform,
        execute_link_scripts=False,
        show_progress=False,
        alternative_target_prefix=_PREFIX,
    )
    return "\n".join(sorted(str(record.file_name) for record in records))
