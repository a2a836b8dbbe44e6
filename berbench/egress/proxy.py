"""The only way out of a sandbox: an HTTP proxy that lets allowed hosts through, and logs all."""

import re
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http import HTTPStatus
from itertools import chain

import h11

from berbench.egress.dial import dial
from berbench.egress.hosts import (
    HostRule,
    as_address,
    authority,
    forge_refusal,
    normalise,
    split_authority,
)
from berbench.egress.tls import read_hello
from berbench.egress.wire import CHUNK, MAX_HEAD_BYTES, Refused, hang_up, read_head, refuse
from berbench.records.take import EgressEvent

HEAD_SECONDS = 30.0
IDLE_SECONDS = 30 * 60.0  # a model may think for many minutes before its first byte

_HTTP_URL = re.compile(r"http://([^/?#]*)([^#]*)", re.IGNORECASE)
_FOR_THE_PROXY = (b"host", b"connection", b"keep-alive", b"upgrade")


class Proxy:
    """Serves one sandbox. `log` is called by one thread at a time, and never after `close`."""

    def __init__(
        self,
        rules: Sequence[HostRule],
        own_hosts: Collection[str],
        log: Callable[[EgressEvent], None],
    ) -> None:
        self._rules = tuple(rules)
        self._own_hosts = own_hosts
        self._log = log
        self._lock = threading.Lock()
        self._open: set[socket.socket] = set()
        self._closed = False

    def serve(self, connection: socket.socket) -> None:
        """Answers one connection, and closes it."""
        with suppress(OSError), self._owning(connection):
            try:
                self._serve(connection)
            except Refused as refused:
                refuse(connection, refused.status, f"berbench: {refused.reason}\n", "text/plain")

    def close(self) -> None:
        """Ends every connection, and takes no more."""
        with self._lock:
            self._closed = True
            for connection in self._open:
                hang_up(connection)

    def _serve(self, client: socket.socket) -> None:
        parser = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        try:
            if not (request := read_head(client, parser, HEAD_SECONDS)):
                return
            host, port, path = _target(request)
        except Refused as refused:
            self._record("", 0, allowed=False, reason=refused.reason)
            raise
        with self._owning(self._connect(host, port)) as server:
            from_client, from_server = _both_directions(client, server)
            if request.method == b"CONNECT":
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                early = filter(None, [parser.trailing_data[0]])
                outgoing = self._screen(chain(early, from_client), host, port)
            else:
                site = authority(host, port).removesuffix(":80")
                outgoing = _one_request(request, site, path, parser=parser, chunks=from_client)
            sender = threading.Thread(target=_pump, args=(outgoing, client, server), daemon=True)
            sender.start()
            _pump(from_server, server, client)
            sender.join()

    def _connect(self, host: str, port: int) -> socket.socket:
        """Opens a stream to an allowed host, or raises Refused. Either is logged."""
        rules = [rule for rule in self._rules if rule.matches(host, port)]
        wanted = HostRule(host, port)
        try:
            if reason := forge_refusal(wanted, self._own_hosts):
                raise Refused(HTTPStatus.FORBIDDEN, reason)
            if not rules:
                raise Refused(HTTPStatus.FORBIDDEN, f"{wanted} is not allowed")
            server = dial(host, port, by_wildcard=all(rule.wildcard for rule in rules))
        except Refused as refused:
            self._record(host, port, allowed=False, reason=refused.reason)
            raise
        except OSError as error:
            self._record(host, port, allowed=True, reason=f"unreachable: {error}")
            raise Refused(HTTPStatus.BAD_GATEWAY, f"{wanted} is unreachable: {error}") from None
        self._record(host, port, allowed=True)
        return server

    def _screen(self, chunks: Iterator[bytes], host: str, port: int) -> Iterator[bytes]:
        """Passes a tunnel's bytes on, if the site that its TLS hello names is allowed too.

        One address of a CDN serves many sites.
        """
        name = host
        try:
            hello, asked = read_hello(chunks)
            name = normalise(asked or host)
            reason = forge_refusal(HostRule(name, port), self._own_hosts)
        except ValueError:
            reason = "the TLS hello cannot be read"
        if not (reason or as_address(host) or any(r.matches(name, port) for r in self._rules)):
            reason = f"{name} is not allowed"
        if reason:
            self._record(name, port, allowed=False, reason=f"in a tunnel to {host}: {reason}")
            raise ConnectionAbortedError
        yield hello
        yield from chunks

    def _record(self, host: str, port: int, allowed: bool, reason: str = "") -> None:
        at = datetime.now(UTC)
        with self._lock:
            if not self._closed:
                self._log(EgressEvent(at=at, host=host, port=port, allowed=allowed, reason=reason))

    @contextmanager
    def _owning(self, connection: socket.socket) -> Iterator[socket.socket]:
        with connection:
            with self._lock:
                if self._closed:
                    raise ConnectionAbortedError
                self._open.add(connection)
            try:
                yield connection
            finally:
                with self._lock:
                    self._open.remove(connection)


