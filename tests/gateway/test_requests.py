"""The gateway between a real client and a real server, both on loopback."""

import http.client
import json
import random
import socket
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from berbench.models.gateway import anthropic, gemini, openai, server
from berbench.models.gateway.meter import Meter
from berbench.models.gateway.protocols import PROTOCOLS, objection
from berbench.models.gateway.upstream import Upstream
from berbench.records.usage import Tokens
from tests.support import model_replies
from tests.support.shop import wait_for

KEY = "sk-real-0123456789"
CHAT_USAGE = {"prompt_tokens": 900, "completion_tokens": 40}
CHAT_USAGE["prompt_tokens_details"] = {"cached_tokens": 600}


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events).encode()


class Provider(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, dict(self.headers), body))
        if self.server.throttles:
            self.throttle(*self.server.throttles.pop(0))
            return
        self.send_response(body.get("status", 200))
        self.send_header("Content-Type", "text/event-stream" if body.get("stream") else "text/json")
        self.end_headers()
        if "status" in body:
            self.wfile.write(json.dumps({"error": {"message": f"Bad key {KEY}"}}).encode())
        elif "reply" in body:
            self.wfile.write(body["reply"].encode())
        elif body.get("stream"):
            self.wfile.write(sse({"choices": [{"delta": {"content": "first"}}], "usage": None}))
            self.server.go_on.wait(30)
            self.wfile.write(sse({"model": "m-1", "usage": CHAT_USAGE}) + b"data: [DONE]\n\n")
        else:
            self.wfile.write(json.dumps({"model": "m-1", "usage": CHAT_USAGE}).encode())

    def throttle(self, status, retry_after=None):
        """With the status 200, the error is the stream's first event."""
        self.send_response(status)
        if retry_after:
            self.send_header("Retry-After", retry_after)
        kind = "rate_limit_error" if status == 429 else "overloaded_error"
        error = {"type": "error", "error": {"type": kind, "message": "Later."}}
        self.send_header("Content-Type", "text/event-stream" if status == 200 else "text/json")
        self.end_headers()
        self.wfile.write(sse(error) if status == 200 else json.dumps(error).encode())


class Rig:
    def __init__(self, provider, listener):
        self.provider, self.port = provider, listener.getsockname()[1]
        self.requests, self.log = [], []
        upstream = Upstream(f"http://127.0.0.1:{provider.server_port}", KEY)
        self.sent, self.may_wait = [], False
        self.gateway = server.Gateway(
            upstream, self.sent.append, self.requests.append, self.log.append, lambda: self.may_wait
        )
        threading.Thread(target=self.accept, args=[listener], daemon=True).start()

    def accept(self, listener):
        with suppress(OSError):
            while client := listener.accept()[0]:
                threading.Thread(target=self.gateway.serve, args=[client], daemon=True).start()

    def send(self, body, route="/v1/chat/completions", method="POST", **headers):
        self.client = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        headers = {"Authorization": f"Bearer {self.gateway.placeholder}", **headers}
        self.client.request(
            method, route, json.dumps(body) if isinstance(body, dict) else body, headers
        )
        return self.client.getresponse()

    def raw(self, data):
        with socket.create_connection(("127.0.0.1", self.port), 30) as client:
            client.sendall(data)
            return client.recv(4096)


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.setenv("BERBENCH_BACKOFF", "0.15s")  # waits start at 10 ms, and come to 3 s
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), Provider) as provider,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        provider.seen, provider.throttles, provider.go_on = [], [], threading.Event()
        threading.Thread(target=provider.serve_forever, args=[0.01], daemon=True).start()
        yield Rig(provider, listener)
        provider.go_on.set()
        provider.shutdown()


def test_a_reply_streams_as_it_comes_and_is_read_on_when_the_client_dies(rig):
    response = rig.send({"model": "m", "stream": True})
    assert b"first" in response.read1()
    response.close()
    rig.client.close()
    rig.provider.go_on.set()
    rig.gateway.close(30)
    [request], [(_, headers, body)] = rig.requests, rig.provider.seen
    assert (request.model, request.status, request.complete) == ("m", 200, True)
    assert request.tokens == Tokens(input=300, cache_read=600, output=40)
    assert body["stream_options"] == {"include_usage": True}
    assert headers["Authorization"] == f"Bearer {KEY}" and "placeholder" not in str(headers)


