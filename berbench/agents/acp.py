"""Agents that speak the Agent Client Protocol: starting our client, and reading its end."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from berbench.agents.protocol import AgentResult, Launch, Output, SandboxPaths
from berbench.agents.reading import faulted, last_words, stdout_events
from berbench.agents.step import Step
from berbench.loose_json import Json
from berbench.records.take import Ending
from berbench.records.usage import Usage
from berbench.sandbox.protocol import File

_CANCEL_SECONDS = 5
_ENDINGS: dict[str, Ending] = {
    "end_turn": "finished",
    "max_turn_requests": "max_turns",
    "max_tokens": "context",
    "refusal": "refused",
}


def driver(name: str) -> File:
    """Returns one of drivers/, as a file to write below the home."""
    return File(f".berbench/{name}", (Path(__file__).with_name("drivers") / name).read_bytes())


def python_argv(paths: SandboxPaths, script: File) -> Sequence[str]:
    """Returns the command that runs a script below the home with the tool's own Python."""
    return [f"{paths.install}/python/bin/python3", "-I", f"{paths.home}/{script.path}"]


def through_client(launch: Launch, step: Step, paths: SandboxPaths) -> Launch:
    """Puts the client in front of the agent. It picks the model and effort if they are offered."""
    client = driver("acp_client.py")
    servers = [
        {"name": server.name, "command": server.command, "args": server.args, "env": []}
        for server in step.mcp_servers(paths.tooldir)
    ]
    chosen = {"model": step.recipe.model, "effort": step.recipe.effort, "mcpServers": servers}
    if step.tool.shipped:  # its own settings have made these choices
        chosen |= {"model": "", "effort": ""}
    settings = File(".berbench/acp.json", json.dumps(chosen).encode())
    return replace(
        launch,
        argv=[*python_argv(paths, client), f"{paths.home}/{settings.path}", *launch.argv],
        files=(*launch.files, client, settings),
        grace_seconds=_CANCEL_SECONDS,
    )


def result_of_turn(step: Step, output: Output, usage: Usage, notes: tuple[str, ...]) -> AgentResult:
    """Says how a turn ended that was neither interrupted nor out of time."""
    end = Json()
    for event in stdout_events(output):
        if event["berbench"].text == "end":
            end = event
    reason = end["reason"].text
    if end and not output.exit.code:
        if reason not in _ENDINGS:
            notes += (f"The agent stopped for the reason '{reason[:60]}'.",)
        return AgentResult(_ENDINGS.get(reason, "failed"), usage, notes=notes)
    said = f"{end['text'].text[:500]} ({last_words(output)})".strip()
    # The protocol has no word for an outage, so only the gateway can tell whose an error is.
    is_judged = step.tool.file.gateway or step.model.endpoint
    if output.worked and reason != "setup" and (is_judged or reason != "error"):
        return AgentResult("failed", usage, notes=(*notes, said[:300]))
    return faulted("tool", f"{step.tool.name}, over ACP: {said}", usage, notes)
