"""The errors that users see. Library code raises them; only the CLI prints them."""

from collections.abc import Iterable

EXIT_CHECK_FAILED = 1
EXIT_USAGE = 2
EXIT_INTERRUPTED = 130

_MOST_CHOICES = 30


class BerbenchError(Exception):
    """`message` says what is wrong and where; `hint` says what to do about it.

    `cause` is a stable code, where a caller or a user has to tell one kind of error from another.
    """

    exit_code = EXIT_CHECK_FAILED

    def __init__(self, message: str, hint: str = "", *, cause: str = "") -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.message}\n{self.hint}" if self.hint else self.message


class UserError(BerbenchError):
    """Bad usage, file, store or set-up, found before anything was changed."""

    exit_code = EXIT_USAGE


class InfrastructureError(BerbenchError):
    """A build, the engine or the disk failed. It says nothing about an agent."""


class Interrupted(BerbenchError):
    exit_code = EXIT_INTERRUPTED

    def __init__(self, message: str = "Interrupted.", hint: str = "") -> None:
        super().__init__(message, hint)


def suggest(name: str, valid: Iterable[str]) -> str:
    """A hint that offers the nearest valid name and lists the others."""
    import difflib

    names = {candidate.lower(): candidate for candidate in valid}
    if not names:
        return ""
    shown = list(names.values())
    if len(shown) > _MOST_CHOICES:
        shown[_MOST_CHOICES:] = ["..."]
    listing = f"Choose from: {', '.join(shown)}."
    close = difflib.get_close_matches(name.lower(), names, n=1)
    return f"Did you mean '{names[close[0]]}'? {listing}" if close else listing
