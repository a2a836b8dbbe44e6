"""New experiment files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from berbench.agents.definition import SHIPPED
from berbench.agents.models import model_of
from berbench.agents.registry import CONTROLS, Registry, Tool
from berbench.agents.step import resolve_step
from berbench.config.experiment import experiment_paths
from berbench.config.files import shown, write_atomically
from berbench.config.model import API_VERSION
from berbench.config.project import Project
from berbench.config.schemas import editor_line
from berbench.config.tool import StepSpec
from berbench.errors import UserError

_GUIDE = """\
# Blocks are a union, and the lists in a block multiply. A block can also sweep
# `options` and `tool_version`. Count the cells with: berbench experiment validate {name}
"""


def parse_spec(registry: Registry, spec: str) -> tuple[str, str, str]:
    """TOOL, TOOL/MODEL or TOOL/MODEL/EFFORT, where the model's name may hold a slash."""
    name, _, rest = spec.strip().strip("/").partition("/")
    tool = registry.get(name, spec)
    if not isinstance(tool, Tool):
        if rest:
            raise UserError(
                f"{spec}: {name} is a workflow, whose steps have their own models.",
                "Name it alone, and sweep its `steps` in the file.",
            )
        return name, "", ""
    model = rest
    effort = ""
    if "/" in rest and not model_of(tool, rest):
        model, _, effort = rest.rpartition("/")
    resolve_step(tool, StepSpec.alone(model=model, effort=effort), lambda *_: spec)
    return name, model, effort


def create_experiment(
    project: Project, name: str, specs: Sequence[str], attempts: int | None
) -> Path:
    if not re.fullmatch(r"\w[\w. -]*", name) or name in ("latest", "list", "cell"):
        raise UserError(
            f"'{name}' cannot be an experiment's name.",
            "Put a name first, of letters, digits, dots and hyphens, as in `smoke`. "
            "`berbench report` keeps latest, list and cell for itself.",
        )
    if existing := experiment_paths(project).get(name):
        raise UserError(f"{shown(existing)} exists already.", "Edit it, or choose another name.")
    registry = Registry(project)
    if specs:
        parsed = dict.fromkeys(parse_spec(registry, spec) for spec in specs)
        lines = [line for tool, model, effort in parsed for line in _block(tool, model, effort)]
    else:
        lines = ["  # Every tool, model and effort. Delete what you do not want to pay for."]
        lines += _everything(registry)
        others = [name for name in SHIPPED if name not in registry.own_names]
        lines.append(f"  # Other agents to add: {', '.join(others)}. See: berbench tools list")
    second = project.second_spelling
    header = [f"apiVersion: {API_VERSION}", "kind: Evaluation"] if second else []
    header += [f"attempts: {attempts or project.settings.defaults.attempts}", "tools:"]
    path = project.experiment_folders[second] / f"{name}.yaml"
    comments = editor_line(project, "experiment", path) + _GUIDE.format(name=name)
    write_atomically(path, comments + "\n".join([*header, *lines, ""]))
    return path


def _everything(registry: Registry) -> Iterator[str]:
    for name in sorted(registry.own_names, key=lambda name: name in CONTROLS):
        tool = registry.get(name)
        by_efforts = defaultdict(list)
        for model, spec in tool.models.items() if isinstance(tool, Tool) else ():
            by_efforts[spec.effort, model.rpartition("/")[0]].append(model)
        for (efforts, _), models in by_efforts.items():
            yield from _block(name, models, list(efforts))
        if not by_efforts:
            yield from _block(name, "", "")
        if isinstance(tool, Tool) and tool.options:
            yield "    # options:"
            for option, known in tool.options.items():
                yield f"    #   {option}: {_flow(list(known.values))}"


def _block(tool: str, model: str | list[str], effort: str | list[str]) -> Iterator[str]:
    yield f"  - tool: {_flow(tool)}"
    for name, value in (("model", model), ("effort", effort)):
        if value:
            yield f"    {name}: {_flow(value)}"


def _flow(value: str | list[str]) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=10_000)
    return text.strip()[1:-1]
