"""A take: a cell's steps in order in one sandbox, and the patch that they leave."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from berbench import __version__
from berbench.agents.protocol import Reading
from berbench.errors import BerbenchError, Interrupted
from berbench.grading.redact import Redactor
from berbench.grading.snapshot import Guard
from berbench.grading.trees import Patch
from berbench.grading.workspace import Workspace
from berbench.jobs.change import Change
from berbench.jobs.metering import Metered
from berbench.jobs.sandboxes import SandboxFactory
from berbench.jobs.step import OnEvent, ReadyStep, StepRunner
from berbench.models.gateway.upstream import Upstream
from berbench.models.ledger import Account
from berbench.plan.cells import Cell
from berbench.records.base import digest, now
from berbench.records.take import EgressEvent, Fault, StepResult, Take
from berbench.records.usage import Usage
from berbench.sandbox.protocol import File, Stat
from berbench.store import Store, layout
from berbench.text import printable

MAX_EGRESS_EVENTS = 20_000
MAX_LISTED = 100


@dataclass(frozen=True)
class Job:
    """A cell to measure."""

    cell: Cell
    generation: int = 0
    extra_hosts: tuple[str, ...] = ()
    may_spend: bool = True


def salvage(job: Job, account: Account) -> Take:
    """Makes a take of what a killed process left in `account`, so that its spend is kept."""
    steps = job.cell.config.steps
    results = [
        StepResult(
            name=step.name,
            tool=step.tool.name,
            model=step.recipe.model,
            ending="fault",
            seconds=0,
            usage=account.usage(index),
        )
        for index, step in enumerate(steps[: max(account.steps, default=-1) + 1])
    ]
    return Take(
        id=account.id,
        key=job.cell.key,
        generation=job.generation,
        challenge=job.cell.exam.id,
        config=job.cell.config.name,
        started_at=now(),
        berbench=__version__,
        steps=tuple(results),
        fault=Fault(kind="interrupted", message="The run was killed."),
    )


def solve(
    job: Job,
    steps: Sequence[ReadyStep],
    sandboxes: SandboxFactory,
    store: Store,
    on_output: OnEvent | None,
    account: Account,
) -> Take:
    """Fills `account.folder`. Whatever goes wrong becomes the take's fault."""
    folder = account.folder
    account.max_cost_usd = job.cell.solver.max_cost_usd
    maker = _TakeMaker(job, steps, account, on_output, sandboxes.stop)
    builtin = (host for ready in steps for host in ready.credentials.hosts)
    extra = job.extra_hosts if job.cell.config.paid else ()
    hosts = sorted({*job.cell.solver.allow_hosts, *builtin, *extra})
    started = now()
    mounts = {step.installed.name: step.installed.folder for step in steps if step.installed}
    services = {each.port: each.gateway.serve for each in maker.metered.values()}
    cell, environment = job.cell, job.cell.exam.environment
    try:
        with sandboxes.workspace(environment, hosts, maker.on_egress, mounts, services) as space:
            maker.work(space)
    except Interrupted:
        maker.fail(Fault(kind="interrupted", message="The run was interrupted."))
    except Exception as error:
        expected = isinstance(error, BerbenchError | OSError)
        maker.fail(Fault(kind="infrastructure", message=str(error) if expected else repr(error)))
    finally:
        for each in maker.metered.values():
            each.gateway.close(0)
    events = "".join(maker.redactor.text(event.model_dump_json()) + "\n" for event in maker.egress)
    (folder / layout.EGRESS_LOG).write_text(events, encoding="utf-8")
    return Take(
        id=account.id,
        key=cell.key,
        generation=job.generation,
        challenge=cell.exam.id,
        config=cell.config.name,
        started_at=started,
        berbench=__version__,
        isolated=sandboxes.provider.isolated,
        steps=tuple(maker.results),
        fault=maker.fault,
        extra_hosts=job.extra_hosts if cell.config.paid else (),
        denied_hosts=tuple(sorted(maker.denied)),
        refused_requests=tuple(sorted(maker.refused)),
        **maker.findings,
    )


