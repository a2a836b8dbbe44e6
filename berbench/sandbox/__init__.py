"""Where agents and tests run: one protocol, and a provider for each kind."""

from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from berbench.records.recipe import SandboxKind
    from berbench.sandbox.protocol import Provider

_PROVIDERS = {
    "docker": "berbench.sandbox.docker.provider",
    "local": "berbench.sandbox.local.provider",
}


def provider(
    kind: "SandboxKind", *, mounts: Sequence[Path] = (), hidden: Sequence[Path] = ()
) -> "Provider":
    """A kind that shows any of the host's folders adds `mounts` to them, and never `hidden`."""
    made: Provider = import_module(_PROVIDERS[kind]).create(mounts, hidden)
    return made
