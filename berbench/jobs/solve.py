"""A take: a cell's steps in order in one sandbox, and the patch that they leave."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from berbench import __version__
from berbench.agents.folders import name_of
from berbench.errors import BerbenchError, Interrupted
from berbench.grading.redact import Redactor
from berbench.grading.trees import PatchError
from berbench.grading.workspace import SetupError, Workspace
from berbench.jobs.change import AgentChanges, lines_changed, source_lines
from berbench.jobs.checkpoint import (
    Checkpoint,
    read_checkpoint,
    read_pre_patch,
    stored_checkpoints,
)
from berbench.jobs.collect import try_to_write
from berbench.jobs.context import lay
from berbench.jobs.draft import MAX_LISTED, Draft
from berbench.jobs.metering import MeteredStep
from berbench.jobs.sandboxes import SandboxFactory
from berbench.jobs.step import INTERRUPTED, OnOutput, ReadyStep, StepRunner
from berbench.models.ledger import Account
from berbench.models.prices import cost_of
from berbench.plan.cells import Cell
from berbench.records.base import now
from berbench.records.take import Fault, StepResult, Take
from berbench.sandbox.protocol import File
from berbench.store import Store, layout
from berbench.text import plural

log = logging.getLogger(__name__)

FRESH_SANDBOX_NOTE = (
    "The work went on from here in a fresh sandbox, with the tree and the handover files, "
    "but without the ignored files and the home that the steps so far had left."
)


@dataclass(frozen=True)
class Job:
    """A cell to measure."""

    cell: Cell
    generation: int = 0
    extra_hosts: tuple[str, ...] = ()
    may_spend: bool = True
    supersedes: str | None = None  # the id of a stored grade that is to be made again

    def accepts(self, grade_id: str) -> bool:
        return self.supersedes is None or grade_id > self.supersedes


def solve(
    job: Job,
    steps: Sequence[ReadyStep],
    sandboxes: SandboxFactory,
    store: Store,
    on_output: OnOutput | None,
    account: Account,
) -> Take:
    """Makes a take in `account.folder`, going on from any finished steps that the store has.

    Whatever goes wrong becomes the take's fault, so that its spend is kept.
    """
    secrets = [secret for ready in steps for secret in ready.credentials.secrets]
    draft = Draft(job.cell, _empty_take(job, account), account, secrets=secrets)
    try:
        draft.keep_spare_room()
        draft.update(isolated=sandboxes.provider.isolated)
        with _open(steps, draft, sandboxes, on_output=on_output) as (workspace, runners):
            reference = job.cell.exam.reference_patch
            changes = AgentChanges(workspace, _patch_redactor(steps, reference), reference)
            _prepare(runners, draft, changes, workspace=workspace)
            _take_over(runners, draft, changes, store=store)
            account.max_cost_usd = _max_cost_left(draft, steps)
            while draft.has_next_step:
                runner = runners[len(draft.results)]
                runner.run(changes)
                _end_step(runner, draft, changes)
            _capture(draft, changes)
    except Interrupted:
        draft.fail(INTERRUPTED)
    except (BerbenchError, OSError) as error:
        draft.fail_in_sandbox(str(error))
    except Exception as error:
        log.debug("The take of %s failed.", job.cell, exc_info=True)
        draft.fail(Fault(kind="infrastructure", message=repr(error)))
    draft.write_egress_log()
    draft.make_room()
    return draft.take()


def salvage(job: Job, account: Account) -> Take:
    """Makes a take of what a killed process left, so that its spend and finished steps are kept."""
    folder = account.folder
    for path in list(folder.glob(".new-*")):  # cut short
        path.unlink()
    take = _empty_take(job, account)
    if checkpoint := read_checkpoint(folder):
        take = checkpoint.take
    results = list(take.steps)
    for index, step in enumerate(job.cell.config.steps):
        if not len(results) <= index <= max(account.steps, default=-1):
            continue
        requests = account.requests(index)
        results.append(
            StepResult(
                name=step.name,
                tool=step.tool.name,
                model=step.recipe.model,
                ending="fault",
                seconds=0,
                usage=account.usage(index),
                route="gateway" if requests else "none",
            )
        )
        if requests:
            lines = "".join(f"{request.model_dump_json()}\n" for request in requests)
            path = layout.step_folder(folder, index, step.name) / layout.REQUESTS
            try_to_write(path, lines.encode())
    fault = Fault(kind="interrupted", message="The process that was making it was killed.")
    return take.model_copy(update={"steps": tuple(results), "fault": fault})


def _empty_take(job: Job, account: Account) -> Take:
    cell = job.cell
    return Take(
        id=account.id,
        key=cell.key,
        generation=job.generation,
        challenge=cell.exam.id,
        config=cell.config.name,
        started_at=now(),
        berbench=__version__,
        extra_hosts=job.extra_hosts if cell.config.paid else (),
    )


@contextmanager
def _open(
    steps: Sequence[ReadyStep],
    draft: Draft,
    sandboxes: SandboxFactory,
    on_output: OnOutput | None,
) -> Iterator[tuple[Workspace, list[StepRunner]]]:
    """Opens a sandbox with the steps' CLIs, hosts and gateways. Yields it, and their runners."""
    metered = {}
    for index, ready in enumerate(steps):
        if api := ready.credentials.api:
            metered[index] = MeteredStep(
                replace(api, ca_bundle=ready.ca_bundle),
                draft.account,
                index,
                run_stop=sandboxes.stop,
                redactor=draft.redactor.less(ready.step.recipe.model.encode()),
                log=draft.on_request,
            )
    hosts = {*draft.cell.solver.allow_hosts, *draft.take().extra_hosts}
    hosts.update(host for ready in steps for host in ready.credentials.hosts)
    try:
        with sandboxes.workspace(
            draft.cell.exam.environment,
            hosts=sorted(hosts),
            on_egress=draft.on_connection,
            mounts={name_of(each.installed): each.installed for each in steps if each.installed},
            services={each.port: each.gateway.serve for each in metered.values()},
        ) as workspace:
            draft.update(image=workspace.image.digest)
            runners = [
                StepRunner(
                    ready,
                    index,
                    draft,
                    workspace=workspace,
                    metered=metered.get(index),
                    on_output=on_output,
                )
                for index, ready in enumerate(steps)
            ]
            yield workspace, runners
    finally:
        for each in metered.values():
            each.gateway.close(0)


