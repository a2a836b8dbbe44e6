"""The sandbox's side of the gateway: one for each step, on a loopback port."""

import hmac
import itertools
import json
import secrets
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from urllib.parse import parse_qs

import h11
import msgspec

from berbench.egress.wire import CHUNK, MAX_HEAD_BYTES, Refused, hang_up, read_head, refuse
from berbench.errors import BerbenchError
from berbench.loose_json import Json
from berbench.models.gateway import policy
from berbench.models.gateway.meter import Meter
from berbench.models.gateway.protocols import PROTOCOLS, WireProtocol, find_route, objection
from berbench.models.gateway.upstream import Upstream, UpstreamLink
from berbench.records.base import now
from berbench.records.take import EgressEvent, ModelRequest
from berbench.units import format_size, seconds_from

MAX_BODY_BYTES = 32 * 1024**2
MAX_CONNECTIONS = 64
IDLE_SECONDS = 30.0  # for a client that is in the middle of a request, or does not read its reply
KEEP_ALIVE_SECONDS = 300.0
MAX_RETRY_GAP_SECONDS = 60.0  # a client that takes longer to ask again has done more than wait

_POLL_SECONDS = 0.05
_UNUSUAL = 3  # times the longest silence so far

Span = tuple[float, float]
"""A start and an end, by `time.monotonic`."""

_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
_NOT_SENT_ON = _HOP_BY_HOP | {"host", "content-length", "content-type", "accept-encoding", "expect"}
_KEY_HEADERS = {protocol.KEY_HEADER for protocol in PROTOCOLS.values()}
_NOT_SENT_ON |= _KEY_HEADERS | {"api-key", "cookie", "proxy-authorization"}
_NOT_SENT_BACK = _HOP_BY_HOP | {"content-length", "set-cookie"}
# Answers that are part of the protocol, or of a spending cap: no one did anything wrong.
_BLAMELESS = (
    HTTPStatus.UPGRADE_REQUIRED,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.PAYMENT_REQUIRED,
    HTTPStatus.BAD_GATEWAY,
)


@dataclass
class _Call:
    """A request that has passed the checks, as the provider will get it, and the way to reply.

    The reply goes quiet if the client goes, so that the provider is still read.
    """

    route: str
    query: str
    protocol: WireProtocol
    headers: dict[str, str]
    model: str
    body: bytes
    billable: bool
    client: socket.socket
    parser: h11.Connection
    reply_started: bool = False

    def client_has_gone(self) -> bool:
        poller = select.poll()
        poller.register(self.client, select.POLLIN)
        try:
            return bool(poller.poll(0)) and not self.client.recv(1, socket.MSG_PEEK)
        except ConnectionError:
            return True

    def start_reply(self, status: int, headers: list[tuple[str, str]]) -> None:
        self.reply_started = True
        encoded = [(name.encode(), value.encode()) for name, value in headers]
        self._send(lambda: h11.Response(status_code=status, headers=encoded))

    def send_chunk(self, chunk: bytes) -> None:
        if chunk:
            self._send(lambda: h11.Data(data=chunk))

    def end_reply(self) -> None:
        self._send(h11.EndOfMessage)

    def _send(self, event: Callable[[], h11.Event]) -> None:
        if self.parser.our_state is h11.ERROR:
            return
        try:
            self.client.sendall(self.parser.send(event()) or b"")
        except (OSError, h11.ProtocolError):
            self.parser.send_failed()


