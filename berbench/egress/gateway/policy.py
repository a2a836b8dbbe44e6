"""Which requests go to the provider. Whatever would make it reach the web for us does not."""

import re
from collections.abc import Iterator
from typing import Literal

from berbench.loose_json import Json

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
    r"|custom|function|namespace|local_shell|apply_patch|computer(_use_preview)?|tool_search"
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
_SEARCHING_MODEL = re.compile(r"(^|[-/:])(search|deep-research|online|sonar)($|[-/:])", re.I)


def objection(body: Json) -> str | None:
    """What the request asks for that it may not have."""
    return next(_objections(body), None)


def _fields(value: Json) -> Iterator[tuple[str, Json]]:
    """Some servers match names in any case."""
    return ((name.casefold(), each) for name, each in value.items())


def _objections(body: Json) -> Iterator[str]:
    for name, value in _fields(body):
        if name in _FIELDS and (value or value.value == {}):
            yield _FIELDS[name]
        elif name == "model" and _SEARCHING_MODEL.search(value.text):
            yield f"the model {value.text[:80]}, which searches the web"
        elif name == "tools":
            yield from _tools(value)
        elif name in ("messages", "input", "system", "instructions"):
            yield from _content(value)


def _tools(tools: Json) -> Iterator[str]:
    for tool in tools:
        for name, value in _fields(tool):
            if name == "tools":
                yield from _tools(value)
            elif name == "type" and not _runs_at_the_client(value.text, tool):
                yield f"the provider's tool {value.text[:80]}"


def _runs_at_the_client(kind: str, tool: Json) -> bool:
    if kind == "shell":
        return tool["environment"]["type"].text in ("", "local")
    return bool(_CLIENT_TOOL.fullmatch(kind))


def _content(content: Json) -> Iterator[str]:
    """Follows the parts of a conversation, and not a tool call's arguments, which are data."""
    for part in [content] if isinstance(content.value, dict) else content:
        for name, value in _fields(part):
            if name == "tools":
                yield from _tools(value)
            elif name.endswith("url") and value.text and not value.text.startswith("data:"):
                yield "a URL for the provider to fetch"
            elif name in ("content", "output", "source", "file") or name.endswith("url"):
                yield from _content(value)
