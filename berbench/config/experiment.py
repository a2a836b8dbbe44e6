"""An experiment's file, also spelled evaluation: a matrix of configs and a number of attempts."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from berbench.config.files import shown, yaml_files
from berbench.config.model import Count, FileModel, Many, Model, Seconds, Text
from berbench.config.project import Project
from berbench.config.settings import Attempts
from berbench.errors import UserError, suggest
from berbench.records.run import DEFAULT_TOLERANCE

Axis = Annotated[Many[Text], Field(min_length=1)]


class StepSweep(Model):
    """What a block varies in one step of a workflow. Every list is an axis, as in the block."""

    tool: Axis = ()
    tool_version: Axis = ()
    model: Axis = ()
    effort: Axis = ()
    options: dict[str, Axis] = {}
    timeout: Many[Seconds] = ()


class Block(Model):
    """Every list is an axis: the configs are their cross product."""

    tool: Axis
    tool_version: Axis = ()
    """`latest` is the pin in tools.lock."""
    model: Axis = ()
    effort: Axis = ()
    options: dict[str, Axis] = {}
    pre: Many[Text] = ()
    """Commands before the agent. What they write is baseline, not patch."""
    max_cost: Many[Annotated[float, Field(gt=0)]] = ()
    """USD for one cell. Reaching it is a measurement, like a timeout."""
    context: Axis = ()
    """Instructions, skills and MCP servers: base, none, current, or a folder in contexts/."""
    steps: dict[str, StepSweep] = {}
    """For a workflow. Steps that are left out do not multiply the matrix."""


class ExperimentFile(FileModel):
    kind: Literal["Evaluation"] | None = None
    id: Text = ""
    """A name for display. Commands use the file's name."""
    attempts: Attempts | None = None
    concurrency: Count | None = None
    tolerance: Annotated[float, Field(ge=0, le=100)] = DEFAULT_TOLERANCE
    """In points. The pick is the cheapest config whose pass rate is this close to the best."""
    race: bool = False
    """Stop configs that have plainly lost, as `run --race` does."""
    tools: Annotated[Many[Block], Field(min_length=1)]
    """The blocks are a union; duplicates count once."""

    @property
    def name(self) -> str:
        return self.path.stem


def experiment_paths(project: Project) -> dict[str, Path]:
    return yaml_files(*project.experiment_folders)


def load_experiment(project: Project, name: str) -> ExperimentFile:
    paths = experiment_paths(project)
    if name not in paths:
        raise UserError(
            f"There is no experiment '{name}' in {shown(project.folder)}.",
            f"{suggest(name, paths)} Make it with: berbench experiment create {name}".strip(),
        )
    return ExperimentFile.read(paths[name])