class Gateway:
    """Forwards a step's requests with the real key. Any thread may call its callbacks.

    `send` is told the model of each billable request before it goes out, and raises to refuse it.
    `ended` is told of each when it has ended, and `log` of each decision. While `may_wait` says so,
    a request that the provider throttles is tried again, and the client sees only the delay.

    `waited_seconds` counts those delays. It also counts failed requests and the client's own pauses
    between them, once the same model has answered again.
    """

    def __init__(
        self,
        upstream: Upstream,
        send: Callable[[str], None],
        ended: Callable[[ModelRequest], None],
        log: Callable[[EgressEvent], None],
        may_wait: Callable[[], bool] = lambda: False,
    ) -> None:
        self.placeholder = f"berbench-placeholder-{secrets.token_hex(16)}"
        self.waited_seconds = 0.0
        self.hung_seconds = 0.0  # see `close`
        self._upstream = upstream
        self._send = send
        self._ended = ended
        self._log = log
        self._may_wait = may_wait
        backoff = seconds_from("BERBENCH_BACKOFF", 15)
        self._first_wait = backoff / 15
        self._longest_wait = backoff * 20
        self._waits: list[Span] = []  # in order, and apart
        self._failures: dict[str, list[Span]] = {}  # by model, since its last answer
        self._longest_answered = 0.0  # of the silences that the provider ended with a reply
        self._waited_at_success = 0.0
        self._changed = threading.Condition()
        self._clients: set[socket.socket] = set()
        self._in_flight: dict[UpstreamLink, _Call] = {}
        self._closed = False  # to new requests
        self._cut = False  # those in flight too

    def serve(self, client: socket.socket) -> None:
        """Answers one connection's requests, and closes it."""
        with suppress(OSError), client, closing(UpstreamLink(self._upstream)) as link:
            try:
                with self._connected(client):
                    self._converse(client, link)
            except Refused as refused:
                if refused.status not in _BLAMELESS:
                    self._note(False, refused.reason)
                error = {"type": "invalid_request_error", "message": f"berbench: {refused.reason}"}
                text = json.dumps({"type": "error", "error": error})
                refuse(client, refused.status, text, "application/json")

    def close(self, seconds: float, give_up: Callable[[], bool] = lambda: False) -> None:
        """Reads the requests in flight to their ends, for their usage, for at most this long.

        If the provider stays silent all that time, and for far longer than it ever was before a
        reply, `hung_seconds` says how long that silence had lasted when this was called.
        """
        closed_at = time.monotonic()
        deadline = closed_at + seconds
        with self._changed:
            self._closed = True
            for client in self._clients:
                hang_up(client)
            while self._in_flight and time.monotonic() < deadline and not give_up():
                self._changed.wait(_POLL_SECONDS)
            for link in self._in_flight:
                if since := self._hangs_since(link):
                    self.hung_seconds = max(self.hung_seconds, closed_at - since)
            self._cut = True
            while self._in_flight:
                for link in self._in_flight:
                    if link.socket:
                        hang_up(link.socket)
                self._changed.wait(_POLL_SECONDS)

    @contextmanager
    def _connected(self, client: socket.socket) -> Iterator[None]:
        with self._changed:
            if len(self._clients) >= MAX_CONNECTIONS:
                raise Refused(HTTPStatus.TOO_MANY_REQUESTS, f"over {MAX_CONNECTIONS} connections")
            self._clients.add(client)
        try:
            yield
        finally:
            with self._changed:
                self._clients.remove(client)

    def _converse(self, client: socket.socket, link: UpstreamLink) -> None:
        with suppress(OSError):  # not every way into a sandbox is TCP
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        parser = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        while True:
            client.settimeout(KEEP_ALIVE_SECONDS)
            if not parser.trailing_data[0] and not client.recv(1, socket.MSG_PEEK):
                return
            if not (request := read_head(client, parser, IDLE_SECONDS)):
                return
            client.settimeout(IDLE_SECONDS)
            self._forward(self._checked(request, client, parser), link)
            if parser.our_state is not h11.DONE:
                return
            parser.start_next_cycle()

    def _checked(
        self, request: h11.Request, client: socket.socket, parser: h11.Connection
    ) -> _Call:
        """Reads the rest of a request, and raises Refused unless it may be forwarded."""
        method = request.method.decode()
        route, mark, query = request.target.decode("latin-1").partition("?")
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        if "upgrade" in headers and method == "GET":
            raise Refused(HTTPStatus.UPGRADE_REQUIRED, "use HTTP, not a WebSocket")
        if method in ("GET", "HEAD") and policy.PROBES.fullmatch(route):
            raise Refused(HTTPStatus.NOT_FOUND, "only inference routes are served")
        what = f"{method[:10]} {route[:100]}"
        found = find_route(route)
        if method != "POST" or not found:
            raise Refused(HTTPStatus.FORBIDDEN, f"{what} is not an inference route")
        offered = [headers.get(name, "").split(" ")[-1] for name in _KEY_HEADERS]
        offered += parse_qs(query).get("key", [])
        if not any(hmac.compare_digest(key.encode(), self.placeholder.encode()) for key in offered):
            raise Refused(HTTPStatus.UNAUTHORIZED, f"{what} lacks this step's key")

        protocol, named = found
        model, data = _vetted(_read_body(client, parser, headers), protocol, route, what=what)
        kept = {k: v for k, v in headers.items() if k not in _NOT_SENT_ON and "override" not in k}
        kept |= {"Content-Type": "application/json", **self._upstream.headers(protocol)}
        return _Call(
            route,
            mark + query,
            protocol,
            headers=kept,
            model=named.get("model") or model,
            body=data,
            billable=not named["free"],
            client=client,
            parser=parser,
        )

    def _forward(self, call: _Call, link: UpstreamLink) -> None:
        """Sends the request until there is an answer for the client."""
        with self._changed:
            if self._closed:
                raise Refused(HTTPStatus.PAYMENT_REQUIRED, "the step has ended")
            self._note_retry(call)
            self._in_flight[link] = call
        waited_before = self.waited_seconds
        try:
            for tries in itertools.count():
                started = time.monotonic()
                waited = self.waited_seconds - min(waited_before, self._waited_at_success)
                patience = self._longest_wait - waited
                retry_after = self._try(call, link, patience=patience)
                if retry_after is None:
                    break
                backoff = min(self._first_wait * 2**tries, patience)
                self._wait(max(backoff, retry_after), call, since=started)
        finally:
            with self._changed:
                del self._in_flight[link]
                self._changed.notify_all()
        call.end_reply()  # only now, so that the next request meets a cap that counts this one

    def _try(self, call: _Call, link: UpstreamLink, patience: float) -> float | None:
        """Sends the request once, and relays the answer.

        If it is throttled, and `patience` seconds would do, returns the least wait instead.
        """
        if call.billable:
            try:
                self._send(call.model)
            except BerbenchError as error:
                raise Refused(HTTPStatus.PAYMENT_REQUIRED, error.message) from None
        meter = Meter(call.protocol, call.model)
        at = now()
        started = time.monotonic()
        link.silent_since = started
        status = 0
        sent = False
        try:
            link.open()
            sent = not self._cut
            if not sent:
                return None
            target = self._upstream.target(call.route, call.protocol, call.query)
            with link.post(target, call.body, call.headers) as response:
                status = response.status
                chunks = self._read(response, meter, link)
                first = next(chunks, b"")  # a stream may open with an error, despite a 200
                if meter.error and call.billable and meter.request(at, call.route, sent).throttled:
                    retry_after = _retry_after(response) or meter.retry_seconds
                    if retry_after < patience and self._may_wait():
                        link.close()
                        return retry_after
                call.start_reply(status, self._headers_back(response))
                for chunk in itertools.chain([first], chunks):
                    call.send_chunk(chunk)
            if call.billable and not meter.error:
                self._note_answer(call)
            return None
        except (OSError, HTTPException, ValueError) as error:
            link.close()
            if not self._cut:
                cause = str(error) or type(error).__name__
                meter.broke(self._masked(f"{self._upstream.host}: {cause}"))
            if not call.reply_started:
                raise Refused(HTTPStatus.BAD_GATEWAY, meter.error) from None
            raise ConnectionAbortedError from None
        finally:
            link.silent_since = None
            if meter.fault in ("rate_limit", "outage") and call.billable:
                with self._changed:
                    self._failures.setdefault(call.model, []).append((started, time.monotonic()))
            if call.billable:
                self._ended(meter.request(at, call.route, sent))
            self._note(True, f"POST {call.route}: {status or 'no answer'}")

    def _read(self, response: HTTPResponse, meter: Meter, link: UpstreamLink) -> Iterator[bytes]:
        """Yields the reply's chunks, each once the meter has seen it."""
        meter.start(response.status, response.getheader("content-type", ""))
        if response.status >= 300:  # an error may quote the key
            whole = self._masked(response.read(16 * CHUNK).decode(errors="replace")).encode()
            meter.feed(whole)
            meter.end()
            yield whole
            return
        while True:
            chunk = response.read1(CHUNK)
            meter.feed(chunk)
            if link.silent_since and chunk and not meter.error:
                silence = time.monotonic() - link.silent_since
                self._longest_answered = max(self._longest_answered, silence)
            link.silent_since = None  # a client that is slow to read is not the provider's doing
            yield chunk
            link.silent_since = time.monotonic()
            if not chunk:
                break
        meter.end()

    def _wait(self, seconds: float, call: _Call, since: float) -> None:
        """Sleeps, and counts the time from `since` as waited. Raises once it is of no use."""
        deadline = time.monotonic() + seconds
        while not self._closed and self._may_wait() and not call.client_has_gone():
            moment = time.monotonic()
            self._count_as_waited([(since, moment)])
            if moment >= deadline:
                return
            time.sleep(min(_POLL_SECONDS, deadline - moment))
        raise ConnectionAbortedError

    def _count_as_waited(self, spans: list[Span]) -> None:
        """Adds to `waited_seconds`. Requests that wait side by side count once."""
        with self._changed:
            self._waits = _joined([*self._waits, *spans])
            self.waited_seconds = sum(end - start for start, end in self._waits)

    def _note_retry(self, call: _Call) -> None:
        """Notes the time lost before a request that follows a failure, or replaces a hung one."""
        moment = time.monotonic()
        failures = self._failures.setdefault(call.model, [])
        if failures and moment - failures[-1][1] <= MAX_RETRY_GAP_SECONDS:
            failures[-1] = (failures[-1][0], moment)
        for link, earlier in self._in_flight.items():
            since = self._hangs_since(link)
            if since and earlier.body == call.body and earlier.client_has_gone():
                failures.append((since, moment))
                link.silent_since = None  # it holds nobody up any more

    def _note_answer(self, call: _Call) -> None:
        """Counts the failures before an answer as waited. A step that gets none is a fault."""
        with self._changed:
            self._count_as_waited(self._failures.pop(call.model, []))
            self._waited_at_success = self.waited_seconds

    def _hangs_since(self, link: UpstreamLink) -> float | None:
        """Returns when the provider fell silent on this link, if that is unusually long ago."""
        since = link.silent_since
        if since and time.monotonic() - since > _UNUSUAL * self._longest_answered:
            return since
        return None

    def _headers_back(self, response: HTTPResponse) -> list[tuple[str, str]]:
        return [
            (name, self._masked(value))
            for name, value in response.getheaders()
            if name.lower() not in _NOT_SENT_BACK
        ]

    def _masked(self, text: str) -> str:
        if key := self._upstream.key:
            return text.replace(key, "[REDACTED]")
        return text

    def _note(self, allowed: bool, reason: str) -> None:
        host = self._upstream.host
        port = self._upstream.port
        self._log(EgressEvent(at=now(), host=host, port=port, allowed=allowed, reason=reason))


