"""The proxy's reading of a request, on a pair of sockets."""

import socket

import h11
import pytest

from berbench.egress.hosts import normalise
from berbench.egress.proxy import _target
from berbench.egress.wire import MAX_HEAD_BYTES, Refused, read_head
from tests.support.fuzz import soups


def target_of(text):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.sendall(text.encode("latin-1"))
        theirs.shutdown(socket.SHUT_WR)
        parser = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        return _target(read_head(ours, parser, seconds=5))


def test_a_request_is_refused_or_names_a_host_in_its_one_spelling():
    frames = [f"{start} HTTP/1.1\r\nHost: a\r\n\r\n" for start in ("CONNECT @", "GET http://@")]
    scraps = ["a", "A", "0x", "255", "::", "ffff:", "1.2.3.4", "xn--", "\r\n", *".09:[]%/?#é- "]
    accepted = 0
    for text in soups(frames, scraps, 3000):
        try:
            host, port, _ = target_of(text)
        except Refused as refused:
            assert refused.status == 400
        else:
            accepted += 1
            assert normalise(host) == host and 0 < port < 65536
    assert accepted > 100


def test_a_head_over_the_limit_is_refused():
    with pytest.raises(Refused) as raised:
        target_of(f"CONNECT a HTTP/1.1\r\nHost: {'a' * MAX_HEAD_BYTES}\r\n\r\n")
    assert raised.value.status == 431
