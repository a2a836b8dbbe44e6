"""The time that the model gateway adds to a one-second streamed request, with 32 streams at once.

The mock provider, the gateways and the clients are three processes on loopback. As in a run, each
stream has a gateway of its own, keeps its connection, and writes to a ledger that has a budget. A
sandbox's relay is not in the path.
"""

import json
import multiprocessing
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.table import Row
from benchmarks.timing import Bench, require
from benchmarks.versions import Version
from berbench.config.pricing import Rates
from berbench.grading.redact import Redactor
from berbench.jobs.metering import MeteredStep
from berbench.models.gateway.server import Gateway
from berbench.models.gateway.upstream import Upstream
from berbench.models.ledger import Ledger
from berbench.store.layout import Layout

STREAMS = 32
TEXT_EVENTS = 100
SECONDS = 1.0
INPUT_TOKENS = 50_000
LOOPBACK = "127.0.0.1"

# Each version runs the `_guard` in its own copy of this file, since only that fits its gateway.
_RUN_GUARD = """
import sys
from multiprocessing.connection import Connection
from benchmarks.gateway import _guard
_guard(int(sys.argv[1]), Connection(int(sys.argv[2])))
"""


def _request_body() -> bytes:
    """The middle of an agent's session: 20 tools, and 40 turns that each read a file."""
    prose = "Read the code before you change it, and run the tests afterwards. " * 25
    code = 'def total(items):\n    """The price, in €."""\n    return sum(items)\n\n' * 55
    schema = {"type": "object", "properties": {f"field_{n}": {"type": "string"} for n in range(5)}}
    tools = [{"name": f"tool_{n}", "description": prose, "input_schema": schema} for n in range(20)]
    messages: list[object] = [{"role": "user", "content": prose}]
    for turn in range(40):
        call = {"type": "tool_use", "id": f"t{turn}", "name": "tool_0", "input": {"field_0": "a"}}
        result = {"type": "tool_result", "tool_use_id": f"t{turn}", "content": code}
        messages += [{"role": "assistant", "content": [{"type": "text", "text": "Next."}, call]}]
        messages += [{"role": "user", "content": [result]}]
    body = {"model": "mock", "stream": True, "system": prose * 8, "tools": tools}
    return json.dumps(body | {"messages": messages}, ensure_ascii=False).encode()


def _event(kind: str, **fields: object) -> bytes:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


BODY = _request_body()
EVENTS = [
    _event("message_start", message={"model": "mock", "usage": {"input_tokens": INPUT_TOKENS}}),
    *[_event("content_block_delta", index=0, delta={"type": "text_delta", "text": "a few words "})]
    * TEXT_EVENTS,
    _event("message_delta", usage={"output_tokens": TEXT_EVENTS}),
    _event("message_stop"),
]


class _Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args: object) -> None:
        pass

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        start = time.monotonic()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for index, event in enumerate(EVENTS, 1):
            time.sleep(max(0, start + SECONDS * index / len(EVENTS) - time.monotonic()))
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")


class _Server(ThreadingHTTPServer):
    request_queue_size = 4 * STREAMS


def _provide(pipe: Connection) -> None:
    server = _Server((LOOPBACK, 0), _Provider)
    pipe.send(server.server_port)
    server.serve_forever()


def _guard(provider_port: int, pipe: Connection) -> None:
    """Sends each gateway's port and key, and when asked, the tokens of each metered request."""
    upstream = Upstream(f"http://{LOOPBACK}:{provider_port}", "made-up-key")
    rates = {"mock": Rates(input=3, output=15)}
    ledger = Ledger(Layout(Path.home()), rates, budget_usd=1e6)
    accounts = [ledger.open("cell", str(stream)) for stream in range(STREAMS)]
    doors = []

    def serve(gateway: Gateway, listener: socket.socket) -> None:
        gateway.serve(listener.accept()[0])

    for account in accounts:
        gateway = MeteredStep(
            upstream,
            account,
            index=0,
            run_stop=threading.Event(),
            redactor=Redactor(["made-up-key"]),
            log=lambda event: None,
        ).gateway
        listener = socket.create_server((LOOPBACK, 0))
        threading.Thread(target=serve, args=[gateway, listener], daemon=True).start()
        doors.append((listener.getsockname()[1], gateway.placeholder))
    pipe.send(doors)
    pipe.recv()
    stored = ledger.unfinished(["cell"])
    metered = [request for account in stored for request in account.requests()]
    pipe.send([request.tokens.total for request in metered if request.complete])


def _start_provider(bench: Bench) -> int:
    """Returns its port."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_provide, args=[theirs])
    process.start()
    theirs.close()
    bench.cleanup.callback(process.join)
    bench.cleanup.callback(process.terminate)
    return ours.recv()


def _start_guard(bench: Bench, version: Version, provider_port: int) -> Connection:
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        command = [version.python, "-P", "-c", _RUN_GUARD, str(provider_port), str(theirs.fileno())]
        process = subprocess.Popen(command, env=version.env, pass_fds=[theirs.fileno()])
    bench.cleanup.callback(process.wait)
    bench.cleanup.callback(process.terminate)
    return ours


class _Clients:
    def __init__(self, bench: Bench, doors: list[tuple[int, str]]) -> None:
        self.requests = 0
        self._lines = [
            (bench.cleanup.enter_context(closing(HTTPConnection(LOOPBACK, port, timeout=30))), key)
            for port, key in doors
        ]

    def median_request(self, spread: float) -> float:
        """The streams start evenly over `spread` seconds. If that is not at once, each goes on to
        a second request, so that they all overlap."""
        start = time.monotonic() + 0.05
        starts = [start + spread * index / STREAMS for index in range(STREAMS)]
        with ThreadPoolExecutor(STREAMS) as pool:
            streams = list(pool.map(partial(self._stream, 2 if spread else 1), self._lines, starts))
        self.requests += sum(map(len, streams))
        return statistics.median(seconds for stream in streams for seconds in stream)

    def _stream(self, requests: int, line: tuple[HTTPConnection, str], at: float) -> list[float]:
        time.sleep(max(0, at - time.monotonic()))
        return [_request(*line) for _ in range(requests)]


def _request(connection: HTTPConnection, key: str) -> float:
    start = time.perf_counter()
    connection.request("POST", "/v1/messages", BODY, {"X-Api-Key": key})
    reply = connection.getresponse().read()
    seconds = time.perf_counter() - start
    require(reply == b"".join(EVENTS), f"the reply is not the provider's: {reply[:300]!r}")
    return seconds


def rows(bench: Bench) -> Iterator[Row]:
    provider_port = _start_provider(bench)
    guards = [_start_guard(bench, version, provider_port) for version in bench.versions]
    through = [_Clients(bench, guard.recv()) for guard in guards]
    direct = _Clients(bench, [(provider_port, "made-up-key")] * STREAMS)
    spreads = {"started together": 0.0, "started evenly": SECONDS}
    groups = [
        [partial(clients.median_request, spread) for clients in (*through, direct)]
        for spread in spreads.values()
    ]
    times = bench.medians(*groups, rounds=7)
    for guard, clients in zip(guards, through, strict=True):
        guard.send("report")
        require(
            guard.recv() == [INPUT_TOKENS + TEXT_EVENTS] * clients.requests,
            "the gateway did not meter every request in full",
        )
    for how, (*ours, baseline) in zip(spreads, times, strict=True):
        work = f"gateway, {STREAMS} streams {how}, {len(BODY) // 1000} kB in, {len(EVENTS)} events"
        yield Row(work, ours, "without it", baseline, 1.05)
