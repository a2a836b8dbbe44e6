"""Checks that everything a run needs is in place, and names the fix for what is not."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from berbench.agents.adapters import adapter_for
from berbench.agents.credentials import find_credentials
from berbench.agents.install import host_architecture, is_installed
from berbench.agents.registry import Registry, Tool, Workflow
from berbench.agents.step import Step, resolve_step
from berbench.config.challenge import load_challenges
from berbench.config.experiment import ExperimentFile, experiment_paths
from berbench.config.files import shown
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.config.tool import StepSpec
from berbench.errors import BerbenchError, UserError
from berbench.jobs.sandboxes import provider_of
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
class Diagnosis:
    """What one check found. A warning is worth knowing, but is no reason not to run."""

    name: str
    status: Status
    detail: str
    fix: str = ""
    cause: str = ""  # a stable code for what a live check found


def examine(project: Project) -> Iterator[Diagnosis]:
    """Makes the checks one by one. One that fails does not stop the others."""
    # Reading the experiments fills these, as far as it gets.
    used: list[Step] = []
    tools: list[Tool] = []
    yield _diagnose("git", _git, project)
    yield _diagnose("challenges", _challenges, project)
    yield _diagnose("experiments", partial(_experiments, used=used, tools=tools), project)
    yield _diagnose("sandbox", partial(_sandbox, used=used), project)
    if project.settings.sandbox == "docker":
        yield _diagnose("Dockerfile", _dockerfile, project)
    yield _diagnose("store", _store, project)
    yield _diagnose("cache", _cache, project)
    for tool in tools:
        steps = [step for step in used if step.tool.name == tool.name]
        if tool.is_downloaded:
            yield _diagnose(tool.name, partial(_installed, tool=tool, steps=steps), project)
        if tool.kind != "control":
            check = partial(_credentials, tool=tool, steps=steps)
            yield _diagnose(f"{tool.name} credentials", check, project)
    yield _diagnose("prices", partial(_prices, used=used), project)


def _diagnose(name: str, check: Callable[[Project], Diagnosis], project: Project) -> Diagnosis:
    """Makes one check, and names its result. A check fails by raising."""
    try:
        return replace(check(project), name=name)
    except BerbenchError as error:
        return Diagnosis(name, "failed", error.message, fix=error.hint)


def _ok(detail: str) -> Diagnosis:
    return Diagnosis("", "ok", detail)


def _warning(detail: str, fix: str) -> Diagnosis:
    return Diagnosis("", "warning", detail, fix=fix)


def _git(project: Project) -> Diagnosis:
    version = project.git.text("--version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < MIN_GIT:
        raise UserError(f"{version} is too old.", "Install git {}.{} or later.".format(*MIN_GIT))
    if not project.git.commit_id("HEAD"):
        raise UserError(f"{project.root} has no commits.", "Use a clone with its history.")
    if project.git.text("rev-parse", "--is-shallow-repository") == "true":
        return _warning("The clone is shallow.", "To make challenges: git fetch --unshallow")
    return _ok(version)


def _challenges(project: Project) -> Diagnosis:
    challenges = load_challenges(project)
    validated = [exam_of(project, each) for each in challenges if each.file.opted_in]
    return _ok(f"{plural(len(challenges), 'challenge')}, {len(validated)} validated")


def _experiments(project: Project, used: list[Step], tools: list[Tool]) -> Diagnosis:
    configured_hosts(project)
    registry = Registry(project)
    tools += registry.tools()
    paths = experiment_paths(project)
    for path in paths.values():
        configs = configs_of(project, ExperimentFile.read(path))
        used += (step for config in configs for step in config.steps)
    others = {step.tool.name: step.tool for step in used if step.tool.shipped}
    tools += (tool for name, tool in others.items() if name not in registry.own_names)
    for tool in map(registry.get, registry.names):
        try:
            if isinstance(tool, Workflow):
                check_workflow(registry, tool)
        except UserError as error:
            return _warning(f"{error.message} No experiment uses it.", error.hint)
    return _ok(", ".join(paths) or "none yet")


def _sandbox(project: Project, used: list[Step]) -> Diagnosis:
    provider = provider_of(project)
    description = provider.check()
    if provider.isolated:
        return _ok(description)
    fix = "Until then, only validation and the controls can run."
    if any(step.tool.kind != "control" for step in used):
        raise UserError(f"{description}.", fix)
    return _warning(f"{description}.", fix)


def _dockerfile(project: Project) -> Diagnosis:
    derived = list(project.folder.glob("environments/*/Dockerfile"))
    if derived and not (project.root / project.settings.dockerfile).is_file():
        return _ok(f"{len(derived)} derived, in {shown(project.folder / 'environments')}")
    return _ok(shown(dockerfile_path(project)))


def _store(project: Project) -> Diagnosis:
    root = project.results
    cells = len(Store(root, lambda _: None).keys())
    existing = next(folder for folder in (root, *root.parents) if folder.exists())
    hint = "Or choose another with `results:` in config.yaml, or with BERBENCH_RESULTS."
    if not os.access(existing, os.W_OK):
        raise UserError(f"{existing} cannot be written.", f"Change its permissions. {hint}")
    if (free := shutil.disk_usage(existing).free) < MIN_FREE_BYTES:
        raise UserError(f"{existing} has {format_size(free)} free.", f"Make room. {hint}")
    return _ok(f"{root}, {plural(cells, 'cell')}")


def _cache(project: Project) -> Diagnosis:
    if not cache_address(project):
        return _ok("none; `cache:` in config.yaml shares results with a team and with CI")
    warnings: list[str] = []
    cache = open_cache(project, Store(project.results, warnings.append))
    assert isinstance(cache, SharedCache)
    cells = sum(subject.startswith("cells/") for subject in cache.load().subjects())
    backend = cache.mirror.backend
    probe = f"claims/doctor/{new_id()}"
    created = cache.attempt(lambda: [backend.create(probe, b"1") for _ in range(2)], writing=True)
    cache.attempt(lambda: backend.delete(probe), writing=True)
    if warnings:
        return _warning(warnings[0], "Check the URL, and the endpoint and keys in the environment.")
    if created and created != [True, False]:
        return _warning(
            f"The cache {cache.label} overwrites objects, so claims exclude nobody.",
            "Use a server that supports conditional writes (If-None-Match).",
        )
    mode = "read-only" if cache.read_only else "read-write"
    return _ok(f"{cache.label}, {mode}, {plural(cells, 'cell')}")


def _installed(project: Project, tool: Tool, steps: list[Step]) -> Diagnosis:
    for step in steps:
        adapter_for(tool.name, tool.kind).check(step, project.settings.sandbox)
    versions = sorted({step.recipe.version for step in steps} or {tool.version})
    if absent := [v for v in versions if not is_installed(tool, v, host_architecture())]:
        return _warning(
            f"{', '.join(absent)} is not installed yet.",
            "The first run that needs it fetches it. To do it now: "
            f"berbench tools install {tool.name}",
        )
    return _ok(f"{', '.join(versions)} installed")


def _credentials(project: Project, tool: Tool, steps: list[Step]) -> Diagnosis:
    choice = StepSpec.alone(model=next(iter(tool.models), ""))
    try:
        found = {
            find_credentials(step, project.settings).description
            for step in steps or [resolve_step(tool, choice, lambda *_: tool.name)]
        }
    except UserError as error:
        if steps:
            raise
        return _warning(f"{error.message} No experiment uses it.", error.hint)
    return _ok(", ".join(sorted(found - {""})) or "none needed")


def _prices(project: Project, used: list[Step]) -> Diagnosis:
    rates = load_rates(project)
    models = sorted({step.recipe.model for step in used if step.tool.providers} - {""})
    if unknown := [model for model in models if not has_price(model, rates)]:
        return _warning(
            f"No price is known for {', '.join(unknown)}, so reports may show no cost.",
            f"Add rates to {user_config_dir() / 'pricing.yaml'}.",
        )
    if not models:
        return _ok("no experiment has a built-in model yet")
    return _ok(f"known for {', '.join(models)}")
