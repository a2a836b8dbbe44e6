"""Anthropic's Messages API."""

import re
from collections.abc import Iterator

from berbench.loose_json import Json
from berbench.models.charges import MAX_NAME, Bill, media, other_name, server_tools, terms_of
from berbench.models.gateway import policy
from berbench.records.usage import Charge, Tokens

ROUTES = re.compile(r"/v1/messages(?P<free>/count_tokens)?")
KEY_HEADER = "x-api-key"
TELLING = re.compile(rb'"(usage|error|refusal)"')
LAST_EVENT = re.compile(rb'\[DONE\]|"message_stop"')

_ANSWERS = ("message", "fallback_message")
_PRICED_LIFETIMES = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")

objections = policy.objections


def target(base: str, route: str, query: str) -> str:
    """Returns the path to ask for. By custom, a base URL does not hold the API's version."""
    if re.search(r"/v\d+$", base):
        route = route.removeprefix("/v1")
    return base + route + query


def key_headers(key: str, host: str) -> dict[str, str]:
    if host == "api.anthropic.com":
        return {"X-Api-Key": key}
    return {"X-Api-Key": key, "Authorization": f"Bearer {key}"}  # other servers take either


def ask_for_usage(route: str, body: Json) -> None:
    """Does nothing: every reply states its usage."""


def read(event: Json, bill: Bill) -> Json:
    """Adds an event, or a whole reply, to the bill. Returns its error, if it has one."""
    kind = event["type"].text
    reply = event["message"] if kind == "message_start" else event
    stop = event["delta"] or reply
    if stop["stop_reason"].text == "refusal":
        bill.refusal = stop["stop_details"]["category"].text[:MAX_NAME] or "refusal"
    if reply["usage"]:
        bill.name_model(reply["model"])
        bill.check_counts(reply["usage"])
        # A later event repeats, raises or adds to what an earlier one said.
        for name, value in reply["usage"].items():
            if value.is_count:
                bill.usage[name] = max(value.count, Json(bill.usage.get(name)).count)
            elif value:
                bill.usage[name] = value.value
        bill.charges = charges_of(bill.model, bill.answered_by, Json(bill.usage))
        bill.ended = kind != "message_start"
        bill.has_last_count |= bill.ended and reply["usage"]["output_tokens"].is_count
    if kind == "error":
        return event["error"] or event
    return reply["error"]


def charges_of(model: str, answered_by: str, usage: Json) -> list[Charge]:
    """One charge for each pass that the provider made. `model` is the one that was asked for."""
    whole = Charge(
        model=model,
        answered_by=other_name(model, answered_by),
        tokens=Tokens(),
        terms=terms_of(usage),
        unpriced=tuple(_extras(usage)),
    )
    passes = list(usage["iterations"])
    answers = [each for each in passes if each["type"].text in _ANSWERS]
    asides = [each for each in passes if each["type"].text not in _ANSWERS]
    # The top-level counts repeat the passes that answered, and leave out all others.
    if sum(_tokens(each).total for each in answers) <= _tokens(usage).total:
        answers = [usage]
    fell_back = any(each["type"].text == "fallback_message" for each in passes)
    charges = []
    for each in (*answers, *asides):
        changes: dict[str, object] = {
            "tokens": _tokens(each),
            "cache_write_1h": each["cache_creation"]["ephemeral_1h_input_tokens"].count,
        }
        kind = each["type"].text
        own_model = each["model"].text[:MAX_NAME]
        if kind == "message" and fell_back and not each["output_tokens"].count:
            # Whether a refusal that came before any output is billed depends on its reason.
            changes = {"unpriced": (*whole.unpriced, "a refused pass")}
        elif kind in ("message", "compaction") and own_model:
            changes["answered_by"] = other_name(model, own_model)
        elif own_model:
            changes |= {"model": own_model, "answered_by": ""}
        charges.append(whole.model_copy(update=changes))
    return charges


def _tokens(usage: Json) -> Tokens:
    return Tokens(
        input=usage["input_tokens"].count,
        cache_read=usage["cache_read_input_tokens"].count,
        cache_write=usage["cache_creation_input_tokens"].count,
        output=usage["output_tokens"].count,
    )


def _extras(usage: Json) -> Iterator[str]:
    yield from server_tools(usage)
    yield from media(usage, "audio", "video", "image")
    for name, count in usage["cache_creation"].items():
        if count.count and name not in _PRICED_LIFETIMES:
            yield name[:MAX_NAME]
