"""A model provider on loopback that keeps a bill, and a scripted agent that buys from it."""

import json
import shlex
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.shop import FIX

REQUEST_USD = 0.1
_TOKENS = {"input_tokens": 50_000, "output_tokens": 50_000}
_REFUSALS = {"429": "rate_limit_error", "529": "overloaded_error"}

# Asks until it has had the wanted number of whole replies, as an agent that retries does.
_AGENT = """
import http.client, json, os, sys
challenge = open(os.environ["BERBENCH_PROMPT_FILE"]).read().split()[1].removesuffix(".txt")
step, wanted = sys.argv[1], json.loads(sys.argv[2])
wanted = wanted.get(challenge, wanted.get("*"))
who = [f"{challenge}#{os.environ['BERBENCH_ATTEMPT']}", step]
body = {"model": os.environ["BERBENCH_MODEL"], "messages": [], "stream": True, "metadata": who}
for _ in range(wanted + 20):
    gateway = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].split("//")[1])
    key = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
    try:
        gateway.request("POST", "/v1/messages", json.dumps(body), key)
        wanted -= b"message_stop" in gateway.getresponse().read()
    except (OSError, http.client.HTTPException):
        pass
    if not wanted:
        sys.exit(0)
sys.exit(75)
"""


@dataclass
class Purchase:
    cell: str  # challenge#attempt
    step: str
    whole: bool  # whether the reply was sent to its end


class Provider(ThreadingHTTPServer):
    """`mishap` is called for each request, and gives None, "cut", "413", "429" or "529"."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.purchases = []
        self.unanswered = set()
        self.mishap = lambda cell, step: None
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Its clients are killed in mid-request."""

    @property
    def billed_usd(self):
        return round(len(self.purchases) * REQUEST_USD, 6)

    def add_agent(self, shop, name, requests, then=FIX):
        """`requests` is how many replies it wants: a number, or numbers by challenge."""
        wanted = requests if isinstance(requests, dict) else {"*": requests}
        run = shlex.join(["python3", "-S", "-c", _AGENT, name, json.dumps(wanted)])
        model = {"id": "own-model", "endpoint": f"http://127.0.0.1:{self.server_port}"}
        shop.add_script(name, f"{run} || exit; {then}", gateway="anthropic", models={"m": model})
        rates = {"own-model": {"input": 1.0, "output": 1.0}}
        shop.write({".ber/bench/pricing.yaml": {"models": rates}})


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        self.server.unanswered.add(self)
        try:
            self._answer()
        finally:
            self.server.unanswered.remove(self)

    def _answer(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        purchase = Purchase(*body["metadata"], whole=False)
        mishap = self.server.mishap(purchase.cell, purchase.step)
        if mishap == "413":  # as a proxy says it
            return self._send(413, "text/html", "<html>413 Request Entity Too Large</html>")
        if mishap in _REFUSALS:
            error = {"type": "error", "error": {"type": _REFUSALS[mishap], "message": "Not now."}}
            return self._send(int(mishap), "application/json", json.dumps(error))
        self.server.purchases.append(purchase)
        begun = {"model": body["model"], "usage": _TOKENS | {"output_tokens": 1}}
        events = [{"type": "message_start", "message": begun}]
        if mishap != "cut":
            events += [{"type": "message_delta", "usage": _TOKENS}, {"type": "message_stop"}]
            purchase.whole = True
        stream = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return self._send(200, "text/event-stream", stream)

    def _send(self, status, content_type, text):
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.end_headers()
            self.wfile.write(text.encode())


def reported_spend(report):
    """All that the report says was spent: the exact sum or None, and the lower bound."""
    parts = report["spend"].values()
    at_least = round(sum(part["at_least_usd"] for part in parts), 6)
    return None if any(part["cost_usd"] is None for part in parts) else at_least, at_least
