"""A take: one execution of a cell's agent phase, the only thing that costs money."""

from datetime import datetime
from typing import Literal

from berbench.records.base import Record
from berbench.records.usage import Usage

Ending = Literal["finished", "failed", "timeout", "max_turns", "context", "max_cost", "fault"]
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

    @property
    def verdict(self) -> str:
        if self.kind in ("interrupted", "budget"):
            return "interrupted"
        return "infrastructure_error" if self.kind == "infrastructure" else "adapter_error"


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
    ending: Ending
    exit_code: int | None = None
    seconds: float
    lines_changed: int = 0
    usage: Usage
    notes: tuple[str, ...] = ()
    """What a reader of the result should know, such as a web search in the transcript."""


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
    ignored_files: tuple[str, ...] = ()
    """New files and folders that the repository's ignore rules kept out of the patch."""
    extra_hosts: tuple[str, ...] = ()
    """Allowed by `--allow-host`."""
    denied_hosts: tuple[str, ...] = ()

    @property
    def measured(self) -> bool:
        return self.fault is None

    @property
    def timed_out(self) -> bool:
        return any(step.ending == "timeout" for step in self.steps)

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)
