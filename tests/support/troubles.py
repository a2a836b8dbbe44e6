"""Trouble for the runs of a challenge's tests, dealt from outside the sandbox, and their count."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

# Asks through the sandbox's proxy for a line of shell, and runs it.
_ASK = """\
eval "$(bash -c 'proxy=${HTTPS_PROXY#http://}; exec 3<>"/dev/tcp/${proxy%%:*}/${proxy#*:}"
printf "CONNECT %(host)s HTTP/1.1\\r\\nHost: %(host)s\\r\\n\\r\\n" >&3
while read -r line <&3 && [ "${#line}" -gt 1 ]; do :; done
printf "GET / HTTP/1.0\\r\\n\\r\\n" >&3
tail -n 1 <&3')"
"""


class Troubles(HTTPServer):
    """A script that holds `ask` runs the next line of `coming`, or `lasting` if there is none."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Deal)
        self.coming = []
        self.lasting = ":"
        self.runs = 0
        host = f"127.0.0.1:{self.server_port}"
        self.ask = _ASK % {"host": host}
        self.access = {"network": True, "allow_hosts": [host]}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def deal(self, *coming, lasting=":"):
        self.coming = list(coming)
        self.lasting = lasting
        self.runs = 0

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _Deal(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.runs += 1
        line = server.coming.pop(0) if server.coming else server.lasting
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{line}\n".encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def troubles():
    with Troubles() as made:
        yield made
