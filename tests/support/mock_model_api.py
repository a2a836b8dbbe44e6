"""A scripted model API on loopback, for running the real agent CLIs offline.

One port serves Anthropic Messages (also as Bedrock frames it), OpenAI Responses (SSE and
WebSocket), OpenAI Chat Completions and Gemini. It is also a CONNECT proxy that never dials out: a
provider's host gets TLS and this mock, any other host a 403.
So a test points HTTPS_PROXY at it and trusts its `ca`:

    with MockModelApi(tmp_path, command="echo fixed > a.txt") as api:
        repo.configure(agent={"ca_bundle": str(api.ca)})
        repo.ber("run", "smoke", env=api.env)

The model makes one shell call, then says "Done.". Every reply reports `TOKENS`, but Gemini
has no cache writes, and counts them as input.
"""

import base64
import hashlib
import itertools
import json
import re
import ssl
import struct
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from tests.support import model_replies
from tests.support.model_replies import TOKENS, TOKENS_PER_REPLY

__all__ = [
    "ANTHROPIC_KEY",
    "GEMINI_KEY",
    "OPENAI_KEY",
    "TOKENS",
    "TOKENS_PER_REPLY",
    "MockModelApi",
]

ANTHROPIC_KEY = "sk-ant-made-up-0123456789"
OPENAI_KEY = "sk-openai-made-up-0123456789"
GEMINI_KEY = "gemini-made-up-0123456789"
HOSTS = ("api.anthropic.com", "api.openai.com", "chatgpt.com")
HOSTS += ("bedrock-runtime.eu-west-1.amazonaws.com", "generativelanguage.googleapis.com")
HOSTS += ("api.mistral.ai",)
_APIS = {"messages": "anthropic", "responses": "openai", "completions": "chat"}


@dataclass
class Request:
    """One call of the model."""

    api: str  # "anthropic", "openai" (Responses), "chat" or "gemini"
    path: str
    headers: dict  # by names in lower case
    body: dict
    error: str | None = None  # what it was answered with

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def has_tool_result(self):
        blocks = list(self.body.get("input", []))
        for message in self.body.get("messages", []):
            blocks += message["content"] if isinstance(message.get("content"), list) else []
        if any(message["role"] == "tool" for message in self.body.get("messages", [])):
            return True
        parts = [part for turn in self.body.get("contents", []) for part in turn["parts"]]
        if any("functionResponse" in part or "function_response" in part for part in parts):
            return True
        kinds = ("tool_result", "function_call_output", "custom_tool_call_output")
        return any(block.get("type") in kinds for block in blocks)


