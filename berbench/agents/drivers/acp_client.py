"""A client of the Agent Client Protocol, version 1, that asks an agent to do one task.

It runs inside the sandbox as `acp_client.py SETTINGS COMMAND...`, with the prompt on stdin, and so
uses only the standard library. It prints the event lines that `agents/script.py` reads. The last is
an `end`, whose reason is the agent's own, or else `setup`, `error` or `exited`.
"""

from __future__ import annotations

import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any

MAX_LINE_BYTES = 32 * 1024**2
_MAX_TEXT = 100_000
_CHUNKS = {"agent_message_chunk": "message", "agent_thought_chunk": "thinking"}
_NO_SUCH_METHOD = -32601


def field(value: Any, *names: str) -> Any:
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def text(value: Any, *names: str) -> str:
    found = field(value, *names)
    return found if isinstance(found, str) else ""


def items(value: Any, *names: str) -> list[Any]:
    found = field(value, *names)
    return found if isinstance(found, list) else []


class AcpClient:
    """One conversation. `lines` are the agent's, `send` writes to it, and `show` prints events.

    Within it, ChildProcessError says that the agent failed, and EOFError that it has gone.
    """

    def __init__(
        self,
        lines: Iterator[bytes],
        send: Callable[[dict[str, Any]], None],
        show: Callable[[dict[str, str]], None],
    ) -> None:
        self._lines = lines
        self._send = send
        self._show = show
        self._last_id = 0
        self._session = ""
        self._cancelled = False
        self._said = ("", "")  # the kind and text of chunks that are not shown yet
        self._calls: dict[str, dict[str, Any]] = {}  # tool calls that are not shown yet
        self._shown_calls: set[str] = set()

    def work(self, prompt: str, settings: dict[str, Any]) -> str:
        """Has the agent do the task, and returns the reason of the `end`."""
        words = ""
        reason = "setup"
        try:
            self._open_session(settings)
            reason = ""
            if prompt.startswith("/"):  # which an agent would take for a command of its own
                prompt = f" {prompt}"
            blocks = [{"type": "text", "text": prompt}]
            reply = self._call("session/prompt", sessionId=self._session, prompt=blocks)
            reason = text(reply, "stopReason") or "end_turn"
        except ChildProcessError as error:
            reason = reason or "error"
            words = str(error)
        except EOFError as error:
            reason = reason or "exited"
            words = str(error)
        for name in list(self._calls):
            self._show_call(name)
        self._event("end", words, reason=reason[:100])
        return reason

    def cancel(self) -> None:
        self._cancelled = True
        if self._session:
            self._send({"method": "session/cancel", "params": {"sessionId": self._session}})

    def _open_session(self, settings: dict[str, Any]) -> None:
        # Offered no files and no terminal, an agent uses its own, as it does on a command line.
        capabilities = {"fs": {"readTextFile": False, "writeTextFile": False}, "terminal": False}
        agent = self._call("initialize", protocolVersion=1, clientCapabilities=capabilities)
        if field(agent, "protocolVersion") != 1:
            version = json.dumps(field(agent, "protocolVersion"))[:40]
            raise ChildProcessError(f"It speaks version {version} of the protocol, not 1.")
        session = self._call("session/new", cwd=os.getcwd(), mcpServers=settings["mcpServers"])
        self._session = text(session, "sessionId")
        if not self._session:
            raise ChildProcessError("It answered session/new without a sessionId.")
        if settings["model"]:
            session = self._choose(session, "model", settings["model"])
        if settings["effort"]:
            self._choose(session, "thought_level", settings["effort"])
        if self._cancelled:
            raise ChildProcessError("It was stopped before it got the prompt.")

    def _choose(self, session: Any, category: str, wanted: str) -> Any:
        """Picks a model or an effort, if the agent offers a choice. Returns the choices after it.

        To offer only others is an error, since the agent would be measured under the wrong name.
        """
        for option in items(session, "configOptions"):
            if text(option, "category") == category:
                listed = items(option, "options")
                choices = [each for group in listed for each in items(group, "options") or [group]]
                offered = [text(each, "value") for each in choices]
                if value := _pick(wanted, text(option, "currentValue"), offered):
                    choice = {"configId": text(option, "id"), "value": value}
                    return self._call(
                        "session/set_config_option", sessionId=self._session, **choice
                    )
                return session
        offered = [text(each, "modelId") for each in items(session, "models", "availableModels")]
        current = text(session, "models", "currentModelId")
        if category == "model" and offered and (value := _pick(wanted, current, offered)):
            self._call("session/set_model", sessionId=self._session, modelId=value)
        return session

    def _call(self, method: str, **params: Any) -> Any:
        """Sends a request, and serves the agent until it has answered."""
        self._last_id += 1
        self._send({"id": self._last_id, "method": method, "params": params})
        for line in self._lines:
            try:
                message = json.loads(line)
            except (ValueError, RecursionError):
                message = None
            if not isinstance(message, dict):
                if line.strip():
                    self._event("error", line.decode(errors="replace").strip())
            elif "method" in message:
                self._serve(message)
            elif message.get("error") and message.get("id") in (self._last_id, None):
                raise ChildProcessError(f"{method} failed: {_brief(message['error'])}")
            elif message.get("id") == self._last_id:
                return message.get("result")
        raise EOFError(f"It ended without answering {method}.")

    def _serve(self, message: dict[str, Any]) -> None:
        method = message["method"]
        if method == "session/update":
            self._note(field(message, "params", "update"))
        if not isinstance(message.get("id"), (int, str)):
            return
        if method == "session/request_permission":
            outcome = self._permission(items(message, "params", "options"))
            self._send({"id": message["id"], "result": {"outcome": outcome}})
        else:
            error = {"code": _NO_SUCH_METHOD, "message": "Method not found"}
            self._send({"id": message["id"], "error": error})

    def _permission(self, options: list[Any]) -> dict[str, str]:
        """Allows everything: the sandbox is what confines the agent."""
        if self._cancelled:
            return {"outcome": "cancelled"}
        for kind in ("allow_once", "allow_always"):
            for option in options:
                if text(option, "kind") == kind:
                    return {"outcome": "selected", "optionId": text(option, "optionId")}
        return {"outcome": "cancelled"}

    def _note(self, update: Any) -> None:
        what = text(update, "sessionUpdate")
        if what in _CHUNKS:
            if self._said[0] != _CHUNKS[what] or len(self._said[1]) > _MAX_TEXT:
                self._show_said()
            self._said = (_CHUNKS[what], self._said[1] + text(update, "content", "text"))
        elif what in ("tool_call", "tool_call_update"):
            self._note_call(update)

    def _note_call(self, update: dict[str, Any]) -> None:
        """Shows a call once it has its input, which may come after its title, or has ended."""
        name = text(update, "toolCallId")
        has_ended = text(update, "status") in ("completed", "failed")
        if name not in self._shown_calls:
            call = self._calls.setdefault(name, {})
            call.update({key: value for key, value in update.items() if value})
            if has_ended or call.get("rawInput"):
                self._show_call(name)
        if has_ended:
            self._shown_calls.discard(name)
            parts = [text(each, "content", "text") for each in items(update, "content")]
            self._event("result", "\n".join(parts).strip() or _brief(update.get("rawOutput")))

    def _show_call(self, name: str) -> None:
        call = self._calls.pop(name)
        self._shown_calls.add(name)
        title = text(call, "title") or text(call, "kind") or "tool"
        given = call.get("rawInput")
        if text(given, "name") and "skill" in f"{title} {text(given, 'kind')}".lower():
            # Its uses are counted in this form.
            self._event("tool", f"skill {text(given, 'name')}")
            return
        detail = text(given, "command") or _brief(given)[:2000]
        self._event("tool", title if detail in title else f"{title} {detail}")

    def _show_said(self) -> None:
        kind, said = self._said
        self._said = ("", "")
        if said.strip():
            self._show({"berbench": kind, "text": said})

    def _event(self, kind: str, words: str, **more: str) -> None:
        self._show_said()
        self._show({"berbench": kind, "text": words[:_MAX_TEXT], **more})