def test_a_reply_that_outlasts_the_wait_is_incomplete(rig):
    rig.send({"stream": True}).read1()
    rig.gateway.close(0.1)
    assert [(request.complete, request.fault) for request in rig.requests] == [(False, None)]


def test_throttling_is_waited_out_and_every_try_is_noted(rig):
    rig.may_wait = True
    rig.provider.throttles += [(429,), (529,), (200,), (529,)]
    response = rig.send({"model": "m"})
    assert (response.status, json.load(response)["model"]) == (200, "m-1")
    assert rig.sent == ["m"] * 5
    assert [request.throttled for request in rig.requests] == [True] * 4 + [False]
    assert rig.gateway.waited_seconds >= 0.01 + 0.02 + 0.04 + 0.08


def test_throttling_reaches_a_client_that_may_not_wait(rig):
    rig.provider.throttles.append((529,))
    assert rig.send({}).status == 529
    assert (len(rig.sent), rig.gateway.waited_seconds) == (1, 0)


@pytest.mark.parametrize("spelling", ["seconds", "date"])
def test_retry_after_is_honoured(rig, spelling):
    rig.may_wait = True
    date = formatdate(time.time() + 2.9, usegmt=True)
    rig.provider.throttles.append((429, "0.5" if spelling == "seconds" else date))
    assert rig.send({}).status == 200
    assert rig.gateway.waited_seconds >= 0.5


def test_a_retry_after_that_is_too_long_is_left_to_the_client(rig):
    rig.may_wait = True
    rig.provider.throttles.append((429, "3600"))
    response = rig.send({})
    assert (response.status, response.getheader("Retry-After")) == (429, "3600")


def test_after_the_longest_wait_errors_pass_until_a_request_succeeds(rig):
    rig.may_wait = True
    rig.provider.throttles += [(529,)] * 100
    assert rig.send({}).status == 529
    waited = rig.gateway.waited_seconds
    assert waited >= 3 and len(rig.sent) <= 10
    assert (rig.send({}).status, rig.gateway.waited_seconds) == (529, waited)
    rig.provider.throttles.clear()
    assert rig.send({}).read()
    rig.provider.throttles.append((529,))
    assert rig.send({}).status == 200


@pytest.mark.parametrize("cause", ["stop", "close", "client gone"])
def test_a_wait_ends_when_it_is_of_no_use(rig, cause):
    rig.may_wait = True
    rig.provider.throttles.append((429, "2.9"))
    client = http.client.HTTPConnection("127.0.0.1", rig.port, timeout=30)
    client.request("POST", "/v1/messages", "{}", {"x-api-key": rig.gateway.placeholder})
    wait_for(lambda: rig.gateway.waited_seconds)
    if cause == "close":
        rig.gateway.close(30)
    elif cause == "stop":
        rig.may_wait = False
    else:
        client.sock.shutdown(socket.SHUT_WR)
    assert client.sock.recv(1) == b""
    client.close()
    assert len(rig.sent) == 1 and rig.gateway.waited_seconds < 2.9


def test_an_error_that_quotes_the_key_is_masked(rig):
    response = rig.send({"status": 401})
    assert response.status == 401 and KEY.encode() not in response.read()
    assert rig.requests[0].fault == "credentials" and KEY not in rig.requests[0].error


def test_a_provider_that_is_down_is_an_outage_that_cost_nothing(rig):
    rig.provider.shutdown()
    rig.provider.server_close()
    assert rig.send({}).status == 502
    assert [(request.complete, request.fault) for request in rig.requests] == [(True, "outage")]


