"""What tokens cost. A take stores built-in prices; the user's rates are applied when reporting."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from berbench.config.pricing import Rates
from berbench.errors import UserError
from berbench.paths import user_config_dir
from berbench.records.take import ModelRequest
from berbench.records.usage import BUCKETS, Charge, ModelUsage, Tokens, Usage

CostSource = Literal["tool", "user", "builtin"]

# What a cost can lack. The last is followed by a model's id.
NO_USAGE = "the agent's usage"
UNKNOWN_REQUESTS = "requests that did not say what they used"
NO_RATES = "the rates of "

_MILLION = 1_000_000
_BASE_TIER_TOKENS = 1000
_HOUR_OVER_FIVE_MINUTES = 2 / 1.25  # a cache write's price, by how long it is kept
# Terms that do the same to every model's price. What the others do depends on the model.
_FACTORS = {
    ("service_tier", "flex"): 0.5,
    ("service_tier", "batch"): 0.5,
    ("inference_geo", "us"): 1.1,
}
_PUBLIC_NAME = r"claude-[a-z0-9.-]+|gpt-\d[a-z0-9.-]*"
_RELEASE = r"(-\d{8}|-\d{4}-\d\d-\d\d|-latest|-v\d+)+$"
# How genai-prices is told that tokens lie in a bucket.
_PARTS = {
    "input": (),
    "cache_read": ("cache_read_tokens",),
    "cache_write": ("cache_write_tokens",),
    "cache_write_1h": ("cache_write_tokens", "cache_write_1h_tokens"),
    "output": ("output_tokens",),
}


@dataclass(slots=True)  # not frozen, which would double the time to make one for each step
class Cost:
    usd: float | None
    source: CostSource | None  # None exactly when `usd` is
    at_least: float  # the part that is known
    missing: tuple[str, ...] = field(default=(), compare=False)  # what is not, in words


def cost_of(usage: Usage, rates: Mapping[str, Rates]) -> Cost:
    """The tool's own figure, else the user's rates over the built-in ones, else a lower bound.

    A tool prices tokens on standard terms, so its figure gives way where replies stated others.
    """
    models = usage.models or ()
    figure = usage.tool_cost_usd
    is_standard = not any(used.terms or used.unpriced for used in models)
    if figure is not None and is_standard:
        if usage.complete:
            return Cost(figure, "tool", figure)
        return Cost(None, None, figure, missing=(UNKNOWN_REQUESTS,))

    total = 0.0
    source: CostSource = "builtin"
    missing = []
    if usage.models is None:
        missing.append(NO_USAGE)
    elif not usage.complete:
        missing.append(UNKNOWN_REQUESTS)
    for used in models:
        own = _own_rates(used, rates)
        builtin = used.builtin_usd or {}
        if own and _all_zeros(own):
            own = None
            builtin = {}
        for bucket in BUCKETS:
            if not (count := getattr(used.tokens, bucket)):
                continue
            if (rate := getattr(own, bucket, None)) is not None:
                total += used.billed_tokens.get(bucket, count) * rate / _MILLION
                source = "user"
            elif bucket in builtin:
                total += builtin[bucket]
            else:
                missing.append(NO_RATES + (used.model or "an unnamed model"))
        missing += [f"the price of {item}" for item in used.unpriced]
    total = round(total, 10)
    if not missing:
        return Cost(total, source, total)
    # Where no rate is known, the tool's figure is all that there is to go by.
    return Cost(None, None, total or figure or 0.0, missing=tuple(dict.fromkeys(missing)))


def _own_rates(used: ModelUsage, rates: Mapping[str, Rates]) -> Rates | None:
    """Returns the user's rates. Those of `openai/qwen` serve `qwen`, as LiteLLM asks for it."""
    if used.model in rates or used.builtin_usd is not None:
        return rates.get(used.model)
    prefixed = [own for name, own in rates.items() if name.endswith(f"/{used.model}")]
    return prefixed[0] if len(prefixed) == 1 else None


def has_price(model_id: str, rates: Mapping[str, Rates]) -> bool:
    """Whether the user's rates or the built-in ones price the model."""
    own = rates.get(model_id, Rates.blank())
    if _all_zeros(own):
        return False
    return None not in (own.input, own.output) or _listing(model_id) is not None


def require_price(model_id: str, rates: Mapping[str, Rates], who: str) -> None:
    if not has_price(model_id, rates):
        raise UserError(
            f"{who} needs the price of {model_id or 'a model that the tool does not name'}, "
            "which is unknown.",
            price_hint(model_id or "MODEL-ID"),
        )


def price_hint(model_id: str) -> str:
    return (
        f"Add it to {user_config_dir() / 'pricing.yaml'}, in USD per million tokens:\n\n"
        f"  models:\n    {model_id}: "
        "{input: 3.00, cache_read: 0.30, cache_write: 3.75, output: 15.00}"
    )


def _all_zeros(rates: Rates) -> bool:
    """Whether the rates are a blank. A single zero is a rate: free cache writes, say."""
    values = [getattr(rates, bucket) for bucket in BUCKETS]
    return rates.input == rates.output == 0 and not any(values)


