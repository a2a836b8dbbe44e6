"""An experiment's configs: the rows of its leaderboard, each with a name and a recipe."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from berbench.agents.models import as_first_spelled
from berbench.agents.registry import Registry, Tool, Workflow
from berbench.agents.step import Step
from berbench.config.experiment import ExperimentFile
from berbench.config.files import shown
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.plan.exam import Exam
from berbench.plan.hosts import checked_hosts, configured_hosts
from berbench.plan.matrix import check_size, choices_of, variants_of
from berbench.records.base import digest
from berbench.records.recipe import Solver
from berbench.records.run import ConfigLabel
from berbench.units import format_duration

if TYPE_CHECKING:
    from berbench.agents.contexts import Context

_KINDS = {"builtin": "agent", "script": "script", "control": "control"}


@dataclass(frozen=True, eq=False)
class Config:
    label: ConfigLabel
    steps: tuple[Step, ...]
    solver: Solver
    warnings: tuple[str, ...]
    paths: tuple[Path, ...]  # of the files that define its tools

    @property
    def name(self) -> str:
        return self.label.name

    @property
    def context(self) -> Context | None:
        return self.steps[0].context

    @property
    def paid(self) -> bool:
        return any(step.tool.kind != "control" for step in self.steps)

    def solver_for(self, exam: Exam) -> Solver:
        """Its solver for one challenge: the reference patch is an input of `gold` alone."""
        if not any(step.tool == "gold" for step in self.solver.steps):
            return self.solver
        patch = {"reference.patch": exam.grader.reference_patch}
        return _with_files(
            self.solver, [patch if s.tool == "gold" else s.files for s in self.solver.steps]
        )

    @property
    def has_converted_files(self) -> bool:
        """Whether the checkout gave CRLF to a file of its tools."""
        return any(step.tool.files != step.tool.files_on_disk for step in self.steps)

    @property
    def former_efforts(self) -> bool:
        """Whether the first release could key it under another effort."""
        return any(as_first_spelled(step.tool, step.recipe) != step.recipe for step in self.steps)

    def first_spelled(self, solver: Solver) -> Solver:
        """The solver with those efforts."""
        pairs = zip(self.steps, solver.steps, strict=True)
        steps = tuple(as_first_spelled(step.tool, recipe) for step, recipe in pairs)
        fields = {name: getattr(solver, name) for name in Solver.model_fields}
        return Solver(**fields | {"steps": steps})

    def keyed_on_disk(self, solver: Solver) -> Solver:
        """The solver with the digests of its tools' files as they lie in the checkout."""
        files = [
            recipe.files | {file.path: digest(file.content) for file in step.tool.files_on_disk}
            for step, recipe in zip(self.steps, solver.steps, strict=True)
        ]
        return _with_files(solver, files)


def _with_files(solver: Solver, files: Sequence[dict[str, str]]) -> Solver:
    """The solver with other `files` for each of its steps."""
    steps = tuple(
        step.model_copy(update={"files": own})
        for step, own in zip(solver.steps, files, strict=True)
    )
    fields = {name: getattr(solver, name) for name in Solver.model_fields}
    return Solver(**fields | {"steps": steps})


def configs_of(project: Project, experiment: ExperimentFile) -> list[Config]:
    """Returns the experiment's configs, each under a name of its own. Duplicates count once."""
    unique: dict[str, Config] = {}
    for config in _every_config(project, experiment):
        first = unique.setdefault(config.solver.key, config)
        if note := _duplicate_note(first, config):
            unique[config.solver.key] = replace(first, warnings=(*first.warnings, note))
    configs = list(unique.values())
    return [
        replace(config, label=config.label.model_copy(update={"name": name}))
        for name, config in zip(_names(configs), configs, strict=True)
    ]


def _duplicate_note(first: Config, second: Config) -> str:
    """Says why `second` is left out. Empty if the two are written alike."""
    if first.name != second.name:
        return f"{second.name} has the same inputs as {first.name}, and counts once."
    if first.context and second.context and first.context.name != second.context.name:
        return (
            f"The contexts {first.context.name} and {second.context.name} would give the agent "
            f"the same thing: they have the same files. Only {first.context.name} is run."
        )
    return ""


def _every_config(project: Project, experiment: ExperimentFile) -> Iterator[Config]:
    """Multiplies out the blocks. Each config is named `tool/model/effort`, as others may be."""
    everywhere = configured_hosts(project)
    contexts = _contexts(project, experiment)
    registry = Registry(project)
    check_size(experiment)
    for index, block in enumerate(experiment.tools):
        where = partial(experiment.where, "tools", index)
        pre = tuple(command.strip() for command in block.pre)
        axes = (block.tool, choices_of(block), block.max_cost or [None], block.context or [""])
        for name, choice, max_cost, context_name in itertools.product(*axes):
            tool = registry.get(name, where("tool"))
            if isinstance(tool, Tool) and tool.kind == "control":
                max_cost = None
                context_name = ""
            context = contexts.get(context_name)
            for steps, warnings in variants_of(registry, tool, block, choice=choice, where=where):
                if context:
                    steps = _with_context(steps, context, experiment)
                solver = Solver(
                    steps=tuple(step.recipe for step in steps),
                    pre=pre,
                    allow_hosts=_hosts(project, steps, everywhere),
                    max_cost_usd=max_cost,
                    context=context.digests if context else None,
                )
                label = _label(tool, steps, solver, context=context_name)
                yield Config(label, steps, solver, warnings=warnings, paths=_paths(tool, steps))


