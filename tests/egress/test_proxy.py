import base64
import random
import socket
import ssl
import threading
from contextlib import ExitStack, suppress

import pytest

from berbench.egress import proxy as proxy_module
from berbench.egress.hosts import HostRule
from berbench.egress.proxy import Proxy
from tests.egress.servers import echo, read_all, read_until, serving

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")


@pytest.fixture(autouse=True)
def resolved(monkeypatch):
    """Every name leads to loopback, so nothing else can be dialled. Lists those asked for."""
    names, real = [], socket.getaddrinfo

    def getaddrinfo(host, *args, **options):
        names.append(host)
        return real("127.0.0.1", *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return names


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


class Gate:
    def __init__(self, stack, *rules):
        self.events, self.stack = [], stack
        own_hosts = {"git.corp.test"}
        self.proxy = Proxy([HostRule.parse(rule) for rule in rules], own_hosts, self.events.append)
        stack.callback(self.proxy.close)

    def send(self, request):
        client, theirs = socket.socketpair()
        client.settimeout(20)
        threading.Thread(target=self.proxy.serve, args=[theirs], daemon=True).start()
        client.sendall(request)
        return self.stack.enter_context(client)

    def connect(self, target, early=b""):
        client = self.send(f"CONNECT {target} HTTP/1.1\r\nHost: x\r\n\r\n".encode() + early)
        return int(read_until(client).split()[1]), client

    @property
    def decisions(self):
        return [(event.host, event.allowed) for event in self.events]


def tls_hello(name):
    outgoing = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def in_small_records(hello):
    parts = (hello[start : start + 40] for start in range(5, len(hello), 40))
    return b"".join(hello[:3] + len(part).to_bytes(2) + part for part in parts)


def test_a_tunnel_carries_early_bytes_and_a_half_close(stack):
    port = stack.enter_context(serving(lambda peer: peer.sendall(read_all(peer)[::-1])))
    gate = Gate(stack, f"localhost:{port}")
    status, client = gate.connect(f"LocalHost.:{port}", early=b"abc")
    client.sendall(b"def")
    client.shutdown(socket.SHUT_WR)
    assert (status, read_all(client)) == (200, b"fedcba")
    assert gate.decisions == [("localhost", True)]


@pytest.mark.parametrize(
    "target", ["other.test:443", "api.test:80", "GitHub.com.:443", "a.git.corp.test:443"]
)
def test_a_refused_host_is_logged_and_never_resolved(stack, resolved, target):
    gate = Gate(stack, "api.test", "github.com", "*.corp.test")
    status, client = gate.connect(target)
    [event] = gate.events
    assert (status, event.allowed, resolved) == (403, False, [])
    assert event.reason.encode() in read_all(client)


def test_a_wildcard_does_not_lead_to_loopback(stack):
    port = stack.enter_context(serving(echo))
    gate = Gate(stack, f"*.llm.test:{port}", f"named.llm.test:{port}")
    assert gate.connect(f"any.llm.test:{port}")[0] == 403
    assert gate.connect(f"named.llm.test:{port}")[0] == 200


def test_an_allowed_host_that_is_down_is_not_a_refusal(stack):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        target = f"127.0.0.1:{deaf.getsockname()[1]}"
        gate = Gate(stack, target)
        assert gate.connect(target)[0] == 502
    assert gate.decisions == [("127.0.0.1", True)]


@pytest.mark.parametrize("framed", [bytes, in_small_records])
@pytest.mark.parametrize(
    ("name", "passes"), [("cdn.test", True), ("github.com", False), ("other.test", False)]
)
def test_tls_must_name_an_allowed_host(stack, framed, name, passes):
    port = stack.enter_context(serving(echo))
    gate, hello = Gate(stack, f"cdn.test:{port}"), framed(tls_hello(name))
    _, client = gate.connect(f"cdn.test:{port}", early=hello[:30])
    client.sendall(hello[30:])
    client.shutdown(socket.SHUT_WR)
    assert read_all(client) == (hello if passes else b"")
    assert gate.decisions[-1] == (name, passes)


def test_plain_http_goes_to_the_host_of_the_url_alone(stack):
    def answer(peer):
        peer.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + read_until(peer, b"body"))

    port = stack.enter_context(serving(answer))
    request = (
        f"POST http://api.test:{port}?q HTTP/1.1\r\nHost: github.com\r\nX-Key: k\r\n"
        "Proxy-Authorization: p\r\nContent-Length: 4\r\n\r\nbody"
        "GET http://github.com/ HTTP/1.1\r\nHost: github.com\r\n\r\n"
    )
    seen = read_all(Gate(stack, f"api.test:{port}").send(request.encode())).decode()
    assert seen.partition("\r\n\r\n")[2] == (
        f"POST /?q HTTP/1.1\r\nHost: api.test:{port}\r\nConnection: close\r\nX-Key: k\r\n"
        "Content-Length: 4\r\n\r\nbody"
    )


