"""An experiment's blocks, multiplied out into steps for each config."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from berbench.agents.models import model_of
from berbench.agents.registry import Registry, Tool, Workflow
from berbench.agents.step import Step, Where, resolve_step
from berbench.config.experiment import Block, ExperimentFile, StepSweep
from berbench.config.pricing import Rates
from berbench.config.tool import StepSpec
from berbench.errors import UserError, suggest
from berbench.models.prices import has_price, price_hint

MAX_CONFIGS = 5_000
PLACEHOLDERS = ("prompt", "workdir", "handover")


Variant = tuple[tuple[Step, ...], tuple[str, ...]]
"""One config's steps, and the warnings about them."""


def check_size(experiment: ExperimentFile) -> None:
    if (size := sum(map(_size, experiment.tools))) > MAX_CONFIGS:
        raise UserError(
            f"{experiment.where('tools')}: {size:,} configs are over the limit of {MAX_CONFIGS:,}.",
            "Lists in a block multiply. Sweep fewer axes at a time.",
        )


def variants_of(
    registry: Registry, tool: Tool | Workflow, block: Block, *, choice: StepSpec, where: Where
) -> Iterable[Variant]:
    """Returns what one of a block's choices makes of a tool. A workflow's steps may multiply it."""
    if isinstance(tool, Workflow):
        return _workflow(registry, tool, block, fallback=choice, where=where)
    if block.steps:
        raise UserError(
            f"{where('steps')}: {tool.name} is not a workflow, so it has no steps.",
            "Set model, effort and options on the block itself.",
        )
    step = resolve_step(tool, choice, where)
    return [((step,), ())]


def price_warnings(steps: Iterable[Step], rates: Mapping[str, Rates]) -> list[str]:
    """Names each metered model that has no price. A script outside the gateway tells its own."""
    models = {step.recipe.model for step in steps if step.tool.providers or step.model.endpoint}
    return [
        f"No price is known for {model}, so its cost may be unknown. {price_hint(model)}"
        for model in sorted(models - {""})
        if not has_price(model, rates)
    ]


def _size(sweep: Block | StepSweep) -> int:
    axes: list[Sequence[Any]] = [sweep.tool_version, sweep.model, sweep.effort]
    axes += sweep.options.values()
    axes += (getattr(sweep, name, ()) for name in ("tool", "timeout", "max_cost", "context"))
    steps = sweep.steps.values() if isinstance(sweep, Block) else ()
    return math.prod(len(axis) or 1 for axis in axes) * math.prod(map(_size, steps))


def choices_of(sweep: Block | StepSweep) -> Iterator[StepSpec]:
    """Yields each combination of a version, a model, an effort and the options' values."""
    axes = [sweep.tool_version, sweep.model, sweep.effort, *sweep.options.values()]
    for version, model, effort, *values in itertools.product(*(axis or [""] for axis in axes)):
        options = dict(zip(sweep.options, values, strict=True))
        yield StepSpec.alone(tool_version=version, model=model, effort=effort, options=options)


def _workflow(
    registry: Registry, workflow: Workflow, block: Block, fallback: StepSpec, where: Where
) -> Iterator[Variant]:
    check_workflow(registry, workflow)
    names = [step.name for step in workflow.steps]
    for name in block.steps.keys() - set(names):
        raise UserError(
            f"{where('steps', name)}: {workflow.name} has no step called '{name}'.",
            suggest(name, names),
        )
    variants = []
    for written in workflow.steps:
        sweep = block.steps.get(written.name, StepSweep.blank())
        variants.append(list(_swept_step(registry, written, sweep, fallback=fallback, block=where)))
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
        if getattr(fallback, axis) and all(getattr(step, axis) for step in workflow.steps)
    ]
    for chosen in itertools.product(*variants):
        yield tuple(step for step, _ in chosen), (*unused, *(note for _, note in chosen if note))


def _swept_step(
    registry: Registry, written: StepSpec, sweep: StepSweep, fallback: StepSpec, block: Where
) -> Iterator[tuple[Step, str]]:
    """Yields each way to run one step of a workflow, with any warning about it.

    The block's values are the fallback, the workflow's win over them, and the sweep's win last.
    """

    def where(setting: str, *rest: str) -> str:
        swept = setting in sweep.model_fields_set
        return block("steps", written.name, setting, *rest) if swept else block(setting, *rest)

    own = _step_tool(registry, written.tool, block("tool"))
    axes = (sweep.tool or [""], sweep.timeout or [written.timeout], choices_of(sweep))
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
        version = swept.tool_version
        if not version and tool is own and (tool.builtin or tool.file.install):
            version = written.tool_version or fallback.tool_version
        effort = swept.effort
        if not effort and has_efforts:
            effort = written.effort or fallback.effort
        chosen = {"tool_version": version, "model": model, "effort": effort, "options": options}
        choice = written.model_copy(update={**chosen, "timeout": timeout})
        warning = ""
        if tool is not own:
            dropped = (written.options.keys() | swept.options.keys()) - options.keys()
            warning = _moved_warning(written, tool, model=model, dropped=sorted(dropped))
        yield resolve_step(tool, choice, where), warning


def _moved_warning(written: StepSpec, tool: Tool, *, model: str, dropped: list[str]) -> str:
    warning = f"Step '{written.name}' runs on {tool.name}, not on {written.tool} as written"
    if model:
        warning += f", for model {model}"
    if dropped:
        warning += f"; it lacks and drops the options {', '.join(dropped)}"
    return f"{warning}."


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
    if not workflow.steps:
        raise UserError(
            f"{workflow.where()}: the workflow has no steps.", "List them under `steps`."
        )
    for index, step in enumerate(workflow.steps):
        where = partial(workflow.where, "steps", index)
        if step.name in (earlier.name for earlier in workflow.steps[:index]):
            raise UserError(
                f"{where('name')}: duplicate step name '{step.name}'.", "Rename one of the two."
            )
        _check_placeholders(step.prompt, where("prompt"))
        tool = _step_tool(registry, step.tool, where("tool"))
        choice = step
        if not step.model and (tool.models or tool.providers):  # the experiment will give one
            choice = step.model_copy(update={"model": next(iter(tool.models), ""), "effort": ""})
        resolve_step(tool, choice, where)


def _check_placeholders(prompt: str, where: str) -> None:
    """Refuses an unknown word in braces. JSON, `code`, ${NAME} and {{name}} are text."""
    prose = re.sub(r"(?s)(`+).*?\1", "", prompt)
    for name in re.findall(r"(?<![{$])\{([A-Za-z][\w-]{2,})\}", prose):
        if name not in PLACEHOLDERS:
            raise UserError(
                f"{where}: unknown placeholder {{{name}}}.",
                f"{suggest(name, PLACEHOLDERS)} To keep it as text, put it in backticks.",
            )
