import socket
import threading
from contextlib import contextmanager, suppress


@contextmanager
def serving(handle):
    """A loopback server; gives its port."""

    def serve(connection):
        with connection, suppress(OSError):
            handle(connection)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def echo(connection):
    while data := connection.recv(65536):
        connection.sendall(data)


def read_until(connection, end=b"\r\n\r\n"):
    data = b""
    while not data.endswith(end) and (byte := connection.recv(1)):
        data += byte
    return data


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))
