"""An experiment's configs: the rows of its leaderboard, each with a name and a recipe."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from berbench.agents.contexts import BASE, Context, load_context
from berbench.agents.conventions import convention_of
from berbench.agents.models import as_first_spelled
from berbench.agents.registry import Registry, Workflow
from berbench.agents.step import Step
from berbench.config.experiment import ExperimentFile
from berbench.config.files import shown
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.plan.exam import Exam
from berbench.plan.hosts import checked_hosts, configured_hosts
from berbench.plan.matrix import Combination, combinations
from berbench.records.base import digest
from berbench.records.recipe import Solver
from berbench.records.run import ConfigLabel
from berbench.units import format_duration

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
    everywhere = configured_hosts(project)
    unique: dict[str, tuple[Combination, Solver]] = {}
    notes: dict[str, list[str]] = defaultdict(list)
    contexts = _contexts(project, experiment)
    for combination in combinations(Registry(project), experiment):
        if context := contexts.get(combination.context):
            combination = _with_context(combination, context, experiment)
        solver = _solver(project, combination, everywhere)
        first, _ = unique.setdefault(solver.key, (combination, solver))
        if _base_name(first) != _base_name(combination):
            same = f"{_base_name(combination)} has the same inputs as {_base_name(first)}"
            notes[solver.key].append(f"{same}, and counts once.")
        elif (first.context or BASE) != (combination.context or BASE):
            notes[solver.key].append(
                f"The contexts {first.context} and {combination.context} would give the agent "
                f"the same thing: they have the same files. Only {first.context} is run."
            )
    names = _names([combination for combination, _ in unique.values()])
    return [
        Config(
            _label(name, each),
            each.steps,
            solver,
            each.warnings + tuple(notes[solver.key]),
            _paths(each),
        )
        for name, (each, solver) in zip(names, unique.values(), strict=True)
    ]


def _contexts(project: Project, experiment: ExperimentFile) -> dict[str, Context | None]:
    """Reads each context that the experiment names, once."""
    contexts = {}
    for index, block in enumerate(experiment.tools):
        for name in block.context:
            if name not in contexts:
                where = experiment.where("tools", index, "context")
                contexts[name] = load_context(project, name, where)
    return contexts


def _with_context(
    combination: Combination, context: Context, experiment: ExperimentFile
) -> Combination:
    for step in combination.steps:
        convention = convention_of(step)
        if context.servers and convention and not convention.has_mcp:
            raise UserError(
                f"{experiment.where('tools')}: {step.tool.name} cannot use MCP servers, "
                f"and the context {context.name} has one: {context.servers[0].name}.",
                "Give that tool a context without servers.",
            )
    steps = tuple(replace(step, context=context) for step in combination.steps)
    return replace(combination, steps=steps)


def _solver(project: Project, combination: Combination, everywhere: Sequence[str]) -> Solver:
    hosts: set[str] = set()
    for step in combination.steps:
        if step.tool.kind != "control":
            hosts.update(everywhere)
        where = ", ".join(shown(layer.path) for layer in step.tool.layers)
        if step.hosts:
            hosts.update(checked_hosts(project, step.hosts, where))
        if step.model.endpoint:
            checked_hosts(project, [urlsplit(step.model.endpoint).netloc], where)
    context = combination.steps[0].context
    return Solver(
        steps=tuple(step.recipe for step in combination.steps),
        pre=combination.pre,
        allow_hosts=tuple(sorted(hosts)),
        max_cost_usd=combination.max_cost_usd,
        context=context.digests if context else None,
    )


def _paths(combination: Combination) -> tuple[Path, ...]:
    files = [layer for step in combination.steps for layer in step.tool.layers]
    files += [combination.tool.file] if isinstance(combination.tool, Workflow) else []
    paths = [file.path for file in files]
    paths += [file.path.parent / name for file in files for name in file.files]
    return tuple(dict.fromkeys(path for path in paths if path.is_file()))


def _label(name: str, combination: Combination) -> ConfigLabel:
    tool = combination.tool
    return ConfigLabel.model_validate(
        {
            "name": name,
            "tool": tool.name,
            "kind": "workflow" if isinstance(tool, Workflow) else _KINDS[tool.kind],
            "steps": tuple(step.name for step in combination.steps),
            "axes": _axes(combination),
        }
    )


def _axes(combination: Combination) -> dict[str, str]:
    axes = {"tool": combination.tool.name, "pre": " && ".join(combination.pre)}
    axes["max_cost"] = f"{combination.max_cost_usd:g}" if combination.max_cost_usd else ""
    axes["context"] = combination.context
    for step in combination.steps:
        timeout = step.recipe.timeout_seconds
        values = {
            **step.options,
            "tool": step.tool.name,
            "model": step.model_name,
            "effort": step.recipe.effort,
            "tool_version": step.recipe.version,
            "timeout": format_duration(timeout) if timeout else "",
        }
        prefix = f"{step.name}." if isinstance(combination.tool, Workflow) else ""
        axes |= {prefix + axis: value for axis, value in values.items()}
    return {axis: value for axis, value in axes.items() if value}


def _base_name(combination: Combination) -> str:
    if isinstance(combination.tool, Workflow):
        return combination.tool.name
    step = combination.steps[0]
    return "/".join(filter(None, (step.tool.name, step.model_name, step.recipe.effort)))


def _names(every: Sequence[Combination]) -> list[str]:
    """`tool/model/effort`, then `+axis:value` for what tells a config from its namesakes."""
    namesakes: dict[str, list[int]] = defaultdict(list)
    for index, combination in enumerate(every):
        namesakes[_base_name(combination)].append(index)
    names: dict[int, str] = {}
    for base, indexes in namesakes.items():
        rows = [_axes(every[index]) for index in indexes]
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


def _at_default(combination: Combination) -> set[str]:
    return {
        (f"{step.name}." if isinstance(combination.tool, Workflow) else "") + option
        for step in combination.steps
        for option, value in step.options.items()
        if value == step.tool.options[option].default
    }


def _only_some(axis: str, rows: Sequence[dict[str, str]]) -> bool:
    """Whether configs that run this step on the same tool differ in having the axis at all."""
    tool = axis.rpartition(".")[0] + ".tool"
    having = {row.get(tool) for row in rows if axis in row}
    return any(axis not in row and row.get(tool) in having for row in rows)
