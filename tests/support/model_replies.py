"""What the mock model API sends, in each provider's format."""

import base64
import json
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


@dataclass
class Say:
    text: str


def events(api, body, number, action):
    """`action` is a shell command; Say or None, which end the turn; for Anthropic, any tool call
    as (name, input); for OpenAI, any output item as a dict."""
    return list(
        (_anthropic if api == "anthropic" else _openai)(body, number, action or Say("Done."))
    )


def error(api, name):
    status, kind, code, message = ERRORS[name]
    if api == "anthropic":
        return status, {"type": "error", "error": {"type": kind, "message": message}}
    body = {"error": {"type": code, "code": code, "message": message}}
    if name == "overflow":
        return 200, [{"type": "response.failed", "response": body}]
    return {"quota": 429, "529": 503}.get(name, status), body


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
    item = {"id": f"item_{number}", "call_id": f"call_{number}"}
    if isinstance(action, Say):
        content = [{"type": "output_text", "text": action.text}]
        item = {"id": item["id"], "type": "message", "role": "assistant", "content": content}
    elif isinstance(action, dict):
        item |= action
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
