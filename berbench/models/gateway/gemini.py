"""Google's Gemini API, which has the model in the path."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qs

from berbench.loose_json import Json
from berbench.models.charges import Bill, other_name, terms_of
from berbench.models.gateway import policy
from berbench.records.usage import Charge, Tokens

ROUTES = re.compile(
    r"(/v1(alpha|beta)?)?/models/(?P<model>\w[\w.-]{0,199})(:|%3A)"
    r"(generateContent|streamGenerateContent|(?P<free>countTokens))",
    re.ASCII,
)
KEY_HEADER = "x-goog-api-key"
TELLING = re.compile(rb'"(usageMetadata|error|finishReason|promptFeedback)"')
LAST_EVENT = re.compile(rb'"(finishReason|blockReason)": ?"')

_OUTPUT_COUNTS = ("candidatesTokenCount", "totalTokenCount")
_CLIENT_TOOLS = ("functiondeclarations", "computeruse")
_HOLD_PARTS = ("contents", "systeminstruction", "parts", "functionresponse")
_REFUSALS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")


def objections(body: Any) -> Iterator[str]:
    """Yields what the request asks for that it may not have. A call's arguments are data."""
    for name, value in _fields(body):
        if name == "tools":
            for tool, settings in _fields(value):
                if tool not in _CLIENT_TOOLS and settings is not None:
                    yield f"the provider's tool {tool!a:.80}"
        elif name == "cachedcontent" and value:
            yield "cached content, which may bring tools of its own"
        elif name == "filedata" and value:
            yield "a URL for the provider to fetch"
        elif name in _HOLD_PARTS:
            yield from objections(value)


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the fields, with one name for both camelCase and snake_case, as the API takes both."""
    return ((name.replace("_", ""), each) for name, each in policy.fields(value))


def target(base: str, route: str, query: str) -> str:
    """Returns the path to ask for. The client's query may hold its key, or hide the usage."""
    version, _, call = route.partition("/models/")
    if not re.search(r"/v\d+\w*(/|$)", base):
        base += version or "/v1beta"
    if "sse" in parse_qs(query.removeprefix("?")).get("alt", ()):
        call += "?alt=sse"
    return f"{base}/models/{call}"


def key_headers(key: str, host: str) -> dict[str, str]:
    return {"X-Goog-Api-Key": key}  # Google takes a bearer token for OAuth's, and refuses it


def ask_for_usage(route: str, body: Json) -> None:
    """Does nothing: every reply states its usage."""


def read(event: Json, bill: Bill) -> Json:
    """Adds an event, or a whole reply, to the bill. Returns its error, if it has one."""
    blocked = event["promptFeedback"]["blockReason"].text[:40]
    reasons = [candidate["finishReason"].text for candidate in event["candidates"]]
    bill.refusal = next((each for each in reasons if each in _REFUSALS), blocked or bill.refusal)
    bill.name_model(event["modelVersion"])
    if blocked or (reasons and all(reasons)):
        bill.ended = True
    if usage := event["usageMetadata"]:  # each is the count so far
        bill.check_counts(usage)
        bill.has_last_count = bill.ended and any(usage[name].is_count for name in _OUTPUT_COUNTS)
        bill.usage |= {name: value.value for name, value in usage.items()}
        bill.charges = [_charge(bill, Json(bill.usage))]
    return event["error"]


def _charge(bill: Bill, usage: Json) -> Charge:
    sent = usage["promptTokenCount"].count + usage["toolUsePromptTokenCount"].count
    read = usage["cachedContentTokenCount"].count
    written = usage["candidatesTokenCount"].count + usage["thoughtsTokenCount"].count
    if usage["promptTokenCount"].is_count:
        written = max(written, usage["totalTokenCount"].count - sent)
    tokens = Tokens(input=max(0, sent - read), cache_read=read, output=written)
    # An image or a video that is sent costs what text does.
    dearer = [each for each in usage["promptTokensDetails"] if each["modality"].text == "AUDIO"]
    dearer += [each for each in usage["candidatesTokensDetails"] if each["modality"].text != "TEXT"]
    kinds = (each["modality"].text[:40].lower() for each in dearer if each["tokenCount"].count)
    tier = usage["serviceTier"].text.lower().removeprefix("service_tier_")
    return Charge(
        model=bill.model,
        answered_by=other_name(bill.model, bill.answered_by),
        tokens=tokens,
        terms=terms_of(Json({"service_tier": tier.removeprefix("unspecified")})),
        unpriced=tuple(f"{kind} tokens" for kind in dict.fromkeys(kinds)),
    )