def usage_of(requests: Sequence[ModelRequest]) -> Usage:
    """What the gateway metered, with the built-in prices."""
    charges = [charge for request in requests for charge in request.all_charges]
    unknown = sum(not request.complete for request in requests)
    return Usage(
        models=price_charges(each for each in charges if each.tokens.total or each.unpriced),
        complete=not unknown,
        requests=sum(bool(request.tokens.total) or not request.complete for request in requests),
        unknown_requests=unknown,
    )


def price_charges(charges: Iterable[Charge]) -> tuple[ModelUsage, ...]:
    """Adds charges up by the model that they are billed as."""
    by_model = defaultdict(list)
    for charge in map(_as_answered, charges):
        by_model[charge.model].append(charge)
    return tuple(_price_model(model, made) for model, made in by_model.items())


def _as_answered(charge: Charge) -> Charge:
    """Moves a charge to the model that answered, if that is another one.

    A reply may also give a dated name, a deployment's or a file's. Then the name that was asked
    for stays, since the user's rates are kept under it.
    """
    asked = charge.model
    answered = charge.answered_by
    if not answered:
        return charge
    ours = _listed_id(asked)
    theirs = _listed_id(answered)
    if _public_name(asked) and _public_name(answered):
        same_listing = bool(ours) and ours == theirs
        is_another = _public_name(asked) != _public_name(answered) and not same_listing
    else:
        is_another = bool(ours and theirs and ours != theirs)
    if not is_another:
        return charge
    if theirs:
        return charge.model_copy(update={"model": answered})
    return charge.model_copy(update={"unpriced": (*charge.unpriced, f"answers by {answered}")})


def _listed_id(model: str) -> str | None:
    listing = _listing(model)
    return listing[2] if listing else None


def _public_name(model: str) -> str:
    """A Claude or GPT model's name without its route and date. Empty for any other."""
    match = re.search(_PUBLIC_NAME, model.lower())
    if not match:
        return ""
    return re.sub(_RELEASE, "", match[0]).replace(".", "-")


def _price_model(model: str, charges: list[Charge]) -> ModelUsage:
    """Adds up one model's charges. Each is priced alone: a long request pays higher rates."""
    listing = _listing(model)
    usd = dict.fromkeys(BUCKETS, 0.0)
    billed = dict.fromkeys(BUCKETS, 0.0)
    unpriced = [item for charge in charges for item in charge.unpriced]
    for charge in charges:
        size = max(1, charge.tokens.total - charge.tokens.output)
        if charge.is_total:
            size = _BASE_TIER_TOKENS
        for part, count in _counts(charge).items():
            weight = float(count)
            for term in charge.terms.items():
                factor = _FACTORS.get(term) or _listed_factor(model, part, size, term)
                if factor is None:
                    unpriced.append(" ".join(term))
                else:
                    weight *= factor
            bucket = part.removesuffix("_1h")
            if part == bucket:
                billed[bucket] += weight
            else:
                billed[bucket] += weight * _HOUR_OVER_FIVE_MINUTES
            if listing:
                usd[bucket] += weight * _rate(model, part, size)
    tokens = sum((charge.tokens for charge in charges), Tokens())
    return ModelUsage(
        model=model,
        tokens=tokens,
        requests=None if any(charge.is_total for charge in charges) else len(charges),
        builtin_usd={bucket: round(usd[bucket], 10) for bucket in BUCKETS} if listing else None,
        terms=tuple(sorted({" ".join(term) for each in charges for term in each.terms.items()})),
        billed_tokens={
            bucket: round(count, 4)
            for bucket, count in billed.items()
            if count != getattr(tokens, bucket)
        },
        unpriced=tuple(dict.fromkeys(unpriced)),
    )


def _counts(charge: Charge) -> dict[str, int]:
    """Its tokens by the keys of `_PARTS`, without those that it has none of."""
    counts: dict[str, int] = charge.tokens.model_dump()
    counts["cache_write_1h"] = min(charge.cache_write_1h, charge.tokens.cache_write)
    counts["cache_write"] -= counts["cache_write_1h"]
    return {part: count for part, count in counts.items() if count}


def _listed_factor(model: str, part: str, size: int, term: tuple[str, str]) -> float | None:
    """What a term multiplies a model's rate by. None if genai-prices does not say."""
    # Given a term that it does not know, it answers with the standard price.
    if not _listing(model) or _rate(model, "output", size, term) == _rate(model, "output", size):
        return None
    standard = _rate(model, part, size)
    return _rate(model, part, size, term) / standard if standard else 1.0


@cache
def _listing(model: str) -> tuple[str, str | None, str] | None:
    """The name and provider by which genai-prices finds a price for this model, and its own id."""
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
            price = genai_prices.calc_price(usage, reference, provider_id=provider_id)
        except (LookupError, ValueError):
            continue
        if price.total_price:
            return reference, provider_id, price.model.id
    return None


def _rate(model: str, part: str, size: int, *terms: tuple[str, str]) -> float:
    """The built-in price of one token, in a request of `size` input tokens.

    genai-prices adds the input buckets up, so it is asked about a request that lies wholly in one.
    """
    import genai_prices

    listing = _listing(model)
    assert listing
    name, provider, _ = listing
    usage = genai_prices.Usage(input_tokens=size, **dict.fromkeys(_PARTS[part], size))
    price = genai_prices.calc_price(usage, name, provider_id=provider, price_context=dict(terms))
    if part == "output":
        return float(price.output_price / size)
    return float(price.input_price / size)
