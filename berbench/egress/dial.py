"""Connections to the outside, through this machine's own proxy when it has one."""

import base64
import ipaddress
import os
import re
import socket
import ssl
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from berbench.egress import socks
from berbench.egress.hosts import as_address, authority
from berbench.egress.wire import Refused

CONNECT_SECONDS = 30
_PROXY_PORTS = {"http": 80, "https": 443, "socks": 1080, "socks5": 1080, "socks5h": 1080}
_MAX_ANSWER_BYTES = 32 * 1024
# Seconds of silence before the first probe (macOS calls it TCP_KEEPALIVE), seconds between
# probes, and how many may go unanswered.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 8}


def dial(host: str, port: int, *, by_wildcard: bool = False) -> socket.socket:
    """Opens a byte stream to the normalised `host`. Raises OSError, which never quotes a password.

    A host that is allowed only `by_wildcard` is Refused if it leads to this machine, or to its
    link, where clouds keep their credentials.
    """
    variable = next(filter(_setting, ("https_proxy", "all_proxy")), None)
    if variable and not _is_loopback(host) and not _bypasses(host, port):
        return _tunnel(variable, host, port)
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    if by_wildcard and any(_is_local(str(address[0])) for *_, address in found):
        reason = f"{host} leads to a loopback or link-local address"
        raise Refused(HTTPStatus.FORBIDDEN, f"{reason}, which a wildcard does not allow")
    failure = OSError(f"{host} has no address")
    for *_, address in found:  # the very addresses that were checked: a name may change its answer
        try:
            return _connect(str(address[0]), port)
        except OSError as error:
            failure = error
    raise failure


def _connect(host: str, port: int) -> socket.socket:
    connection = socket.create_connection((host, port), CONNECT_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _keep_alive(connection)
    return connection


def _keep_alive(connection: socket.socket) -> None:
    """Turns on TCP's probes, or a NAT or firewall would hang up while a model thinks."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEP_ALIVE.items():
        if hasattr(socket, name):
            with suppress(OSError):  # then the system's own timing holds
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _setting(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.upper(), "")).strip()


def _is_loopback(host: str) -> bool:
    if address := as_address(host):
        return address.is_loopback
    return host.rpartition(".")[2] == "localhost"


def _is_local(text: str) -> bool:
    address = ipaddress.ip_address(text.partition("%")[0])
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_link_local or address.is_unspecified


def _bypasses(host: str, port: int) -> bool:
    """Whether NO_PROXY names the host."""
    address = as_address(host)
    for entry in re.split(r"[,\s]+", _setting("no_proxy").lower()):
        name = entry.removesuffix(f":{port}").lstrip("*.").rstrip(".").strip("[]")
        if entry == "*" or host == name or (not address and host.endswith(f".{name}")):
            return True
        with suppress(ValueError):
            if address and address in ipaddress.ip_network(name, strict=False):
                return True
    return False


def _tunnel(variable: str, host: str, port: int) -> socket.socket:
    """Opens a stream through the proxy that the variable names."""
    proxy = _setting(variable)
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    try:
        url = urlsplit(proxy)
        usual_port = _PROXY_PORTS[url.scheme]
        proxy_port = url.port or usual_port
        proxy_host = url.hostname
    except (KeyError, ValueError):
        proxy_host = None
    if not proxy_host:
        form = "http://[USER:PASSWORD@]HOST:PORT, or the same with socks5://"
        raise OSError(f"{variable.upper()} is not of the form {form}")
    connection = None
    try:
        connection = _connect(proxy_host, proxy_port)
        if url.scheme == "https":
            context = ssl.create_default_context()
            connection = context.wrap_socket(connection, server_hostname=proxy_host)
        if url.scheme.startswith("socks"):
            socks.open_through(connection, url, host, port)
        else:
            _ask_to_connect(connection, url, authority(host, port))
    except (OSError, UnicodeError) as error:
        if connection:
            connection.close()
        raise OSError(f"{variable.upper()} gave no tunnel: {error}") from None
    return connection


def _ask_to_connect(connection: socket.socket, proxy: SplitResult, target: str) -> None:
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.username is not None:
        login = unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(login).decode()}")
    connection.sendall("\r\n".join([*lines, "", ""]).encode())
    if (status := _status(connection)) // 100 != 2:
        raise OSError(f"it answered {status}")


def _status(connection: socket.socket) -> int:
    head = bytearray()
    # Byte by byte, since whatever follows the head belongs to the tunnel.
    while not head.endswith((b"\n\r\n", b"\n\n")) and len(head) < _MAX_ANSWER_BYTES:
        if not (byte := connection.recv(1)):
            raise OSError("it closed the connection")
        head += byte
    match = re.match(rb"HTTP/1\.[01] ([0-9]{3})", head)
    if not match or len(head) >= _MAX_ANSWER_BYTES:
        raise OSError("its answer is not HTTP")
    return int(match[1])
