"""Checks on arguments that a Python caller can get wrong, where the CLI's parser would refuse."""

from typing import get_args

from berbench.errors import UserError, suggest


def require_choice(name: str, value: str, literal: object) -> None:
    """Refuses a `value` that the `Literal` type does not list."""
    choices = get_args(literal)
    if value not in choices:
        raise UserError(f"{name} cannot be {value!r}.", suggest(str(value), choices))


def require_positive(**counts: int | None) -> None:
    """Refuses any count below 1. None stands for one that was not given."""
    for name, count in counts.items():
        if count is not None and count < 1:
            raise UserError(f"{name} cannot be {count}.", "Give 1 or more.")
