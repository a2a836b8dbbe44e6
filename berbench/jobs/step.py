"""One step of a take: start its tool in the sandbox, and store what it printed and used."""

import fnmatch
import logging
import math
import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from berbench.agents import mcp
from berbench.agents.adapters import adapter_for
from berbench.agents.conventions import prompt_preface, skills_in
from berbench.agents.folders import name_of
from berbench.agents.protocol import (
    USAGE_FILE,
    Adapter,
    AgentResult,
    Credentials,
    Event,
    Launch,
    Output,
    SandboxPaths,
)
from berbench.agents.reading import without_false_alarms
from berbench.agents.step import Step
from berbench.config.pricing import Rates
from berbench.errors import Interrupted
from berbench.grading.log import Log
from berbench.grading.workspace import SetupError, Workspace
from berbench.jobs import conditions
from berbench.jobs.change import AgentChanges, handover_folder
from berbench.jobs.collect import collect, try_to_write
from berbench.jobs.context import note_server_use, server_files, skill_uses, tells_of_a_lost_server
from berbench.jobs.draft import Draft
from berbench.jobs.mcp_probe import try_server
from berbench.jobs.metering import MeteredStep
from berbench.records.take import Fault, StepResult
from berbench.records.usage import Usage
from berbench.sandbox.monitor import now
from berbench.sandbox.protocol import Command, Exit, File
from berbench.store import layout
from berbench.units import format_size

log = logging.getLogger(__name__)

CA_BUNDLE = "ca.pem"
INTERRUPTED = Fault(kind="interrupted", message="The run was interrupted.")
REFUSED_NOTE = "The model refused the work, and the tree was graded as it stood."
_KILLED = Exit(137)
_MAX_RETRY_SECONDS = 60

OnOutput = Callable[[str, Sequence[Event]], None]
"""Called with the step's name."""


@dataclass(frozen=True)
class ReadyStep:
    """A step with what this machine gives it."""

    step: Step
    credentials: Credentials
    installed: Path | None = None
    ca_bundle: bytes = b""
    rates: Mapping[str, Rates] = field(default_factory=dict)


def fill_placeholders(template: str, values: Mapping[str, str]) -> str:
    """Fills a step's prompt in one pass, so that braces in the challenge's prompt stay text."""
    return re.sub(r"\{(prompt|workdir|handover)\}", lambda match: values[match[1]], template)


