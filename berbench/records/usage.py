"""What a step used. Unknown is None, never zero."""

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


class ModelUsage(Record):
    model: str
    tokens: Tokens
    requests: int | None = None
    builtin_usd: dict[str, float] | None = None
    """The built-in price of each bucket, summed over requests that were priced one by one.
    By bucket, so that a report can lay the user's rates over it rate by rate."""


class Usage(Record):
    models: tuple[ModelUsage, ...] | None = None
    """None when nothing is known; empty when it is known that no model was used."""
    tool_cost_usd: float | None = None
    """The tool's own figure."""
    complete: bool = True
    """False when some request's tokens are missing, so that `models` is a lower bound."""

    @property
    def tokens(self) -> Tokens | None:
        if self.models is None:
            return None
        return sum((usage.tokens for usage in self.models), Tokens())
