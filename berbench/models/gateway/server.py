"""The sandbox's side of the gateway: one for each step, on a loopback port."""

import hmac
import json
import secrets
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse

import h11
import msgspec

from berbench.egress.wire import CHUNK, MAX_HEAD_BYTES, Refused, hang_up, read_head, refuse
from berbench.errors import BerbenchError
from berbench.loose_json import Json
from berbench.models.gateway import policy
from berbench.models.gateway.meter import Meter
from berbench.models.gateway.upstream import Line, Upstream
from berbench.records.base import now
from berbench.records.take import EgressEvent, ModelRequest
from berbench.units import format_size

MAX_BODY_BYTES = 32 * 1024**2
MAX_CONNECTIONS = 64
IDLE_SECONDS = 30.0  # for a client that is in the middle of a request, or does not read its reply
KEEP_ALIVE_SECONDS = 300.0

_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
_NOT_SENT_ON = _HOP_BY_HOP | {"host", "content-length", "content-type", "accept-encoding", "expect"}
_NOT_SENT_ON |= {"authorization", "x-api-key", "api-key", "cookie", "proxy-authorization"}
_NOT_SENT_BACK = _HOP_BY_HOP | {"content-length", "set-cookie"}


class _Declined(Refused):
    """An answer that is part of the protocol, or of a spending cap: no one did anything wrong."""


@dataclass(frozen=True)
class _Call:
    route: str
    query: str
    dialect: policy.Dialect
    headers: dict[str, str]
    model: str
    body: bytes


class Gateway:
    """`send` is told the model of each billable request before it goes out, and raises to refuse
    it. `ended` is told of each that has ended, and `log` of each refusal. Any thread calls them."""

    def __init__(
        self,
        upstream: Upstream,
        send: Callable[[str], None],
        ended: Callable[[ModelRequest], None],
        log: Callable[[EgressEvent], None],
    ) -> None:
        self.placeholder = f"berbench-placeholder-{secrets.token_hex(16)}"
        self._upstream = upstream
        self._send = send
        self._ended = ended
        self._log = log
        self._changed = threading.Condition()
        self._clients: set[socket.socket] = set()
        self._in_flight: set[Line] = set()
        self._closed = self._cut = False

    def serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, closing(Line(self._upstream)) as line:
            try:
                with self._connected(client):
                    self._converse(client, line)
            except Refused as refused:
                if not isinstance(refused, _Declined):
                    self._note(False, refused.reason)
                error = {"type": "invalid_request_error", "message": f"berbench: {refused.reason}"}
                text = json.dumps({"type": "error", "error": error})
                refuse(client, refused.status, text, "application/json")

    def close(self, seconds: float, give_up: Callable[[], bool] = lambda: False) -> None:
        """Reads the requests in flight to their ends, for their usage, for at most this long."""
        deadline = time.monotonic() + seconds
        with self._changed:
            self._closed = True
            for client in self._clients:
                hang_up(client)
            while self._in_flight and time.monotonic() < deadline and not give_up():
                self._changed.wait(0.05)
            self._cut = True
            while self._in_flight:
                for line in self._in_flight:
                    if line.socket:
                        hang_up(line.socket)
                self._changed.wait(0.05)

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

    def _converse(self, client: socket.socket, line: Line) -> None:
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
            self._forward(self._checked(request, client, parser), line, _Reply(client, parser))
            if parser.our_state is not h11.DONE:
                return
            parser.start_next_cycle()

    def _checked(
        self, request: h11.Request, client: socket.socket, parser: h11.Connection
    ) -> _Call:
        method = request.method.decode()
        route, mark, query = request.target.decode("latin-1").partition("?")
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        if "upgrade" in headers and method == "GET":
            raise _Declined(HTTPStatus.UPGRADE_REQUIRED, "use HTTP, not a WebSocket")
        if method in ("GET", "HEAD") and route in policy.PROBES:
            raise _Declined(HTTPStatus.NOT_FOUND, "only inference routes are served")
        what = f"{method[:10]} {route[:100]}"
        if method != "POST" or route not in policy.ROUTES:
            raise Refused(HTTPStatus.FORBIDDEN, f"{what} is not an inference route")
        offered = (headers.get(name, "").split(" ")[-1] for name in ("x-api-key", "authorization"))
        if not any(hmac.compare_digest(key.encode(), self.placeholder.encode()) for key in offered):
            raise Refused(HTTPStatus.UNAUTHORIZED, f"{what} lacks this step's key")

        dialect = policy.ROUTES[route]
        model, data = _vetted(_read_body(client, parser, headers), dialect, what)
        kept = {k: v for k, v in headers.items() if k not in _NOT_SENT_ON and "override" not in k}
        kept |= {"Content-Type": "application/json", **self._upstream.headers(dialect)}
        return _Call(route, mark + query, dialect, kept, model, data)

    def _forward(self, call: _Call, line: Line, reply: "_Reply") -> None:
        with self._changed:
            if self._closed:
                raise _Declined(HTTPStatus.PAYMENT_REQUIRED, "the step has ended")
            if call.route not in policy.FREE_ROUTES:
                try:
                    self._send(call.model)
                except BerbenchError as error:
                    raise _Declined(HTTPStatus.PAYMENT_REQUIRED, error.message) from None
            self._in_flight.add(line)
        meter, at, status, sent = Meter(call.dialect, call.model), now(), 0, False
        try:
            line.open()
            sent = not self._cut
            if sent:
                target = self._upstream.target(call.route, call.dialect) + call.query
                with line.post(target, call.body, call.headers) as response:
                    status = response.status
                    self._relay(response, meter, reply)
        except (OSError, HTTPException, ValueError) as error:
            line.close()
            if not self._cut:
                cause = str(error) or type(error).__name__
                meter.broke(self._masked(f"{self._upstream.host}: {cause}"))
            if not status:
                raise _Declined(HTTPStatus.BAD_GATEWAY, meter.error) from None
            raise ConnectionAbortedError from None
        finally:
            try:
                if call.route not in policy.FREE_ROUTES:
                    self._ended(meter.request(at, call.route, sent))
                self._note(True, f"POST {call.route}: {status or 'no answer'}")
            finally:
                with self._changed:
                    self._in_flight.remove(line)
                    self._changed.notify_all()
        reply.end()  # only now, so that the next request meets a cap that counts this one

    def _relay(self, response: HTTPResponse, meter: Meter, reply: "_Reply") -> None:
        meter.start(response.status, response.getheader("content-type", ""))
        headers = [(k, self._masked(v)) for k, v in response.getheaders()]
        reply.start(
            response.status, [(k, v) for k, v in headers if k.lower() not in _NOT_SENT_BACK]
        )
        if response.status >= 300:  # an error may quote the key
            text = self._masked(response.read(16 * CHUNK).decode(errors="replace"))
            chunks: Iterator[bytes] = iter([text.encode()])
        else:
            chunks = iter(lambda: response.read1(CHUNK), b"")
        for chunk in chunks:
            meter.feed(chunk)
            reply.send(chunk)
        meter.end()

    def _masked(self, text: str) -> str:
        return text.replace(self._upstream.key, "[REDACTED]") if self._upstream.key else text

    def _note(self, allowed: bool, reason: str) -> None:
        host, port = self._upstream.host, self._upstream.port
        self._log(EgressEvent(at=now(), host=host, port=port, allowed=allowed, reason=reason))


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


