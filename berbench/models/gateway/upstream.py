"""The provider's side of the gateway."""

import http.client
import select
import socket
import ssl
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any
from urllib.parse import SplitResult, urlsplit

from berbench.egress.dial import dial
from berbench.models.gateway.protocols import WireProtocol

IDLE_SECONDS = 15 * 60.0  # a model may think for many minutes before its first byte


@dataclass(frozen=True)
class Upstream:
    """A provider's API: its base URL, its key, and any certificates to trust beside the usual."""

    url: str
    key: str = field(default="", repr=False)
    ca_bundle: bytes = field(default=b"", repr=False)

    @cached_property
    def _parts(self) -> SplitResult:
        return urlsplit(self.url)

    @property
    def host(self) -> str:
        return self._parts.hostname or ""

    @property
    def port(self) -> int:
        return self._parts.port or (443 if self._parts.scheme == "https" else 80)

    def target(self, route: str, protocol: WireProtocol, query: str = "") -> str:
        return protocol.target(self._parts.path.rstrip("/"), route, query)

    def headers(self, protocol: WireProtocol) -> dict[str, str]:
        headers = {"Host": self._parts.netloc}
        if self.key:
            headers |= protocol.key_headers(self.key, self.host)
        return headers

    def connect(self) -> socket.socket:
        connection = dial(self.host, self.port)
        if self._parts.scheme == "https":
            connection = _trust(self.ca_bundle).wrap_socket(connection, server_hostname=self.host)
        connection.settimeout(IDLE_SECONDS)
        return connection


@cache
def _trust(ca_bundle: bytes) -> ssl.SSLContext:
    import certifi

    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # some Pythons see none of the system's
    if ca_bundle:
        context.load_verify_locations(cadata=ca_bundle.decode("ascii", "ignore"))
    return context


class UpstreamLink(http.client.HTTPConnection):
    """One connection to the provider, kept between one client's requests."""

    def __init__(self, upstream: Upstream) -> None:
        super().__init__(upstream.host, upstream.port)
        self._upstream = upstream
        self._unsent: list[bytes] = []
        # Unlike `sock`, this stays set while a reply that ends the connection is being read.
        self.socket: socket.socket | None = None
        self.silent_since: float | None = None  # set while the provider's next bytes are awaited

    def open(self) -> None:
        """Connects, unless the last connection is still open."""
        if self.sock:
            poller = select.poll()
            poller.register(self.sock, select.POLLIN)
            if not poller.poll(0):  # an idle connection has something to say only when it closes
                return
            self.close()
        self.sock = self._upstream.connect()
        self.socket = self.sock

    def send(self, data: Any) -> None:
        self._unsent.append(data)

    def post(self, target: str, body: bytes, headers: dict[str, str]) -> http.client.HTTPResponse:
        """Sends a request's head and body as one. Between two sends, a thread would wait for the
        interpreter's lock behind every other request of a burst."""
        self._unsent.clear()
        self.request("POST", target, body, headers)
        super().send(b"".join(self._unsent))
        return self.getresponse()