def _pick(wanted: str, current: str, offered: list[str]) -> str:
    """Returns the choice to make, or "" if it is made already. A choice may name its provider."""
    for value in (current, *offered):
        if wanted in (value, value.rpartition("/")[2]):
            return "" if value == current else value
    raise ChildProcessError(f"It does not offer '{wanted}', only: {', '.join(offered)[:500]}.")


def _brief(value: Any) -> str:
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False) if value else ""
    except RecursionError:
        return ""


def whole_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Yields the stream's lines, with a remark in place of one that is over the limit."""
    while line := stream.readline(MAX_LINE_BYTES):
        if len(line) < MAX_LINE_BYTES or line.endswith(b"\n"):
            yield line
            continue
        while line and not line.endswith(b"\n"):
            line = stream.readline(MAX_LINE_BYTES)
        yield b"A message of over 32 MiB was left out."


def _connect(agent: subprocess.Popen[bytes]) -> AcpClient:
    """Reads and writes on threads, so that neither side can block the other with a long message."""
    incoming: queue.Queue[bytes] = queue.Queue(maxsize=16)
    outgoing: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()  # safe in a signal handler

    def read() -> None:
        assert agent.stdout
        for line in whole_lines(agent.stdout):
            incoming.put(line)
        incoming.put(b"")

    def write() -> None:
        assert agent.stdin
        with suppress(OSError):
            while message := outgoing.get():
                agent.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
                agent.stdin.flush()

    def notice_its_end() -> None:
        agent.wait()
        time.sleep(1)  # for its last lines: a child of its may keep the pipe open for good
        incoming.put(b"")

    for job in (read, write, notice_its_end):
        threading.Thread(target=job, daemon=True).start()
    return AcpClient(
        iter(incoming.get, b""), outgoing.put, lambda event: print(json.dumps(event), flush=True)
    )


def main() -> None:
    with open(sys.argv[1], encoding="utf-8") as file:
        settings = json.load(file)
    prompt = sys.stdin.buffer.read().decode(errors="replace")
    # In a session of its own, it hears of the time limit through the protocol.
    agent = subprocess.Popen(
        sys.argv[2:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )
    client = _connect(agent)
    signal.signal(signal.SIGINT, lambda *_: client.cancel())
    reason = client.work(prompt, settings)
    with suppress(OSError, subprocess.TimeoutExpired):
        os.killpg(agent.pid, signal.SIGTERM)
        agent.wait(1)
    os._exit(1 if reason in ("setup", "error", "exited") else 0)  # a thread may still be reading


if __name__ == "__main__":
    main()
