"""Reads a reply as it passes, for its model, its tokens and any error."""

import re
from datetime import datetime

from berbench.loose_json import Json
from berbench.models.gateway.policy import Dialect
from berbench.records.base import now
from berbench.records.take import FaultKind, ModelRequest, kind_of_status, says_overloaded
from berbench.records.usage import Tokens

_MAX_EVENT_BYTES = 32 * 1024**2
_MAX_MESSAGE = 300

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|prompt is too long|request_too_large", re.I
)
# How a stream ends on a server that reports no usage.
_LAST_EVENT = re.compile(
    rb'\[DONE\]|"message_stop"|"response\.(completed|incomplete)"|"finish_reason": ?"'
)
_FAULTS: tuple[tuple[FaultKind, str], ...] = (
    # Not "billing" alone: a rate limit's message may link to that page.
    ("quota", r"insufficient_quota|billing_|credit balance|usage limit|spend limit"),
    ("credentials", r"authentication_error|invalid_api_key"),
    ("rate_limit", r"rate_limit"),
    ("unknown_model", r"model_not_found"),
)
_ANTHROPIC_BUCKETS = {
    "input": "input_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
    "output": "output_tokens",
}


class Meter:
    def __init__(self, dialect: Dialect, model: str) -> None:
        # Prices are kept under the name asked for; a reply may give a dated one, or a file's.
        self.model = model
        self.tokens = Tokens()
        self.cache_write_1h = 0
        self.final = False  # the tokens are all that the request used
        self.error = ""
        self.fault: FaultKind | None = None
        self.overflow = False  # the model's own doing, so no fault
        self.overloaded = False
        self._dialect = dialect
        self._status = 0
        self._streamed = False
        self._buffer = bytearray()
        self._last = bytearray()

    def start(self, status: int, content_type: str) -> None:
        self._status, self._streamed = status, "event-stream" in content_type

    def feed(self, data: bytes) -> None:
        if len(self._buffer) < _MAX_EVENT_BYTES:
            self._buffer += data
        if self._streamed and b"\n" in data:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in (line for line in lines if line.startswith(b"data:")):
                self._last = line
                # Most events are a few words of text, and not worth parsing.
                if b'"usage"' in line or b'"error"' in line:
                    self._event(Json.parse(bytes(line[5:])))

    def end(self) -> None:
        """Raises ValueError for a reply that is cut short, or is no model's at all."""
        text = self._buffer[:_MAX_MESSAGE].decode(errors="replace")
        self._streamed |= text.startswith(("data:", "event:"))  # whatever its content type
        if self._streamed:
            self.feed(b"\n")
            whole = bool(_LAST_EVENT.search(self._last))
        else:
            self._event(reply := Json.parse(bytes(self._buffer)))
            whole = isinstance(reply.value, dict)
        if self._status >= 300 and not self.error:
            self._failed(Json(text))
        if not (whole or self.final):
            raise ValueError(
                "its stream ended early" if self._streamed else "its reply is not JSON"
            )

    def broke(self, reason: str) -> None:
        """The connection to the provider failed."""
        if not self.final:
            self.error, self.fault = reason, "outage"

    def request(self, at: datetime, route: str, sent: bool) -> ModelRequest:
        return ModelRequest(
            at=at,
            seconds=round((now() - at).total_seconds(), 3),
            route=route,
            model=self.model,
            status=self._status or None,
            tokens=self.tokens,
            cache_write_1h=self.cache_write_1h,
            complete=self.final or not sent,
            error=self.error,
            fault=self.fault,
            overflow=self.overflow,
            overloaded=self.overloaded,
        )

    def _event(self, event: Json) -> None:
        kind = event["type"].text
        reply = event["message"] if kind == "message_start" else event["response"] or event
        if usage := reply["usage"]:
            self.model = self.model or reply["model"].text[:200]
            (self._anthropic if self._dialect == "messages" else self._openai)(usage)
            self.final = kind not in ("message_start", "response.created", "response.in_progress")
        if error := reply["error"] or (event if kind == "error" else None):
            self._failed(error)

    def _anthropic(self, usage: Json) -> None:
        """A later event repeats or raises the counts that it has."""
        counts = {
            bucket: max(getattr(self.tokens, bucket), usage[name].count)
            for bucket, name in _ANTHROPIC_BUCKETS.items()
        }
        self.tokens = Tokens(**counts)
        for_an_hour = usage["cache_creation"]["ephemeral_1h_input_tokens"].count
        self.cache_write_1h = max(self.cache_write_1h, for_an_hour)

    def _openai(self, usage: Json) -> None:
        sent, received = (
            ("prompt", "completion") if self._dialect == "chat" else ("input", "output")
        )
        details = usage[f"{sent}_tokens_details"]
        read, written = details["cached_tokens"].count, details["cache_write_tokens"].count
        self.tokens = Tokens(
            input=max(0, usage[f"{sent}_tokens"].count - read - written),
            cache_read=read,
            cache_write=written,
            output=usage[f"{received}_tokens"].count,
        )

    def _failed(self, error: Json) -> None:
        message = " ".join((error.text or error["message"].text).split())[:_MAX_MESSAGE]
        said = f"{error['type'].text} {error['code'].text} {message}"
        self.error = f"HTTP {self._status}: {message}" if self._status >= 300 else said.strip()
        self.error = self.error[:_MAX_MESSAGE] or "an error in the reply"
        self.final = True  # the provider ended it, and says nothing more
        by_text = (kind for kind, pattern in _FAULTS if re.search(pattern, said, re.I))
        fault = next(by_text, None)
        self.overflow = not fault and self._status != 429 and bool(_OVERFLOW.search(said))
        self.fault = None if self.overflow else fault or kind_of_status(self._status)
        self.overloaded = self.fault == "outage" and says_overloaded(self._status, said)