def _patch_redactor(steps: Sequence[ReadyStep], reference_patch: bytes) -> Redactor:
    """Returns a redactor for the secrets that an agent can have copied into its work.

    A key that stayed in the gateway, or that the reference has too, is there by chance: a local
    server's is often a plain word.
    """
    entered: set[str] = set()
    for ready in steps:
        api = ready.credentials.api
        entered |= ready.credentials.secrets - {api.key if api else ""}
    return Redactor(entered).less(reference_patch)


def _prepare(
    runners: Sequence[StepRunner], draft: Draft, changes: AgentChanges, workspace: Workspace
) -> None:
    """Writes the steps' files and the context, and runs every `pre`. All of that is baseline."""
    config = draft.cell.config
    sandbox = workspace.sandbox
    pre = [(runners[0], draft.cell.solver.pre)]
    pre += [(runner, runner.step.recipe.pre) for runner in runners]
    has_pre = any(commands for _, commands in pre)
    if draft.cell.config.paid or has_pre:
        sandbox.write(sandbox.fixed, [file for runner in runners for file in runner.fixed_files()])
        sandbox.write(sandbox.scratch, [File("handover/.new", b"")])  # to make the folder
        sandbox.write(sandbox.scratch, (), ["handover/.new"])
    if config.context:
        laid = lay(config.context, config.steps, workspace, changes)
        for runner in runners:
            runner.find_skills(laid)
    elif not has_pre:
        return
    try:
        for runner, commands in pre:
            runner.run_commands("pre", commands)
        for runner in runners:
            runner.try_servers()
    except SetupError as error:
        draft.fail(Fault(kind="tool", message=error.message))
        raise
    draft.update(pre_patch_digest=draft.write_patch(layout.PRE_PATCH, changes.after_pre()))