class StepRunner:
    """Runs one step and its commands in a workspace, and writes the result into the draft."""

    def __init__(
        self,
        ready: ReadyStep,
        index: int,
        draft: Draft,
        *,
        workspace: Workspace,
        metered: MeteredStep | None,
        on_output: OnOutput | None,
    ) -> None:
        self.step = ready.step
        self.folder = layout.step_folder(draft.folder, index, ready.step.name)
        self.folder.mkdir(parents=True)
        self._ready = ready
        self._index = index
        self._draft = draft
        self._workspace = workspace
        self._sandbox = workspace.sandbox
        self._metered = metered
        self._on_output = on_output
        self._limit_seconds = 0.0
        self._retrying_seconds = 0.0
        self._retried_seconds = 0.0  # those of them that an answer has followed
        self._last_heard = 0.0
        self._paths = self._sandbox_paths()
        self._servers = self.step.mcp_servers(self._paths.tooldir)
        self._server_tools: dict[str, list[str]] = {}  # by server, once it has been tried
        self._skills: list[str] = []
        self._env = self._environment()
        self.find_skills(workspace.current.blobs)

    # What the step is given

    def _sandbox_paths(self) -> SandboxPaths:
        sandbox = self._sandbox
        installed = self._ready.installed
        own = f"{sandbox.fixed}/{self._index}"
        return SandboxPaths(
            workdir=sandbox.workdir,
            home=sandbox.home,
            handover=handover_folder(sandbox),
            prompt_file=f"{own}/prompt.md",
            usage_file=f"{sandbox.home}/{USAGE_FILE}",
            tooldir=f"{own}/tool",
            install=sandbox.mounted(name_of(installed)) if installed else "",
            ca_bundle=f"{own}/{CA_BUNDLE}" if self._ready.ca_bundle else "",
            gateway=self._metered.url if self._metered else "",
        )

    def _environment(self) -> dict[str, str]:
        recipe = self.step.recipe
        credentials = self._ready.credentials
        env = {
            **dict(zip(recipe.env, self._paths.filled(list(recipe.env.values())), strict=True)),
            **credentials.env,
            **self._workspace.proxy_env,
            "BERBENCH_MODEL": recipe.model,
            "BERBENCH_EFFORT": recipe.effort,
            "BERBENCH_ATTEMPT": str(self._draft.cell.attempt),
            "BERBENCH_PROMPT_FILE": self._paths.prompt_file,
            "BERBENCH_HANDOVER": self._paths.handover,
            "BERBENCH_USAGE": self._paths.usage_file,
        }
        if self._servers:
            env["BERBENCH_MCP_CONFIG"] = f"{self._paths.tooldir}/{mcp.SETTINGS}"
        if self._metered and credentials.api:
            env |= dict.fromkeys(credentials.placeholders, self._metered.gateway.placeholder)
            if "127.0.0.1" not in env["NO_PROXY"]:
                direct = f"127.0.0.1,{env['NO_PROXY']}".rstrip(",")
                env |= dict.fromkeys(("NO_PROXY", "no_proxy"), direct)
        return env

    def _prompt(self) -> str:
        values = {
            "workdir": self._paths.workdir,
            "handover": self._paths.handover,
            "prompt": self._draft.cell.exam.prompt,
        }
        return prompt_preface(self.step) + fill_placeholders(self.step.recipe.prompt, values)

    def fixed_files(self) -> Iterator[File]:
        """Yields what the step reads, by its path below the sandbox's fixed folder."""
        yield File(f"{self._index}/prompt.md", self._prompt().encode())
        for file in (*self.step.tool.files, *server_files(self.step, self._paths)):
            yield File(f"{self._index}/tool/{file.path}", file.content, file.kind)
        if self._ready.ca_bundle:
            yield File(f"{self._index}/{CA_BUNDLE}", self._ready.ca_bundle)

    def find_skills(self, paths: Collection[str]) -> None:
        """Notes which skills the step has among these paths, so that their uses are counted."""
        if self.step.tool.kind != "control":
            self._skills = skills_in(paths, self.step)

    # Running it

    def run_commands(self, what: Literal["pre", "post"], commands: Sequence[str]) -> None:
        """Runs the commands in order, and raises SetupError at the first that fails."""
        for command in self._paths.filled(commands):
            with Log(self.folder / f"{what}.log", self._draft.redactor, expendable=True) as output:
                self._workspace.prepare(what, command, self._env, log=output.write)
            if output.lost:
                self._draft.drop_logs()

    def try_servers(self) -> None:
        """Starts each MCP server once, and raises SetupError at the first that does not answer."""
        if self.step.tool.kind == "control":
            return
        for server in self._servers:
            found = try_server(server, self._workspace, self._env)
            if isinstance(found, Fault):
                self._draft.fail(found)
                raise SetupError(found.message)
            self._server_tools[server.name] = found

    def run(self, changes: AgentChanges) -> None:
        """Runs the tool. Whatever this raises, the draft holds the step and what it has spent."""
        if self._workspace.stop.is_set():
            raise Interrupted
        if self.step.tool.kind == "control":
            self._run_control()
            return
        self._begin()
        adapter = adapter_for(self.step.tool.name, self.step.tool.kind)
        launch = adapter.launch(self.step, self._paths, self._ready.credentials, self._prompt())
        private = [*self._ready.credentials.files, *launch.files]
        if private:
            self._sandbox.write(self._paths.home, private)
        stdout = self._log(layout.STDOUT, adapter.events)
        stderr = self._log(layout.STDERR, _error_events)

        metered = self._metered
        if not metered:
            self._note_usage(Usage())
        output = Output(_KILLED, b"", b"", files=())  # until the sandbox says more
        self._limit_seconds = min(
            self._draft.seconds_left, self.step.recipe.timeout_seconds or math.inf
        )
        started = now()
        self._last_heard = time.monotonic()
        try:
            try:
                with stdout, stderr, metered.following_the_run() if metered else nullcontext():
                    exit = self._sandbox.run(self._command(launch, stdout, stderr))
                    output = replace(output, exit=exit)
            finally:
                output = self._ended(output, now() - started, logs=(stdout, stderr))
            artifacts = [*adapter.artifacts, f"{mcp.LOGS}/*.jsonl"]
            output = replace(output, files=self._clear_home(artifacts, private))
            if exit.code:
                worked = (metered and metered.used_a_model) or changes.any_by_this_step()
                output = replace(output, worked=worked)
            machine_fault = conditions.fault_of(exit, changes.any_by_this_step)
        except BaseException:
            self._keep_usage(adapter, output)
            raise
        self._conclude(adapter, output, machine_fault)

    def _run_control(self) -> None:
        """Writes `gold` from outside, so that no sandbox ever holds the reference patch."""
        started = time.monotonic()
        if self.step.tool.name == "gold":
            tree = self._workspace.current.tree
            patch = self._draft.cell.exam.reference_patch
            self._workspace.put(self._workspace.trees.apply(tree, patch))
        self._begin()
        seconds = round(time.monotonic() - started, 3)
        self._draft.update_step(ending="finished", exit_code=0, seconds=seconds)

    def _begin(self) -> None:
        """Adds the step to the draft, as one that has used nothing and has not ended well."""
        route: Literal["gateway", "tunnel", "none"] = "none"
        if self._metered:
            route = "gateway"
        elif self._workspace.proxy_env and self.step.tool.kind != "control":
            route = "tunnel"
        self._draft.results.append(
            StepResult(
                name=self.step.name,
                tool=self.step.tool.name,
                model=self.step.recipe.model,
                ending="fault",
                seconds=0,
                usage=Usage(models=()),
                route=route,
            )
        )

    def _command(self, launch: Launch, stdout: Log, stderr: Log) -> Command:
        return Command(
            launch.argv,
            timeout_seconds=self._limit_seconds,
            stdout=stdout.write,
            stderr=stderr.write,
            env={**self._env, **launch.env},
            stdin=launch.stdin,
            stop=self._metered.stop if self._metered else self._workspace.stop,
            grace_seconds=launch.grace_seconds,
            waited_seconds=self._waited_seconds,
        )

    def _waited_seconds(self) -> float:
        """Returns how long the provider has held the step up so far."""
        if self._metered:
            return self._metered.gateway.waited_seconds
        return self._retried_seconds

    def _note_retries(self, events: Sequence[Event]) -> None:
        """Counts the time that a CLI spent on failed requests, once the model answers again."""
        moment = time.monotonic()
        for event in events:
            if event.retry_seconds is not None:
                until = moment + min(event.retry_seconds, _MAX_RETRY_SECONDS)
                self._retrying_seconds += max(0, until - self._last_heard)
                self._last_heard = max(self._last_heard, until)
            elif event.kind != "error":
                self._retried_seconds = self._retrying_seconds
        self._last_heard = max(self._last_heard, moment)

    def _log(self, name: str, events: Callable[[str], Sequence[Event]]) -> Log:
        """Opens the log of one of the tool's outputs, whose lines `events` reads."""
        # Outside the gateway, only a CLI's own events tell of a failing provider.
        counts_retries = name == layout.STDOUT and self.step.tool.builtin and not self._metered

        # Claude Code would go on without a server, and all that it then spends is lost.
        may_have_servers = self._servers or any("mcp" in arg for arg in self.step.recipe.args)
        metered = self._metered if name == layout.STDOUT and may_have_servers else None

        def on_line(line: str) -> None:
            try:
                found = events(line)
                if metered and any(map(tells_of_a_lost_server, found)):
                    metered.stop.set()
                if counts_retries:
                    self._note_retries(found)
                if self._on_output:
                    self._on_output(self.step.name, found)
            except (Exception, SystemExit):  # a console may exit when its terminal has gone
                log.debug("The output of %s is no longer shown.", self._draft.cell, exc_info=True)
                self._on_output = None

        is_watched = self._on_output or counts_retries or metered
        return Log(
            self.folder / name,
            self._draft.redactor,
            on_line=on_line if is_watched else None,
            expendable=True,
        )

    # Afterwards

    def _ended(self, output: Output, seconds: float, logs: tuple[Log, Log]) -> Output:
        """Notes all that is known without the sandbox, and returns `output` with it."""
        draft = self._draft
        stdout, stderr = logs
        if dropped := stdout.dropped + stderr.dropped:
            draft.update_step([f"Its output was truncated: {format_size(dropped)} were left out."])
        if stdout.lost or stderr.lost:
            draft.drop_logs()
        draft.make_room()
        exit = output.exit
        draft.filled_disk |= exit.filled_disk
        waited = min(seconds, self._waited_seconds())
        lost = waited + exit.frozen_seconds + exit.starved_seconds
        seconds = max(seconds - lost, exit.seconds)
        draft.update_step(
            conditions.notes_on(exit, draft.cell.exam.environment.resources),
            seconds=round(seconds, 3),
            waited_seconds=round(waited, 3),
            frozen_seconds=round(exit.frozen_seconds, 3),
            starved_seconds=round(exit.starved_seconds, 3),
        )
        if metered := self._metered:
            metered.close()
            draft.update_step(usage=draft.account.usage(self._index))
            lines = "".join(f"{request.model_dump_json()}\n" for request in metered.requests)
            try_to_write(self.folder / layout.REQUESTS, lines.encode())
        return replace(
            output, stdout=bytes(stdout.content), stderr=bytes(stderr.content), seconds=seconds
        )

    def _clear_home(self, artifacts: Sequence[str], private: Sequence[File]) -> list[File]:
        """Stores the tool's artifacts, and leaves neither them nor its login to the next step."""
        home = self._paths.home
        stats = {
            path: stat
            for path, stat in self._sandbox.scan(home).items()
            if any(fnmatch.fnmatchcase(path, pattern) for pattern in artifacts)
        }
        into = self.folder / layout.ARTIFACTS
        files, notes = collect(self._sandbox, home, stats, into=into, redactor=self._draft.redactor)
        self._draft.update_step(notes)
        if left := [*stats, *(file.path for file in private)]:
            self._sandbox.write(home, (), left)
        return files

    def _keep_usage(self, adapter: Adapter, output: Output) -> None:
        """Notes the usage of a step whose sandbox failed, from what it had said by then."""
        if self._metered:
            self._note_usage(self._draft.account.usage(self._index))
            return
        usage = adapter.read(self.step, output).usage
        if usage.models is not None and not output.files:  # they may have told of more
            usage = usage.model_copy(update={"complete": False})
        self._note_usage(usage)

    def _conclude(self, adapter: Adapter, output: Output, machine_fault: Fault | None) -> None:
        """Notes how the step ended, and what it used."""
        result = adapter.read(self.step, output)
        uses = skill_uses(self.step, self._skills, adapter, output=output)
        self._draft.update_step(skills={self._draft.storable(name): uses[name] for name in uses})
        server_fault = note_server_use(self._draft, self._server_tools, output)
        if server_fault and not result.fault:
            result = replace(result, ending="fault", fault=server_fault)
        if output.exit.stopped and self._workspace.stop.is_set():
            result = AgentResult("fault", result.usage, INTERRUPTED, notes=result.notes)
        elif machine_fault:
            result = replace(result, ending="fault", fault=machine_fault)
        reported = None
        if self._metered:
            result, reported = self._metered.judge(
                self.step, result, self._ready.rates, limit_seconds=self._limit_seconds
            )
        self._note_usage(result.usage)
        refused = result.ending == "refused"
        if refused:
            result = replace(result, ending="failed", notes=(*result.notes, REFUSED_NOTE))
        self._draft.update_step(
            result.notes,
            ending=result.ending,
            refused=refused,
            exit_code=output.exit.code,
            reported=reported,
        )
        if result.fault:
            self._draft.fail(result.fault)

    def _note_usage(self, usage: Usage) -> None:
        self._draft.update_step(usage=usage)
        self._draft.account.used(usage, self._index)


def _error_events(line: str) -> list[Event]:
    return [Event("error", line)] if without_false_alarms(line) else []
