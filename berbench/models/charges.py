"""What a reply says that it is billed for, as far as the wire protocols say it alike."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from berbench.loose_json import Json
from berbench.records.usage import Charge

MAX_NAME = 200

_TERMS = ("service_tier", "speed", "inference_geo")
_STANDARD = ("", "auto", "default", "standard", "on_demand", "global", "not_available")
_FREE_SERVER_TOOLS = ("web_fetch_requests", "tool_search_requests")
_COUNT = re.compile(r"(input|output|prompt|completion|total|cached|write)_tokens$|TokenCount$")


@dataclass
class Bill:
    """What one reply has said so far. A protocol's `read` adds each event to it."""

    model: str  # the one that was asked for
    answered_by: str = ""
    usage: dict[str, object] = field(default_factory=dict)  # in the protocol's own words
    charges: list[Charge] = field(default_factory=list)
    ended: bool = False  # the provider has no more to say
    has_last_count: bool = False  # it has said what the whole request used
    is_damaged: bool = False  # part of the reply could not be read, so the charges may fall short
    refusal: str = ""  # why the model would not answer

    def name_model(self, name: Json) -> None:
        """Notes the model that an event names."""
        self.answered_by = name.text[:MAX_NAME] or self.answered_by
        self.model = self.model or self.answered_by

    def check_counts(self, usage: Json) -> None:
        """Notes as damage a count that is no count, since it would be read as 0."""
        if not isinstance(usage.value, dict):
            self.is_damaged = True
        for name, value in usage.items():
            if value and name.endswith("_tokens_details"):
                self.check_counts(value)
            elif value.value is not None and not value.is_count and _COUNT.search(name):
                self.is_damaged = True


def terms_of(fields: Json) -> dict[str, str]:
    """Those of its tier, speed and region that are not the standard ones."""
    stated = {name: fields[name].text[:40].lower() for name in _TERMS}
    return {name: value for name, value in stated.items() if value not in _STANDARD}


def other_name(model: str, answered_by: str) -> str:
    """Returns the name of the model that answered, unless that is the one that was asked for."""
    if answered_by == model:
        return ""
    return answered_by[:MAX_NAME]


def server_tools(usage: Json) -> Iterator[str]:
    """Names the provider's own tools that the reply is billed for."""
    for name, count in usage["server_tool_use"].items():
        if count.count and name not in _FREE_SERVER_TOOLS:
            yield name[:MAX_NAME]


def media(counts: Json, *kinds: str) -> Iterator[str]:
    """Names those kinds of media of which the counts have any tokens."""
    for kind in kinds:
        if any(kind in name and count.count for name, count in counts.items()):
            yield f"{kind} tokens"
