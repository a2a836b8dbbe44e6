"""Decides whether an agent CLI's run was a measurement, by the same rules for every CLI."""

from collections.abc import Iterable

from berbench.agents.protocol import AgentResult, Output
from berbench.agents.reading import last_words
from berbench.agents.step import Step
from berbench.records.take import Ending, Fault
from berbench.records.usage import Usage

WEB_NOTE = "The agent called a web tool, so it may have seen the upstream fix."
CUT_OFF_NOTE = "A request that the time limit cut off is not in the tokens or the cost."
# A workflow's last step may be left with less than this. Silence then says nothing about the API.
FIRST_REPLY_SECONDS = 30
_MAX_NOTES = 10


def conclude(
    step: Step,
    output: Output,
    usage: Usage,
    *,
    worked: bool,
    ending: Ending | None,
    error: Fault | None,
    retrying: Fault | None,
    broken_streams: int,
    notes: Iterable[str],
) -> AgentResult:
    """Says how a run ended, by the CLI's own events and never by what the model or a command wrote.

    worked: the model replied.
    ending: as the CLI reported it.
    error: what the CLI gave up on.
    retrying: an API error that no reply has followed.
    broken_streams: requests whose connection was lost, and which `usage` therefore lacks.
    """
    kept = list(dict.fromkeys(note[:300] for note in notes))[:_MAX_NOTES]
    unknown = usage.unknown_requests
    if worked:
        unknown += broken_streams
        if not (ending or error):  # it was stopped or killed, perhaps in the middle of a request
            unknown += 1
    if unknown > usage.unknown_requests:
        requests = usage.requests + unknown - usage.unknown_requests
        counts = {"requests": requests, "unknown_requests": unknown}
        usage = usage.model_copy(update={"complete": False, **counts})

    fault = error
    if output.exit.stopped and not (error and error.of_config):
        fault = Fault(kind="interrupted", message="Interrupted.")
    elif not error and retrying and not ending:
        fault = retrying.model_copy(update={"message": f"Ended while retrying: {retrying.message}"})
    elif not error and not worked and ending not in ("context", "refused"):
        fault = _silence(step, output)
    if fault:
        fault = fault.model_copy(update={"message": fault.message[:1000]})
        return AgentResult("fault", usage, fault, notes=tuple(kept))
    if not output.exit.timed_out:
        return AgentResult(ending or "failed", usage, notes=tuple(kept))
    if not ending:
        kept.append(CUT_OFF_NOTE)
    return AgentResult("timeout", usage, notes=tuple(kept))


def _silence(step: Step, output: Output) -> Fault | None:
    """The fault of a run in which the model never replied, unless it had no time to."""
    name = step.tool.name
    if not output.exit.timed_out:
        return Fault(kind="tool", message=f"{name} did no work: {last_words(output)}")
    if output.seconds >= FIRST_REPLY_SECONDS:
        message = f"{name} got no reply from the model before the time limit."
        return Fault(kind="outage", message=message)
    return None
