import socket

from berbench.egress.dial import dial


def test_a_silent_connection_is_probed_within_a_minute():
    with socket.create_server(("127.0.0.1", 0)) as server, dial(*server.getsockname()) as line:
        assert line.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        idle = getattr(socket, "TCP_KEEPIDLE", None) or socket.TCP_KEEPALIVE
        assert line.getsockopt(socket.IPPROTO_TCP, idle) <= 60
