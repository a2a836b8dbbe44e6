"""OpenAI's Responses and Chat Completions APIs."""

import re

from berbench.loose_json import Json
from berbench.models.charges import Bill, media, other_name, server_tools, terms_of
from berbench.models.gateway import policy
from berbench.records.usage import Charge, Tokens

ROUTES = re.compile(r"/v1/(chat/completions|responses(/compact|(?P<free>/input_tokens))?)")
KEY_HEADER = "authorization"
TELLING = re.compile(rb'"(usage|error|content_filter)"')
LAST_EVENT = re.compile(rb'\[DONE\]|"response\.(completed|incomplete)"|"finish_reason": ?"')
# The codes of errors by which the provider declines the work, and not the request's form.
REFUSALS = re.compile(
    r"\b((cyber|bio)_policy|invalid_prompt|content_filter|(content|misalignment)_policy_violation)\b"
)

_BILLED_OUTPUT = re.compile(r"(web_search|file_search|code_interpreter|image_generation)_call")

objections = policy.objections


def target(base: str, route: str, query: str) -> str:
    """Returns the path to ask for. By custom, a base URL holds the API's version."""
    if re.search(r"/v\d+\w*(/|$)", base):
        route = route.removeprefix("/v1")
    return base + route + query


def key_headers(key: str, host: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}


def ask_for_usage(route: str, body: Json) -> None:
    """Changes a streamed chat completion, which would not say what it used."""
    if route.endswith("/completions") and body["stream"]:
        options = {name: value.value for name, value in body["stream_options"].items()}
        body.value["stream_options"] = options | {"include_usage": True}


def read(event: Json, bill: Bill) -> Json:
    """Adds an event, or a whole reply, to the bill. Returns its error, if it has one."""
    kind = event["type"].text
    reply = event["response"] or event
    choices = list(reply["choices"])
    if usage := reply["usage"]:
        bill.name_model(reply["model"])
        bill.check_counts(usage)
        bill.charges = [_charge(bill.model, reply)]
        # A stream may keep a running count.
        is_running = any(not (each["finish_reason"] or each["message"]) for each in choices)
        bill.ended = not is_running and kind not in ("response.created", "response.in_progress")
        bill.has_last_count = bill.ended and _is_whole(usage)
    error = reply["error"] or Json()
    if kind == "error" and not error:
        error = event
    reasons = [error["code"], reply["incomplete_details"]["reason"]]
    reasons += [choice["finish_reason"] for choice in choices]
    for reason in reasons:
        if REFUSALS.fullmatch(reason.text):
            bill.refusal = reason.text
    return error


def _is_whole(usage: Json) -> bool:
    """Whether it counts both what was sent and what came back."""
    sent = usage["input_tokens"].is_count or usage["prompt_tokens"].is_count
    received = ("output_tokens", "completion_tokens", "total_tokens")
    return sent and any(usage[name].is_count for name in received)


def _charge(model: str, reply: Json) -> Charge:
    """Reads the charge in the `usage` of a response, a chat completion or a chunk of one."""
    usage = reply["usage"]
    sent = "input_tokens"
    received = "output_tokens"
    if usage["prompt_tokens"].is_count:  # a chat completion
        sent = "prompt_tokens"
        received = "completion_tokens"
    details = usage[f"{sent}_details"]
    read = details["cached_tokens"].count
    # The second is LiteLLM's spelling.
    written = details["cache_write_tokens"].count or usage["cache_creation_input_tokens"].count
    output = usage[received].count
    if usage[sent].is_count:  # some servers count reasoning in the total alone, and bill it
        output = max(output, usage["total_tokens"].count - usage[sent].count)
    tokens = Tokens(
        input=max(0, usage[sent].count - read - written),
        cache_read=read,
        cache_write=written,
        output=output,
    )
    unpriced = [
        *server_tools(usage),
        *media(details, "audio", "video"),  # an image that is sent costs what text does
        *media(usage[f"{received}_details"], "audio", "video", "image"),
        *(kind for item in reply["output"] if _BILLED_OUTPUT.fullmatch(kind := item["type"].text)),
    ]
    return Charge(
        model=model,
        answered_by=other_name(model, reply["model"].text),
        tokens=tokens,
        terms=terms_of(reply),
        unpriced=tuple(dict.fromkeys(unpriced)),
    )