class MockModelApi(ThreadingHTTPServer):
    """Two attributes script it, and may be changed while it runs:

    `command` is the shell command of the first reply, or a function from a Request to what
    `model_replies.events` takes. `error` is None, "hang", a key of `model_replies.ERRORS`, or a
    function from a Request to one of those.
    """

    def __init__(self, folder, command="echo fixed > hello.txt", error=None, websocket=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.command, self.error, self.websocket = command, error, websocket
        self.requests = []
        self.tunnels = []  # every CONNECT target, refused or not
        self.ca = folder / "mock-ca" / "ca.pem"
        self.tls = _tls_context(self.ca.parent)
        self.closing = threading.Event()
        self._ids = itertools.count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server_port}"

    @property
    def env(self):
        keys = {"ANTHROPIC_API_KEY": ANTHROPIC_KEY, "OPENAI_API_KEY": OPENAI_KEY}
        return {"HTTPS_PROXY": self.url, "GEMINI_API_KEY": GEMINI_KEY, **keys}

    def answered(self, api=None):
        return [r for r in self.requests if not r.error and api in (None, r.api)]

    def reply(self, request):
        """A status with, for 200, the reply's events, and otherwise the error's body."""
        number = next(self._ids)
        if request.body.get("generate") is False:
            return 200, model_replies.warm_up(number)
        if not {"authorization", "x-api-key", "x-goog-api-key"} & request.headers.keys():
            request.error = "401"
        else:
            request.error = self.error(request) if callable(self.error) else self.error
        self.requests.append(request)
        if request.error == "hang":
            self.closing.wait()
            raise ConnectionAbortedError
        if request.error:
            return model_replies.error(request.api, request.error)
        if callable(self.command):
            action = self.command(request)
        else:
            action = None if request.has_tool_result else self.command
        return 200, model_replies.events(request.api, request.body, number, action)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(OSError):  # a client that was killed, or that distrusts the CA
            super().handle()

    def do_CONNECT(self):
        self.server.tunnels.append(self.path)
        self.close_connection = True
        if self.path.rpartition(":")[0] not in HOSTS:
            return self.send(403, {"error": "not a provider's host"})
        self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        with self.server.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            return _Handler(tunnel, self.client_address, self.server)

    def do_GET(self):
        if self.path.endswith("/wham/accounts/check"):  # Codex with a ChatGPT login
            account = {
                "id": self.headers.get("ChatGPT-Account-Id"),
                "workspace_backend_origin": "https://chatgpt.com",
                "account_routing_override": "NO_CONSTRAINT",
            }
            self.send(200, {"accounts": [account]})
        elif self.headers.get("Upgrade", "").lower() != "websocket":
            self.send(404, {"error": {"message": "not mocked"}})
        elif self.server.websocket:
            self.serve_websocket()
        else:
            self.send(426, {})

    do_HEAD = do_GET

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        bedrock = path.startswith("/model/") and "/invoke" in path
        gemini = re.search(r"/models/([^/:]+):(generateContent|streamGenerateContent)$", path)
        api = _APIS.get(path.rpartition("/")[2])
        if path.endswith(":countTokens"):
            return self.send(200, {"totalTokens": TOKENS["input"]})
        if not (api or bedrock or gemini) or raw[:1] != b"{":
            return self.send(404, {"error": {"message": "not mocked"}})
        body = json.loads(raw)
        if bedrock:
            body |= {"model": unquote(path.split("/")[2]), "stream": path.endswith("-stream")}
            api = "anthropic"
        if gemini:
            body |= {"model": gemini[1], "stream": gemini[2].startswith("stream")}
            api = "gemini"
        status, events = self.server.reply(self.request_for(api, body))
        if status != 200:
            return self.send(status, events)
        if not body.get("stream"):
            return self.send(200, model_replies.whole(api, events))
        if gemini and "alt=sse" not in self.path:
            return self.send(200, events)
        if bedrock:
            frames = b"".join(map(model_replies.bedrock_frame, events))
            return self.send(200, frames, "application/vnd.amazon.eventstream")
        if api in ("chat", "gemini"):
            text = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
            text += "data: [DONE]\n\n" if api == "chat" else ""
        else:
            text = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events)
        return self.send(200, text.encode(), "text/event-stream")

    def request_for(self, api, body):
        return Request(api, self.path, {k.lower(): v for k, v in self.headers.items()}, body)

    def serve_websocket(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", accept)
        self.end_headers()
        self.close_connection = True
        for message in self.text_frames():
            status, events = self.server.reply(self.request_for("openai", json.loads(message)))
            for event in (
                events if status == 200 else [{"type": "error", "status": status, **events}]
            ):
                data = json.dumps(event).encode()
                size = bytes([len(data)]) if len(data) < 126 else struct.pack("!BH", 126, len(data))
                self.wfile.write(b"\x81" + size + data)

    def text_frames(self):
        text, close = 1, 8
        while len(head := self.rfile.read(2)) == 2 and head[0] & 15 != close:
            size = head[1] & 127
            if size > 125:
                size = int.from_bytes(self.rfile.read(2 if size == 126 else 8), "big")
            mask = itertools.cycle(self.rfile.read(4))
            data = bytes(a ^ b for a, b in zip(self.rfile.read(size), mask, strict=False))
            if head[0] & 15 == text:
                yield data

    def send(self, status, body, content_type="application/json"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)


def _tls_context(folder):
    """Makes folder/ca.pem, and a certificate for HOSTS that it signs."""
    folder.mkdir(parents=True, exist_ok=True)

    def certificate(name, options):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30"
        command += f" -subj /CN=mock-{name} -keyout {name}.key -out {name}.pem {options}"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)

    certificate("ca", "-addext keyUsage=critical,keyCertSign")
    names = ",".join(f"DNS:{host}" for host in HOSTS)
    certificate(
        "server",
        "-CA ca.pem -CAkey ca.key -addext basicConstraints=critical,CA:FALSE"
        f" -addext subjectAltName={names}",
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    return context
