"""What the mock model API sends, in each provider's format."""

import base64
import json
import re
import struct
import zlib
from dataclasses import dataclass

TOKENS = {"input": 100, "cache_read": 1000, "cache_write": 200, "output": 50}
TOKENS_PER_REPLY = sum(TOKENS.values())

# Each is a status, Anthropic's error type, OpenAI's error code and a message.
ERRORS = {
    "401": (401, "authentication_error", "invalid_api_key", "Invalid API key"),
    "404": (404, "not_found_error", "model_not_found", "model: no such model"),
    "429": (429, "rate_limit_error", "rate_limit_exceeded", "Rate limit reached"),
    "500": (500, "api_error", "server_error", "Internal server error"),
    "529": (529, "overloaded_error", "server_is_overloaded", "Overloaded"),
    "quota": (400, "invalid_request_error", "insufficient_quota", "Your credit balance is too low"),
    "overflow": (
        400,
        "invalid_request_error",
        "context_length_exceeded",
        "prompt is too long: 1200000 tokens > 1000000 maximum",
    ),
}
# Google's status, its name for that, and a message.
_GEMINI_ERRORS = {
    "401": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
    "404": (404, "NOT_FOUND", "models/m is not found for API version v1beta"),
    "429": (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota, please check your plan."),
    "500": (500, "INTERNAL", "An internal error has occurred."),
    "529": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    "quota": (429, "RESOURCE_EXHAUSTED", "Your project has exceeded its monthly spending cap."),
    "overflow": (400, "INVALID_ARGUMENT", "The input token count (2000000) exceeds the maximum"),
}


@dataclass
class Say:
    text: str


REFUSE = Say("I will not.")  # as each provider's safety filter ends a reply


def events(api, body, number, action):
    """`action` is a shell command; Say, REFUSE or None, which end the turn; any tool call as
    (name, input); or for OpenAI's Responses, any output item as a dict."""
    make = {"anthropic": _anthropic, "openai": _openai, "chat": _chat, "gemini": _gemini}[api]
    return list(make(body, number, action or Say("Done.")))


def error(api, name):
    if api == "gemini":
        status, kind, message = _GEMINI_ERRORS[name]
        return status, {"error": {"code": status, "message": message, "status": kind}}
    status, kind, code, message = ERRORS[name]
    if api == "anthropic":
        return status, {"type": "error", "error": {"type": kind, "message": message}}
    body = {"error": {"type": code, "code": code, "message": message}}
    if name == "overflow" and api == "openai":
        return 200, [{"type": "response.failed", "response": body}]
    return {"quota": 429, "529": 503}.get(name, status), body


def whole(api, events):
    """The reply for a client that did not ask for a stream."""
    if api == "anthropic":
        return whole_message(events)
    if api == "openai":
        items = [event["item"] for event in events if "item" in event]
        return events[-1]["response"] | {"object": "response", "output": items}
    first, *_, last = events
    if api == "gemini":
        return last | {"candidates": [last["candidates"][0] | first["candidates"][0]]}
    choice = events[1]["choices"][0] | {"message": first["choices"][0]["delta"]}
    del choice["delta"]
    return last | {"object": "chat.completion", "choices": [choice]}


def warm_up(number):
    """Codex opens a WebSocket with a request that asks for no output, and costs nothing."""
    response = {"response": {"id": f"resp_{number}"}}
    return [{"type": "response.created", **response}, {"type": "response.completed", **response}]


def _anthropic(body, number, action):
    usage = {
        "input_tokens": TOKENS["input"],
        "cache_read_input_tokens": TOKENS["cache_read"],
        "cache_creation_input_tokens": TOKENS["cache_write"],
        "output_tokens": 1,
    }
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": []}
    message |= {"model": body["model"], "stop_reason": None, "usage": usage}
    yield {"type": "message_start", "message": message}
    if isinstance(action, Say):
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": action.text}
    else:
        name, arguments = action if isinstance(action, tuple) else ("Bash", {"command": action})
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    stop = {"stop_reason": "end_turn" if isinstance(action, Say) else "tool_use"}
    if action is REFUSE:
        stop = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "category": "cyber"}}
    yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": TOKENS["output"]}}
    yield {"type": "message_stop"}


def whole_message(events):
    """An Anthropic reply for a client that did not ask for a stream."""
    start, block, delta, _, end, _ = events
    block, delta, message = block["content_block"], delta["delta"], start["message"]
    block |= (
        {"text": delta["text"]} if "text" in delta else {"input": json.loads(delta["partial_json"])}
    )
    return message | end["delta"] | {"content": [block], "usage": message["usage"] | end["usage"]}