def _contexts(project: Project, experiment: ExperimentFile) -> dict[str, Context | None]:
    """Reads each context that the experiment names, once."""
    contexts = {}
    for index, block in enumerate(experiment.tools):
        for name in block.context:
            from berbench.agents.contexts import load_context  # most experiments name none

            if name not in contexts:
                where = experiment.where("tools", index, "context")
                contexts[name] = load_context(project, name, where)
    return contexts


def _with_context(
    steps: Sequence[Step], context: Context, experiment: ExperimentFile
) -> tuple[Step, ...]:
    from berbench.agents.conventions import convention_of

    for step in steps:
        convention = convention_of(step)
        if context.servers and convention and not convention.has_mcp:
            raise UserError(
                f"{experiment.where('tools')}: {step.tool.name} cannot use MCP servers, "
                f"and the context {context.name} has one: {context.servers[0].name}.",
                "Give that tool a context without servers.",
            )
    return tuple(replace(step, context=context) for step in steps)


def _hosts(project: Project, steps: Sequence[Step], everywhere: Sequence[str]) -> tuple[str, ...]:
    """Returns the hosts that the steps may reach. It checks their models' endpoints, too."""
    hosts: set[str] = set()
    for step in steps:
        if step.tool.kind != "control":
            hosts.update(everywhere)
        where = ", ".join(shown(layer.path) for layer in step.tool.layers)
        if step.hosts:
            hosts.update(checked_hosts(project, step.hosts, where))
        if step.model.endpoint:
            checked_hosts(project, [urlsplit(step.model.endpoint).netloc], where)
    return tuple(sorted(hosts))


def _paths(tool: Tool | Workflow, steps: Sequence[Step]) -> tuple[Path, ...]:
    files = [layer for step in steps for layer in step.tool.layers]
    if isinstance(tool, Workflow):
        files.append(tool)
    paths = [file.path for file in files]
    paths += [file.path.parent / name for file in files for name in file.files]
    return tuple(dict.fromkeys(path for path in paths if path.is_file()))


def _label(
    tool: Tool | Workflow, steps: Sequence[Step], solver: Solver, context: str
) -> ConfigLabel:
    if isinstance(tool, Workflow):
        name = tool.name
        kind = "workflow"
    else:
        name = "/".join(filter(None, (tool.name, steps[0].model_name, steps[0].recipe.effort)))
        kind = _KINDS[tool.kind]
    axes = {
        "tool": tool.name,
        "pre": " && ".join(solver.pre),
        "max_cost": f"{solver.max_cost_usd:g}" if solver.max_cost_usd else "",
        "context": context,
    }
    for step in steps:
        timeout = step.recipe.timeout_seconds
        values = {
            **step.options,
            "tool": step.tool.name,
            "model": step.model_name,
            "effort": step.recipe.effort,
            "tool_version": step.recipe.version,
            "timeout": format_duration(timeout) if timeout else "",
        }
        axes |= {_axis_name(kind, step, setting): value for setting, value in values.items()}
    return ConfigLabel.model_validate(
        {
            "name": name,
            "tool": tool.name,
            "kind": kind,
            "steps": tuple(step.name for step in steps),
            "axes": {axis: value for axis, value in axes.items() if value},
        }
    )


def _axis_name(kind: str, step: Step, setting: str) -> str:
    return f"{step.name}.{setting}" if kind == "workflow" else setting


def _names(every: Sequence[Config]) -> list[str]:
    """`tool/model/effort`, then `+axis:value` for what tells a config from its namesakes."""
    namesakes: dict[str, list[int]] = defaultdict(list)
    for index, config in enumerate(every):
        namesakes[config.name].append(index)
    names: dict[int, str] = {}
    for base, indexes in namesakes.items():
        rows = [every[index].label.axes for index in indexes]
        pres = list(dict.fromkeys(row["pre"] for row in rows if "pre" in row))
        axes = dict.fromkeys(axis for row in rows for axis in row)
        telling = [axis for axis in axes if len({row.get(axis) for row in rows} - {None}) > 1]
        telling += [axis for axis in axes if axis not in telling and _only_some(axis, rows)]
        for index, row in zip(indexes, rows, strict=True):
            # Among several options, a name that spelled out every default would be unreadable.
            defaults = _at_default(every[index]) if len(telling) > 1 else set()
            parts: dict[str, list[str]] = defaultdict(list)
            for axis in (axis for axis in telling if axis in row and axis not in defaults):
                step, _, last = axis.rpartition(".")
                value = str(pres.index(row[axis]) + 1) if axis == "pre" else row[axis]
                grouped = step and last in ("tool", "model", "effort")
                parts[step if grouped else axis].append(value)
            name = base + "".join(f"+{axis}:{'/'.join(values)}" for axis, values in parts.items())
            names[index] = name if name not in names.values() else f"{name}+{index + 1}"
    return [names[index] for index in range(len(every))]


def _at_default(config: Config) -> set[str]:
    """Returns the axes of the options that have their default value."""
    return {
        _axis_name(config.label.kind, step, option)
        for step in config.steps
        for option, value in step.options.items()
        if value == step.tool.options[option].default
    }


def _only_some(axis: str, rows: Sequence[dict[str, str]]) -> bool:
    """Whether configs that run this step on the same tool differ in having the axis at all."""
    tool = axis.rpartition(".")[0] + ".tool"
    having = {row.get(tool) for row in rows if axis in row}
    return any(axis not in row and row.get(tool) in having for row in rows)
