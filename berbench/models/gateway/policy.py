"""Which requests go to the provider. Whatever would make it reach the web for us does not."""

import re
from collections.abc import Iterator
from typing import Any

# Asked by clients as they start, and safe to deny.
PROBES = re.compile(r"/|/api/hello|/v1(alpha|beta)?/models(/[\w.-]+)?")

# Tools that the client runs itself. Any other type, today's or tomorrow's, runs at the provider.
_CLIENT_TOOL = re.compile(
    r"|custom|function|namespace|(local_)?shell|apply_patch|computer(_use_preview)?|tool_search"
    r"|clock|video_read|(bash|text_editor|computer|memory|wait|(browser|computer)_toolset)_\d+"
    r"|tool_search_tool_(regex|bm25)(_\d+)?"
)
# Routers pass Gemini's tools on, which have no type.
_GOOGLE_TOOL = re.compile(r"google_?(search|maps).*|url_?context|code_?execution|.*web_?search")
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
_HOLD_PARTS = ("content", "output", "source", "file", "tool", "tool_changes")
_SEARCHING_MODEL = re.compile(r"(^|[-/:])(search|deep-research|online|sonar)($|[-/:])", re.I)


def fields(value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the fields of an object or a list of them, in lower case: some servers take any."""
    if not isinstance(value, list):
        value = [value]
    for each in value:
        if isinstance(each, dict):
            yield from zip(map(str.casefold, each), each.values(), strict=True)


def objections(body: Any) -> Iterator[str]:
    """Yields what a request to Anthropic or OpenAI may not have. Routers mix the two formats."""
    for name, value in fields(body):
        if name in _FIELDS and (value or value == {}):
            yield _FIELDS[name]
        elif name == "model" and _SEARCHING_MODEL.search(str(value)):
            yield f"the model {value!a:.80}, which searches the web"
        elif name == "tools":
            yield from _tools(value)
        elif name in ("messages", "input", "system", "instructions"):
            yield from _content(value)


def _tools(tools: Any) -> Iterator[str]:
    for name, value in fields(tools):
        if name == "tools":
            yield from _tools(value)
        elif name == "type" and not _CLIENT_TOOL.fullmatch(str(value or "")):
            yield f"the provider's tool {value!a:.80}"
        elif _GOOGLE_TOOL.fullmatch(name):
            yield f"the provider's tool {name!a:.80}"
        elif name == "environment" and any(k == "type" and v != "local" for k, v in fields(value)):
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
                elif name in ("tools", "definition"):  # a `tool_addition` block has the second
                    yield from _tools(value)
                elif name in _HOLD_PARTS or name.endswith("url"):
                    pending.append(value)
