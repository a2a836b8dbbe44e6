"""Where agents and tests run: one protocol, and a provider for each kind."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from berbench.sandbox.protocol import Provider

_PROVIDERS = {
    "docker": "berbench.sandbox.docker.provider",
    "local": "berbench.sandbox.local.provider",
}
_PROVIDER_MEMBERS = ("isolated", "check", "sweep", "build", "open")


def provider(kind: str, *, mounts: Sequence[Path] = (), hidden: Sequence[Path] = ()) -> "Provider":
    """Makes the provider of a kind of sandbox: docker, local, or a plug-in's.

    A kind that shows any of the host's folders adds `mounts` to them, and never `hidden`.
    """
    if kind in _PROVIDERS:
        made: Provider = import_module(_PROVIDERS[kind]).create(mounts, hidden)
        return made
    from berbench.config import plugins

    added: Provider = plugins.call(plugins.SANDBOXES, kind, mounts, hidden, needs=_PROVIDER_MEMBERS)
    return added
