"""Results go to stdout; progress, warnings and errors go to stderr. All of it is plain text."""

import json
import logging
import os
import shlex
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import click

from berbench.errors import BerbenchError, UserError
from berbench.text import printable


def styled(text: str, **style: Any) -> str:
    """Makes `text` safe to print. click drops the colours where the stream is no terminal."""
    text = printable(text)
    return click.style(text, **style) if style and not os.environ.get("NO_COLOR") else text


def say(text: str = "", **style: Any) -> None:
    click.echo(styled(text, **style))


def note(text: str = "", **style: Any) -> None:
    click.echo(styled(text, **style), err=True)


def warn(text: str) -> None:
    click.echo(f"{styled('warning:', fg='yellow', bold=True)} {styled(text)}", err=True)


def error(message: str, hint: str = "") -> None:
    click.echo(f"{styled('error:', fg='red', bold=True)} {styled(message)}", err=True)
    if hint:
        note(hint)


class _LogPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # A reader that went away, as `head` does, must not stop work that is being paid for.
        with suppress(OSError, ValueError):
            if record.levelno >= logging.ERROR:
                error(self.format(record))
            elif record.levelno >= logging.WARNING:
                warn(self.format(record))
            else:
                note(self.format(record))


_LOG_PRINTER = _LogPrinter()


def show_logs(debug: bool) -> None:
    """Prints the library's warnings and notes on stderr, and with `debug` its details too."""
    logger = logging.getLogger("berbench")
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    logger.addHandler(_LOG_PRINTER)  # adds nothing the second time


def confirm(question: str, done: str) -> None:
    """Asks before money is spent, and raises unless a person agrees. `done` is such as "sent"."""
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise UserError(
            f"There is no terminal to confirm this on, so nothing was {done}.",
            "To go ahead, add --yes.",
        )
    if not click.confirm(question, err=True):
        raise BerbenchError(f"Nothing was {done}.")


def next_step(command: str) -> None:
    click.echo(f"\nNext: {styled(command, bold=True)}", err=True)


def say_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints aligned columns with one line a row, so that they read the same in a pipe."""
    lines = [[" ".join(printable(cell).split()) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        text = "  ".join(map(str.ljust, line, widths)).rstrip()
        if number == 0:
            say(text, bold=True)
        else:
            say(text)


def command(args: Iterable[str]) -> str:
    return shlex.join(["berbench", *args])
