"""The client's side of SOCKS5, as far as opening one connection (RFC 1928 and RFC 1929)."""

import socket
from urllib.parse import SplitResult, unquote_to_bytes

from berbench.egress.hosts import as_address

_NO_LOGIN = 0
_PASSWORD = 2
_NAME = 3
_TYPE_OF_IP_VERSION = {4: 1, 6: 4}
_ADDRESS_BYTES = {1: 4, 4: 16}  # by type


def open_through(connection: socket.socket, proxy: SplitResult, host: str, port: int) -> None:
    """Asks the proxy at the other end for a stream to the host, whose name it looks up itself."""
    methods = [_NO_LOGIN]
    if proxy.username is not None:
        methods.append(_PASSWORD)
    connection.sendall(bytes([5, len(methods), *methods]))
    version, method = _read(connection, 2)
    if version != 5:
        raise OSError("its answer is not SOCKS5")
    if method not in methods:
        raise OSError("it needs a login")
    if method == _PASSWORD:
        login = (unquote_to_bytes(part or "") for part in (proxy.username, proxy.password))
        connection.sendall(b"\1" + b"".join(map(_counted, login)))
        if _read(connection, 2)[1]:
            raise OSError("it refused the login")

    target = bytes([_NAME]) + _counted(host.encode())
    if address := as_address(host):
        target = bytes([_TYPE_OF_IP_VERSION[address.version]]) + address.packed
    connection.sendall(b"\5\1\0" + target + port.to_bytes(2, "big"))
    _, status, _, kind = _read(connection, 4)
    if status:
        raise OSError(f"it answered with the SOCKS error {status}")
    size = _ADDRESS_BYTES.get(kind) or _read(connection, 1)[0]
    _read(connection, size + 2)  # its own address and port


def _counted(data: bytes) -> bytes:
    if len(data) > 255:
        raise OSError("a name or password is over SOCKS5's 255 bytes")
    return bytes([len(data)]) + data


def _read(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := connection.recv(size - len(data))):
            raise OSError("it closed the connection")
        data += more
    return data
