"""What a step used. Unknown is None, never zero."""

from pydantic import Field

from berbench.records.base import Record

BUCKETS = ("input", "cache_read", "cache_write", "output")


class Tokens(Record):
    """Four disjoint buckets: `input` excludes what was read from or written to the cache."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0

    @property
    def total(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.output

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(**{name: getattr(self, name) + getattr(other, name) for name in BUCKETS})


class Charge(Record):
    """Tokens that are billed together: a request, or a pass within one, such as a compaction."""

    model: str
    answered_by: str = ""
    """The model that the reply named, where that is not `model`."""
    tokens: Tokens
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour, at a higher rate."""
    terms: dict[str, str] = {}
    """Its `service_tier`, `speed` and `inference_geo`, where they are not the standard ones."""
    unpriced: tuple[str, ...] = ()
    """What else it is billed for, such as a web search."""
    is_total: bool = False
    """It sums several requests, so its size says nothing about long-context rates."""


class ModelUsage(Record):
    model: str
    tokens: Tokens
    requests: int | None = None
    """Each pass within a request counts as one."""
    builtin_usd: dict[str, float] | None = None
    """The built-in price of each bucket, summed over requests that were priced one by one.
    By bucket, so that a report can lay the user's rates over it rate by rate."""
    terms: tuple[str, ...] = ()
    """Those that were not standard, such as `service_tier priority`."""
    billed_tokens: dict[str, float] = Field(default_factory=dict)  # `{}` is deep-copied: slow
    """How many tokens at the standard rate a bucket is billed as, where that is not its count."""
    unpriced: tuple[str, ...] = ()
    """What was billed at a price that is not known, so that the cost is a lower bound."""


class Usage(Record):
    models: tuple[ModelUsage, ...] | None = None
    """None when nothing is known; empty when it is known that no model was used."""
    tool_cost_usd: float | None = None
    """The tool's own figure."""
    complete: bool = True
    """False when some request's tokens are missing, so that `models` is a lower bound."""
    requests: int = 0
    """How many requests were billed, or may have been. 0 when they were not counted."""
    unknown_requests: int = 0
    """Those of them that did not say all that they used."""

    @property
    def tokens(self) -> Tokens | None:
        if self.models is None:
            return None
        return sum((usage.tokens for usage in self.models), Tokens())
