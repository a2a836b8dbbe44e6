"""Where agents and tests run: one protocol, and a provider for each kind."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # an exported grader imports this package, and has no pydantic
    from berbench.config.settings import EnvironmentSettings
    from berbench.sandbox.protocol import Provider

_PROVIDER_MEMBERS = ("isolated", "check", "sweep", "build", "open")


def provider(
    kind: str,
    *,
    mounts: Sequence[Path] = (),
    hidden: Sequence[Path] = (),
    builds: "EnvironmentSettings | None" = None,
) -> "Provider":
    """Makes the provider of a kind of sandbox: docker, local, or a plug-in's.

    A kind that shows any of the host's folders adds `mounts` to them, and never `hidden`.
    `builds` has the mirrors and secrets for Docker's builds, which are in no recipe.
    """
    if kind == "docker":
        from berbench.config.settings import EnvironmentSettings
        from berbench.sandbox.docker.provider import DockerProvider

        return DockerProvider(builds or EnvironmentSettings())
    if kind == "local":
        from berbench.sandbox.local.provider import LocalProvider

        return LocalProvider(mounts, hidden)
    from berbench.config import plugins

    added: Provider = plugins.call(plugins.SANDBOXES, kind, mounts, hidden, needs=_PROVIDER_MEMBERS)
    return added
