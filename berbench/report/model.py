"""A report. Every view shows one of these, and report.json is this, field for field.

These are dataclasses, not records, since a run that has nothing to do still builds one a cell.
For the same reason a cell and its steps are not frozen. Only their quality is set afterwards.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, GetPydanticSchema, TypeAdapter, with_config

from berbench.plan.plan import Plan
from berbench.records.grade import Verdict
from berbench.records.quality import Quality
from berbench.records.recipe import Solver
from berbench.records.run import ConfigLabel, Skipped
from berbench.records.take import Ending, Take
from berbench.report.blocks import Section

Kind = Literal["agent", "workflow", "script", "script workflow", "control"]
SpendKind = Literal["counted", "errored", "superseded", "ungraded"]
Standing = Literal["leader", "tied", "behind", "stopped", "control"]
Claim = Literal["wins", "beats_pick", "chance", "too_few", "none"]

_NOT_IN_JSON = Field(exclude=True)
_NO_SCHEMA = GetPydanticSchema(lambda _, schema_of: schema_of(Any))


@dataclass(slots=True, unsafe_hash=True)
class StepFigures:
    """One step of a measured cell."""

    name: str
    tool: str
    model: str
    ending: Ending
    cost_usd: float | None
    cost_at_least_usd: float
    cost_source: Literal["tool", "user", "builtin"] | None
    """The tool's own figure, the user's prices, or the built-in ones."""
    cost_missing: tuple[str, ...]
    """What keeps the cost from being exact, in words."""
    tokens: int | None
    lines_changed: int
    seconds: float
    route: Literal["gateway", "tunnel", "none"]
    """How it reached its model."""


@dataclass(slots=True, unsafe_hash=True)
class CellResult:
    """A measurement. What is unknown is null, never 0 and never a partial sum."""

    key: str
    challenge: str
    config: str
    attempt: int
    verdict: Verdict
    timed_out: bool
    cost_usd: float | None
    cost_at_least_usd: float
    """The part of the cost that is known."""
    requests: int
    """The model requests that were billed, or may have been. 0 when they were not counted."""
    unknown_requests: int
    """Those of them that did not say all that they used."""
    tokens: int | None
    lines_changed: int
    seconds: float
    path: str
    """The take's folder, absolute."""
    take: str
    grader: str
    steps: tuple[StepFigures, ...]
    weak: bool
    """Graded by exit code alone."""
    restored: bool
    """The patch changed the test runner's hooks or settings, which were put back before grading."""
    isolated: bool
    extra_hosts: tuple[str, ...]
    denied_hosts: tuple[str, ...]
    refused_requests: tuple[str, ...]
    """What the gateway would not forward."""
    notes: tuple[str, ...]
    grade: str = ""
    """The `id` of its grade. Empty unless the patch was graded again by the same grader."""
    source_lines_changed: int | None = None
    """Those of `lines_changed` that are not in test files."""
    image: str = ""
    """The digest of the image that the agent worked in."""
    waited_seconds: float = 0
    """For a busy or failing provider. Like the next two, this is not part of `seconds`."""
    frozen_seconds: float = 0
    """While berbench, the machine or the sandbox stood still."""
    starved_seconds: float = 0
    """While other work held the processors."""
    quality: Quality | None = field(default=None, hash=False)
    """Would it be merged? Null until a run has worked that out."""
    quality_notes: Annotated[tuple[str, ...], _NOT_IN_JSON] = ()
    """Why some of `quality` is unknown."""
    record: Annotated[Take | None, _NO_SCHEMA, _NOT_IN_JSON] = field(
        default=None, repr=False, compare=False
    )
    """The stored take, so that no view has to read it again."""
    skills: Mapping[str, int | None] = field(default_factory=dict, hash=False)
    """How often the agent loaded each skill that it had."""
    mcp_tools: Mapping[str, int | None] = field(default_factory=dict, hash=False)
    """How often it called each `SERVER/TOOL` of its context."""

    @property
    def cost_missing(self) -> list[str]:
        return list(dict.fromkeys(item for step in self.steps for item in step.cost_missing))


