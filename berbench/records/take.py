"""A take: one execution of a cell's agent phase, the only thing that costs money."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from berbench.records.base import Record
from berbench.records.usage import Charge, Tokens, Usage

StoredEnding = Literal["finished", "failed", "timeout", "max_turns", "context", "max_cost", "fault"]
Ending = Literal[StoredEnding, "refused"]
"""Why a step stopped. Every ending but `fault` is the agent's own doing, and is measured."""

FaultKind = Literal[
    "credentials",
    "quota",
    "unknown_model",
    "rate_limit",
    "outage",
    "tool",  # would not start, did no work, or said that the fault was not its own
    "infrastructure",
    "interrupted",
    "budget",
]


class Fault(Record):
    """Why a take measured nothing."""

    kind: FaultKind
    message: str
    overloaded: bool = False
    """With `outage`: the provider said that it is too busy, which passes as a rate limit does."""
    of_config: bool = False
    """With `tool`: only this config is affected, as by an MCP server that does not start."""

    @property
    def throttled(self) -> bool:
        """Whether waiting is likely to help."""
        return self.kind == "rate_limit" or self.overloaded

    @property
    def verdict(self) -> str:
        if self.kind in ("interrupted", "budget"):
            return "interrupted"
        return "infrastructure_error" if self.kind == "infrastructure" else "adapter_error"


def kind_of_status(status: int) -> FaultKind:
    kinds: dict[int, FaultKind] = {
        401: "credentials",
        402: "quota",
        403: "credentials",
        404: "unknown_model",
        408: "outage",
        429: "rate_limit",
    }
    return kinds.get(status, "tool" if 400 <= status < 500 else "outage")


def says_overloaded(status: int, text: str) -> bool:
    """Whether an error is the provider's way of saying that it is too busy."""
    return status in (503, 529) or "overloaded" in text.lower()


class ModelRequest(Record):
    """One line of a step's requests.jsonl: a request as the gateway saw it."""

    at: datetime
    seconds: float
    route: str
    model: str
    status: int | None
    """None when no answer came."""
    tokens: Tokens
    cache_write_1h: int = 0
    charges: tuple[Charge, ...] = ()
    """How `tokens` are billed, unless all of them are `model`'s, on standard terms."""
    complete: bool
    """False when the reply never said all that it used, so that `tokens` is a lower bound."""
    error: str = ""
    fault: FaultKind | None = None
    overflow: bool = False
    """The request did not fit the model's context, which is the agent's own doing."""
    overloaded: bool = False
    """With the fault `outage`: the provider said that it is too busy."""
    refusal: str = ""
    """The provider's reason, if the model would not do the work. That is no fault."""

    @property
    def all_charges(self) -> tuple[Charge, ...]:
        plain = Charge(model=self.model, tokens=self.tokens, cache_write_1h=self.cache_write_1h)
        return self.charges or (plain,)

    @property
    def throttled(self) -> bool:
        """Whether waiting is likely to help."""
        return self.fault == "rate_limit" or self.overloaded


class EgressEvent(Record):
    """One line of egress.jsonl."""

    at: datetime
    host: str
    port: int
    allowed: bool
    reason: str = ""


class StepResult(Record):
    name: str
    tool: str
    model: str = ""
    ending: StoredEnding
    refused: bool = False
    """With the ending `failed`: the model or its provider declined the work."""
    exit_code: int | None = None
    seconds: float
    waited_seconds: float = 0
    """How long a busy or failing provider held it up. This is not part of `seconds`."""
    frozen_seconds: float = 0
    """How long berbench, the machine or the sandbox stood still. Not part of `seconds`."""
    starved_seconds: float = 0
    """About how long other work kept it from a processor. Not part of `seconds`."""
    lines_changed: int = 0
    usage: Usage
    route: Literal["gateway", "tunnel", "none"] = "none"
    """How it reached its model. Through the gateway, `usage` is what the gateway metered."""
    reported: Usage | None = None
    """The tool's own figures, where they differ from the gateway's."""
    paid_by: str = ""
    """The earlier, unmeasured take that ran this step, if it was taken over from one."""
    notes: tuple[str, ...] = ()
    """What a reader of the result should know, such as a web search in the transcript."""
    skills: dict[str, int | None] = Field(default_factory=dict)
    """How often the agent loaded each skill that it had. None where its output does not say."""
    mcp_tools: dict[str, int | None] = Field(default_factory=dict)
    """How often it called each `SERVER/TOOL` of its context. None where that was not seen."""

    @property
    def how_it_ended(self) -> Ending:
        """The ending to show. The first release would take a stored `refused` for damage."""
        return "refused" if self.refused else self.ending


class Take(Record):
    id: str
    key: str
    generation: int = 0
    """Raised by `--fresh`."""
    challenge: str
    config: str
    """As the two were called when the take was made. Names are in no key."""
    started_at: datetime
    berbench: str
    image: str = ""
    """The digest of the image: evidence, not part of the key."""
    isolated: bool = True
    steps: tuple[StepResult, ...] = ()
    fault: Fault | None = None
    guard_violation: str = ""
    patch_digest: str = ""
    pre_patch_digest: str = ""
    """Of what `pre` changed. Either digest is empty when there was no change."""
    lines_changed: int = 0
    source_lines_changed: int | None = None
    """Those of `lines_changed` that are not in test files. None where it was not recorded."""
    ignored_files: tuple[str, ...] = ()
    """New files and folders that the repository's ignore rules kept out of the patch."""
    extra_hosts: tuple[str, ...] = ()
    """Allowed by `--allow-host`."""
    denied_hosts: tuple[str, ...] = ()
    refused_requests: tuple[str, ...] = ()
    """What the gateway would not forward."""

    @property
    def measured(self) -> bool:
        return self.fault is None

    @property
    def timed_out(self) -> bool:
        return any(step.ending == "timeout" for step in self.steps)

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)
