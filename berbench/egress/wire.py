"""What the proxy and the gateway share in serving HTTP to a client that they cannot trust."""

import socket
import time
from contextlib import suppress
from http import HTTPStatus

import h11

MAX_HEAD_BYTES = 32 * 1024
CHUNK = 65536


class Refused(Exception):
    """A request gets this status and reason in place of an answer."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        self.status = status
        self.reason = reason


def read_head(client: socket.socket, parser: h11.Connection, seconds: float) -> h11.Request | None:
    """Reads a request up to its body, or raises Refused. None if the client has sent none."""
    deadline = time.monotonic() + seconds
    room = MAX_HEAD_BYTES
    try:
        while (event := parser.next_event()) is h11.NEED_DATA:
            if not room:
                raise Refused(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "headers too large")
            client.settimeout(max(deadline - time.monotonic(), 0.001))
            chunk = client.recv(room)
            room -= len(chunk)
            parser.receive_data(chunk)
    except h11.ProtocolError:  # its text would quote the request, and so any secret in it
        raise Refused(HTTPStatus.BAD_REQUEST, "not an HTTP request") from None
    except TimeoutError:
        raise Refused(HTTPStatus.REQUEST_TIMEOUT, "no request in time") from None
    return event if isinstance(event, h11.Request) else None


def refuse(client: socket.socket, status: HTTPStatus, text: str, content_type: str) -> None:
    """Answers, and ends the connection."""
    body = text.encode()
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    client.settimeout(1)
    client.sendall(head.encode() + body)
    hang_up(client, socket.SHUT_WR)
    # Closing over unread input would reset the connection, and the answer could be lost.
    deadline = time.monotonic() + 2
    while time.monotonic() < deadline and client.recv(CHUNK):
        pass


def hang_up(connection: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    with suppress(OSError):
        socket.socket.shutdown(connection, how)  # an SSLSocket's own would also drop its TLS