def bedrock_frame(event):
    """One message of an AWS event stream."""
    fields = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    frame = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack("!I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack("!I", zlib.crc32(frame))


def _openai(body, number, action):
    if action is REFUSE:
        error = {"code": "cyber_policy", "message": "This content was flagged."}
        yield {"type": "response.failed", "response": {"id": f"resp_{number}", "error": error}}
        return
    item = {"id": f"item_{number}", "call_id": f"call_{number}"}
    if isinstance(action, Say):
        content = [{"type": "output_text", "text": action.text}]
        item = {"id": item["id"], "type": "message", "role": "assistant", "content": content}
    elif isinstance(action, dict):
        item |= action
    elif isinstance(action, tuple):
        item |= {"type": "function_call", "name": action[0], "arguments": json.dumps(action[1])}
    elif any(tool.get("name") == "exec_command" for tool in body.get("tools") or []):
        item |= {"type": "function_call", "name": "exec_command"}
        item["arguments"] = json.dumps({"cmd": action})
    else:  # gpt-5.6 and later call their tools from JavaScript
        item |= {"type": "custom_tool_call", "name": "exec"}
        item["input"] = f"text(await tools.exec_command({json.dumps({'cmd': action})}))"
    usage = {
        "input_tokens": TOKENS_PER_REPLY - TOKENS["output"],
        "input_tokens_details": {
            "cached_tokens": TOKENS["cache_read"],
            "cache_write_tokens": TOKENS["cache_write"],
        },
        "output_tokens": TOKENS["output"],
        "output_tokens_details": {"reasoning_tokens": 20},
        "total_tokens": TOKENS_PER_REPLY,
    }
    yield {"type": "response.created", "response": {"id": f"resp_{number}"}}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}}


def _call(action, functions):
    """A tool call as (name, input). A command goes to the offered tool that looks like a shell."""
    if isinstance(action, tuple):
        return action
    for function in functions:
        schema = function.get("parameters") or function.get("parametersJsonSchema") or {}
        for name in schema.get("properties", {}):
            if name.lower().replace("_", "") in ("command", "commandline", "cmd") and re.search(
                "bash|shell|terminal|command", function["name"], re.I
            ):
                return function["name"], {name: action}
    return "bash", {"command": action}


def _chat(body, number, action):
    delta = {"role": "assistant", "content": None}
    if isinstance(action, Say):
        delta["content"] = action.text
        reason = "content_filter" if action is REFUSE else "stop"
    else:
        name, arguments = _call(action, [tool["function"] for tool in body.get("tools") or []])
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": 0, "id": f"call_{number}", "type": "function", "function": function}
        delta["tool_calls"] = [call]
        reason = "tool_calls"
    usage = {
        "prompt_tokens": TOKENS_PER_REPLY - TOKENS["output"],
        "prompt_tokens_details": {
            "cached_tokens": TOKENS["cache_read"],
            "cache_write_tokens": TOKENS["cache_write"],
        },
        "completion_tokens": TOKENS["output"],
        "total_tokens": TOKENS_PER_REPLY,
    }
    chunk = {"id": f"chat_{number}", "object": "chat.completion.chunk", "created": 1}
    chunk["model"] = body["model"]
    yield chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
    yield chunk | {"choices": [], "usage": usage}


def _gemini(body, number, action):
    if isinstance(action, Say):
        part = {"text": action.text}
    else:
        offered = [
            f for tool in body.get("tools", []) for f in tool.get("functionDeclarations", [])
        ]
        name, arguments = _call(action, offered)
        part = {"functionCall": {"id": f"call_{number}", "name": name, "args": arguments}}
    sent = TOKENS_PER_REPLY - TOKENS["output"]
    begun = {"promptTokenCount": sent, "totalTokenCount": sent}
    usage = begun | {
        "cachedContentTokenCount": TOKENS["cache_read"],
        "candidatesTokenCount": TOKENS["output"] - 20,
        "thoughtsTokenCount": 20,
        "totalTokenCount": TOKENS_PER_REPLY,
    }
    chunk = {"modelVersion": body["model"], "responseId": f"reply_{number}"}
    first = {"index": 0, "content": {"role": "model", "parts": [part]}}
    last = {"index": 0, "content": {"role": "model", "parts": [{"text": ""}]}}
    last["finishReason"] = "SAFETY" if action is REFUSE else "STOP"
    yield chunk | {"candidates": [first], "usageMetadata": begun}
    yield chunk | {"candidates": [last], "usageMetadata": usage}