def _vetted(received: bytearray, dialect: policy.Dialect, what: str) -> tuple[str, bytes]:
    """The model, and the body written anew, so that the provider reads just what was checked."""
    body, encode = _decoded(received)
    if not isinstance(body.value, dict):
        raise Refused(HTTPStatus.BAD_REQUEST, f"{what} is not an uncompressed JSON object")
    if objection := policy.objection(body.value):
        raise Refused(HTTPStatus.FORBIDDEN, f"{what} asks for {objection}")
    if dialect == "chat" and body["stream"]:  # or the stream would not say what it used
        options = {name: value.value for name, value in body["stream_options"].items()}
        body.value["stream_options"] = options | {"include_usage": True}
    return body["model"].text[:200], encode(body.value)


def _decoded(data: bytearray) -> tuple[Json, Callable[[object], bytes]]:
    """With what encodes it again. msgspec is several times quicker than Python's codec, but
    refuses half of a surrogate pair, which a CLI sends when it cuts a text short."""
    try:
        return Json(msgspec.json.decode(data)), msgspec.json.encode
    except (ValueError, msgspec.DecodeError, RecursionError):
        return Json.parse(bytes(data)), lambda value: json.dumps(value).encode()


class _Reply:
    """Goes quiet when the client has gone, so that the provider is still read to the end."""

    def __init__(self, client: socket.socket, parser: h11.Connection) -> None:
        self._client, self._parser = client, parser

    def start(self, status: int, headers: list[tuple[str, str]]) -> None:
        encoded = [(name.encode(), value.encode()) for name, value in headers]
        self._send(lambda: h11.Response(status_code=status, headers=encoded))

    def send(self, chunk: bytes) -> None:
        self._send(lambda: h11.Data(data=chunk))

    def end(self) -> None:
        self._send(h11.EndOfMessage)

    def _send(self, event: Callable[[], h11.Event]) -> None:
        if self._parser.our_state is h11.ERROR:
            return
        try:
            self._client.sendall(self._parser.send(event()) or b"")
        except (OSError, h11.ProtocolError):
            self._parser.send_failed()
