"""The models that any agent can name, and the rule for those that are newer than this release."""

import re
from collections.abc import Collection, Iterable, Mapping
from datetime import date, timedelta
from functools import cache

from berbench.config.pricing import Rates
from berbench.config.tool import ModelSpec
from berbench.errors import UserError, suggest

_TO_HIGH = ("low", "medium", "high")
_TO_MAX = (*_TO_HIGH, "xhigh", "max")

# By API id: the efforts, and the training cut-off where the maker has published one.
_MODELS: dict[str, tuple[tuple[str, ...], str]] = {
    "claude-fable-5": (_TO_MAX, "2026-01"),
    "claude-fable-5-1": (_TO_MAX, "2026-06"),
    "claude-fable-5-2": (_TO_MAX, "2026-06"),
    "claude-opus-5": (_TO_MAX, "2026-05"),
    "claude-opus-5-5": (_TO_MAX, "2026-06"),
    "claude-opus-5-6": (_TO_MAX, "2026-10"),
    "claude-opus-4-8": (_TO_MAX, "2026-01"),
    "claude-opus-4-7": (_TO_MAX, "2026-01"),
    "claude-sonnet-5": (_TO_MAX, "2026-01"),
    "claude-sonnet-5-5": (_TO_MAX, "2026-06"),
    "claude-haiku-5-5": (_TO_MAX, "2026-06"),
    "claude-opus-4-6": ((*_TO_HIGH, "max"), "2025-08"),
    "claude-sonnet-4-6": ((*_TO_HIGH, "max"), "2026-01"),
    "claude-haiku-4-5": ((), "2025-07"),
    "gpt-5.6-sol": (_TO_MAX, "2026-02-16"),
    "gpt-5.6-terra": (_TO_MAX, "2026-02-16"),
    "gpt-5.6-luna": (_TO_MAX, "2026-02-16"),
    "gpt-6-astra": (_TO_MAX, "2026-04-30"),
    "gpt-6-sol": (_TO_MAX, ""),
    "gpt-6-luna": (_TO_MAX, "2026-05-18"),
    "gpt-6.1-sol": (_TO_MAX, ""),
    "gpt-6.1-terra": (_TO_MAX, ""),
    "gpt-6.2-astra": (_TO_MAX, "2026-05-18"),
    "gpt-6.2-sol": (_TO_MAX, "2026-06-01"),
    "gpt-6.3-astra": (_TO_MAX, ""),
    "gpt-5.5": ((*_TO_HIGH, "xhigh"), "2025-12-01"),
    "gemini-3.1-pro-preview": (_TO_HIGH, "2025-01"),
    "gemini-3.5-flash": (("minimal", *_TO_HIGH), "2025-01"),
    "gemini-3.8-flash": (_TO_HIGH, ""),
    "gemini-4-argon": (_TO_HIGH, ""),
    "gemini-4-carbon": (_TO_HIGH, ""),
    "gemini-4-neon": (_TO_HIGH, ""),
    "mistral-large-4": ((), ""),
    "mistral-medium-3-5": (("high",), ""),
    "devstral-2512": ((), ""),
}
# How each maker's ids begin, and the efforts of a model of theirs that is not listed above.
_PROVIDERS = {
    "anthropic": (r"claude-", _TO_MAX),
    "openai": (r"gpt-|o\d", _TO_MAX),
    "gemini": (r"gemini-", ("minimal", *_TO_HIGH)),
    "mistral": (r"(mi|mini|dev|code|magi)stral-", ("high",)),
}
PROVIDERS = tuple(_PROVIDERS)

_API_ID = r"[a-z0-9]+([.-][a-z0-9]+)*(\[1m\])?"
_SHORT_CLAUDE = r"(fable|opus|sonnet|haiku|mythos)-\d"
_SNAPSHOT = r"(-\d{8}|-\d{4}-\d\d-\d\d)?(-v\d+(:\d+)?)?(\[1m\])?$"
_MAX_ID_LENGTH = 100
_TYPO_EDITS = 2


