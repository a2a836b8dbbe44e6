"""Warnings about contexts, above all of two configs that would give the agent the same thing."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations

from berbench.agents.contexts import is_context_path
from berbench.agents.conventions import files_to_lay, read_by
from berbench.git import Git, GitError
from berbench.grading.trees import git_id
from berbench.loose_json import Json
from berbench.plan.cells import Cell, Matrix
from berbench.plan.configs import Config
from berbench.text import listed, plural

_DOCUMENT_OPTIONS = ("project_doc", "agents_md")
_LINK = "120000"


def arm_warnings(matrix: Matrix, to_run: Iterable[Cell]) -> list[str]:
    """Returns what to know of the contexts before these cells are paid for."""
    unpaid = {(cell.config, cell.exam) for cell in to_run}
    if not unpaid or not matrix.git:
        return []
    git = matrix.git
    contexts = [config.context for config in matrix.configs if config.context]
    extras = {file.path for context in contexts for file in context.files}
    base_files = cache(lambda commit: _files_at(git, commit, extras))
    given = cache(lambda config, commit: _given(config, base_files(commit)))
    warnings = list(_on_hooks(config for config, _ in unpaid))
    for first, second in _rivals(matrix.configs):
        exams = [exam for exam in matrix.exams if {(first, exam), (second, exam)} & unpaid]
        try:
            same = [
                exam.id
                for exam in exams
                if given(first, exam.environment.base_commit)
                == given(second, exam.environment.base_commit)
            ]
        except GitError:  # a base commit is not here yet
            continue
        if same:
            warnings.append(_same_thing(first, second, same, of=len(exams)))
    return warnings


def _same_thing(first: Config, second: Config, same: Sequence[str], of: int) -> str:
    where = f"{len(same)} of {plural(of, 'challenge')} ({listed(same)})"
    if len(same) == of:
        where = "every challenge"
    advice = "The agent reads nothing in which they differ."
    if not any(config.context and config.context.files for config in (first, second)):
        advice = (
            "An agent gets the instruction files of each challenge's base commit. "
            "To test today's, use `context: [none, current]`."
        )
    return (
        f"{first.name} and {second.name} would give the agent the same thing on {where}, "
        f"and both are paid for. {advice}"
    )


def _rivals(configs: Sequence[Config]) -> Iterator[tuple[Config, Config]]:
    """Yields the pairs that differ only in their context, or in which documents they read."""
    if not any(config.context or _document_options(config) for config in configs):
        return
    alike = defaultdict(list)
    for config in configs:
        rest = config.solver.model_dump(exclude={"context"})
        if not (config.solver.pre or any(step.recipe.pre for step in config.steps)):
            for step in rest["steps"]:  # a `pre` may write the documents
                step["options"] = {
                    name: value
                    for name, value in step["options"].items()
                    if name not in _DOCUMENT_OPTIONS
                }
        alike[repr(rest)].append(config)
    for group in alike.values():
        yield from combinations(group, 2)


def _document_options(config: Config) -> bool:
    return any(name in step.recipe.options for step in config.steps for name in _DOCUMENT_OPTIONS)


def _given(config: Config, base: Mapping[str, str]) -> list[object]:
    """Returns a value that is equal for two configs whose agents read the same."""
    tree = {path: content for path, content in base.items() if is_context_path(path)}
    servers: object = ()
    if context := config.context:
        laid = {
            file.path: git_id(file.content) for file in files_to_lay(context, config.steps, base)
        }
        tree = {
            path: content
            for path, content in laid.items()
            if is_context_path(path) or content != base.get(path)
        }
        servers = context.servers
    return [servers, *(set(read_by(step, tree)) for step in config.steps)]


def _files_at(git: Git, commit: str, extras: set[str]) -> dict[str, str]:
    """Returns the blob ids of a commit's context files, and of `extras`. Links are followed."""
    blobs = {}
    links = {}
    for entry in os.fsdecode(git.run("ls-tree", "-rz", commit)).split("\0")[:-1]:
        description, _, path = entry.partition("\t")
        blobs[path] = description[-40:]
        if description.startswith(_LINK) and is_context_path(path):
            target = git.text("cat-file", "blob", blobs[path])
            links[path] = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    for link, target in links.items():
        del blobs[link]
        for path in [path for path in blobs if f"{path}/".startswith(f"{target}/")]:
            blobs[link + path.removeprefix(target)] = blobs[path]
    return {path: id for path, id in blobs.items() if path in extras or is_context_path(path)}


def _on_hooks(configs: Iterable[Config]) -> Iterator[str]:
    contexts = {
        config.context.name: config.context
        for config in configs
        if config.context and any(step.tool.name == "claude-code" for step in config.steps)
    }
    for name in sorted(contexts):
        for file in contexts[name].files:
            if file.path == ".claude/settings.json" and Json.parse(file.content)["hooks"]:
                yield (
                    f"The context {name} has hooks in {file.path}. "
                    "Claude Code runs them only with the option `user_settings: all`."
                )