class _TakeMaker:
    def __init__(
        self,
        job: Job,
        steps: Sequence[ReadyStep],
        account: Account,
        on_event: OnEvent | None,
        stop: threading.Event,
    ) -> None:
        self.job, self.folder, self.on_event = job, account.folder, on_event
        self.steps, self.account = steps, account
        self.exam = job.cell.exam
        self.redactor = Redactor(s for ready in steps for s in ready.credentials.secrets)
        self.results: list[StepResult] = []
        self.fault: Fault | None = None
        self.findings: dict[str, Any] = {}  # more fields of the Take
        self.egress: list[EgressEvent] = []
        self.denied: set[str] = set()
        self.refused: set[str] = set()
        self.metered = {
            index: Metered(
                Upstream(api.url, api.key, ready.ca_bundle),
                index,
                account,
                ready.rates,
                stop,
                self._on_request,
            )
            for index, ready in enumerate(steps)
            if (api := ready.credentials.api)
        }
        self._handover: dict[str, Stat] = {}
        self._captured = False
        self._lock = threading.Lock()

    def fail(self, fault: Fault) -> None:
        """Once the patch is in hand, trouble in clearing up cannot spoil the measurement."""
        if not self._captured and not self.fault:
            self.fault = fault.model_copy(update={"message": self._storable(fault.message)})

    def _storable(self, text: str) -> str:
        return printable(self.redactor.text(text))

    def on_egress(self, event: EgressEvent) -> None:
        self._log(event, self.denied, event.host)

    def _on_request(self, event: EgressEvent) -> None:
        self._log(event, self.refused, event.reason)

    def _log(self, event: EgressEvent, refusals: set[str], name: str) -> None:
        with self._lock:
            if len(self.egress) < MAX_EGRESS_EVENTS:
                self.egress.append(event)
            if not event.allowed and name and len(refusals) < MAX_LISTED:
                refusals.add(self._storable(name))

    def work(self, workspace: Workspace) -> None:
        self.findings["image"] = workspace.image.digest
        runners = [
            StepRunner(
                workspace,
                ready,
                index,
                self.job.cell.attempt,
                self.folder,
                self.redactor,
                self.metered.get(index),
            )
            for index, ready in enumerate(self.steps)
        ]
        if self._prepare(workspace, runners):
            change = Change(workspace, self.redactor, self.exam.reference_patch)
            self._run_steps(runners, change)
            self._capture(change)

    def _prepare(self, workspace: Workspace, runners: Sequence[StepRunner]) -> bool:
        """Every step's `pre` runs now: what it writes is baseline, not patch."""
        sandbox, prompt, solver = workspace.sandbox, self.exam.prompt, self.job.cell.solver
        hooks = [(runners[0], solver.pre), *((each, each.step.recipe.pre) for each in runners)]
        has_hooks = any(commands for _, commands in hooks)
        if self.job.cell.config.paid or has_hooks:
            sandbox.write(sandbox.fixed, [f for each in runners for f in each.fixed_files(prompt)])
            sandbox.write(sandbox.scratch, [File("handover/.new", b"")])  # to make the folder
            sandbox.write(sandbox.scratch, (), ["handover/.new"])
        for runner, commands in hooks:
            if failure := runner.hooks("pre", commands):
                self.fail(Fault(kind="tool", message=failure))
                return False
        if has_hooks:
            before = workspace.current
            after = workspace.snapshot(Guard(before, self.redactor, limited=False))
            patch = workspace.trees.diff(before.tree, after.tree)
            self.findings["pre_patch_digest"] = self._store(layout.PRE_PATCH, patch)
        return True

    def _run_steps(self, runners: Sequence[StepRunner], change: Change) -> None:
        seconds_left = self.exam.problem.timeout_seconds
        for runner in runners:
            recipe = runner.step.recipe
            if runner.step.tool.kind == "control":
                self.results.append(runner.control(self.exam.reference_patch))
            else:
                self._run_agent(runner, min(seconds_left, recipe.timeout_seconds or seconds_left))
            patch, notes = change.after_step()
            (runner.folder / layout.STEP_PATCH).write_bytes(patch.data)
            self._amend(notes, lines_changed=patch.lines_changed)

            result = self.results[-1]
            seconds_left -= result.seconds
            go_on = result.ending == "timeout" and recipe.on_timeout == "continue"
            if not (result.ending == "finished" or go_on) or seconds_left <= 0:
                break

    def _run_agent(self, runner: StepRunner, seconds: float) -> None:
        # If the sandbox fails under the agent, its spend is unknown rather than nothing.
        self.results.append(runner.result(Reading("fault", Usage()), 0, None))
        index = len(self.results) - 1
        if not runner.metered:
            self.account.used(Usage(), index)
        try:
            self.results[-1], fault = runner.run(self.exam.prompt, seconds, self.on_event)
        except Exception:
            if runner.metered:
                runner.metered.close()
            usage = self.account.usage(index)
            self.results[-1] = self.results[-1].model_copy(update={"usage": usage})
            raise
        self.account.used(self.results[-1].usage, index)
        self._amend([])  # now, since the take is stored even if what follows raises
        if fault:
            self.fail(fault)
        elif failure := runner.hooks("post", runner.step.recipe.post):
            self._amend([failure])
        self._handover, notes = runner.store_handover(self._handover)
        self._amend(notes)

    def _amend(self, notes: Sequence[str], **fields: int) -> None:
        """Adds to the last step's result, and makes all of its notes fit to store."""
        result = self.results[-1]
        storable = tuple(map(self._storable, (*result.notes, *notes)))
        self.results[-1] = result.model_copy(update={"notes": storable, **fields})

    def _capture(self, change: Change) -> None:
        patch, violation = change.whole()
        self.findings |= {
            "guard_violation": self._storable(violation),
            "patch_digest": self._store(layout.PATCH, patch),
            "lines_changed": patch.lines_changed,
            "ignored_files": tuple(map(self._storable, sorted(change.ignored)[:MAX_LISTED])),
        }
        self._captured = True

    def _store(self, name: str, patch: Patch) -> str:
        (self.folder / name).write_bytes(patch.data)
        return digest(patch.data) if patch.data else ""
