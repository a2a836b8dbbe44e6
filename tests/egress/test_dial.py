import socket

import pytest

from berbench.egress.dial import dial
from tests.egress.servers import echo, serving


def test_a_silent_connection_is_probed_within_a_minute():
    with socket.create_server(("127.0.0.1", 0)) as server, dial(*server.getsockname()) as line:
        assert line.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        idle = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE
        assert line.getsockopt(socket.IPPROTO_TCP, idle) <= 60


def test_all_proxy_may_be_socks_with_a_login(monkeypatch):
    heard = []

    def socks(connection):
        for answer in (b"\5\2", b"\1\0", b"\5\0\0\1\0\0\0\0\0\0"):
            heard.append(connection.recv(1000))
            connection.sendall(answer)
        echo(connection)

    with serving(socks) as port:
        monkeypatch.setenv("ALL_PROXY", f"socks5://me:p%40ss@127.0.0.1:{port}")
        with dial("model.invalid", 443) as line:
            line.sendall(b"hello")
            assert line.recv(5) == b"hello"
    assert heard[1:] == [b"\1\2me\4p@ss", b"\5\1\0\3\x0dmodel.invalid\1\xbb"]


@pytest.mark.parametrize("scheme", ["socks5", "socks4", "http"])
def test_a_proxy_that_does_not_work_is_named_without_its_password(monkeypatch, scheme):
    with serving(lambda connection: connection.sendall(b"No.\n\n")) as port:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:hunter2@127.0.0.1:{port}")
        with pytest.raises(OSError, match="ALL_PROXY") as failed:
            dial("model.invalid", 443)
    assert "hunter2" not in str(failed.value)
