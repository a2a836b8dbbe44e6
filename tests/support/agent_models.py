"""What the mock model says to any real agent, and the bill that it keeps."""

import json
import re

from tests.support import mock_model_api
from tests.support.mock_model_api import TOKENS, MockModelApi
from tests.support.model_replies import Say

MISTRAL_KEY = "mistral-made-up-0123456789"
KEYS = (
    mock_model_api.ANTHROPIC_KEY,
    mock_model_api.OPENAI_KEY,
    mock_model_api.GEMINI_KEY,
    MISTRAL_KEY,
)
WEB_TOOL = re.compile(r"web_?(search|fetch)|search_web|read_url|browser", re.I)

# The makers' list prices, in USD per million tokens of input, cache read, cache write and output.
_RATES = {
    "claude-sonnet-5": (2, 0.2, 2.5, 10),
    "gpt-5.6-terra": (2, 0.2, 2.5, 12),
    "gemini-3.5-flash": (1.5, 0.15, 1.5, 9),
    "mistral-medium-3-5": (1.5, 0.15, 1.5, 7.5),
}
_SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_PLACEHOLDERS = {"string": "x", "integer": 5000, "number": 5000, "boolean": False}


class AgentModelApi(MockModelApi):
    """Its replies on OpenAI's Responses API have the fields that Codex does without."""

    @property
    def env(self):
        return super().env | {"MISTRAL_API_KEY": MISTRAL_KEY}

    def reply(self, request):
        status, events = super().reply(request)
        if status == 200 and request.api == "openai":
            whole = {"created_at": 1, "model": request.body.get("model"), "status": "completed"}
            events[-1]["response"] |= whole
            for item in (event["item"] for event in events if "item" in event):
                item["status"] = "completed"
                for part in item.get("content", []):
                    part["annotations"] = []
        return status, events


def billed_usd(requests):
    return sum(
        count * rate / 1e6
        for request in requests
        for count, rate in zip(TOKENS.values(), _RATES[request.body["model"]], strict=True)
    )


def count_keys_into(path):
    """Returns a command that counts the real keys in every process, the home and /tmp."""
    # The brackets keep the command itself from matching.
    keys = "|".join(f"[{key[0]}]{key[1:]}" for key in KEYS)
    places = f"cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; grep -rsaE '{keys}' ~ /tmp"
    return f"({places}) 2>/dev/null | grep -acE '{keys}' > {path}"


def offered_tools(request):
    """Returns the JSON schema of each tool's input, by the tool's name."""
    found = {}
    for tool in request.body.get("tools") or []:
        declared = tool.get("functionDeclarations") or tool.get("function_declarations")
        for each in declared or [tool.get("function", tool)]:
            keys = ("input_schema", "parameters", "parametersJsonSchema")
            found[each.get("name", each.get("type"))] = next(filter(None, map(each.get, keys)), {})
    return found


def one_command(command):
    """Returns a `command` for the mock: it runs this in the agent's own shell tool, then ends."""

    def act(request):
        tools = offered_tools(request)
        if not tools and "exec_command" in request.text:  # Codex, which the mock knows
            return None if request.has_tool_result else command
        if not request.has_tool_result:
            return _shell_call(request, tools, command)
        if _SUBMIT in request.text:  # mini-swe-agent ends only so
            return _shell_call(request, tools, _SUBMIT)
        return None

    return act


def tool_call(request, name, arguments):
    if request.api == "openai":
        return {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
    return name, arguments


def _shell_call(request, tools, command):
    for name, schema in tools.items():
        properties = schema.get("properties", {})
        field = next((key for key in properties if key.lower() in ("command", "commandline")), None)
        if field and re.fullmatch(r"bash|terminal|run_command", name, re.I):
            arguments = {
                key: _any_value(key, properties[key]) for key in schema.get("required", [])
            }
            return tool_call(request, name, arguments | {field: command})
    return Say("There is no shell.")


def _any_value(name, schema):
    if name == "Cwd":
        return "/workspace"
    return schema.get("enum", [_PLACEHOLDERS.get(str(schema.get("type")).lower())])[0]
