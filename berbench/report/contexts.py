"""Whether a context helps: each value against the first, and what of it was really used."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from berbench.report.blocks import Section, Table
from berbench.report.model import AxisEffect, CellResult, Report, Use
from berbench.report.wording import gap_text, listing, one_line
from berbench.text import plural

AXIS = "context"

_MOST_ROWS = 30
_KINDS = {"skill": "skill", "mcp_tool": "MCP tool"}


def counts_of(steps: Iterable[dict[str, int | None]]) -> dict[str, int | None]:
    """Adds up the steps' counts by name. One step's unknown makes the sum unknown."""
    sums: dict[str, int | None] = {}
    for counts in steps:
        for name, count in counts.items():
            so_far = sums.get(name, 0)
            sums[name] = None if so_far is None or count is None else so_far + count
    return sums


def uses_of(cells: Sequence[CellResult]) -> tuple[Use, ...]:
    """Counts each skill and MCP tool over the measured cells of each config that had it."""
    found: dict[tuple[str, Literal["skill", "mcp_tool"], str], list[int | None]] = defaultdict(list)
    for cell in cells:
        for name, count in cell.skills.items():
            found[cell.config, "skill", name].append(count)
        for name, count in cell.mcp_tools.items():
            found[cell.config, "mcp_tool", name].append(count)
    uses = []
    for (config, kind, name), counts in found.items():
        known = [count for count in counts if count is not None]
        uses.append(
            Use(
                config,
                kind,
                name,
                calls=sum(known) if known else None,
                cells_used=sum(map(bool, known)) if known else None,
                cells=len(known),
            )
        )
    return tuple(uses)


def section(report: Report) -> Section:
    """Says what each context changed. It is empty unless the experiment has that axis."""
    if not any(AXIS in axes for axes in report.axes.values()):
        return Section("")
    used = sorted((use for use in report.uses if use.calls), key=lambda use: -(use.calls or 0))
    rows = [
        [use.config, _named(use), f"{use.cells_used} of {use.cells}", str(use.calls)]
        for use in used[:_MOST_ROWS]
    ]
    bullets = [_verdict(effect) for effect in report.effects if effect.axis == AXIS]
    bullets += _without_calls(report.uses)
    if left_out := len(used) - len(rows):
        bullets.append(f"report.json counts {plural(left_out, 'more use')}.")
    return Section(
        "Does the context help?",
        table=Table(["config", "used", "in cells", "calls"], rows, 0) if rows else None,
        bullets=bullets,
    )


def _verdict(effect: AxisEffect) -> str:
    gap = effect.gap
    finding = "is not shown to pass more or less than"
    if gap.significant:
        finding = "passes more than" if gap.difference > 0 else "passes less than"
    over = plural(gap.challenges, "challenge")
    if effect.pairs > 1:
        over += f" and {effect.pairs} pairs of configs"
    return f"Context {effect.value} {finding} {effect.baseline}, over {over}: {gap_text(gap)}."


def _without_calls(uses: Sequence[Use]) -> Iterator[str]:
    for config in dict.fromkeys(use.config for use in uses):
        own = [use for use in uses if use.config == config]
        if names := [_named(use) for use in own if use.calls == 0]:
            yield f"{config} never used {listing(names)}."
        if names := [_named(use) for use in own if use.calls is None]:
            yield f"Whether {config} used {listing(names)} is unknown."


def _named(use: Use) -> str:
    return f"{_KINDS[use.kind]} {one_line(use.name, 60)}"
