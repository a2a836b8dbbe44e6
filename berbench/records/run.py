"""A run: the keys, takes and grades that one invocation touched, never a copy of them."""

from datetime import datetime
from typing import Literal

from berbench.records.base import Record

Status = Literal["reused", "fetch", "regrade", "run"]

DEFAULT_TOLERANCE = 5.0  # in points


class ConfigLabel(Record):
    """How a config is shown. None of this is in a key."""

    name: str
    tool: str
    kind: Literal["agent", "script", "control", "workflow"]
    steps: tuple[str, ...]
    """The names of its steps."""
    axes: dict[str, str] = {}
    """Its value on each axis: `tool`, `model`, `effort`, an option, `plan.model` and so on."""


class RunCell(Record):
    key: str
    grader: str
    challenge: str
    config: str
    attempt: int
    status: Status
    take: str = ""
    """The take that counted when the run ended."""
    grade: str = ""
    """The `id` of the grade that counted then. With `take` and `grader`, it names that grade."""
    made: tuple[str, ...] = ()
    """The takes that this run made, errors included."""
    error: str = ""
    """Why the cell was left unmeasured, as a verdict such as `adapter_error`."""
    message: str = ""


class Skipped(Record):
    challenge: str
    reason: str


class Run(Record):
    id: str
    experiment: str
    started_at: datetime
    seconds: float
    interrupted: bool = False
    configs: tuple[ConfigLabel, ...]
    skipped: tuple[Skipped, ...] = ()
    cells: tuple[RunCell, ...]
    """After a race, only those that it asked for: a stopped config's others are no errors."""
    tolerance: float = DEFAULT_TOLERANCE
    """In points: how far below the leader the cheapest config may be, and still be the pick."""
    seed: int = 0
    """It decides the order of the challenges."""
    racers: tuple[str, ...] = ()
    """The configs that raced. Empty if the run was no race."""
    challenges: tuple[str, ...] = ()
    """All that the race could have gone on to."""
    dropped: dict[str, str] = {}
    """The challenges that left the race for every config, each with its grader's key."""

    @property
    def raced(self) -> bool:
        return bool(self.racers)

    @property
    def unmeasured(self) -> list[RunCell]:
        """The cells that were left without a result, and that the same run would try again."""
        return [cell for cell in self.cells if not cell.take and cell.challenge not in self.dropped]
