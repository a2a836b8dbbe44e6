"""What the shell offers for an argument. click does the rest of completion."""

from collections.abc import Callable, Iterable

import berbench
from berbench import api
from berbench.errors import BerbenchError


def challenges(ctx: object, parameter: object, start: str) -> list[str]:
    return _starting_with(start, api.challenges.names)


def experiments(ctx: object, parameter: object, start: str) -> list[str]:
    return _starting_with(start, api.experiments.paths)


def _starting_with(
    start: str, list_names: "Callable[[berbench.Bench], Iterable[str]]"
) -> list[str]:
    try:
        return [name for name in list_names(berbench.open()) if name.startswith(start)]
    except (BerbenchError, OSError):
        return []
