"""One step of a take: start its tool in the sandbox, and store what it printed and used."""

import fnmatch
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from berbench.agents.adapters import adapter_for
from berbench.agents.install import Installed
from berbench.agents.protocol import USAGE_FILE, Credentials, Event, Output, Places, Reading
from berbench.agents.step import Step
from berbench.config.pricing import Rates
from berbench.grading.log import Log
from berbench.grading.redact import Redactor
from berbench.grading.workspace import SetupError, Workspace
from berbench.jobs.collect import collect
from berbench.jobs.metering import Metered
from berbench.records.take import Fault, StepResult
from berbench.records.usage import Usage
from berbench.sandbox.protocol import Command, File, Stat
from berbench.store import layout
from berbench.units import format_size

CA_BUNDLE = "ca.pem"

OnEvent = Callable[[str, Sequence[Event]], None]
"""Called with the step's name."""


@dataclass(frozen=True)
class ReadyStep:
    """A step with what this machine gives it."""

    step: Step
    credentials: Credentials
    installed: Installed | None = None
    ca_bundle: bytes = b""
    rates: Mapping[str, Rates] = field(default_factory=dict)


def fill_placeholders(template: str, values: Mapping[str, str]) -> str:
    """In one pass, so that braces inside the challenge's prompt stay text."""
    return re.sub(r"\{(prompt|workdir|handover)\}", lambda match: values[match[1]], template)


