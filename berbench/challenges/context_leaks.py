"""Lines of a challenge's reference patch that a context would show the agent."""

from collections.abc import Iterator

from berbench.agents.contexts import (
    BASE,
    CURRENT,
    NONE,
    Context,
    context_folder,
    context_names,
    load_context,
)
from berbench.challenges.fairness import PatchedTrees
from berbench.challenges.leaks import leaks
from berbench.config.experiment import ExperimentFile, experiment_paths
from berbench.config.files import shown
from berbench.config.project import Project
from berbench.errors import UserError


def contexts_to_check(project: Project) -> list[Context]:
    """Returns every context in `contexts/`, and `current` if an experiment uses it."""
    names = [name for name in context_names(project) if name not in (BASE, NONE, CURRENT)]
    for path in experiment_paths(project).values():
        try:
            names += (name for block in ExperimentFile.read(path).tools for name in block.context)
        except UserError:  # it cannot be run either
            continue
    contexts = []
    for name in dict.fromkeys(names):
        try:
            contexts.append(load_context(project, name, where=name))
        except UserError:
            continue
    return [context for context in contexts if context]


def context_leaks(
    project: Project, reference: bytes, trees: PatchedTrees | None
) -> Iterator[tuple[str, list[tuple[int, str]]]]:
    """Yields each context file that has new code of the reference, with those lines."""
    for context in contexts_to_check(project):
        for file in context.files:
            if lines := leaks(file.content.decode(errors="replace"), reference, trees):
                yield shown(context_folder(project, context.name) / file.path), lines
