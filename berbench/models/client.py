"""One question to a model. It goes through a gateway, which meters it and waits out rate limits."""

import http.client
import json
import math
import select
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from urllib.parse import quote

from berbench.errors import BerbenchError, Interrupted
from berbench.loose_json import Json
from berbench.models.catalogue import provider_of
from berbench.models.gateway.server import Gateway
from berbench.models.gateway.upstream import Upstream
from berbench.models.ledger import Account
from berbench.units import format_duration, format_size, seconds_from

MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"
CHAT = "/v1/chat/completions"
GEMINI = "/v1beta/models/{model}:generateContent"

MAX_REPLY_BYTES = 8 * 1024**2
_NO_SUCH_ROUTE = (404, 405, 501)
_REFUSALS = ("refusal", "content_filter", "SAFETY", "PROHIBITED_CONTENT")
_CUTS = ("max_tokens", "length", "max_output_tokens", "model_context_window_exceeded", "MAX_TOKENS")
_POLL_SECONDS = 0.1


def ask(
    upstream: Upstream,
    routes: Sequence[str],
    model: str,
    *,
    system: str,
    question: str,
    max_tokens: int,
    account: Account,
    stop: threading.Event,
    seconds: float = math.inf,
) -> str:
    """Returns the model's text, from the first of the routes that the server has.

    With `seconds`, it waits only that long for a reply, and does not wait out a rate limit. If the
    model gives no text, the error's `cause` is `overflow`, the kind of a fault, or empty.
    """
    refusals: list[BerbenchError] = []

    def send(model: str) -> None:
        try:
            account.send(model)
        except BerbenchError as error:
            refusals.append(error)
            raise

    gateway = Gateway(
        upstream,
        send=send,
        ended=account.ended,
        log=lambda event: None,
        may_wait=lambda: seconds == math.inf and not stop.is_set(),
    )
    try:
        for route in routes:
            body = _body(route, model, system=system, question=question, max_tokens=max_tokens)
            path = route.format(model=quote(model))
            status, data = _post(gateway, path, body, stop=stop, seconds=seconds)
            if status not in _NO_SUCH_ROUTE:
                break
    finally:
        gateway.close(0)
    if refusals:
        raise refusals[0]
    requests = account.requests()
    if requests and (last := requests[-1]).error:
        if last.overflow:
            raise BerbenchError(last.error, cause="overflow")
        raise BerbenchError(last.error, cause=last.fault or "")
    if status != 200:
        if stop.is_set():
            raise Interrupted
        raise BerbenchError(Json.parse(data)["error"]["message"].text or "the reply broke off")
    return _text_of(route, data)


def _body(route: str, model: str, *, system: str, question: str, max_tokens: int) -> bytes:
    asked = {"role": "user", "content": question}
    body: dict[str, object]
    if route == GEMINI:
        body = {
            "systemInstruction": {"parts": [{"text": system}]},
            "contents": [{"role": "user", "parts": [{"text": question}]}],
            "generationConfig": {"maxOutputTokens": max_tokens},
        }
        return json.dumps(body).encode()
    if route == MESSAGES:
        body = {"system": system, "messages": [asked], "max_tokens": max_tokens}
    elif route == RESPONSES:
        body = {"instructions": system, "input": [asked], "max_output_tokens": max_tokens}
        body["store"] = False
    else:
        # OpenAI's models refuse the older name, and many other servers the newer one.
        limit = "max_completion_tokens" if provider_of(model) == "openai" else "max_tokens"
        body = {"messages": [{"role": "system", "content": system}, asked], limit: max_tokens}
    return json.dumps({"model": model, **body}).encode()


def _post(
    gateway: Gateway, route: str, body: bytes, stop: threading.Event, seconds: float
) -> tuple[int, bytes]:
    """Returns the reply's status and body. The status is 0 for one that did not come whole."""
    ours, theirs = socket.socketpair()
    threading.Thread(target=gateway.serve, args=[theirs], daemon=True).start()
    headers = {"Authorization": f"Bearer {gateway.placeholder}"}
    if route == MESSAGES:
        headers["anthropic-version"] = "2023-06-01"
    if seconds < math.inf:
        ours.settimeout(seconds)  # for a reply that begins, and then stalls
    with closing(http.client.HTTPConnection("gateway")) as connection:
        connection.sock = ours
        with suppress(OSError, http.client.HTTPException):
            connection.request("POST", route, body, headers)
            _await_reply(ours, stop, seconds)
            response = connection.getresponse()
            data = response.read(MAX_REPLY_BYTES + 1)
            if len(data) > MAX_REPLY_BYTES:
                raise BerbenchError(f"the reply is larger than {format_size(MAX_REPLY_BYTES)}")
            return response.status, data
    return 0, b""


def _await_reply(connection: socket.socket, stop: threading.Event, seconds: float) -> None:
    """Waits for a reply to begin, and for a while after a stop, since it is being paid for."""
    poller = select.poll()
    poller.register(connection, select.POLLIN)
    deadline = math.inf
    started = time.monotonic()
    while not poller.poll(_POLL_SECONDS * 1000):
        if time.monotonic() - started >= seconds:
            raise BerbenchError(f"no reply came in {format_duration(seconds)}", cause="outage")
        if stop.is_set():
            deadline = min(deadline, time.monotonic() + seconds_from("BERBENCH_DRAIN", 30))
        if time.monotonic() >= deadline:
            raise Interrupted


def _text_of(route: str, data: bytes) -> str:
    """Reads the text of a reply. Raises BerbenchError if the model refused, or was cut off."""
    reply = Json.parse(data)
    if route == MESSAGES:
        parts = list(reply["content"])
        ending = reply["stop_reason"].text
    elif route == RESPONSES:
        reply = reply or _streamed_response(data)
        messages = (item for item in reply["output"] if item["type"].text == "message")
        parts = [part for message in messages for part in message["content"]]
        ending = reply["incomplete_details"]["reason"].text
    elif route == GEMINI:
        candidate = next(iter(reply["candidates"]), Json())
        said = (part for part in candidate["content"]["parts"] if not part["thought"].value)
        parts = [Json({"type": "text", "text": part["text"].text}) for part in said]
        ending = candidate["finishReason"].text
    else:
        choice = next(iter(reply["choices"]), Json())
        content = choice["message"]["content"]
        parts = list(content) or [Json({"type": "text", "text": content.text})]
        ending = choice["finish_reason"].text
        if choice["message"]["refusal"]:
            ending = "refusal"
    if ending in _REFUSALS or any(part["type"].text == "refusal" for part in parts):
        raise BerbenchError("the model refused")
    if ending in _CUTS:
        raise BerbenchError("the reply was cut off at its length limit")
    texts = (part["text"].text for part in parts if part["type"].text in ("text", "output_text"))
    return "".join(texts)


def _streamed_response(data: bytes) -> Json:
    """Puts a response together from its events. Some servers stream whatever they are asked."""
    events = [Json.parse(line[5:]) for line in data.splitlines() if line.startswith(b"data:")]
    items = [e["item"].value for e in events if e["type"].text == "response.output_item.done"]
    ends = (event["response"]["incomplete_details"].value for event in events)
    return Json({"output": items, "incomplete_details": next(filter(None, ends), None)})