@dataclass(frozen=True, slots=True)
class MissingCell:
    """A planned cell without a measurement."""

    key: str
    challenge: str
    config: str
    attempt: int
    command: str
    """Fills the cell in."""
    error: str | None = None
    """The verdict, such as `adapter_error`, when the last try ended in an error."""
    message: str | None = None
    take: str | None = None
    """The take that ended in that error, or that waits for its grade."""
    predates: tuple[str, ...] = ()
    """The inputs that changed since an earlier result of this cell."""
    regrade: bool = False
    """Its patch is stored, so filling it in starts no agent."""
    stopped: bool = False
    """A race had no need of it. This is no error."""


@dataclass(frozen=True)
class Gap:
    """One side's pass rate less the other's, paired by challenge."""

    difference: float
    interval: tuple[float, float]
    """At 95% for all the comparisons of its family at once."""
    p_value: float
    """Two-sided, and corrected for the number of comparisons in its family."""
    significant: bool
    challenges: int
    cost_ratio: float | None
    cost_ratio_interval: tuple[float, float] | None = None
    """At 95%, for this comparison alone."""


@dataclass(frozen=True)
class StepMeans:
    """One step of a config, per cell. A step that was not reached counts as 0."""

    name: str
    cost_usd: float | None
    cost_at_least_usd: float
    tokens: float | None
    lines_changed: float
    seconds: float


@dataclass(frozen=True)
class Row:
    """A config's line in the leaderboard. In a mean, each ranked challenge weighs the same."""

    rank: int
    config: str
    kind: Kind
    passed: int
    cells: int
    """Measured on the ranked challenges."""
    challenges: int
    """How many of the ranked challenges it ran. Its figures are over those."""
    pass_rate: float
    interval: tuple[float, float]
    cost_usd: float | None
    """Null unless it is exact."""
    cost_interval: tuple[float, float] | None
    """Of `cost_usd`, at 95%. Null if that is, or if the challenges are too few to set a bound."""
    cost_at_least_usd: float
    """The part of the cost that is known."""
    ranking_cost_usd: float | None
    """The cost that ranks: `cost_usd`, or an estimate if only a few requests are unknown."""
    tokens: float | None
    lines_changed: float
    seconds: float
    cost_per_solved_usd: float | None
    pass_at_k: float | None
    """The chance that one of `k` attempts passes. Null only if a race left it fewer than `k`."""
    pass_all_k: float | None
    """The chance that all of `k` attempts pass."""
    planned: int
    """This count and the next three cover the unranked challenges too, but no `stopped` cell."""
    measured: int
    timeouts: int
    errors: int
    steps: tuple[StepMeans, ...]
    standing: Standing = "control"
    """`tied` means not shown to be behind the leader. It does not mean equal.
    If no config solved anything, there is no leader and all are tied.
    `stopped` means that a race stopped it, and it is neither behind nor tied."""
    versus_leader: Gap | None = None
    """On the challenges that both ran."""
    frontier: bool = False
    """It solves something, and as measured no rival beats it on rate or cost at no loss."""


@dataclass(frozen=True)
class Recommendation:
    """Which config to pick, and how sure that is. It never names a control."""

    outcome: Literal["winner", "tied", "too_few", "no_comparison"]
    """`winner`: the `leader` beats every other config. `tied`: that is not shown."""
    headline: str
    """The first sentence of `decision`."""
    reasons: tuple[str, ...] = ()
    """What else bears on it."""
    pick: str | None = None
    """The cheapest config that measured within `tolerance` of the leader."""
    leader: str | None = None
    tied: tuple[str, ...] = ()
    cheapest: str | None = None
    """Of the leader and those tied with it."""
    more_challenges: int | None = None
    """About how many more before any lead can count (`too_few`), or would tell the leader from
    the next if the gap is as it looks (`tied`)."""
    detectable_gap: float | None = None
    """The smallest lead that the ranked challenges make a winner of, four times in five."""
    decision: tuple[str, ...] = ()
    """At most three sentences: what to use, what it costs, and how sure that is."""