def _joined(spans: list[Span]) -> list[Span]:
    """Returns the spans in order, with those that overlap made one."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1]:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def _retry_after(response: HTTPResponse) -> float:
    """The seconds that the provider asks us to wait, as a number or a date. Otherwise 0."""
    value = response.getheader("retry-after", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return 0.0


def _read_body(client: socket.socket, parser: h11.Connection, headers: dict[str, str]) -> bytearray:
    too_large = Refused(
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"a request is over {format_size(MAX_BODY_BYTES)}"
    )
    if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    if parser.they_are_waiting_for_100_continue:
        client.sendall(parser.send(h11.InformationalResponse(status_code=100, headers=[])))
    body = bytearray()
    try:
        while not isinstance(event := parser.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                body += event.data
            elif data := client.recv(8 * CHUNK):
                parser.receive_data(data)
            else:
                raise ConnectionAbortedError
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except h11.ProtocolError:
        raise Refused(HTTPStatus.BAD_REQUEST, "a request's body is malformed") from None
    except TimeoutError:
        raise Refused(HTTPStatus.REQUEST_TIMEOUT, "a request's body did not come in time") from None
    return body


def _vetted(
    received: bytearray, protocol: WireProtocol, route: str, what: str
) -> tuple[str, bytes]:
    """The model, and the body written anew, so that the provider reads just what was checked."""
    body, encode = _decoded(received)
    if not isinstance(body.value, dict):
        raise Refused(HTTPStatus.BAD_REQUEST, f"{what} is not an uncompressed JSON object")
    if unwanted := objection(protocol, body.value):
        raise Refused(HTTPStatus.FORBIDDEN, f"{what} asks for {unwanted}")
    protocol.ask_for_usage(route, body)
    return body["model"].text[:200], encode(body.value)


def _decoded(data: bytearray) -> tuple[Json, Callable[[object], bytes]]:
    """Returns the parsed body, and what encodes it again.

    msgspec is several times quicker than Python's codec, but refuses half of a surrogate pair,
    which a CLI sends when it cuts a text short.
    """
    try:
        return Json(msgspec.json.decode(data)), msgspec.json.encode
    except (ValueError, msgspec.DecodeError, RecursionError):
        return Json.parse(bytes(data)), lambda value: json.dumps(value).encode()
