"""A compatible server that has only chat completions, and gives the replies that it is handed."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(text, finish="stop", **message):
    choice = {"message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
    return {"choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 100}}


class ChatServer(ThreadingHTTPServer):
    """Each of `replies` is a text, a status with a body, or a function that gives either.

    The last one is repeated.
    """

    def __init__(self, *replies):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies = list(replies)
        self.requests = []  # the text of all messages
        self.keys = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = 404, {"error": {"message": "no such route"}}
        if self.path == "/v1/chat/completions":
            server.requests.append("\n".join(each["content"] for each in body["messages"]))
            server.keys.append(self.headers["Authorization"])
            reply = server.replies.pop(0) if server.replies[1:] else server.replies[0]
        if callable(reply):
            reply = reply()
        status, content = (200, completion(reply)) if isinstance(reply, str) else reply
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