@dataclass(frozen=True, kw_only=True)
class RaceFigures:
    """A race, as replayed from the stored results. Controls take no part in it."""

    tolerance: float
    """In points. The race stopped configs by this one."""
    seed: int
    challenges: int
    """How many it could have gone on to."""
    rungs: tuple[int, ...]
    """How many challenges each rung holds. Intervals and tests allow for a look at each."""
    rates: Mapping[int, Mapping[str, float]]
    """By the size of each rung that was decided, the first attempts' pass rates."""
    stopped: Mapping[str, int]
    """The configs that were stopped, each with the number of challenges that it ran."""
    dropped: tuple[str, ...]
    """The challenges that left the race, as they are broken or could not be validated."""
    pick: str | None
    """The race's own, on first attempts. `recommendation` goes by later attempts too."""
    provisional: bool
    """The race is not over."""
    cells: int
    """Those of its whole rungs, and the later attempts of the configs that were not stopped."""
    cost_usd: float | None
    """Of those cells, whichever run paid for them. Null unless it is exact."""
    cost_at_least_usd: float
    full_cells: int
    full_cost_usd: float | None
    """An estimate for the full matrix, from each config's mean cost."""
    is_default: Annotated[bool, _NOT_IN_JSON] = False
    """The experiment may say `race: true`, so that a full run takes `--no-race`."""


@dataclass(frozen=True)
class AxisEffect:
    """`value` over `baseline`, across the pairs of configs that differ in nothing else."""

    axis: str
    value: str
    baseline: str
    pairs: int
    gap: Gap


@dataclass(frozen=True)
class Use:
    """How much one config used a skill or an MCP tool."""

    config: str
    kind: Literal["skill", "mcp_tool"]
    name: str
    calls: int | None
    cells_used: int | None
    cells: int
    """The measured cells that had it, and in which its use could be seen."""


@dataclass(frozen=True)
class WorkflowEffect:
    """A workflow over its control: a config of one step."""

    workflow: str
    control: str
    gap: Gap


@dataclass(frozen=True)
class Spend:
    """What a group of takes cost."""

    takes: int
    cost_usd: float | None
    at_least_usd: float
    """The part that is known."""


@dataclass(frozen=True)
class Note:
    """Something that a reader should know before trusting the figures."""

    kind: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Group:
    """The ranked challenges of one kind, and how each config that ran them all did."""

    by: str
    """`size`, `area` or `language`, going by the reference patch, or `repository`."""
    name: str
    challenges: tuple[str, ...]
    passed: Mapping[str, int]
    cells: Mapping[str, int]
    pass_rates: Mapping[str, float]
    best: tuple[str, ...]
    """The configs with the highest pass rate. Empty if none solved anything."""
    claim: Claim
    """What the data supports about the first of `best`: that it beats every other config here, or
    the pick. With `chance` or `too_few` its lead could be chance, and with `none` it has none."""


@dataclass(frozen=True, kw_only=True)
class Repository:
    """One of several repositories in a report."""

    name: str
    path: str
    results: str
    """Its results directory."""
    challenges: tuple[str, ...]
    """As the report names them: the repository's name, `#`, and the challenge's own id."""
    leaderboard: tuple[Row, ...]
    """Over its part of the ranked challenges."""


