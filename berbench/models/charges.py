"""What a reply says that it is billed for, in Anthropic's format and in OpenAI's."""

import re
from collections.abc import Iterator

from berbench.loose_json import Json
from berbench.records.usage import Charge, Tokens

_TERMS = ("service_tier", "speed", "inference_geo")
_STANDARD = ("", "auto", "default", "standard", "on_demand", "global", "not_available")
_FREE_SERVER_TOOLS = ("web_fetch_requests", "tool_search_requests")
_BILLED_OUTPUT = re.compile(r"(web_search|file_search|code_interpreter|image_generation)_call")
_PRICED_LIFETIMES = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
_MAX_NAME = 200


def anthropic_charges(model: str, answered_by: str, usage: Json) -> list[Charge]:
    """One charge for each pass that the provider made. `model` is the one that was asked for."""
    whole = Charge(
        model=model,
        answered_by=_other_name(model, answered_by),
        tokens=Tokens(),
        terms=terms_of(usage),
        unpriced=tuple(_anthropic_extras(usage)),
    )
    passes = list(usage["iterations"])
    answers = [each for each in passes if each["type"].text in ("message", "fallback_message")]
    asides = [each for each in passes if each not in answers]
    # The top-level counts repeat the passes that answered, and leave out all others.
    if sum(_anthropic_tokens(each).total for each in answers) <= _anthropic_tokens(usage).total:
        answers = [usage]
    fell_back = any(each["type"].text == "fallback_message" for each in passes)
    charges = []
    for each in (*answers, *asides):
        changes: dict[str, object] = {
            "tokens": _anthropic_tokens(each),
            "cache_write_1h": each["cache_creation"]["ephemeral_1h_input_tokens"].count,
        }
        kind = each["type"].text
        own_model = each["model"].text[:_MAX_NAME]
        if kind == "message" and fell_back and not each["output_tokens"].count:
            # Whether a refusal that came before any output is billed depends on its reason.
            changes = {"unpriced": (*whole.unpriced, "a refused pass")}
        elif kind in ("message", "compaction") and own_model:
            changes["answered_by"] = _other_name(model, own_model)
        elif own_model:
            changes |= {"model": own_model, "answered_by": ""}
        charges.append(whole.model_copy(update=changes))
    return charges


def openai_charge(model: str, reply: Json) -> Charge:
    """Of a response, a chat completion or a chunk of one, which has `usage`."""
    usage = reply["usage"]
    is_chat = usage["prompt_tokens"].is_count
    sent = "prompt_tokens" if is_chat else "input_tokens"
    received = "completion_tokens" if is_chat else "output_tokens"
    details = usage[f"{sent}_details"]
    read = details["cached_tokens"].count
    # The second is LiteLLM's spelling.
    written = details["cache_write_tokens"].count or usage["cache_creation_input_tokens"].count
    tokens = Tokens(
        input=max(0, usage[sent].count - read - written),
        cache_read=read,
        cache_write=written,
        # Some servers count reasoning in the total alone, and bill it as output.
        output=max(usage[received].count, usage["total_tokens"].count - usage[sent].count),
    )
    unpriced = [
        *_server_tools(usage),
        *_media(details, "audio", "video"),  # an image that is sent costs what text does
        *_media(usage[f"{received}_details"], "audio", "video", "image"),
        *(kind for item in reply["output"] if _BILLED_OUTPUT.fullmatch(kind := item["type"].text)),
    ]
    return Charge(
        model=model,
        answered_by=_other_name(model, reply["model"].text),
        tokens=tokens,
        terms=terms_of(reply),
        unpriced=tuple(dict.fromkeys(unpriced)),
    )


def terms_of(fields: Json) -> dict[str, str]:
    """Those of its tier, speed and region that are not the standard ones."""
    stated = {name: fields[name].text[:40].lower() for name in _TERMS}
    return {name: value for name, value in stated.items() if value not in _STANDARD}


def _other_name(model: str, answered_by: str) -> str:
    return "" if answered_by == model else answered_by[:_MAX_NAME]


def _anthropic_tokens(usage: Json) -> Tokens:
    return Tokens(
        input=usage["input_tokens"].count,
        cache_read=usage["cache_read_input_tokens"].count,
        cache_write=usage["cache_creation_input_tokens"].count,
        output=usage["output_tokens"].count,
    )


def _anthropic_extras(usage: Json) -> Iterator[str]:
    yield from _server_tools(usage)
    yield from _media(usage, "audio", "video", "image")
    for name, count in usage["cache_creation"].items():
        if count.count and name not in _PRICED_LIFETIMES:
            yield name[:_MAX_NAME]


def _server_tools(usage: Json) -> Iterator[str]:
    for name, count in usage["server_tool_use"].items():
        if count.count and name not in _FREE_SERVER_TOOLS:
            yield name[:_MAX_NAME]


def _media(counts: Json, *kinds: str) -> Iterator[str]:
    for kind in kinds:
        if any(kind in name and count.count for name, count in counts.items()):
            yield f"{kind} tokens"