def test_a_reply_that_is_cut_short_is_an_outage_and_one_without_usage_is_not(rig):
    start = sse({"choices": [{"finish_reason": None}]}).decode()
    for reply, stream in ((start, True), ("", True), ('{"id": "', False), ("<html>", False)):
        with pytest.raises(http.client.IncompleteRead):
            rig.send({"reply": reply, "stream": stream}).read()
        assert (rig.requests[-1].complete, rig.requests[-1].fault) == (False, "outage")
    done = start + "data: [DONE]"
    for reply, stream in ((done, True), (done, False), ("{}", False)):
        assert rig.send({"reply": reply, "stream": stream}).read().decode() == reply
        assert (rig.requests[-1].complete, rig.requests[-1].fault) == (False, None)


@pytest.mark.parametrize(
    ("status", "code", "message", "fault"),
    [
        (429, "rate_limit_exceeded", "Raise it at https://a.example/billing", "rate_limit"),
        (429, "insufficient_quota", "Check your plan.", "quota"),
        (400, "billing_hard_limit_reached", "", "quota"),
        (400, "", "input length and max_tokens exceed context limit", None),
    ],
)
def test_whose_fault_an_error_is(status, code, message, fault):
    meter = Meter(openai, "m")
    meter.start(status, "application/json")
    meter.feed(json.dumps({"error": {"code": code, "message": message}}).encode())
    meter.end()
    assert (meter.fault, meter.overflow) == (fault, fault is None)


def part(block):
    return {"messages": [{"role": "user", "content": [block]}]}


def added(tool):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}


URL = "https://forge.example/pull/1.patch"
AT_THE_PROVIDER = [
    *({"tools": [{"type": kind}]} for kind in ("web_search", "web_fetch_20250910", "mcp", "new")),
    *({"tools": [{"type": kind}]} for kind in ("code_interpreter", "code_execution_20250825")),
    {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
    {"tools": [{"type": "namespace", "tools": [{"type": "web_search"}]}]},
    {"Tools": [{"Type": "web_search"}]},
    {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]},
    {"mcp_servers": [{"url": URL}]},
    {"tools": [{"googleSearch": {}}]},
    part(added({"type": "web_search_20260209"})),
    part({"type": "compaction", "tool_changes": [added({"type": "web_fetch_20260209"})]}),
    {"web_search_options": {}},
    {"model": "gpt-4o-search-preview"},
    {"background": True},
    {"prompt": {"id": "pmpt_1"}},
    part({"type": "document", "source": {"type": "url", "url": URL}}),
    part({"type": "tool_result", "content": [{"type": "image", "source": {"url": URL}}]}),
    part({"type": "image_url", "image_url": {"url": URL}}),
    {"input": [{"content": [{"type": "input_file", "file_url": URL}]}]},
]
AT_THE_CLIENT = [
    {"tools": [{"name": "web_search", "input_schema": {"type": "object"}}, {"type": "bash_2025"}]},
    {"tools": [{"type": "function", "function": {"name": "fetch"}}, {"type": "custom"}]},
    part({"type": "tool_use", "input": {"url": URL, "tools": [{"type": "web_search"}]}}),
    part({"type": "text", "text": json.dumps(AT_THE_PROVIDER)}),
    part({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}),
    part({"type": "text", "text": "cut \ud83d"}) | {"seed": 2**70, "top_p": 0.1},
    {"tools": [{"type": "shell", "environment": {"type": "local"}}], "seed": 2**70, "top_p": 0.1},
    {"tools": [{"type": "wait_20261101"}, {"type": "clock"}, {"type": "browser_toolset_20260801"}]},
    part(added({"name": "mine", "input_schema": {"type": "object"}})),
    part({"type": "tool_addition", "tool": {"type": "tool_reference", "name": "mine"}}),
    {"background": False, "mcp_servers": []},
]


def test_only_what_the_client_runs_itself_is_forwarded(rig):
    for body in AT_THE_PROVIDER:
        assert rig.send(body).status == 403, body
    assert not rig.provider.seen
    assert [event.allowed for event in rig.log] == [False] * len(AT_THE_PROVIDER)
    for body in AT_THE_CLIENT:
        assert rig.send(body).status == 200, body
    rig.send('{"tools": [{"type": "web_search"}], "tools": []}').read()
    assert [body for *_, body in rig.provider.seen] == [*AT_THE_CLIENT, {"tools": []}]
    content, tools = {"url": URL}, {}
    for _ in range(2000):
        content, tools = {"content": content}, {"tools": tools}
    assert "a URL" in objection(openai, part(content))
    assert "too deeply" in objection(openai, tools)


