"""What a take needs from a tool: how to start it, and what its output means."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

from berbench.agents.step import Step
from berbench.records.take import Ending, Fault
from berbench.records.usage import Usage
from berbench.sandbox.protocol import Exit, File

if TYPE_CHECKING:
    from berbench.models.gateway.upstream import Upstream

EventKind = Literal["message", "thinking", "tool", "result", "error"]
USAGE_FILE = ".berbench-usage.json"  # below the home: where a script reports what it used


@dataclass(frozen=True)
class Credentials:
    """One step's own, found on the host. Nothing here may be stored, logged or keyed."""

    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    files: tuple[File, ...] = field(default=(), repr=False)  # below the home, for this step only
    secrets: frozenset[str] = field(default=frozenset(), repr=False)  # the values to redact
    hosts: tuple[str, ...] = ()  # what a built-in must reach by this route
    description: str = ""  # the route, for people: "ANTHROPIC_API_KEY"
    api: "Upstream | None" = None  # reached through the gateway, which alone holds its key
    placeholders: tuple[str, ...] = ()  # the variables that get one in place of that key


@dataclass(frozen=True)
class SandboxPaths:
    """Where a step finds things inside its sandbox."""

    workdir: str
    home: str
    handover: str
    prompt_file: str
    usage_file: str  # USAGE_FILE below the home
    tooldir: str  # the tool's own `files`
    install: str  # a built-in's CLI, or the tool's package and interpreter
    ca_bundle: str  # empty when there is none
    gateway: str = ""  # its URL; empty for a step that does not use it

    def filled(self, args: Sequence[str]) -> list[str]:
        """Returns the arguments with `{tooldir}` replaced."""
        return [arg.replace("{tooldir}", self.tooldir) for arg in args]


@dataclass(frozen=True)
class Launch:
    """How to start a tool."""

    argv: Sequence[str]
    stdin: bytes
    env: Mapping[str, str] = field(default_factory=dict)  # on top of the user's and the secrets
    files: tuple[File, ...] = ()  # written below the home first
    grace_seconds: float = 0  # for it to report its usage after SIGINT


@dataclass(frozen=True)
class Output:
    """What a tool left when it ended. Secrets are redacted."""

    exit: Exit
    stdout: bytes  # a long one has lost its middle
    stderr: bytes
    files: Sequence[File]  # those of the home that match the adapter's `artifacts`
    seconds: float = math.inf  # how long it ran
    worked: bool = False  # it failed, but had used a model or changed a file by then


@dataclass(frozen=True)
class AgentResult:
    """How a tool ended, and what it used."""

    ending: Ending
    usage: Usage
    fault: Fault | None = None  # set exactly when the ending is "fault"
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Event:
    """Something that an agent did, for `--follow` and for transcripts."""

    kind: EventKind
    text: str
    retry_seconds: float | None = None  # a model request failed, and is sent again after this long


class Adapter(Protocol):
    @property
    def artifacts(self) -> Sequence[str]:
        """fnmatch patterns below the home. They are read, stored and removed after each step."""

    def check(self, step: Step, sandbox: str) -> None:
        """Raises UserError for a step that cannot work there, before anything is spent."""

    def launch(
        self, step: Step, paths: SandboxPaths, credentials: Credentials, prompt: str
    ) -> Launch:
        """Says how to start it. The caller adds `env`, credentials, the proxy and BERBENCH_*."""

    def read(self, step: Step, output: Output) -> AgentResult:
        """Says how it ended. Never raises, whatever the output holds: the step is paid for."""

    def events(self, line: str) -> Sequence[Event]:
        """What one line of stdout says."""
