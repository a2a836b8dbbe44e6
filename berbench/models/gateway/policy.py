"""Which requests go to the provider. Whatever would make it reach the web for us does not."""

import re
from collections.abc import Iterator
from typing import Any, Literal

Dialect = Literal["messages", "responses", "chat"]

ROUTES: dict[str, Dialect] = {
    "/v1/messages": "messages",
    "/v1/messages/count_tokens": "messages",
    "/v1/responses": "responses",
    "/v1/responses/compact": "responses",
    "/v1/responses/input_tokens": "responses",
    "/v1/chat/completions": "chat",
}
FREE_ROUTES = ("/v1/messages/count_tokens", "/v1/responses/input_tokens")
PROBES = ("/", "/api/hello", "/v1/models")  # asked by clients as they start, and safe to deny

# Tools that the client runs itself. Any other type, today's or tomorrow's, runs at the provider.
_CLIENT_TOOL = re.compile(
    r"|custom|function|namespace|(local_)?shell|apply_patch|computer(_use_preview)?|tool_search"
    r"|(bash|text_editor|computer|memory)_\d+|tool_search_tool_(regex|bm25)(_\d+)?"
)
_FIELDS = {
    "mcp_servers": "remote MCP servers",
    "container": "a container at the provider",
    "web_search_options": "web search",
    "search_parameters": "web search",
    "enable_search": "web search",
    "plugins": "plugins at the provider",
    "prompt": "a stored prompt, which may bring tools of its own",
    "background": "a background response, which cannot be metered",
}
_PLAIN_FIELDS = {"type", "role", "text", "id", "name", "input", "tool_use_id"}
_SEARCHING_MODEL = re.compile(r"(^|[-/:])(search|deep-research|online|sonar)($|[-/:])", re.I)


def objection(body: dict[str, Any]) -> str | None:
    """What the request asks for that it may not have."""
    try:
        return next(_objections(body), None)
    except RecursionError:  # from Python 3.12, its JSON parser goes deeper than a function can
        return "content that is nested too deeply to check"


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    """Of an object, or of each object in a list. Some servers match names in any case."""
    for each in value if isinstance(value, list) else [value]:
        if isinstance(each, dict):
            yield from zip(map(str.casefold, each), each.values(), strict=True)


def _objections(body: dict[str, Any]) -> Iterator[str]:
    for name, value in _fields(body):
        if name in _FIELDS and (value or value == {}):
            yield _FIELDS[name]
        elif name == "model" and _SEARCHING_MODEL.search(str(value)):
            yield f"the model {value!a:.80}, which searches the web"
        elif name == "tools":
            yield from _tools(value)
        elif name in ("messages", "input", "system", "instructions"):
            yield from _content(value)


def _tools(tools: Any) -> Iterator[str]:
    for name, value in _fields(tools):
        if name == "tools":
            yield from _tools(value)
        elif name == "type" and not _CLIENT_TOOL.fullmatch(str(value or "")):
            yield f"the provider's tool {value!a:.80}"
        elif name == "environment" and any(k == "type" and v != "local" for k, v in _fields(value)):
            yield "a shell at the provider"


def _content(content: Any) -> Iterator[str]:
    """Follows the parts of a conversation, and not a tool call's arguments, which are data."""
    pending = [content]  # a loop, since every request repeats all of the conversation so far
    while pending:
        if type(part := pending.pop()) is list:
            pending += part
        elif type(part) is dict:
            for key in part.keys() - _PLAIN_FIELDS:
                name = key.casefold()
                value = part[key]
                if type(value) is str:
                    if name.endswith("url") and value and not value.startswith("data:"):
                        yield "a URL for the provider to fetch"
                elif name == "tools":
                    yield from _tools(value)
                elif name in ("content", "output", "source", "file") or name.endswith("url"):
                    pending.append(value)
