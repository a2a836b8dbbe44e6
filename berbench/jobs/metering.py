"""A step behind the gateway: what it spends, when it must stop, and what its requests show."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace

from berbench.agents.protocol import Reading
from berbench.agents.session import CUT_OFF_NOTE, FIRST_REPLY_SECONDS
from berbench.agents.step import Step
from berbench.config.pricing import Rates
from berbench.errors import BerbenchError
from berbench.models.gateway.server import Gateway
from berbench.models.gateway.upstream import Upstream
from berbench.models.ledger import Account, MaxCostReached, UnpricedModel
from berbench.models.prices import cost_of, usage_of
from berbench.records.take import EgressEvent, Fault, ModelRequest
from berbench.records.usage import Usage
from berbench.units import seconds_from

FIRST_PORT = 47840  # in the sandbox; each step has the next
_SAME_COST = 0.02


class _StepStop(threading.Event):
    """Set by a cap, and also whenever the run's own is."""

    def __init__(self, run: threading.Event) -> None:
        super().__init__()
        self._run = run

    def is_set(self) -> bool:
        return super().is_set() or self._run.is_set()


class Metered:
    def __init__(
        self,
        upstream: Upstream,
        index: int,
        account: Account,
        rates: Mapping[str, Rates],
        stop: threading.Event,
        log: Callable[[EgressEvent], None],
    ) -> None:
        self.port = FIRST_PORT + index
        self._index = index
        self._account = account
        self._rates = rates
        self.gateway = Gateway(upstream, self._send, self._ended, log)
        self.stop = _StepStop(stop)
        self._run_stop = stop
        self._drain_seconds = seconds_from("BERBENCH_DRAIN", 30)
        self._refusal: BerbenchError | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def requests(self) -> list[ModelRequest]:
        return self._account.requests(self._index)

    def _ended(self, request: ModelRequest) -> None:
        self._account.ended(request, self._index)

    def _send(self, model: str) -> None:
        """A cap ends a step at its next request, so a last reply may cross it."""
        if self._refusal:
            raise self._refusal
        try:
            self._account.send(model, self._index)
        except BerbenchError as error:
            self._refusal = error
            self.stop.set()
            raise

    def close(self) -> None:
        self.gateway.close(self._drain_seconds, self._run_stop.is_set)

    def judge(self, step: Step, told: Reading) -> tuple[Reading, Usage | None]:
        """What the tool told, corrected by what the gateway saw; and its figures if they differ."""
        usage, difference = _reconciled(usage_of(self.requests), told.usage, self._rates)
        notes = [*(note for note in told.notes if note != CUT_OFF_NOTE), difference]
        reading = replace(told, usage=usage, notes=tuple(filter(None, notes)))
        return self._ending(step, reading), told.usage if difference else None

    def _ending(self, step: Step, reading: Reading) -> Reading:
        if isinstance(self._refusal, MaxCostReached):
            return replace(reading, ending="max_cost", fault=None)
        if isinstance(self._refusal, UnpricedModel):
            fault = Fault(kind="unknown_model", message=str(self._refusal))
            return replace(reading, ending="fault", fault=fault)
        if self._refusal:
            fault = Fault(kind="budget", message="The run's budget ran out while it worked.")
            return replace(reading, ending="fault", fault=fault)
        # A CLI that says how it ended is believed: its last request may have been an aside.
        says_so = step.tool.builtin and reading.ending not in ("fault", "failed", "timeout")
        last = next((each for each in reversed(self.requests) if each.complete or each.error), None)
        if says_so or (reading.fault and reading.fault.kind == "interrupted"):
            return reading
        if not last:
            silence = reading.fault or self._silence(step, reading)
            return replace(reading, ending="fault", fault=silence) if silence else reading
        if last.overflow:
            return replace(reading, ending="context", fault=None)
        if not last.fault:
            return reading
        # An agent that worked, and then sent a bad request of its own, has only itself to blame.
        own_doing = last.fault == "tool" or (
            last.fault == "unknown_model" and last.model != step.recipe.model
        )
        if own_doing and any(each.tokens.total for each in self.requests):
            return reading
        return replace(reading, ending="fault", fault=Fault(kind=last.fault, message=last.error))

    def _silence(self, step: Step, reading: Reading) -> Fault | None:
        """A step that no model answered has measured no model, unless it had no time to."""
        if not self.requests and reading.ending != "timeout":
            return Fault(kind="tool", message=f"{step.tool.name} sent the gateway no request.")
        waited = max((each.seconds for each in self.requests), default=0) - self._drain_seconds
        if waited >= FIRST_REPLY_SECONDS and not any(each.status for each in self.requests):
            return Fault(kind="outage", message="The model gave no reply before the time limit.")
        return None


def _reconciled(metered: Usage, told: Usage, rates: Mapping[str, Rates]) -> tuple[Usage, str]:
    """The tool's own cost stands unless the gateway's count shows it to be short or long."""
    ours, cost = metered.tokens, cost_of(metered, rates)
    if ours and told.tokens is not None and told.tokens != ours:
        theirs = f"{told.tokens.total:,} tokens"
        theirs += "" if told.tool_cost_usd is None else f" and ${told.tool_cost_usd:.4f}"
        return metered, f"The tool reported {theirs}; the gateway metered {ours.total:,} tokens."
    if told.tool_cost_usd is None or not metered.complete:
        return metered, ""
    own = metered.model_copy(update={"tool_cost_usd": told.tool_cost_usd})
    if cost.usd is None or abs(cost.usd - told.tool_cost_usd) <= _SAME_COST * cost.usd:
        return own, ""
    difference = (
        f"The tool reported ${told.tool_cost_usd:.4f}; "
        f"the tokens that the gateway metered cost ${cost.usd:.4f}."
    )
    return own if told.tokens == ours else metered, difference
