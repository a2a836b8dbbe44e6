"""What the shell offers for an argument. click does the rest of completion."""

from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name

from berbench.errors import BerbenchError


def _names(lister: str) -> Callable[[object, object, str], list[str]]:
    def complete(ctx: object, parameter: object, start: str) -> list[str]:
        from berbench.config.project import Project

        with suppress(BerbenchError, OSError):
            return [name for name in resolve_name(lister)(Project.find()) if name.startswith(start)]
        return []

    return complete


challenges = _names("berbench.config.challenge:challenge_paths")
experiments = _names("berbench.config.experiment:experiment_paths")