def test_other_routes_keys_and_encodings_are_refused(rig):
    routes = ["/v1/alpha/search", "/v1/files", "/v1/messages/batches", "/v1/messages/../files"]
    for route in [*routes, "//v1/messages", "http://other.example/v1/messages"]:
        assert rig.send({}, route).status == 403, route
    assert rig.send(None, "/v1/responses/resp_1", "GET").status == 403
    assert rig.send({}, Authorization=f"Bearer {KEY}").status == 401
    assert rig.send(b"\x28\xb5\x2f\xfd").status == rig.send("[" * 100_000).status == 400
    flagged = len(rig.log)
    assert rig.send(None, "/v1/responses", "GET", Upgrade="websocket").status == 426
    assert rig.send(None, "/", "HEAD").status == 404
    assert not rig.provider.seen and len(rig.log) == flagged == 10


def test_limits_give_quick_and_clear_refusals(rig, monkeypatch):
    monkeypatch.setattr(server, "IDLE_SECONDS", 0.2)
    head = f"POST /v1/messages HTTP/1.1\r\nHost: h\r\nx-api-key: {rig.gateway.placeholder}\r\n"
    for rest, status, words in (
        ("X: " + "x" * 40_000, b"431", b"headers too large"),
        ("Content-Length: 99999999999\r\n\r\n", b"413", b"over 32MiB"),
        ("Content-Length: 10\r\n\r\n{", b"408", b"in time"),
        ("", b"408", b"in time"),
    ):
        answer = rig.raw((head + rest).encode())
        assert answer.split()[1] == status and words in answer
    monkeypatch.setattr(server, "MAX_BODY_BYTES", 100)
    assert rig.send(iter([b" " * 80] * 2)).status == 413
    idle = [
        socket.create_connection(("127.0.0.1", rig.port)) for _ in range(server.MAX_CONNECTIONS + 1)
    ]
    wait_for(lambda: "connections" in rig.log[-1].reason)
    for each in idle:
        each.close()


@pytest.mark.parametrize("api", ["anthropic", "openai", "chat", "gemini"])
def test_tokens_do_not_depend_on_how_a_stream_is_cut(api):
    tokens = Tokens(**model_replies.TOKENS)
    if api == "gemini":
        tokens = Tokens(input=300, cache_read=1000, output=50)
    said = model_replies.Say('\ndata: {"usage": {"output_tokens": 999}, "error": "no"}\n')
    stream = sse(*model_replies.events(api, {"model": "m"}, 1, said))
    rng = random.Random(0)
    for _ in range(50):
        meter = Meter(PROTOCOLS.get(api, openai), "m")
        cuts = sorted(rng.sample(range(len(stream)), 20))
        meter.start(200, "text/event-stream")
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            meter.feed(stream[start:end])
        meter.end()
        assert (meter.tokens, meter.final, meter.error) == (tokens, True, "")


@pytest.mark.parametrize(
    ("url", "protocol", "route", "target"),
    [
        ("http://h:8000", openai, "/v1/x", "/v1/x"),
        ("http://h/v1", anthropic, "/v1/x", "/v1/x"),
        ("http://h/v1beta/openai", openai, "/v1/x", "/v1beta/openai/x"),
        ("http://h/v1/team/anthropic", anthropic, "/v1/x", "/v1/team/anthropic/v1/x"),
        ("http://h/google", gemini, "/v1/models/m:x", "/google/v1/models/m:x"),
        ("http://h/v1beta", gemini, "/v1/models/m:x", "/v1beta/models/m:x"),
        ("http://h", gemini, "/models/m:x", "/v1beta/models/m:x"),
    ],
)
def test_an_endpoint_may_hold_the_version_or_not(url, protocol, route, target):
    assert Upstream(url).target(route, protocol) == target
