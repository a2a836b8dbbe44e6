"""Every input of a cell and of a grader. A key is the xxh3-128 of a recipe's canonical JSON.

A field at its default is left out of the JSON. So a new field whose default does nothing
changes no key, and no default here may ever change.
"""

from functools import cached_property
from typing import Literal

from berbench.records.base import Record, canonical, digest

SandboxKind = Literal["docker", "local"]
ServiceName = Literal["postgres", "redis"]
ToolKind = Literal["builtin", "script", "control"]


class Keyed(Record):
    """A record with a key. Change one through its constructor: `model_copy` keeps the key."""

    @cached_property
    def canonical(self) -> str:
        return canonical(self.model_dump(mode="json", exclude_defaults=True))

    @cached_property
    def key(self) -> str:
        return digest(self.canonical)


class Resources(Record):
    cpus: float
    memory_bytes: int
    pids: int


class Server(Record):
    """A server on the sandbox's loopback."""

    name: str
    port: int
    user: str = ""
    password: str = ""
    database: str = ""
    hosts: tuple[str, ...] = ()
    env: dict[str, str] = {}
    """The variables that commands get."""

    def __str__(self) -> str:
        return f"{self.name} ({digest(canonical(self.model_dump()))[:6]})"


class Environment(Keyed):
    base_commit: str
    sandbox: SandboxKind
    resources: Resources
    dockerfile: str = ""
    """The file's text. Empty for the local sandbox, which does not use it."""
    build_args: dict[str, str] = {}
    setup: tuple[str, ...] = ()
    sandbox_plugin: str = ""
    """The plug-in that runs it. `sandbox` is then `docker`, a value that every release reads."""
    services: tuple[Server, ...] = ()
    skip_submodules: tuple[str, ...] = ()


class Problem(Keyed):
    """The challenge's share of a cell: all that the agent is given."""

    environment: Environment
    prompt: str
    timeout_seconds: float


class StepRecipe(Record):
    tool: str
    kind: ToolKind
    revision: int = 1
    """Stands in for a built-in's command line; raised only when results would differ."""
    version: str = ""
    model: str = ""
    """The API's id, not the name in the experiment."""
    endpoint: str = ""
    effort: str = ""
    options: dict[str, str] = {}
    """A built-in's own options. Those that users define appear as their effects, below."""
    prompt: str = "{prompt}"
    timeout_seconds: float | None = None
    on_timeout: Literal["fail", "continue"] = "fail"
    run: str = ""
    install: str = ""
    """The package that `version` is of, and its interpreter."""
    protocol: str = ""
    """`acp` for an agent that speaks it. Its `kind` is one that every release reads."""
    files: dict[str, str] = {}
    """Digests of a script's files, or of the patch that `gold` applies."""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    pre: tuple[str, ...] = ()
    post: tuple[str, ...] = ()


class Solver(Keyed):
    """The config's share of a cell."""

    steps: tuple[StepRecipe, ...]
    pre: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    """Hosts named in the user's files, normalised and sorted."""
    max_cost_usd: float | None = None
    context: dict[str, str] | None = None
    """Digests of the context's files. None for the base commit's own, and empty for `none`."""


class Recipe(Record):
    attempt: int
    problem: Problem
    solver: Solver


def recipe_json(problem: Problem, solver: Solver, attempt: int) -> str:
    """A Recipe's canonical JSON, joined from parts that thousands of cells share."""
    return f'{{"attempt":{attempt},"problem":{problem.canonical},"solver":{solver.canonical}}}'


class Grader(Keyed):
    environment: Environment
    revision: int
    tests_patch: str
    """A digest, as is `reference_patch`."""
    reference_patch: str
    commands: tuple[str, ...]
    timeout_seconds: float
    protected: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    suite: str = ""
    """The command of the wider suite."""
