"""Reads a reply as it passes, for what it is billed for and for any error."""

import re
from collections.abc import Iterator
from datetime import datetime

from berbench.loose_json import Json
from berbench.models.charges import Bill
from berbench.models.gateway.protocols import WireProtocol
from berbench.records.base import now
from berbench.records.take import FaultKind, ModelRequest, kind_of_status, says_overloaded
from berbench.records.usage import Tokens

_MAX_EVENT_BYTES = 32 * 1024**2
_MAX_MESSAGE = 300
_PROXY_TIMEOUTS = (504, 524)  # the provider behind it may have done the work, and billed it
_MALFORMED = (400, 414, 431)  # any server may say these of what the client wrote

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|prompt is too long|request_too_large"
    r"|input token count.* exceeds",
    re.I,
)
# The events that can come before the model has done anything.
_PREAMBLE = re.compile(rb'"type": ?"(ping|keepalive|response\.(created|queued|in_progress))"')
_FAULTS: tuple[tuple[FaultKind, str], ...] = (
    # Not "billing" alone: a rate limit's message may link to that page.
    ("quota", r"insufficient_quota|billing_|credit balance|usage limit|spend limit"),
    ("quota", r"spending cap|credits are depleted|quotaId\W+\w*PerDay"),
    ("credentials", r"authentication_error|invalid_api_key|API_KEY_INVALID|API key not valid"),
    ("rate_limit", r"rate_limit|RESOURCE_EXHAUSTED"),
    ("unknown_model", r"model_not_found"),
)


class Meter:
    """One reply. Call `start`, `feed` with each chunk, and then `end` or `broke`."""

    def __init__(self, protocol: WireProtocol, model: str) -> None:
        self.final = False  # the tokens are all that the request used
        self.error = ""
        self.fault: FaultKind | None = None
        self.overflow = False  # the model's own doing, so no fault
        self.retry_seconds = 0.0  # the wait that an error asks for
        self._protocol = protocol
        self._bill = Bill(model)
        self._status = 0
        self._streamed = False
        self._buffer = bytearray()
        self._last_event = b""
        self._worked = False  # the model has begun, so there is a bill
        self._overloaded = False

    @property
    def tokens(self) -> Tokens:
        return sum((charge.tokens for charge in self._bill.charges), Tokens())

    def start(self, status: int, content_type: str) -> None:
        self._status = status
        self._streamed = "event-stream" in content_type

    def feed(self, data: bytes) -> None:
        if not self._streamed:
            self._keep(data)
            return
        *line_ends, rest = data.split(b"\n")
        for line_end in line_ends:
            self._keep(line_end)
            if self._buffer.startswith(b"data:"):
                self._read_data(bytes(self._buffer[5:]))
            self._buffer.clear()
        self._keep(rest)

    def _keep(self, data: bytes) -> None:
        room = _MAX_EVENT_BYTES - len(self._buffer)
        self._buffer += data[:room]
        if len(data) > room:
            self._note_damage()

    def _read_data(self, data: bytes) -> None:
        """Reads one `data:` line of a stream."""
        self._last_event = data
        if self._protocol.TELLING.search(data):
            event = Json.parse(data)
            if event.value is None:
                self._note_damage()
            self._read_event(event)
        self._worked = self._worked or not _PREAMBLE.search(data)

    def _note_damage(self) -> None:
        self._bill.is_damaged = True
        self.final = False

    def end(self) -> None:
        """Reads the rest. Raises ValueError for a reply that is cut short, or is no model's."""
        text = self._buffer[:_MAX_MESSAGE].decode(errors="replace")
        self._streamed |= text.startswith(("data:", "event:"))  # whatever its content type
        if self._streamed:
            rest = bytes(self._buffer)
            self._buffer.clear()
            self.feed(rest + b"\n")
            whole = bool(self._protocol.LAST_EVENT.search(self._last_event))
        else:
            reply = Json.parse(bytes(self._buffer))
            for event in list(reply) or [reply]:  # Gemini may send a stream as one array
                self._read_event(event)
            whole = isinstance(reply.value, dict)
        if self._status >= 300 and not self.error:
            self._read_error(Json(text))
            if not whole and self.fault == "tool" and self._status not in _MALFORMED:
                self.fault = "outage"  # a provider answers in JSON, so a proxy sent this
        if whole or self._bill.ended:
            return
        if self._streamed:
            raise ValueError("its stream ended early")
        raise ValueError("its reply is not JSON")

    def broke(self, reason: str) -> None:
        """Notes that the connection to the provider failed."""
        if not self._bill.ended:
            self.error = reason
            self.fault = "outage"

    def request(self, at: datetime, route: str, sent: bool) -> ModelRequest:
        """Returns the record of the request, as far as its reply has been read."""
        charges = tuple(self._bill.charges)
        request = ModelRequest(
            at=at,
            seconds=round((now() - at).total_seconds(), 3),
            route=route,
            model=self._bill.model,
            status=self._status or None,
            tokens=self.tokens,
            cache_write_1h=sum(charge.cache_write_1h for charge in charges),
            complete=self.final or not sent,
            error=self.error,
            fault=self.fault,
            overflow=self.overflow,
            overloaded=self._overloaded,
            refusal=self._bill.refusal,
        )
        if charges in ((), request.all_charges):
            return request
        return request.model_copy(update={"charges": charges})

    def _read_event(self, event: Json) -> None:
        bill = self._bill
        error = self._protocol.read(event, bill)
        # No request is empty, so a server that counts no input does not count.
        has_input = any(each.tokens.total > each.tokens.output for each in bill.charges)
        if not self.error:
            self.final = bill.has_last_count and has_input and not bill.is_damaged
        if error:
            self._read_error(error)

    def _read_error(self, error: Json) -> None:
        """Notes an error's text, whose fault it is, and any wait that it asks for."""
        message = " ".join((error.text or error["message"].text).split())[:_MAX_MESSAGE]
        kind = error["type"].text or error["status"].text
        said = f"{kind[:_MAX_MESSAGE]} {error['code'].text[:_MAX_MESSAGE]} {message}"
        text = said.strip()
        if self._status >= 300:
            text = f"HTTP {self._status}: {message}"
        self.error = text[:_MAX_MESSAGE] or "an error in the reply"
        self._bill.ended = True
        # An error is free only if it comes before any work.
        self.final |= not self._worked and self._status not in _PROXY_TIMEOUTS
        if self._bill.refusal:  # the provider's answer to this work, so no fault
            return
        status = self._status
        if status < 300 and 400 <= error["code"].count < 600:  # Google's, within a stream
            status = error["code"].count
        details = " ".join(_details(error))
        if delay := re.search(r"retryDelay (\d{1,9}(\.\d+)?)s", details):
            self.retry_seconds = float(delay[1])
        by_text = (kind for kind, words in _FAULTS if re.search(words, f"{said} {details}", re.I))
        fault = next(by_text, None)
        self.overflow = not fault and status != 429 and bool(_OVERFLOW.search(said))
        if not (fault or self.overflow):
            fault = kind_of_status(status)
        self.fault = fault
        self._overloaded = self.fault == "outage" and says_overloaded(status, said)


def _details(error: Json) -> Iterator[str]:
    """Yields what Google says beside the message: a reason, a wait, the quota that is used up."""
    for detail in error["details"]:
        for part in (detail, *detail["violations"]):
            for name in ("reason", "retryDelay", "quotaId"):
                if part[name].text:
                    yield f"{name} {part[name].text[:_MAX_MESSAGE]}"