def test_limits(stack, monkeypatch):
    port = stack.enter_context(serving(echo))
    gate = Gate(stack, f"api.test:{port}")
    assert b" 431 " in read_all(gate.send(b"CONNECT a:1 HTTP/1.1\r\nX: " + b"x" * 40_000))
    monkeypatch.setattr(proxy_module, "IDLE_SECONDS", 0.1)
    assert read_all(gate.connect(f"api.test:{port}")[1]) == b""
    monkeypatch.setattr(proxy_module, "HEAD_SECONDS", 0.1)
    assert b" 408 " in read_all(gate.send(b"CONN"))


def test_closing_ends_tunnels(stack):
    port = stack.enter_context(serving(echo))
    gate = Gate(stack, f"api.test:{port}")
    _, client = gate.connect(f"api.test:{port}")
    gate.proxy.close()
    assert read_all(client) == b""


def test_the_machines_own_proxy_is_used(stack, monkeypatch, resolved):
    heads = []

    def upstream(peer):
        heads.append(read_until(peer).decode())
        peer.sendall(
            b"HTTP/1.1 407 No\r\n\r\n" if "shut" in heads[-1] else b"HTTP/1.1 200\r\n\r\nhi"
        )

    theirs, direct = stack.enter_context(serving(upstream)), stack.enter_context(serving(echo))
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter%402@127.0.0.1:{theirs}")
    monkeypatch.setenv("no_proxy", "x.test, .inside.test,10.0.0.0/8")
    near = [f"{host}:{direct}" for host in ("localhost", "127.0.0.1", "a.inside.test", "10.0.0.1")]
    gate = Gate(stack, "api.test", "shut.test", *near)

    assert read_all(gate.connect("api.test:443")[1]) == b"hi"
    assert heads[0].startswith("CONNECT api.test:443 ") and "api.test" not in resolved
    assert f"Basic {base64.b64encode(b'me:hunter@2').decode()}\r\n" in heads[0]
    assert [gate.connect(target)[0] for target in near] == [200] * 4 and len(heads) == 1

    status, client = gate.connect("shut.test:443")
    told = f"{read_all(client)}{gate.events}"
    assert status == 502 and "407" in told and "hunter" not in told


def test_no_damaged_request_gets_anywhere_else(stack, resolved):
    port = stack.enter_context(serving(lambda peer: None))
    gate, rng = Gate(stack, f"api.test:{port}"), random.Random(4)
    seeds = [
        f"CONNECT api.test:{port} HTTP/1.1\r\nHost: api.test\r\n\r\n\x16\x03\x01\x00\x01a",
        f"POST http://api.test:{port}/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
        "1\r\na\r\n0\r\n\r\n",
    ]
    pieces = [*"@:/\\#?[]. \r\n\0%\xff", "", "github.com", "@github.com", "https://"]
    for _ in range(400):
        request = rng.choice(seeds)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(request))
            request = request[:at] + rng.choice(pieces) + request[at + rng.randrange(3) :]
        with gate.send(request.encode("latin-1")) as client, suppress(ConnectionError):
            client.shutdown(socket.SHUT_WR)
            assert read_all(client)[:9] in (b"HTTP/1.1 ", b"")
    assert set(resolved) == {"api.test", "127.0.0.1"}
    assert {event.host for event in gate.events if event.allowed} == {"api.test"}