def _take_over(
    runners: Sequence[StepRunner], draft: Draft, changes: AgentChanges, store: Store
) -> None:
    """Adopts the finished steps of the unmeasured take that got furthest, if there is one."""
    for checkpoint in stored_checkpoints(store, draft.cell.key, draft.take().generation):
        earlier = checkpoint.take
        folder = store.paths.take(earlier.key, earlier.id)
        pre_patch = read_pre_patch(folder, earlier)
        try:
            changes.restore(checkpoint, pre_patch)
        except PatchError:
            log.warning("The saved work in %s does not fit today's tree, and is not used.", folder)
            continue
        log.info("%s: going on after %s", draft.cell, plural(len(earlier.steps), "finished step"))
        draft.take_over(earlier, folder)
        draft.update(pre_patch_digest=draft.write_patch(layout.PRE_PATCH, pre_patch))
        post_is_left = checkpoint.before_post is not None
        if post_is_left or draft.has_next_step:
            draft.update_step([FRESH_SANDBOX_NOTE])
            if missed := checkpoint.handover_missed:
                draft.update_step([f"It also lacked {plural(missed, 'handover file')}."])
        if post_is_left:
            _end_step(runners[len(draft.results) - 1], draft, changes)
        elif draft.has_next_step:
            _save(draft, changes)
        return


def _max_cost_left(draft: Draft, steps: Sequence[ReadyStep]) -> float | None:
    """The config's `max_cost`, less what the steps that were taken over had cost."""
    max_cost = draft.cell.solver.max_cost_usd
    if max_cost is None:
        return None
    return max_cost - sum(cost_of(each.usage, steps[0].rates).at_least for each in draft.results)


def _end_step(runner: StepRunner, draft: Draft, changes: AgentChanges) -> None:
    """Runs the step's `post`, and stores what it changed. Saves the work before more follows."""
    if runner.step.tool.kind != "control":
        draft.update_step(changes.store_handover(runner.folder))
        if runner.step.recipe.post and not draft.fault:
            _save(draft, changes, before_post=True)
            try:
                runner.run_commands("post", runner.step.recipe.post)
            except SetupError as error:
                draft.update_step([error.message])
            draft.update_step(changes.store_handover(runner.folder))
    patch, notes = changes.after_step()
    try_to_write(runner.folder / layout.STEP_PATCH, patch)
    draft.update_step(notes, lines_changed=lines_changed(patch))
    ignored = sorted(changes.ignored)[:MAX_LISTED]
    draft.update(ignored_files=tuple(map(draft.storable, ignored)))
    if draft.has_next_step:
        _save(draft, changes)


def _save(draft: Draft, changes: AgentChanges, before_post: bool = False) -> None:
    """Saves all that a fresh sandbox needs to go on from here."""
    if checkpoint := changes.with_work(Checkpoint(take=draft.take()), before_post):
        draft.save(checkpoint)


def _capture(draft: Draft, changes: AgentChanges) -> None:
    """Stores the patch of all steps, which completes the take."""
    patch = changes.whole()
    draft.update(
        guard_violation=draft.storable(changes.violation),
        patch_digest=draft.write_patch(layout.PATCH, patch),
        lines_changed=lines_changed(patch),
        source_lines_changed=source_lines(patch, draft.cell.exam.reference_patch),
    )
    draft.captured = True
    if draft.cell.config.paid and not draft.fault:  # a kill may yet come before it is published
        draft.save(Checkpoint(take=draft.take()))