class StepRunner:
    def __init__(
        self,
        workspace: Workspace,
        ready: ReadyStep,
        index: int,
        attempt: int,
        take_folder: Path,
        redactor: Redactor,
        metered: Metered | None,
    ) -> None:
        self.metered = metered
        self.workspace, self.sandbox = workspace, workspace.sandbox
        self.ready, self.step, self.redactor = ready, ready.step, redactor
        self.folder = layout.step_folder(take_folder, index, ready.step.name)
        self.folder.mkdir(parents=True)
        self.own = f"{self.sandbox.fixed}/{index}"
        self.places = Places(
            workdir=self.sandbox.workdir,
            home=self.sandbox.home,
            handover=f"{self.sandbox.scratch}/handover",
            prompt_file=f"{self.own}/prompt.md",
            usage_file=f"{self.sandbox.home}/{USAGE_FILE}",
            tooldir=f"{self.own}/tool",
            install=self.sandbox.mounted(ready.installed.name) if ready.installed else "",
            ca_bundle=f"{self.own}/{CA_BUNDLE}" if ready.ca_bundle else "",
            gateway=metered.url if metered else "",
        )
        recipe = self.step.recipe
        self.env = {
            **{name: self._with_tooldir(value) for name, value in recipe.env.items()},
            **ready.credentials.env,
            **workspace.proxy_env,
            "BERBENCH_MODEL": recipe.model,
            "BERBENCH_EFFORT": recipe.effort,
            "BERBENCH_ATTEMPT": str(attempt),
            "BERBENCH_PROMPT_FILE": self.places.prompt_file,
            "BERBENCH_HANDOVER": self.places.handover,
            "BERBENCH_USAGE": self.places.usage_file,
        }
        if metered and ready.credentials.api:
            self.env |= dict.fromkeys(ready.credentials.api.variables, metered.gateway.placeholder)
            if "127.0.0.1" not in (direct := self.env["NO_PROXY"]):
                self.env["NO_PROXY"] = self.env["no_proxy"] = f"127.0.0.1,{direct}".rstrip(",")

    @property
    def route(self) -> Literal["gateway", "tunnel", "none"]:
        if self.metered:
            return "gateway"
        return "tunnel" if self.workspace.proxy_env and self.step.tool.kind != "control" else "none"

    def _with_tooldir(self, text: str) -> str:
        return text.replace("{tooldir}", self.places.tooldir)

    def prompt(self, challenge_prompt: str) -> str:
        values = {"workdir": self.places.workdir, "handover": self.places.handover}
        return fill_placeholders(self.step.recipe.prompt, values | {"prompt": challenge_prompt})

    def fixed_files(self, challenge_prompt: str) -> Iterator[File]:
        """What the step reads, by its path below the sandbox's fixed folder."""
        own = self.own.removeprefix(f"{self.sandbox.fixed}/")
        yield File(f"{own}/prompt.md", self.prompt(challenge_prompt).encode())
        for file in self.step.tool.files:
            yield File(f"{own}/tool/{file.path}", file.content, file.kind)
        if self.ready.ca_bundle:
            yield File(f"{own}/{CA_BUNDLE}", self.ready.ca_bundle)

    def hooks(self, what: str, commands: Sequence[str]) -> str:
        """Runs `pre` or `post` commands, up to the first that fails. Returns what went wrong."""
        for command in map(self._with_tooldir, commands):
            with Log(self.folder / f"{what}.log", self.redactor) as log:
                try:
                    self.workspace.prepare(what, command, self.env, log.write)
                except SetupError as error:
                    return self.redactor.text(error.message)
        return ""

    def run(
        self, challenge_prompt: str, seconds: float, on_event: OnEvent | None
    ) -> tuple[StepResult, Fault | None]:
        step, credentials = self.step, self.ready.credentials
        adapter = adapter_for(step.tool.name, step.tool.kind)
        launch = adapter.launch(step, self.places, credentials, self.prompt(challenge_prompt))
        private = [*credentials.files, *launch.files]
        if private:
            self.sandbox.write(self.places.home, private)

        def log(name: str, events: Callable[[str], Sequence[Event]]) -> Log:
            def on_line(line: str) -> None:
                if on_event:
                    on_event(step.name, events(line))

            return Log(self.folder / name, self.redactor, on_line if on_event else None)

        started = time.monotonic()
        with (
            log(layout.STDOUT, adapter.events) as stdout,
            log(layout.STDERR, lambda line: [Event("error", line)]) as stderr,
        ):
            exit = self.sandbox.run(
                Command(
                    launch.argv,
                    seconds,
                    stdout.write,
                    stderr.write,
                    {**self.env, **launch.env},
                    launch.stdin,
                    stop=self.metered.stop if self.metered else self.workspace.stop,
                    grace_seconds=launch.grace_seconds,
                )
            )
        elapsed = time.monotonic() - started

        files, notes = self._clear_home(adapter.artifacts, private)
        if dropped := stdout.dropped + stderr.dropped:
            notes.append(f"Its output was truncated: {format_size(dropped)} were left out.")
        reading = adapter.read(step, Output(exit, stdout.path, stderr.path, files, elapsed))
        if exit.stopped and self.workspace.stop.is_set():
            fault = Fault(kind="interrupted", message="The run was interrupted.")
            reading = Reading("fault", reading.usage, fault, reading.notes)
        reported = None
        if self.metered:
            self.metered.close()
            lines = "".join(f"{each.model_dump_json()}\n" for each in self.metered.requests)
            (self.folder / layout.REQUESTS).write_bytes(self.redactor.bytes(lines.encode()))
            reading, reported = self.metered.judge(step, reading)
        result = self.result(reading, elapsed, exit.code, notes)
        return result.model_copy(update={"reported": reported}), reading.fault

    def _clear_home(
        self, artifacts: Sequence[str], private: Sequence[File]
    ) -> tuple[list[File], list[str]]:
        """Stores the tool's artifacts, and leaves neither them nor its login to the next step."""
        home, into = self.places.home, self.folder / layout.ARTIFACTS
        stats = {
            path: stat
            for path, stat in self.sandbox.scan(home).items()
            if any(fnmatch.fnmatchcase(path, pattern) for pattern in artifacts)
        }
        collected = collect(self.sandbox, home, stats, into, self.redactor)
        if left := [*stats, *(file.path for file in private)]:
            self.sandbox.write(home, (), left)
        return collected

    def store_handover(self, seen: Mapping[str, Stat]) -> tuple[dict[str, Stat], list[str]]:
        """Stores what is new since `seen`. Returns what is there now, and any note."""
        folder, into = self.places.handover, self.folder / layout.HANDOVER
        stats = self.sandbox.scan(folder)
        new = {path: stat for path, stat in stats.items() if seen.get(path) != stat}
        return stats, collect(self.sandbox, folder, new, into, self.redactor)[1]

    def result(
        self, reading: Reading, seconds: float, exit_code: int | None, notes: Sequence[str] = ()
    ) -> StepResult:
        return StepResult(
            name=self.step.name,
            tool=self.step.tool.name,
            model=self.step.recipe.model,
            ending=reading.ending,
            exit_code=exit_code,
            seconds=round(seconds, 3),
            usage=reading.usage,
            route=self.route,
            notes=(*reading.notes, *notes),
        )

    def control(self, reference_patch: bytes) -> StepResult:
        """`gold` is written from outside, so that no sandbox ever holds the reference patch."""
        started = time.monotonic()
        if self.step.tool.name == "gold":
            workspace = self.workspace
            workspace.put(workspace.trees.apply(workspace.current.tree, reference_patch))
        return self.result(Reading("finished", Usage(models=())), time.monotonic() - started, 0)
