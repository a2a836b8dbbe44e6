"""What tokens cost. A take stores built-in prices; the user's rates are applied when reporting."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal

from berbench.config.pricing import Rates
from berbench.errors import UserError
from berbench.paths import user_config_dir
from berbench.records.take import ModelRequest
from berbench.records.usage import BUCKETS, ModelUsage, Tokens, Usage

Source = Literal["tool", "user", "builtin"]

_MILLION = 1_000_000
_BASE_TIER_TOKENS = 1000


@dataclass(frozen=True)
class Request:
    model: str
    tokens: Tokens
    cache_write_1h: int = 0  # the part of `cache_write` that is kept for an hour, at a higher rate
    is_total: bool = False  # of several requests, so its size says nothing about long-context rates


@dataclass(frozen=True)
class Cost:
    usd: float | None
    source: Source | None  # None exactly when `usd` is
    at_least: float  # the part that is known


def cost_of(usage: Usage, rates: Mapping[str, Rates]) -> Cost:
    """The tool's own figure, else the user's rates over the built-in ones, else unknown."""
    if usage.tool_cost_usd is not None:
        return Cost(usage.tool_cost_usd, "tool", usage.tool_cost_usd)
    total, known, by_user = 0.0, usage.models is not None and usage.complete, False
    for used in usage.models or ():
        own = _own_rates(used, rates)
        unpriced = own is not None and _all_zeros(own)
        for bucket in BUCKETS:
            if not (count := getattr(used.tokens, bucket)):
                continue
            if not unpriced and (rate := getattr(own, bucket, None)) is not None:
                total, by_user = total + count * rate / _MILLION, True
            elif not unpriced and bucket in (used.builtin_usd or {}):
                total += (used.builtin_usd or {})[bucket]
            else:
                known = False
    total = round(total, 10)
    return (
        Cost(total, "user" if by_user else "builtin", total) if known else Cost(None, None, total)
    )


def _own_rates(used: ModelUsage, rates: Mapping[str, Rates]) -> Rates | None:
    """LiteLLM asks the gateway for `qwen` when the model's id, and its price, is `openai/qwen`."""
    if used.model in rates or used.builtin_usd is not None:
        return rates.get(used.model)
    prefixed = [own for name, own in rates.items() if name.endswith(f"/{used.model}")]
    return prefixed[0] if len(prefixed) == 1 else None


def has_price(model_id: str, rates: Mapping[str, Rates]) -> bool:
    own = rates.get(model_id, Rates())
    if _all_zeros(own):
        return False
    return None not in (own.input, own.output) or _listing(model_id) is not None


def require_price(model_id: str, rates: Mapping[str, Rates], who: str) -> None:
    if not has_price(model_id, rates):
        raise UserError(
            f"{who} needs the price of {model_id or 'a model that the tool does not name'}, "
            "which is unknown.",
            f"Add it to {user_config_dir() / 'pricing.yaml'}, in USD per million tokens:\n\n"
            f"  models:\n    {model_id or 'MODEL-ID'}: "
            "{input: 3.00, cache_read: 0.30, cache_write: 3.75, output: 15.00}",
        )


def _all_zeros(rates: Rates) -> bool:
    """A single zero is a rate: free cache writes, say. Zero for input and output is a blank."""
    values = [getattr(rates, bucket) for bucket in BUCKETS]
    return rates.input == rates.output == 0 and not any(values)


def usage_of(requests: Sequence[ModelRequest]) -> Usage:
    """What the gateway metered, with the built-in prices."""
    used = (Request(r.model, r.tokens, r.cache_write_1h) for r in requests if r.tokens.total)
    return Usage(models=price_requests(used), complete=all(each.complete for each in requests))


def price_requests(requests: Iterable[Request]) -> tuple[ModelUsage, ...]:
    """Each request is priced alone, because a long one pays higher rates."""
    by_model = defaultdict(list)
    for request in requests:
        by_model[request.model].append(request)
    return tuple(_price_model(model, made) for model, made in by_model.items())


def _price_model(model: str, requests: list[Request]) -> ModelUsage:
    usd = None
    if listing := _listing(model):
        prices = [_price(request, *listing) for request in requests]
        usd = {bucket: round(sum(price[bucket] for price in prices), 10) for bucket in BUCKETS}
    return ModelUsage(
        model=model,
        tokens=sum((request.tokens for request in requests), Tokens()),
        requests=None if any(request.is_total for request in requests) else len(requests),
        builtin_usd=usd,
    )


@cache
def _listing(model: str) -> tuple[str, str | None] | None:
    """The name and provider under which genai-prices has a price for this model."""
    if not model:
        return None
    import genai_prices

    provider, _, name = model.partition("/")  # as routers and LiteLLM spell it
    candidates: list[tuple[str, str | None]] = [(model, None)]
    if name:
        candidates.append((name, provider))
    if re.match(r"([a-z-]+\.)?anthropic\.", model):
        candidates.insert(0, (model, "aws"))
    for reference, provider_id in candidates:
        usage = genai_prices.Usage(input_tokens=_BASE_TIER_TOKENS, output_tokens=1)
        try:
            if genai_prices.calc_price(usage, reference, provider_id=provider_id).total_price:
                return reference, provider_id
        except (LookupError, ValueError):
            continue
    return None


def _price(request: Request, model: str, provider: str | None) -> dict[str, float]:
    """genai-prices adds the input buckets up, so each rate comes from a request of the same size
    that lies wholly in one bucket."""
    import genai_prices

    tokens = request.tokens
    size = _BASE_TIER_TOKENS if request.is_total else max(1, tokens.total - tokens.output)

    def usd(count: int, *parts: str) -> float:
        if not count:
            return 0.0
        usage = genai_prices.Usage(input_tokens=size, **dict.fromkeys(parts, size))
        price = genai_prices.calc_price(usage, model, provider_id=provider)
        return (
            float((price.output_price if "output_tokens" in parts else price.input_price) / size)
            * count
        )

    for_an_hour = min(request.cache_write_1h, tokens.cache_write)
    return {
        "input": usd(tokens.input),
        "cache_read": usd(tokens.cache_read, "cache_read_tokens"),
        "cache_write": usd(tokens.cache_write - for_an_hour, "cache_write_tokens")
        + usd(for_an_hour, "cache_write_tokens", "cache_write_1h_tokens"),
        "output": usd(tokens.output, "output_tokens"),
    }