@with_config(ConfigDict(use_attribute_docstrings=True, title="BERBench report"))
@dataclass(frozen=True, kw_only=True)
class Report:
    schema: Literal[1] = 1
    experiment: str
    repository: str = ""
    """As its forge names it, or else its folder's name."""
    repositories: tuple[Repository, ...] = ()
    """Set when this is a report over several."""
    first_measured: datetime | None = None
    last_measured: datetime | None = None
    """When the first and the last of `cells` began."""
    berbench_versions: tuple[str, ...] = ()
    """Those that measured the cells."""
    run: str | None
    """Set when this is the report of one run."""
    only: tuple[str, ...]
    """The challenges that it was narrowed to."""
    broken: Mapping[str, str] = field(default_factory=dict)
    """Errors of the benchmark: each challenge that `gold` fails or `noop` passes, and which."""
    tolerance: float
    """In points: how far below the leader the cheapest config may measure, and be the pick."""
    recommendation: Recommendation
    race: RaceFigures | None = None
    ranked_challenges: tuple[str, ...]
    unranked_challenges: tuple[str, ...]
    """Some config in the leaderboard has no measurement of these, or they are `broken`, or a
    race did not reach them."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """The title of each challenge's pull request, where it is known."""
    prompt_origins: Mapping[str, str] = field(default_factory=dict)
    """Where each challenge's prompt comes from, as in `challenge list`, if that is known."""
    thin_prompts: Mapping[str, str] = field(default_factory=dict)
    """Each challenge whose prompt says too little of what is wanted, with the reason."""
    configs: Mapping[str, Kind]
    """Every planned config, measured or not."""
    axes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Each config's `tool`, `model`, `effort`, `tool_version` and options. In a workflow, each
    has its step's name in front, as in `plan.model`."""
    looks: int = 1
    """The points at which a race might have ended. Intervals and tests allow for each."""
    k: int
    """The number of attempts that every config has on every ranked challenge.
    After a race, every config that was not stopped."""
    leaderboard: tuple[Row, ...]
    groups: tuple[Group, ...] = ()
    """Where each config wins."""
    analyses: Mapping[str, Any] = field(default_factory=dict)
    """The data of further sections: `quality` by config, `history`, `common_failures` and
    `recall`. One with nothing to say is absent."""
    effects: tuple[AxisEffect, ...]
    """These, `workflows` and the frontier are left out once a race has stopped a config."""
    workflows: tuple[WorkflowEffect, ...]
    uses: tuple[Use, ...] = ()
    spend: Mapping[SpendKind, Spend]
    """Only the `counted` takes are in the leaderboard."""
    notes: tuple[Note, ...]
    skipped: tuple[Skipped, ...]
    late_exclusions: Mapping[str, str] = field(default_factory=dict)
    """Each challenge that was excluded after it had results, with the reason."""
    cells: tuple[CellResult, ...]
    missing: tuple[MissingCell, ...]
    references: Annotated[Mapping[str, bytes], _NOT_IN_JSON] = field(default_factory=dict)
    """By challenge, like the next two, for the views that show them."""
    hidden_tests: Annotated[Mapping[str, bytes], _NOT_IN_JSON] = field(default_factory=dict)
    prompts: Annotated[Mapping[str, str], _NOT_IN_JSON] = field(default_factory=dict)
    definitions: Annotated[tuple[tuple[ConfigLabel, Solver | None], ...], _NOT_IN_JSON] = ()
    ranked_cells: Annotated[
        Mapping[str, Sequence[Sequence[CellResult]]], _NO_SCHEMA, _NOT_IN_JSON
    ] = field(default_factory=dict, repr=False, compare=False)
    """By config, its attempts at each challenge that its row counts."""
    findings: Annotated[tuple[Section, ...], _NOT_IN_JSON] = ()
    """Further sections for every view."""
    plan: Annotated[Plan | None, _NO_SCHEMA, _NOT_IN_JSON] = field(
        default=None, repr=False, compare=False
    )
    """Set in the report of an experiment."""
    is_complete: Annotated[bool, _NOT_IN_JSON] = False
    """False for the leaderboard that ends a run, which lacks what `details.complete` adds."""

    def rows(self) -> list[dict[str, str | int | float | bool | None]]:
        """One flat dict for each cell, measured or not, as `pandas.DataFrame` takes them.

        The keys are the CSV's columns. What is unknown or does not apply is None.
        """
        from berbench.report.spreadsheet import rows_of

        return rows_of(self)


def to_json(report: Report) -> bytes:
    return TypeAdapter(Report).dump_json(report, indent=2) + b"\n"


def json_schema() -> dict[str, Any]:
    return TypeAdapter(Report).json_schema(mode="serialization")
