"""Checks that everything a run needs is in place, and names the fix for what is not."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from berbench.agents.adapters import adapter_for
from berbench.agents.credentials import find_credentials
from berbench.agents.install import host_architecture, is_installed
from berbench.agents.registry import Registry, Tool, Workflow
from berbench.agents.step import Choice, Step, resolve_step
from berbench.config.challenge import load_challenges
from berbench.config.experiment import ExperimentFile, experiment_paths
from berbench.config.files import shown
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.errors import BerbenchError, UserError
from berbench.graph.host import provider_of
from berbench.models.prices import has_price
from berbench.paths import user_config_dir
from berbench.plan.configs import configs_of
from berbench.plan.exam import dockerfile_path, exam_of
from berbench.plan.hosts import configured_hosts
from berbench.plan.matrix import check_workflow
from berbench.records.base import new_id
from berbench.store import Store
from berbench.store.address import cache_address, open_cache
from berbench.store.shared_cache import SharedCache
from berbench.store.store import MIN_FREE_BYTES
from berbench.text import plural
from berbench.units import format_size

MIN_GIT = (2, 32)  # the first with GIT_CONFIG_GLOBAL

Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str
    fix: str = ""


class _Caution(BerbenchError):
    """Worth knowing, but no reason not to run."""


def _check(name: str, look: Callable[[], str], needed: bool = True) -> Check:
    try:
        return Check(name, "ok", look())
    except BerbenchError as error:
        fails = needed and not isinstance(error, _Caution)
        return Check(name, "failed" if fails else "warning", error.message, error.hint)


def examine(project: Project) -> Iterator[Check]:
    used: list[Step] = []
    tools: list[Tool] = []
    yield _check("git", partial(_git, project))
    yield _check("challenges", partial(_challenges, project))
    yield _check("experiments", partial(_experiments, project, used, tools))
    yield _check("sandbox", partial(_sandbox, project, used))
    if project.settings.sandbox == "docker":
        yield _check("Dockerfile", lambda: shown(dockerfile_path(project)))
    yield _check("store", partial(_store, project))
    yield _check("cache", partial(_cache, project))
    for tool in (tool for tool in tools if tool.kind != "control"):
        steps = [step for step in used if step.tool.name == tool.name]
        if tool.builtin:
            yield _check(tool.name, partial(_installed, project, tool, steps))
        look = partial(_credentials, project, tool, steps)
        yield _check(f"{tool.name} credentials", look, needed=bool(steps))
    yield _check("prices", partial(_prices, project, used))


def _git(project: Project) -> str:
    version = project.git.text("--version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_GIT:
        raise UserError(f"{version} is too old.", "Install git {}.{} or later.".format(*MIN_GIT))
    if not project.git.commit_id("HEAD"):
        raise UserError(f"{project.root} has no commits.", "Use a clone with its history.")
    if project.git.text("rev-parse", "--is-shallow-repository") == "true":
        raise _Caution("The clone is shallow.", "To make challenges: git fetch --unshallow")
    return version


def _challenges(project: Project) -> str:
    challenges = load_challenges(project)
    validated = [exam_of(project, each) for each in challenges if each.file.opted_in]
    return f"{plural(len(challenges), 'challenge')}, {len(validated)} validated"


def _experiments(project: Project, used: list[Step], tools: list[Tool]) -> str:
    configured_hosts(project)
    registry = Registry(project)
    tools += registry.tools()
    paths = experiment_paths(project)
    for path in paths.values():
        configs = configs_of(project, ExperimentFile.read(path))
        used += (step for config in configs for step in config.steps)
    for tool in map(registry.get, registry.names):
        try:
            if isinstance(tool, Workflow):
                check_workflow(registry, tool)
        except UserError as error:
            raise _Caution(f"{error.message} No experiment uses it.", error.hint) from None
    return ", ".join(paths) or "none yet"


def _sandbox(project: Project, used: list[Step]) -> str:
    provider = provider_of(project)
    description = provider.check()
    if provider.isolated:
        return description
    kind = UserError if any(step.tool.kind != "control" for step in used) else _Caution
    raise kind(f"{description}.", "Until then, only validation and the controls can run.")


def _store(project: Project) -> str:
    root = project.results
    cells = len(Store(root, lambda _: None).keys())
    existing = next(folder for folder in (root, *root.parents) if folder.exists())
    hint = "Or choose another with `results:` in config.yaml, or with BERBENCH_RESULTS."
    if not os.access(existing, os.W_OK):
        raise UserError(f"{existing} cannot be written.", f"Change its permissions. {hint}")
    if (free := shutil.disk_usage(existing).free) < MIN_FREE_BYTES:
        raise UserError(f"{existing} has {format_size(free)} free.", f"Make room. {hint}")
    return f"{root}, {plural(cells, 'cell')}"


def _cache(project: Project) -> str:
    if not cache_address(project):
        return "none; `cache:` in config.yaml shares results with a team and with CI"
    warnings: list[str] = []
    cache = open_cache(project, Store(project.results, warnings.append))
    assert isinstance(cache, SharedCache)
    cells = sum(subject.startswith("cells/") for subject in cache.load().subjects())
    backend, probe = cache.mirror.backend, f"claims/doctor/{new_id()}"
    created = cache.attempt(lambda: [backend.create(probe, b"1") for _ in range(2)], writing=True)
    cache.attempt(lambda: backend.delete(probe), writing=True)
    if warnings:
        raise _Caution(warnings[0], "Check the URL, and the endpoint and keys in the environment.")
    if created and created != [True, False]:
        raise _Caution(
            f"The cache {cache.label} overwrites objects, so claims exclude nobody.",
            "Use a server that supports conditional writes (If-None-Match).",
        )
    mode = "read-only" if cache.read_only else "read-write"
    return f"{cache.label}, {mode}, {plural(cells, 'cell')}"


def _installed(project: Project, tool: Tool, steps: list[Step]) -> str:
    for step in steps:
        adapter_for(tool.name, tool.kind).check(step, project.settings.sandbox)
    versions = sorted({step.recipe.version for step in steps} or {tool.version})
    if absent := [v for v in versions if not is_installed(tool, v, host_architecture())]:
        raise _Caution(
            f"{', '.join(absent)} is not installed yet.",
            "The first run that needs it fetches it. To do it now: berbench tools install",
        )
    return f"{', '.join(versions)} installed"


def _credentials(project: Project, tool: Tool, steps: list[Step]) -> str:
    choice = Choice(model=next(iter(tool.models), ""))
    try:
        found = {
            find_credentials(step, project.settings).description
            for step in steps or [resolve_step("agent", tool, choice, lambda *_: tool.name)]
        }
    except UserError as error:
        unused = "" if steps else " No experiment uses it."
        raise UserError(error.message + unused, error.hint) from None
    return ", ".join(sorted(found - {""})) or "none needed"


def _prices(project: Project, used: list[Step]) -> str:
    rates = load_rates(project)
    models = sorted({step.recipe.model for step in used if step.tool.builtin})
    if unknown := [model for model in models if not has_price(model, rates)]:
        raise _Caution(
            f"No price is known for {', '.join(unknown)}, so reports may show no cost.",
            f"Add rates to {user_config_dir() / 'pricing.yaml'}.",
        )
    return f"known for {', '.join(models)}" if models else "no experiment has a built-in model yet"