def _both_directions(
    client: socket.socket, server: socket.socket
) -> tuple[Iterator[bytes], Iterator[bytes]]:
    """Returns what each end sends. Reading times out only once both have been idle."""
    last_active = time.monotonic()

    def chunks(source: socket.socket) -> Iterator[bytes]:
        nonlocal last_active
        while True:
            try:
                chunk = source.recv(CHUNK)
            except TimeoutError as error:
                # With an errno it is the network's; without, this direction was merely quiet.
                if error.errno or time.monotonic() - last_active >= IDLE_SECONDS:
                    raise
                continue
            if not chunk:
                return
            last_active = time.monotonic()
            yield chunk

    client.settimeout(IDLE_SECONDS)
    server.settimeout(IDLE_SECONDS)
    return chunks(client), chunks(server)


def _pump(chunks: Iterator[bytes], source: socket.socket, sink: socket.socket) -> None:
    """Sends the source's chunks to the sink. A failure ends both connections."""
    try:
        for chunk in chunks:
            sink.sendall(chunk)
        hang_up(sink, socket.SHUT_WR)
    except (OSError, h11.ProtocolError):
        hang_up(source)
        hang_up(sink)


def _target(request: h11.Request) -> tuple[str, int, str]:
    """Reads the host, the port and any path that a request asks for."""
    target = request.target.decode("latin-1")
    with suppress(ValueError):
        if request.method == b"CONNECT":
            return *split_authority(target, 443), ""
        if url := _HTTP_URL.fullmatch(target):
            return *split_authority(url[1], 80), "/" + url[2].removeprefix("/")
    raise Refused(HTTPStatus.BAD_REQUEST, "neither CONNECT HOST:PORT nor a URL with http://")


def _one_request(
    request: h11.Request, site: str, path: str, parser: h11.Connection, chunks: Iterator[bytes]
) -> Iterator[bytes]:
    """Yields the request as a server expects it. Nothing may follow: it may be for another host."""
    writer = h11.Connection(h11.CLIENT)
    dropped = set(_FOR_THE_PROXY)
    if any(name == b"transfer-encoding" for name, _ in request.headers):
        dropped.add(b"content-length")
    headers = [(b"Host", site.encode()), (b"Connection", b"close")] + [
        (name, value)
        for name, value in request.headers.raw_items()
        if name.lower() not in dropped and not name.lower().startswith(b"proxy-")
    ]
    yield writer.send(h11.Request(method=request.method, target=path, headers=headers))
    while writer.our_state is h11.SEND_BODY:
        event = parser.next_event()
        if isinstance(event, h11.Data | h11.EndOfMessage):
            yield writer.send(event)
        else:
            parser.receive_data(next(chunks, b""))
    if next(chunks, None):
        raise ConnectionAbortedError
