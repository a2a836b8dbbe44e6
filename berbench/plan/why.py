"""Why a cell has no result: which inputs differ from those of the nearest stored cell."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from berbench.plan.cells import Cell
from berbench.records.base import Record
from berbench.records.recipe import Recipe
from berbench.records.take import Take
from berbench.store import Store
from berbench.text import listed
from berbench.units import format_duration, format_size

_INPUT_NAMES = {
    "base_commit": "base commit",
    "dockerfile": "Dockerfile",
    "sandbox_plugin": "sandbox plug-in",
    "memory_bytes": "memory",
    "timeout_seconds": "timeout",
    "max_cost_usd": "max_cost",
    "allow_hosts": "allowed hosts",
    "version": "tool version",
    "build_args": "build arg",
    "skip_submodules": "skipped submodules",
    "options": "option",
    "files": "file",
    "tests_patch": "hidden tests",
    "reference_patch": "reference patch",
    "commands": "verify commands",
    "protected": "protected paths",
    "suite": "wider suite",
}
_LONG_TEXTS = ("prompt", "dockerfile", "run")
_DIGESTS = ("files", "context", "tests_patch", "reference_patch", "base_commit")

Measured = dict[tuple[object, ...], list[tuple[Recipe, Take]]]
"""Cells by their family and their challenge's name, and also by family and prompt."""


@dataclass(frozen=True)
class InputChange:
    input: str
    old: str
    new: str
    excerpt: bool = False  # old and new are cut from something longer

    @property
    def brief(self) -> str:
        return f"{self.input} changed" if self.excerpt else str(self)

    def __str__(self) -> str:
        return f"{self.input} changed: {self.old} → {self.new}"


def input_changes(old: Record, new: Record, prefix: str = "") -> Iterator[InputChange]:
    for field in type(new).model_fields:
        before = getattr(old, field)
        after = getattr(new, field)
        if before == after:
            continue
        name = prefix + _INPUT_NAMES.get(field, field)
        if isinstance(after, Record):
            yield from input_changes(before, after, prefix)
        elif field == "steps":
            for number, pair in enumerate(zip(before, after, strict=True), 1):
                yield from input_changes(*pair, f"step {number} " if len(after) > 1 else "")
        elif field == "context" and None in (before, after):
            yield InputChange(name, _context_kind(before), _context_kind(after))
        elif isinstance(after, dict):
            for key in sorted(before.keys() | after.keys()):
                if before.get(key) != after.get(key):
                    yield _change(f"{name} {key}", field, before.get(key), after.get(key))
        else:
            yield _change(name, field, before, after)


def _context_kind(digests: dict[str, str] | None) -> str:
    if digests is None:
        return "base"
    return listed(list(digests)) or "none"


def _change(name: str, field: str, old: Any, new: Any) -> InputChange:
    if field in _LONG_TEXTS:
        return InputChange(name, *_where_they_differ(old, new), excerpt=True)
    return InputChange(name, _shown(field, old), _shown(field, new), excerpt=field in _DIGESTS)


def _shown(field: str, value: Any) -> str:
    if value in (None, "", ()):
        return "(none)"
    if field in _DIGESTS:
        return str(value[:8])
    if field == "timeout_seconds":
        return format_duration(value)
    if field == "memory_bytes":
        return format_size(value)
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, tuple):
        value = ", ".join(map(str, value))
    return str(value)[:120]


def _common_length(first: str, second: str) -> int:
    differing = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _where_they_differ(old: str, new: str) -> tuple[str, str]:
    """The words between the texts' common start and their common end."""
    start = _common_length(old, new)
    end = _common_length(old[start:][::-1], new[start:][::-1])
    while start and not old[start - 1].isspace():
        start -= 1
    while end and not old[len(old) - end].isspace():
        end -= 1

    def cut(text: str) -> str:
        part = text[start : len(text) - end]
        return repr(part if len(part) <= 40 else part[:39] + "…")

    return cut(old), cut(new)


def _family(attempt: int, steps: Sequence[Any]) -> tuple[object, ...]:
    return attempt, *(step.tool for step in steps)


def measured_cells(store: Store, current: Collection[str]) -> Measured:
    """Indexes the store's measured cells, less the experiment's own, whose keys are `current`."""
    index: Measured = defaultdict(list)
    for key in store.keys():  # noqa: SIM118
        if key in current or not (recipe := store.recipe(key)):
            continue
        takes = store.readable_takes(key)
        if take := next((take for take in takes if take.measured), None):
            family = _family(recipe.attempt, recipe.solver.steps)
            index[take.challenge, family].append((recipe, take))
            index[recipe.problem.prompt, family].append((recipe, take))
    return index


def changes_since_measured(cell: Cell, measured: Measured) -> list[InputChange]:
    """Compares a cell with the nearest measured one. Empty if nothing like it was measured."""
    family = _family(cell.attempt, cell.solver.steps)
    candidates = measured.get((cell.exam.id, family)) or [
        (recipe, take)
        for recipe, take in measured.get((cell.exam.problem.prompt, family), ())
        if recipe.problem.environment.base_commit == cell.exam.environment.base_commit
    ]
    if not candidates:
        return []
    recipe = Recipe(attempt=cell.attempt, problem=cell.exam.problem, solver=cell.solver)
    newest_first = sorted(candidates, key=lambda pair: pair[1].started_at, reverse=True)
    return min((list(input_changes(old, recipe)) for old, _ in newest_first), key=len)


def changes_since_graded(cell: Cell, take: Take, store: Store) -> list[InputChange]:
    """Compares a cell's tests with the nearest that graded the take. Empty if none has."""
    graders = filter(None, map(store.grader, store.graders_of(take)))
    changes = (list(input_changes(old, cell.exam.grader)) for old in graders)
    return min(changes, key=len, default=[])
