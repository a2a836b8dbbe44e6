"""Reads a reply as it passes, for what it is billed for and for any error."""

import re
from datetime import datetime

from berbench.loose_json import Json
from berbench.models.charges import anthropic_charges, openai_charge
from berbench.models.gateway.policy import Dialect
from berbench.records.base import now
from berbench.records.take import FaultKind, ModelRequest, kind_of_status, says_overloaded
from berbench.records.usage import Charge, Tokens

_MAX_EVENT_BYTES = 32 * 1024**2
_MAX_MESSAGE = 300
_PROXY_TIMEOUTS = (504, 524)  # the provider behind it may have done the work, and billed it
_MALFORMED = (400, 414, 431)  # any server may say these of what the client wrote

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|prompt is too long|request_too_large", re.I
)
# How a stream ends on a server that reports no usage.
_LAST_EVENT = re.compile(
    rb'\[DONE\]|"message_stop"|"response\.(completed|incomplete)"|"finish_reason": ?"'
)
# The events that can come before the model has done anything.
_PREAMBLE = re.compile(rb'"type": ?"(ping|keepalive|response\.(created|queued|in_progress))"')
_FAULTS: tuple[tuple[FaultKind, str], ...] = (
    # Not "billing" alone: a rate limit's message may link to that page.
    ("quota", r"insufficient_quota|billing_|credit balance|usage limit|spend limit"),
    ("credentials", r"authentication_error|invalid_api_key"),
    ("rate_limit", r"rate_limit"),
    ("unknown_model", r"model_not_found"),
)


class Meter:
    def __init__(self, dialect: Dialect, model: str) -> None:
        self.model = model
        self.final = False  # the tokens are all that the request used
        self.error = ""
        self.fault: FaultKind | None = None
        self.overflow = False  # the model's own doing, so no fault
        self._dialect = dialect
        self._status = 0
        self._streamed = False
        self._buffer = bytearray()
        self._last_event = b""
        self._worked = False  # the model has begun, so there is a bill
        self._answered_by = ""
        self._anthropic_usage: dict[str, object] = {}
        self._charges: list[Charge] = []
        self._ended = False  # the provider has no more to say
        self._overloaded = False

    @property
    def tokens(self) -> Tokens:
        return sum((charge.tokens for charge in self._charges), Tokens())

    def start(self, status: int, content_type: str) -> None:
        self._status = status
        self._streamed = "event-stream" in content_type

    def feed(self, data: bytes) -> None:
        if len(self._buffer) < _MAX_EVENT_BYTES:
            self._buffer += data
        if not (self._streamed and b"\n" in data):
            return
        *lines, self._buffer = self._buffer.split(b"\n")
        for line in lines:
            if not line.startswith(b"data:"):
                continue
            event = bytes(line[5:])
            self._last_event = event
            # Most events are a few words of text, and not worth parsing.
            if b'"usage"' in event or b'"error"' in event:
                self._read_event(Json.parse(event))
            self._worked = self._worked or not _PREAMBLE.search(event)

    def end(self) -> None:
        """Raises ValueError for a reply that is cut short, or is no model's at all."""
        text = self._buffer[:_MAX_MESSAGE].decode(errors="replace")
        self._streamed |= text.startswith(("data:", "event:"))  # whatever its content type
        if self._streamed:
            self.feed(b"\n")
            whole = bool(_LAST_EVENT.search(self._last_event))
        else:
            reply = Json.parse(bytes(self._buffer))
            self._read_event(reply)
            whole = isinstance(reply.value, dict)
        if self._status >= 300 and not self.error:
            self._read_error(Json(text))
            if not whole and self.fault == "tool" and self._status not in _MALFORMED:
                self.fault = "outage"  # a provider answers in JSON, so a proxy sent this
        if not (whole or self._ended):
            raise ValueError(
                "its stream ended early" if self._streamed else "its reply is not JSON"
            )

    def broke(self, reason: str) -> None:
        """Notes that the connection to the provider failed."""
        if not self._ended:
            self.error = reason
            self.fault = "outage"

    def request(self, at: datetime, route: str, sent: bool) -> ModelRequest:
        request = ModelRequest(
            at=at,
            seconds=round((now() - at).total_seconds(), 3),
            route=route,
            model=self.model,
            status=self._status or None,
            tokens=self.tokens,
            cache_write_1h=sum(charge.cache_write_1h for charge in self._charges),
            complete=self.final or not sent,
            error=self.error,
            fault=self.fault,
            overflow=self.overflow,
            overloaded=self._overloaded,
        )
        if tuple(self._charges) in ((), request.all_charges):
            return request
        return request.model_copy(update={"charges": tuple(self._charges)})

    def _read_event(self, event: Json) -> None:
        kind = event["type"].text
        reply = event["message"] if kind == "message_start" else event["response"] or event
        if reply["usage"]:
            self._read_usage(reply)
            self._ended = self._is_last(kind, reply)
            # No request is empty, so a server that counts no input does not count.
            has_input = any(each.tokens.total > each.tokens.output for each in self._charges)
            self.final = self._ended and has_input
        if reply["error"]:
            self._read_error(reply["error"])
        elif kind == "error":
            self._read_error(event)

    def _is_last(self, kind: str, reply: Json) -> bool:
        """Whether the usage in this event is final, rather than a running count."""
        if self._dialect == "chat" and self._streamed:
            return all(choice["finish_reason"] for choice in reply["choices"])
        return kind not in ("message_start", "response.created", "response.in_progress")

    def _read_usage(self, reply: Json) -> None:
        self._answered_by = reply["model"].text[:200] or self._answered_by
        self.model = self.model or self._answered_by
        if self._dialect != "messages":
            self._charges = [openai_charge(self.model, reply)]
            return
        # A later event repeats, raises or adds to what an earlier one said.
        known = self._anthropic_usage
        for name, value in reply["usage"].items():
            if value.is_count:
                known[name] = max(value.count, Json(known.get(name)).count)
            elif value:
                known[name] = value.value
        self._charges = anthropic_charges(self.model, self._answered_by, Json(known))

    def _read_error(self, error: Json) -> None:
        message = " ".join((error.text or error["message"].text).split())[:_MAX_MESSAGE]
        said = f"{error['type'].text} {error['code'].text} {message}"
        self.error = f"HTTP {self._status}: {message}" if self._status >= 300 else said.strip()
        self.error = self.error[:_MAX_MESSAGE] or "an error in the reply"
        self._ended = True
        # An error is free only if it comes before any work.
        self.final |= not self._worked and self._status not in _PROXY_TIMEOUTS
        by_text = (kind for kind, pattern in _FAULTS if re.search(pattern, said, re.I))
        fault = next(by_text, None)
        self.overflow = not fault and self._status != 429 and bool(_OVERFLOW.search(said))
        self.fault = None if self.overflow else fault or kind_of_status(self._status)
        self._overloaded = self.fault == "outage" and says_overloaded(self._status, said)
