"""The wire protocols that the gateway speaks. Each is a module of this package."""

import re
from collections.abc import Iterator
from typing import Any, Protocol

from berbench.loose_json import Json
from berbench.models.charges import Bill
from berbench.models.gateway import anthropic, gemini, openai


class WireProtocol(Protocol):
    ROUTES: re.Pattern[str]
    """The paths that are served. The group `model` names the model, and `free` is never billed."""
    KEY_HEADER: str
    """Where clients put their key."""
    TELLING: re.Pattern[bytes]
    """Finds the events that are worth parsing. Most are a few words of text."""
    LAST_EVENT: re.Pattern[bytes]
    """How a stream ends on a server that reports no usage."""

    def objections(self, body: Any) -> Iterator[str]:
        """Yields what a request asks for that it may not have."""

    def ask_for_usage(self, route: str, body: Json) -> None:
        """Changes a request whose reply would not say what it used."""

    def target(self, base: str, route: str, query: str) -> str:
        """Returns what to ask of a server whose URL has the path `base`. `query` has its `?`."""

    def key_headers(self, key: str, host: str) -> dict[str, str]:
        """Returns the headers that give a server the key."""

    def read(self, event: Json, bill: Bill) -> Json:
        """Adds an event, or a whole reply, to the bill. Returns its error, if it has one."""


PROTOCOLS: dict[str, WireProtocol] = {"anthropic": anthropic, "openai": openai, "gemini": gemini}


def find_route(path: str) -> tuple[WireProtocol, dict[str, str]] | None:
    """Returns the protocol that serves a path, with the groups of its `ROUTES`."""
    for protocol in PROTOCOLS.values():
        if match := protocol.ROUTES.fullmatch(path):
            return protocol, match.groupdict("")
    return None


def objection(protocol: WireProtocol, body: dict[str, Any]) -> str | None:
    """Returns what the request asks for that it may not have."""
    try:
        return next(protocol.objections(body), None)
    except RecursionError:  # from Python 3.12, its JSON parser goes deeper than a function can
        return "content that is nested too deeply to check"
