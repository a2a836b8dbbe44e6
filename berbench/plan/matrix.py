"""An experiment's blocks, multiplied out into steps for each config."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from berbench.agents.models import model_of
from berbench.agents.registry import Registry, Tool, Workflow
from berbench.agents.step import Choice, Step, Where, resolve_step
from berbench.config.experiment import Block, ExperimentFile, StepSweep, Sweep
from berbench.config.pricing import Rates
from berbench.config.tool import WorkflowStep
from berbench.errors import UserError, suggest
from berbench.models.prices import has_price, price_hint

MAX_CONFIGS = 5_000
PLACEHOLDERS = ("prompt", "workdir", "handover")


@dataclass(frozen=True)
class Combination:
    tool: Tool | Workflow
    steps: tuple[Step, ...]
    pre: tuple[str, ...]
    max_cost_usd: float | None
    warnings: tuple[str, ...] = ()
    context: str = ""  # its name, if the block has that axis


def combinations(registry: Registry, experiment: ExperimentFile) -> Iterator[Combination]:
    if (size := sum(map(_size, experiment.tools))) > MAX_CONFIGS:
        raise UserError(
            f"{experiment.where('tools')}: {size:,} configs are over the limit of {MAX_CONFIGS:,}.",
            "Lists in a block multiply. Sweep fewer axes at a time.",
        )
    for index, block in enumerate(experiment.tools):

        def where(*location: str, index: int = index) -> str:
            return experiment.where("tools", index, *location)

        pre = tuple(command.strip() for command in block.pre)
        caps = block.max_cost or [None]
        axes = (block.tool, _choices(block), caps, block.context or [""])
        for name, choice, cap, context in itertools.product(*axes):
            tool = registry.get(name, where("tool"))
            if isinstance(tool, Workflow):
                for steps, warnings in _workflow(registry, tool, block, choice, where):
                    yield Combination(tool, steps, pre, cap, warnings, context)
            elif block.steps:
                raise UserError(
                    f"{where('steps')}: {name} is not a workflow, so it has no steps.",
                    "Set model, effort and options on the block itself.",
                )
            else:
                step = resolve_step("agent", tool, choice, where)
                if tool.kind == "control":
                    yield Combination(tool, (step,), pre, None)
                else:
                    yield Combination(tool, (step,), pre, cap, context=context)


def price_warnings(steps: Iterable[Step], rates: Mapping[str, Rates]) -> list[str]:
    """Names each metered model that has no price. A script outside the gateway tells its own."""
    models = {step.recipe.model for step in steps if step.tool.providers or step.model.endpoint}
    return [
        f"No price is known for {model}, so its cost may be unknown. {price_hint(model)}"
        for model in sorted(models - {""})
        if not has_price(model, rates)
    ]


def _size(sweep: Sweep) -> int:
    axes: list[Sequence[Any]] = [sweep.tool_version, sweep.model, sweep.effort]
    axes += sweep.options.values()
    axes += (getattr(sweep, name, ()) for name in ("tool", "timeout", "max_cost", "context"))
    steps = sweep.steps.values() if isinstance(sweep, Block) else ()
    return math.prod(len(axis) or 1 for axis in axes) * math.prod(map(_size, steps))


def _choices(sweep: Sweep) -> Iterator[Choice]:
    axes = [sweep.tool_version, sweep.model, sweep.effort, *sweep.options.values()]
    for version, model, effort, *values in itertools.product(*(axis or [""] for axis in axes)):
        yield Choice(version, model, effort, dict(zip(sweep.options, values, strict=True)))


def _workflow(
    registry: Registry, workflow: Workflow, block: Block, fallback: Choice, where: Where
) -> Iterator[tuple[tuple[Step, ...], tuple[str, ...]]]:
    check_workflow(registry, workflow)
    names = [step.name for step in workflow.file.steps]
    for name in block.steps.keys() - set(names):
        raise UserError(
            f"{where('steps', name)}: {workflow.name} has no step called '{name}'.",
            suggest(name, names),
        )
    variants = [
        list(
            _variants(
                registry,
                step,
                block.steps.get(step.name, StepSweep()),
                fallback=fallback,
                block=where,
            )
        )
        for step in workflow.file.steps
    ]
    known = {name for each in variants for step, _ in each for name in step.tool.options}
    for name in fallback.options.keys() - known:
        raise UserError(
            f"{where('options', name)}: no step of {workflow.name} has an option called '{name}'.",
            suggest(name, known),
        )
    unused = [
        f"The block's {axis} changes nothing: every step of {workflow.name} has its own. "
        "Sweep a step under `steps`."
        for axis in ("model", "effort")
        if getattr(fallback, axis) and all(getattr(step, axis) for step in workflow.file.steps)
    ]
    for chosen in itertools.product(*variants):
        yield tuple(step for step, _ in chosen), (*unused, *(note for _, note in chosen if note))


def _variants(
    registry: Registry, written: WorkflowStep, sweep: StepSweep, fallback: Choice, block: Where
) -> Iterator[tuple[Step, str]]:
    """The block's values are the fallback, the workflow's win over them, the sweep's win last."""

    def where(setting: str, *rest: str) -> str:
        swept = setting in sweep.model_fields_set
        return block("steps", written.name, setting, *rest) if swept else block(setting, *rest)

    own = _step_tool(registry, written.tool, block("tool"))
    axes = (sweep.tool or [""], sweep.timeout or [written.timeout], _choices(sweep))
    for name, timeout, swept in itertools.product(*axes):
        tool = _step_tool(registry, name, where("tool")) if name else own
        if not name and swept.model:
            tool = _tool_for_model(registry, own, swept.model)
        model = swept.model
        if not model and tool.models:
            model = written.model or fallback.model
        elif not model and tool is own:  # one of the catalogue's
            model = written.model
        has_efforts = any(spec.effort for spec in tool.models.values())
        has_efforts |= bool(model) and model not in tool.models
        inherited = {**fallback.options, **written.options}
        if tool is not own:
            inherited |= swept.options
        options = _known(inherited, tool) | (dict(swept.options) if tool is own else {})
        for option in swept.options.keys() - tool.options.keys() - own.options.keys():
            options[option] = swept.options[option]  # nobody's: resolve_step names it
        version = (written.tool_version or fallback.tool_version) if tool is own else ""
        choice = replace(
            _choice(written),
            tool_version=swept.tool_version
            or (version if tool.builtin or tool.file.install else ""),
            model=model,
            effort=swept.effort or (written.effort or fallback.effort if has_efforts else ""),
            options=options,
            timeout_seconds=timeout,
        )
        warning = ""
        if tool is not own:
            dropped = sorted((written.options.keys() | swept.options.keys()) - options.keys())
            warning = f"Step '{written.name}' runs on {tool.name}, not on {own.name} as written"
            warning += f", for model {model}" if model else ""
            warning += f"; it lacks and drops the options {', '.join(dropped)}." if dropped else "."
        yield resolve_step(written.name, tool, choice, where), warning


