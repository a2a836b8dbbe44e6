"""A measured cell as a trajectory in ATIF. A workflow's stages are trajectories inside it."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from berbench.agents.trajectory import Children, Node, add_result, steps_of
from berbench.challenges.export.folder import write
from berbench.config.pricing import Rates
from berbench.models.prices import cost_of
from berbench.plan.cells import Cell
from berbench.records.base import digest
from berbench.records.recipe import StepRecipe
from berbench.records.summary import Summary
from berbench.records.take import StepResult
from berbench.records.usage import Tokens
from berbench.store import Store, layout

VERSION = "ATIF-v1.8"

_MAX_DEPTH = 20  # of subagents within subagents


def write_trajectory(
    cell: Cell, summary: Summary, store: Store, *, rates: Mapping[str, Rates], folder: Path
) -> Path:
    """Writes the trajectory of the take that counts, and gives its path below `folder`."""
    take = summary.take
    take_folder = store.paths.take(take.key, take.id)
    stages = []
    for index, (recipe, result) in enumerate(zip(cell.solver.steps, take.steps, strict=False)):
        step_folder = layout.step_folder(take_folder, index, result.name)
        stages.append(_stage(cell, recipe, result, folder=step_folder, rates=rates))
    if len(cell.solver.steps) == 1 and stages:
        root = stages[0]
    else:
        root = _workflow(cell, take.steps, stages, version=take.berbench)
        root["final_metrics"] = _totals(take.steps, rates, len(root["steps"]))
    root["session_id"] = take.id
    root["extra"] = root.get("extra", {}) | {
        "challenge": cell.exam.id,
        "config": cell.config.name,
        "attempt": cell.attempt,
        "key": cell.key,
        "verdict": summary.verdict,
        "started_at": take.started_at.isoformat(),
        "seconds": take.seconds,
    }
    path = Path(_file_name(cell.config.name), f"{_file_name(cell.exam.id)}.{cell.attempt}.json")
    write(folder / path, _as_json(root))
    return path


def _file_name(name: str) -> str:
    """Different names stay different, even where the file system ignores case."""
    plain = name.replace("/", "__")
    if re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,150}", plain) and "__" not in name:
        return plain
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '-', plain)[:100].strip('-')}-{digest(name)[:8]}"


def _as_json(root: Node) -> bytes:
    """An agent's arguments may hold NaN or half of a surrogate pair, which many readers refuse."""
    plain = json.loads(json.dumps(root), parse_constant=str)
    return json.dumps(plain, indent=2, ensure_ascii=False).encode(errors="replace") + b"\n"


def _lines_of(path: Path) -> Iterator[str]:
    # A store may have come from a shared cache, and a link in it must not pull a local file in.
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
        for line in file:
            yield line.decode(errors="replace").rstrip("\r\n")


def _stage(
    cell: Cell, recipe: StepRecipe, result: StepResult, folder: Path, rates: Mapping[str, Rates]
) -> Node:
    """One tool's work. Its prompt keeps `{workdir}` and `{handover}`, which are not stored."""
    steps, children = steps_of(_lines_of(folder / layout.STDOUT), recipe.tool, recipe.kind)
    if not any(step["source"] == "agent" for step in steps):
        steps.append({"source": "agent", "message": ""})
    for step in steps:
        if recipe.effort and step["source"] == "agent":
            step["reasoning_effort"] = recipe.effort
    agent = {"name": recipe.tool, "version": recipe.version or "unknown"}
    prompt = {"source": "user", "message": recipe.prompt.replace("{prompt}", cell.exam.prompt)}
    root = _trajectory(agent, [prompt, *steps], children)
    if recipe.model:
        root["agent"] = agent | {"model_name": recipe.model}
    root["final_metrics"] = _totals([result], rates, len(root["steps"]))
    root["extra"] = {"kind": recipe.kind, "ending": result.ending}
    return root


def _trajectory(agent: Node, steps: Sequence[Node], children: Children, depth: int = 0) -> Node:
    """Numbers the steps, and takes from `children` the subagents that they start."""
    inner = []
    for step in steps:
        for call in step.get("tool_calls", ()):
            id = call["tool_call_id"]
            if depth < _MAX_DEPTH and (own := children.pop(id, None)):
                subagent = _trajectory(agent, own, children, depth=depth + 1)
                inner.append(subagent | {"trajectory_id": id})
                link = {"source_call_id": id, "subagent_trajectory_ref": [{"trajectory_id": id}]}
                add_result(step, link)
    numbered = [{"step_id": number, **step} for number, step in enumerate(steps, 1)]
    root: Node = {"schema_version": VERSION, "agent": agent, "steps": numbered}
    if inner:
        root["subagent_trajectories"] = inner
    return root


def _workflow(
    cell: Cell, results: Sequence[StepResult], stages: Sequence[Node], version: str
) -> Node:
    """Its steps call no model: each hands over to one of the `stages`."""
    steps: list[Node] = [{"source": "user", "message": cell.exam.prompt}]
    for number, (result, stage) in enumerate(zip(results, stages, strict=False), 1):
        stage["trajectory_id"] = f"{number}-{result.name}"
        steps.append({"source": "agent", "message": f"Step {result.name}", "llm_call_count": 0})
        link = {"trajectory_id": stage["trajectory_id"]}
        add_result(steps[-1], {"subagent_trajectory_ref": [link]})
    root = _trajectory({"name": cell.config.label.tool, "version": version}, steps, {})
    return root | {"subagent_trajectories": list(stages), "extra": {"kind": "workflow"}}


def _totals(results: Sequence[StepResult], rates: Mapping[str, Rates], steps: int) -> Node:
    """A total that is not known in full is left out."""
    totals: Node = {"total_steps": steps}
    costs = [cost_of(result.usage, rates).usd for result in results]
    if None not in costs:
        totals["total_cost_usd"] = round(sum(filter(None, costs)), 9)
    if all(result.usage.complete and result.usage.models is not None for result in results):
        tokens = sum((result.usage.tokens or Tokens() for result in results), Tokens())
        totals["total_prompt_tokens"] = tokens.input + tokens.cache_read + tokens.cache_write
        totals["total_cached_tokens"] = tokens.cache_read
        totals["total_completion_tokens"] = tokens.output
        totals["extra"] = {"total_cache_write_tokens": tokens.cache_write}
    return totals
