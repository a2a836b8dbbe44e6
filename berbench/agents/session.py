"""Decides whether an agent CLI's run was a measurement, by the same rules for every CLI."""

from dataclasses import dataclass, field

from berbench.agents.protocol import Output, Reading
from berbench.agents.reading import faulted, last_words
from berbench.agents.step import Step
from berbench.records.take import Ending, Fault, FaultKind
from berbench.records.usage import Usage

WEB_NOTE = "The agent called a web tool, so it may have seen the upstream fix."
CUT_OFF_NOTE = "A request that the time limit cut off is not in the tokens or the cost."
# A workflow's last step may be left with less than this. Silence then says nothing about the API.
FIRST_REPLY_SECONDS = 30


@dataclass
class Session:
    """What a CLI's own events say. Nothing that the model or its commands wrote may set these."""

    worked: bool = False  # the model replied
    ending: Ending | None = None  # as the CLI reported it
    error: Fault | None = None  # what the CLI gave up on
    retrying: Fault | None = None  # an API error that no reply has followed
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, text: str) -> None:
        if len(self.notes) < 10:
            self.notes[text[:300]] = None

    def conclude(self, step: Step, output: Output, usage: Usage) -> Reading:
        name, exit = step.tool.name, output.exit

        def fault(kind: FaultKind, message: str, overloaded: bool = False) -> Reading:
            return faulted(kind, message, usage, notes=self.notes, overloaded=overloaded)

        if exit.stopped:
            return fault("interrupted", "Interrupted.")
        if self.error:
            return fault(self.error.kind, self.error.message, self.error.overloaded)
        if self.retrying and not self.ending:
            message = f"Ended while retrying: {self.retrying.message}"
            return fault(self.retrying.kind, message, self.retrying.overloaded)
        if not self.worked and self.ending != "context":
            if not exit.timed_out:
                return fault("tool", f"{name} did no work: {last_words(output)}")
            if output.seconds >= FIRST_REPLY_SECONDS:
                return fault("outage", f"{name} got no reply from the model before the time limit.")
        if exit.timed_out and not self.ending:
            self.note(CUT_OFF_NOTE)
        ending = "timeout" if exit.timed_out else self.ending or "failed"
        return Reading(ending, usage, notes=tuple(self.notes))
