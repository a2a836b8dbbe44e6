"""Commands for pytest."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from berbench.challenges.runners.shell import ROOT, by_folder, command, words
from berbench.challenges.tree import Tree


def for_files(tree: Tree, paths: Sequence[str]) -> list[str]:
    sources = [_source_folder(tree, project) for project in _projects(tree, paths)]
    return [command(_pytest(sources), words(map(pytest_argument, paths)))]


def for_suite(tree: Tree, paths: Sequence[str]) -> list[str]:
    """Runs pytest in each project's own folder, where its `testpaths` hold."""
    commands = []
    for project in _projects(tree, paths):
        source = _source_folder(tree, project).relative_to(project)
        commands.append(command(_pytest([source]), folder=project))
    return commands


def pytest_argument(path: str) -> str:
    """Gives the file, or its folder if pytest would take `[` or `::` for part of a test's id."""
    while "[" in path or "::" in path:
        path = str(PurePosixPath(path).parent)
    return path


def _projects(tree: Tree, paths: Sequence[str]) -> Iterable[PurePosixPath]:
    return by_folder(paths, lambda path: tree.nearest(path, "pyproject.toml", "setup.py"))


def _source_folder(tree: Tree, project: PurePosixPath) -> PurePosixPath:
    for folder, marker in ((project / "src", ".py"), (project / "lib", "/__init__.py")):
        inside = (name for name in tree.modes if name.startswith(f"{folder}/"))
        if folder / "__init__.py" not in tree and any(name.endswith(marker) for name in inside):
            return folder
    return project


def _pytest(sources: Iterable[PurePosixPath]) -> str:
    # Without the variable, an installed copy of the project could be tested in place of the tree.
    if folders := ":".join(str(folder) for folder in sources if folder != ROOT):
        return f"PYTHONPATH={shlex.quote(folders)} python -m pytest -q"
    return "python -m pytest -q"
