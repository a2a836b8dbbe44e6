"""A context in a take: laying it in the tree, trying its MCP servers, and counting its use."""

import json
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from berbench import __version__
from berbench.agents import mcp
from berbench.agents.contexts import Context, is_context_path
from berbench.agents.conventions import files_to_lay
from berbench.agents.protocol import Event
from berbench.agents.step import Step
from berbench.errors import Interrupted
from berbench.grading.workspace import Workspace
from berbench.jobs.change import AgentChanges
from berbench.loose_json import Json
from berbench.records.take import Fault
from berbench.sandbox.protocol import Command, File
from berbench.text import keep_tail, last_lines
from berbench.units import format_duration, seconds_from

_MAX_ANSWER_BYTES = 8 * 1024**2
_MAX_TOOLS = 500
_GIT_SECONDS = 60
# Otherwise `git diff` would show the agent the base's instructions, and `git stash` restore them.
_HIDE_FROM_GIT = """
git update-index -z --skip-worktree --stdin
mkdir -p .git/info && cat "$0" >>.git/info/exclude
"""
_CLIENT = {"name": "berbench", "version": __version__}
_HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": _CLIENT}
_HANDSHAKE = (
    {"id": "hello", "method": "initialize", "params": _HELLO},
    {"method": "notifications/initialized"},
    {"id": "tools", "method": "tools/list"},
)
_SKILL_USE = re.compile(r"^(?:activate_|invoke_)?skill\W+([\w.-]+)|([^\s/'\"]+)/SKILL\.md", re.I)


def lay(
    context: Context, steps: Sequence[Step], workspace: Workspace, changes: AgentChanges
) -> list[str]:
    """Puts a context in the place of the tree's own. Returns the paths that it wrote."""
    tree = workspace.current.blobs
    files = [
        file
        for file in files_to_lay(context, steps, tree)
        if is_context_path(file.path) or not changes.is_part_of_the_fix(file.path)
    ]
    written = [file.path for file in files]
    gone = [path for path in tree if is_context_path(path)]
    if not (files or gone):
        return []
    tracked = dict.fromkeys([*gone, *(path for path in written if path in tree)])
    changes.leave_out([*gone, *written])
    sandbox = workspace.sandbox
    sandbox.write(sandbox.workdir, files, gone)

    patterns = ("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in written)
    sandbox.write(sandbox.fixed, [File("exclude", _encoded(["", *patterns], "\n"))])
    argv = ["/bin/sh", "-c", _HIDE_FROM_GIT, f"{sandbox.fixed}/exclude"]
    # It fails in an image that has no git, where there is nothing to hide.
    sandbox.run(Command(argv, _GIT_SECONDS, _drop, _drop, stdin=_encoded(tracked, "\0")))
    return written


def _encoded(lines: Iterable[str], end: str) -> bytes:
    return "".join(line + end for line in lines).encode(errors="surrogateescape")


def _drop(output: bytes) -> None:
    """Takes output that nobody needs."""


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
        stdin=_encoded(messages, "\n"),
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
        return [tool["name"].text[:200] for tool in tools][:_MAX_TOOLS]
    cause = f"It exited with {exit.code}"
    if hello["error"]:
        cause = f"It answered: {hello['error']['message'].text}"
    elif exit.timed_out or exit.stopped:
        cause = f"It gave no answer in {format_duration(seconds)}"
    said = last_lines(bytes(complaints), 4)
    hint = "It has no network, so install what it needs in the Dockerfile."
    return mcp.failure(server.name, "\n".join(filter(None, [f"{cause}. {hint}", said])))


def tool_calls(
    server: str, tools: Sequence[str], requests: Sequence[Json] | None
) -> dict[str, int | None]:
    """Counts the calls of each of a server's tools. Unknown without a log of its `requests`."""
    if requests is None:
        return {f"{server}/{tool}": None for tool in tools}
    calls = (each for each in requests if each["method"].text == "tools/call")
    counts = Counter(each["params"]["name"].text[:200] for each in calls)
    names = list(dict.fromkeys([*tools, *counts]))[:_MAX_TOOLS]
    return {f"{server}/{tool}": counts[tool] for tool in names}


def got_going(requests: Sequence[Json]) -> bool:
    """Whether an agent went on after its greeting, which it does only once a server answers."""
    return any(each["method"].text.endswith(("/initialized", "/list")) for each in requests)


def skill_uses(
    skills: Sequence[str], stdout: bytes, events: Callable[[str], Sequence[Event]], is_told: bool
) -> dict[str, int | None]:
    """Counts the tool calls that load each skill, or that read its SKILL.md.

    The counts are unknown for an agent that shows no tool call, unless it `is_told` to show all.
    """
    if not skills:
        return {}
    lines = stdout.decode(errors="replace").split("\n")
    calls = [event.text for line in lines for event in events(line) if event.kind == "tool"]
    if not (calls or is_told):
        return dict.fromkeys(skills)
    counts = Counter(
        name for call in calls for name in {"".join(found) for found in _SKILL_USE.findall(call)}
    )
    return {name: counts[name] for name in skills}
