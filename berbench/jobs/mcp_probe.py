"""Starts an MCP server in a sandbox and greets it, to learn for free whether it works there."""

import json
import threading
from collections.abc import Mapping

from berbench import __version__
from berbench.agents import mcp
from berbench.errors import Interrupted
from berbench.grading.workspace import Workspace
from berbench.loose_json import Json
from berbench.records.take import Fault
from berbench.sandbox.protocol import Command
from berbench.text import keep_tail, last_lines
from berbench.units import format_duration, seconds_from

_MAX_ANSWER_BYTES = 8 * 1024**2
_CLIENT = {"name": "berbench", "version": __version__}
_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": _CLIENT}
_HANDSHAKE = (
    {"id": "hello", "method": "initialize", "params": _HELLO},
    {"method": "notifications/initialized"},
    {"id": "tools", "method": "tools/list"},
)


def try_server(
    server: mcp.McpServer, workspace: Workspace, env: Mapping[str, str]
) -> list[str] | Fault:
    """Starts a launched server once, before anything is spent. Returns the names of its tools."""
    answers: dict[str, Json] = {}
    unread = bytearray()
    complaints = bytearray()
    done = threading.Event()

    def read(data: bytes) -> None:
        keep_tail(unread, data, _MAX_ANSWER_BYTES)
        *lines, unread[:] = unread.split(b"\n")
        for answer in map(Json.parse, map(bytes, lines)):
            if answer["id"].text in ("hello", "tools"):
                answers[answer["id"].text] = answer
        if len(answers) == 2:
            done.set()

    def follow_the_run() -> None:
        while not done.wait(0.05):
            if workspace.stop.is_set():
                done.set()

    seconds = seconds_from("BERBENCH_MCP_START", mcp.START_SECONDS)
    messages = (json.dumps({"jsonrpc": "2.0", **message}) for message in _HANDSHAKE)
    command = Command(
        [server.command, *server.args, "probe"],
        seconds,
        stdout=read,
        stderr=lambda data: keep_tail(complaints, data),
        env=env,
        stdin="".join(f"{message}\n" for message in messages).encode(),
        stop=done,
    )
    threading.Thread(target=follow_the_run, daemon=True).start()
    try:
        exit = workspace.sandbox.run(command)
    finally:
        done.set()
    if workspace.stop.is_set():
        raise Interrupted
    hello = answers.get("hello", Json())
    tools = answers.get("tools", Json())["result"]["tools"]
    if tools or (hello["result"] and (exit.stopped or exit.timed_out)):
        return [tool["name"].text[:200] for tool in tools]
    cause = f"It exited with {exit.code}"
    if hello["error"]:
        cause = f"It answered: {hello['error']['message'].text}"
    elif exit.timed_out or exit.stopped:
        cause = f"It gave no answer in {format_duration(seconds)}"
    said = last_lines(bytes(complaints), 4)
    hint = "It has no network, so install what it needs in the Dockerfile."
    return mcp.failure(server.name, "\n".join(filter(None, [f"{cause}. {hint}", said])))