def _tool_for_model(registry: Registry, own: Tool, model: str) -> Tool:
    """Returns the tool on which a step runs a swept model.

    Claims come first, so that neither a new agent nor a new model of the catalogue moves a step.
    """
    is_newer_kind = own.file.providers or own.has_interpreter  # no file expects it to give way
    if model in own.claimed_models or (is_newer_kind and model_of(own, model)):
        return own
    owners = [tool for tool in registry.tools() if model in tool.claimed_models]
    if not owners and not model_of(own, model):
        owners = [tool for tool in registry.tools() if tool.builtin and model_of(tool, model)]
    return owners[0] if len(owners) == 1 else own


def _known(options: Mapping[str, str], tool: Tool) -> dict[str, str]:
    return {name: value for name, value in options.items() if name in tool.options}


def _choice(step: WorkflowStep) -> Choice:
    return Choice(
        tool_version=step.tool_version,
        model=step.model,
        effort=step.effort,
        options=step.options,
        prompt=step.prompt,
        timeout_seconds=step.timeout,
        on_timeout=step.on_timeout,
    )


def _step_tool(registry: Registry, name: str, where: str) -> Tool:
    tool = registry.get(name, where)
    if isinstance(tool, Workflow):
        raise UserError(
            f"{where}: '{name}' is a workflow, and workflows cannot be nested.",
            "Copy its steps into this workflow.",
        )
    return tool


def check_workflow(registry: Registry, workflow: Workflow) -> None:
    """Finds the faults of the workflow's own file, so that errors name that file."""
    file = workflow.file
    if not file.steps:
        raise UserError(f"{file.where()}: the workflow has no steps.", "List them under `steps`.")
    for index, step in enumerate(file.steps):

        def where(*location: str, index: int = index) -> str:
            return file.where("steps", index, *location)

        if step.name in (earlier.name for earlier in file.steps[:index]):
            raise UserError(
                f"{where('name')}: duplicate step name '{step.name}'.", "Rename one of the two."
            )
        _check_placeholders(step.prompt, where("prompt"))
        tool = _step_tool(registry, step.tool, where("tool"))
        choice = _choice(step)
        if not step.model and (tool.models or tool.providers):  # the experiment will give one
            choice = replace(choice, model=next(iter(tool.models), ""), effort="")
        resolve_step(step.name, tool, choice, where)


def _check_placeholders(prompt: str, where: str) -> None:
    """A word in braces is meant as a placeholder. JSON, `code`, ${NAME} and {{name}} are text."""
    prose = re.sub(r"(?s)(`+).*?\1", "", prompt)
    for name in re.findall(r"(?<![{$])\{([A-Za-z][\w-]{2,})\}", prose):
        if name not in PLACEHOLDERS:
            raise UserError(
                f"{where}: unknown placeholder {{{name}}}.",
                f"{suggest(name, PLACEHOLDERS)} To keep it as text, put it in backticks.",
            )