def provider_of(model_id: str) -> str:
    """Returns the member of PROVIDERS that makes a model, or "" for anyone else's."""
    return next((name for name, (start, _) in _PROVIDERS.items() if re.match(start, model_id)), "")


@cache
def listed_models(providers: tuple[str, ...] = PROVIDERS) -> Mapping[str, ModelSpec]:
    """Returns the catalogue by name. A name is the API id, less any `claude-`."""
    return {
        model_id.removeprefix("claude-"): _spec(model_id)
        for model_id in _MODELS
        if providers and provider_of(model_id) in providers
    }


def find_model(name: str, providers: Collection[str] = PROVIDERS) -> ModelSpec | None:
    """Returns the model of a catalogue name or an API id, even of one that is not listed.

    None for a typo, and for a model that none of these providers makes.
    """
    model_id = name
    if re.match(_SHORT_CLAUDE, name):
        model_id = f"claude-{name}"
    if len(name) > _MAX_ID_LENGTH or not re.fullmatch(_API_ID, model_id):
        return None
    if provider_of(model_id) not in providers or not _digits(model_id):
        return None
    if model_id not in _MODELS and mistaken_for(name):
        return None
    return _spec(model_id)


def require_model(name: str, where: str) -> ModelSpec:
    """Returns what `find_model` does, or raises UserError with the nearest name."""
    if model := find_model(name):
        return model
    hint = suggest(name, listed_models())
    if meant := mistaken_for(name):
        hint = f"Did you mean '{meant}'?"
    raise UserError(f"{where}: no model called '{name}'.", f"{hint} Any API id will do, too.")


def mistaken_for(name: str, others: Iterable[str] = ()) -> str | None:
    """Returns the known name or id that has the same digits, and is a letter or two away."""
    known = [*others, *listed_models(), *_MODELS]
    alike = [each for each in known if _digits(each) == _digits(name)]
    edits = {each: _edits(name[:_MAX_ID_LENGTH].lower(), each.lower()) for each in alike}
    nearest = min(edits, key=edits.__getitem__, default=None)
    if nearest is None or nearest == name or edits[nearest] > _TYPO_EDITS:
        return None
    return nearest


def cutoff_of(model_id: str, rates: Mapping[str, Rates]) -> date | None:
    """Returns the last day of a model's training data: the user's, else its maker's, else None.

    A month counts to its end. The id may be dated, or have a router's or Bedrock's prefix.
    """
    plain = _undated(re.sub(r"^.*(/|\banthropic\.)", "", model_id))
    own = (rates[name].cutoff for name in (model_id, plain) if name in rates)
    text = next(filter(None, own), "") or _MODELS.get(plain, ((), ""))[1]
    if not text:
        return None
    year, month, *day = map(int, text.split("-"))
    if day:
        return date(year, month, day[0])
    if month == 12:
        return date(year, 12, 31)
    return date(year, month + 1, 1) - timedelta(days=1)


def _spec(model_id: str) -> ModelSpec:
    provider = provider_of(model_id)
    efforts, _ = _MODELS.get(_undated(model_id), (_PROVIDERS[provider][1], ""))
    if provider == "mistral":  # it speaks OpenAI's protocol, at an address of its own
        return ModelSpec(
            id=model_id,
            effort=efforts,
            endpoint="https://api.mistral.ai",
            key_env="MISTRAL_API_KEY",
        )
    return ModelSpec(id=model_id, effort=efforts)


def _undated(model_id: str) -> str:
    return re.sub(_SNAPSHOT, "", model_id, count=1)


def _digits(name: str) -> str:
    return re.sub(r"\D", "", name)


def _edits(first: str, second: str) -> int:
    """Counts the letters to add, drop or change to turn one text into the other."""
    row = list(range(len(second) + 1))
    for i, letter in enumerate(first, 1):
        above = row
        row = [i]
        for j, other in enumerate(second):
            row.append(min(above[j] + (letter != other), above[j + 1] + 1, row[j] + 1))
    return row[-1]
