"""An agent's stored output as the steps of a trajectory in ATIF, Harbor's format.

A tool's result belongs in the step that called it, so those that come later are folded back.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from berbench.agents.adapters import transcript_adapter
from berbench.loose_json import Json
from berbench.records.recipe import ToolKind

Node = dict[str, Any]
"""One of the format's JSON objects. `step_id` is left to the caller."""

Children = dict[str, list[Node]]
"""The steps of each subagent, by the id of the call that started it."""


def steps_of(lines: Iterable[str], tool: str, kind: ToolKind) -> tuple[list[Node], Children]:
    """Reads one step's stdout. Output that it does not understand is passed over."""
    if (tool, kind) == ("claude-code", "builtin"):
        steps = _claude_code(map(Json.parse, lines))
        return steps.pop("", []), steps
    if (tool, kind) == ("codex", "builtin"):
        return _codex(map(Json.parse, lines)), {}
    return _from_events(lines, tool, kind), {}


def _step(message: str = "", source: str = "agent") -> Node:
    return {"source": source, "message": message}


def _append(step: Node, field: str, text: str) -> None:
    if text:
        step[field] = f"{step[field]}\n{text}" if step.get(field) else text


def _add_call(step: Node, id: str, name: str, arguments: object) -> None:
    if not isinstance(arguments, dict):
        arguments = {} if arguments is None else {"input": arguments}
    call = {"tool_call_id": id, "function_name": name or "tool", "arguments": arguments}
    step.setdefault("tool_calls", []).append(call)


def add_result(step: Node, result: Node) -> None:
    step.setdefault("observation", {"results": []})["results"].append(result)


def _claude_code(events: Iterable[Json]) -> Children:
    """Returns each agent's steps, the main one's under "". Each block of a reply is an event."""
    steps: Children = defaultdict(list)
    replies: dict[tuple[str, str], Node] = {}
    callers: dict[str, Node] = {}
    for event in events:
        own = steps[event["parent_tool_use_id"].text]
        message = event["message"]
        if event["type"].text == "assistant":
            place = event["parent_tool_use_id"].text, message["id"].text
            if not place[1] or place not in replies:
                own.append(_reply(event))
                replies[place] = own[-1]
            step = replies[place]
            for block in message["content"]:
                _append(step, "message", block["text"].text)
                _append(step, "reasoning_content", block["thinking"].text)
                if block["type"].text.endswith("tool_use"):
                    _add_call(step, block["id"].text, block["name"].text, block["input"].value)
                    callers[block["id"].text] = step
        elif event["type"].text == "user":
            for block in message["content"]:
                if caller := callers.get(id := block["tool_use_id"].text):
                    result: Node = {"source_call_id": id, "content": _text_of(block["content"])}
                    if block["is_error"]:
                        result["extra"] = {"is_error": True}
                    add_result(caller, result)
            if said := _text_of(message["content"]):
                own.append(_step(said, "user"))
    return {parent: own for parent, own in steps.items() if own}


def _reply(event: Json) -> Node:
    """Starts a reply's step. It gets no output tokens: the stream has only the first few."""
    message = event["message"]
    model = message["model"].text
    if model == "<synthetic>":  # an error, in the words of the CLI
        return _step() | {"llm_call_count": 0}
    step = _step() | {"llm_call_count": 1}
    if model:
        step["model_name"] = model
    with suppress(ValueError):
        step["timestamp"] = datetime.fromisoformat(event["timestamp"].text).isoformat()
    usage = message["usage"]
    if usage["input_tokens"].is_count:
        read = usage["cache_read_input_tokens"].count
        written = usage["cache_creation_input_tokens"].count
        step["metrics"] = {
            "prompt_tokens": usage["input_tokens"].count + read + written,
            "cached_tokens": read,
            "extra": {"cache_write_tokens": written},
        }
    return step


def _text_of(content: Json) -> str:
    return content.text or "\n".join(filter(None, (block["text"].text for block in content)))


def _codex(events: Iterable[Json]) -> list[Node]:
    """Makes a step of each item. One that was begun and never ended is a call without a result."""
    steps: list[Node] = []
    calls: dict[str, Node] = {}
    for event in events:
        item = event["item"]
        what = item["type"].text
        has_ended = event["type"].text == "item.completed"
        if what == "error" or event["type"].text == "error":
            steps.append(_step(item["message"].text or event["message"].text, "system"))
        elif what in ("agent_message", "reasoning") and has_ended:
            field = "reasoning_content" if what == "reasoning" else "message"
            _append(_open_step(steps), field, item["text"].text)
        elif what not in ("", "agent_message", "reasoning"):
            id = item["id"].text or f"call_{len(steps)}"
            step = calls[id] = calls.get(id) or _open_step(steps)
            arguments = {name: value.value for name, value in item.items() if value}
            outcome = {
                name: item[name].value for name in ("exit_code", "status") if name in item.value
            }
            output = item["aggregated_output"].text or _text_of(item["result"]["content"])
            for name in ("id", "type", "aggregated_output", "result", *outcome):
                arguments.pop(name, None)
            step.pop("tool_calls", None)
            _add_call(step, id, what, arguments)
            if has_ended:
                add_result(step, {"source_call_id": id, "content": output, "extra": outcome})
                del calls[id]
    return steps


def _open_step(steps: list[Node]) -> Node:
    """The last step if it holds only reasoning so far, and otherwise a new one."""
    last = steps[-1] if steps else {}
    if last.get("source") != "agent" or last["message"] or "tool_calls" in last:
        steps.append(_step())
    return steps[-1]


def _from_events(lines: Iterable[str], tool: str, kind: ToolKind) -> list[Node]:
    """Makes any other agent's steps from what `--follow` shows. A script's lines make one."""
    adapter = transcript_adapter(tool, kind)
    steps: list[Node] = []
    said: list[str] = []

    def end_message() -> None:
        if said:
            _open_step(steps)["message"] = "\n".join(said)
            said.clear()

    for event in (event for line in lines for event in adapter.events(line)):
        if event.kind == "message":
            said.append(event.text)
            continue
        end_message()
        calls = steps[-1].get("tool_calls", []) if steps else []
        if event.kind == "thinking":
            _append(_open_step(steps), "reasoning_content", event.text)
        elif event.kind == "tool":
            step = steps[-1] if calls and "observation" not in steps[-1] else _open_step(steps)
            id = f"call_{len(steps)}_{len(step.get('tool_calls', []))}"
            _add_call(step, id, "tool", {"input": event.text})
        elif event.kind == "result" and calls:
            # Events do not say whose a result is, which is plain only after a lone call.
            source = {"source_call_id": calls[0]["tool_call_id"]} if len(calls) == 1 else {}
            add_result(steps[-1], {**source, "content": event.text})
        else:
            steps.append(_step(event.text, "system"))
    end_message()
    return steps
