"""A step behind the gateway: what it spends, when it must stop, and what its requests show."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from berbench.agents.protocol import AgentResult
from berbench.agents.session import CUT_OFF_NOTE, FIRST_REPLY_SECONDS
from berbench.agents.step import Step
from berbench.config.pricing import Rates
from berbench.errors import BerbenchError
from berbench.grading.redact import Redactor
from berbench.models.gateway.server import Gateway
from berbench.models.gateway.upstream import Upstream
from berbench.models.ledger import Account
from berbench.models.prices import cost_of, usage_of
from berbench.records.take import EgressEvent, Fault, ModelRequest
from berbench.records.usage import Usage
from berbench.units import format_duration, seconds_from

FIRST_PORT = 47840  # in the sandbox; each step has the next
_SAME_COST = 0.02
_POLL_SECONDS = 0.02
_HANG_SECONDS = 60  # or a quarter of a short time limit


class MeteredStep:
    """Joins one step's gateway to the take's account. `stop` ends the step's command."""

    def __init__(
        self,
        upstream: Upstream,
        account: Account,
        index: int,
        *,
        run_stop: threading.Event,
        redactor: Redactor,
        log: Callable[[EgressEvent], None],
    ) -> None:
        self.port = FIRST_PORT + index
        self.stop = threading.Event()
        self.gateway = Gateway(
            upstream, send=self._send, ended=self._ended, log=log, may_wait=self._may_wait
        )
        self._account = account
        self._index = index
        self._run_stop = run_stop
        self._redactor = redactor
        self._drain_seconds = seconds_from("BERBENCH_DRAIN", 30)
        self._refusal: BerbenchError | None = None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def requests(self) -> list[ModelRequest]:
        return self._account.requests(self._index)

    @property
    def used_a_model(self) -> bool:
        return any(request.tokens.total for request in self.requests)

    def _send(self, model: str) -> None:
        """Notes a request, or ends the step at a cap. So a last reply may cross the cap."""
        if self._refusal:
            raise self._refusal
        try:
            self._account.send(model, self._index)
        except BerbenchError as error:
            self._refusal = error
            self.stop.set()
            raise

    def _ended(self, request: ModelRequest) -> None:
        """Notes how a request ended, without any secret."""
        # The agent chose the model's name, and the provider may quote what the agent sent.
        clean = self._redactor.text
        charges = tuple(
            each.model_copy(
                update={"model": clean(each.model), "answered_by": clean(each.answered_by)}
            )
            for each in request.charges
        )
        texts = {"model": clean(request.model), "error": clean(request.error), "charges": charges}
        self._account.ended(request.model_copy(update=texts), self._index)

    def _may_wait(self) -> bool:
        """Whether to wait out a rate limit. A take that has paid nothing frees its place."""
        spent = self._account.known
        return (spent.usd > 0 or not spent.exact) and not self.stop.is_set()

    @contextmanager
    def following_the_run(self) -> Iterator[None]:
        """Sets `stop` when the run stops."""

        def watch() -> None:
            while not self.stop.wait(_POLL_SECONDS):
                if self._run_stop.is_set():
                    self.stop.set()

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            self.stop.set()

    def close(self) -> None:
        """Takes no more requests, and reads those in flight to their ends."""
        self.gateway.close(self._drain_seconds, self._run_stop.is_set)

    def judge(
        self, step: Step, reported: AgentResult, rates: Mapping[str, Rates], limit_seconds: float
    ) -> tuple[AgentResult, Usage | None]:
        """Corrects the tool's report by what the gateway saw. Also returns figures that differ."""
        usage, difference = _reconciled(usage_of(self.requests), reported.usage, rates)
        notes = tuple(note for note in reported.notes if note != CUT_OFF_NOTE)
        result = self._with_ending(step, replace(reported, usage=usage, notes=notes))
        if hang := self._hang(step, result, limit_seconds):
            result = replace(result, ending="fault", fault=hang)
        if difference:
            return replace(result, notes=(*notes, difference)), reported.usage
        return result, None

    def _with_ending(self, step: Step, result: AgentResult) -> AgentResult:
        """Gives the result the ending that a cap or the last request shows, if either shows one."""

        def faulted(fault: Fault) -> AgentResult:
            return replace(result, ending="fault", fault=fault)

        if result.fault and (result.fault.kind == "infrastructure" or result.fault.of_config):
            return result
        if self._refusal and self._refusal.cause == "max_cost":
            return replace(result, ending="max_cost", fault=None)
        if self._refusal and self._refusal.cause == "no_price":
            return faulted(Fault(kind="unknown_model", message=str(self._refusal)))
        if self._refusal:
            return faulted(
                Fault(kind="budget", message="The run's budget ran out while it worked.")
            )
        last = next((each for each in reversed(self.requests) if each.complete or each.error), None)
        # A CLI that says how it ended is believed: its last request may have been an aside.
        says_so = step.tool.builtin and result.ending not in ("fault", "failed", "timeout")
        # But it takes a proxy's "too large" for the end of the model's context.
        misled = result.ending == "context" and last and last.fault == "outage"
        if (says_so and not misled) or (result.fault and result.fault.kind == "interrupted"):
            return result
        if not last:
            if silence := result.fault or self._silence(step, result):
                return faulted(silence)
            return result
        if last.refusal and result.ending != "timeout":
            return replace(result, ending="refused", fault=None)
        if last.overflow:
            return replace(result, ending="context", fault=None)
        if not last.fault:
            return result
        # An agent that worked, and then sent a bad request of its own, has only itself to blame.
        own_doing = last.fault == "tool" or (
            last.fault == "unknown_model" and last.model != step.recipe.model
        )
        if own_doing and self.used_a_model:
            return result
        return faulted(Fault(kind=last.fault, message=last.error, overloaded=last.overloaded))

    def _hang(self, step: Step, result: AgentResult, limit_seconds: float) -> Fault | None:
        """Returns the fault of a step that ended while a silent provider kept it waiting."""
        silence = self.gateway.hung_seconds
        # A script may exit with 0 when its own patience ends.
        may_have_given_up = result.ending == "finished" and not step.tool.builtin
        if not silence or not (may_have_given_up or result.ending in ("timeout", "failed")):
            return None
        if result.ending == "failed":
            silence += self._drain_seconds
        if silence < min(_HANG_SECONDS, max(1, limit_seconds / 4)):
            return None
        duration = format_duration(round(silence))
        return Fault(kind="outage", message=f"The provider hung: it sent nothing for {duration}.")

    def _silence(self, step: Step, result: AgentResult) -> Fault | None:
        """Returns the fault of a step that no model answered, unless it had no time to ask."""
        requests = self.requests
        if not requests and result.ending != "timeout":
            return Fault(kind="tool", message=f"{step.tool.name} sent the gateway no request.")
        waited = max((each.seconds for each in requests), default=0) - self._drain_seconds
        if waited >= FIRST_REPLY_SECONDS and not any(each.status for each in requests):
            return Fault(kind="outage", message="The model gave no reply before the time limit.")
        return None


def _reconciled(
    metered: Usage, reported: Usage, rates: Mapping[str, Rates]
) -> tuple[Usage, str | None]:
    """Returns the usage to store, and a note on any difference.

    The tool's own cost stands unless the gateway's count shows it to be short or long.
    """
    ours = metered.tokens
    if ours and reported.tokens is not None and reported.tokens != ours:
        theirs = f"{reported.tokens.total:,} tokens"
        if reported.tool_cost_usd is not None:
            theirs += f" and ${reported.tool_cost_usd:.4f}"
        return metered, f"The tool reported {theirs}; the gateway metered {ours.total:,} tokens."
    if reported.tool_cost_usd is None or not metered.complete:
        return metered, None
    with_own_cost = metered.model_copy(update={"tool_cost_usd": reported.tool_cost_usd})
    cost = cost_of(metered, rates)
    if cost.usd is None or abs(cost.usd - reported.tool_cost_usd) <= _SAME_COST * cost.usd:
        return with_own_cost, None
    difference = (
        f"The tool reported ${reported.tool_cost_usd:.4f}; "
        f"the tokens that the gateway metered cost ${cost.usd:.4f}."
    )
    if reported.tokens == ours:
        return with_own_cost, difference
    return metered, difference
