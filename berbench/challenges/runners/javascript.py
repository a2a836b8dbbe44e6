"""Commands for the test runners of JavaScript and TypeScript."""

import json
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from berbench.challenges.runners.shell import ROOT, by_folder, command, words
from berbench.challenges.tree import Tree

_RUNNERS = {
    "vitest": "npx vitest run",
    "jest": "npx jest --runTestsByPath",
    "mocha": "npx mocha",
    "ava": "npx ava",
    "tap": "npx tap",
}


def for_files(tree: Tree, paths: Sequence[str]) -> list[str]:
    return [_command(tree, folder, files) for folder, files in _packages(tree, paths).items()]


def for_suite(tree: Tree, paths: Sequence[str]) -> list[str]:
    return [_command(tree, folder, []) for folder in _packages(tree, paths)]


def _packages(tree: Tree, paths: Sequence[str]) -> dict[PurePosixPath, list[PurePosixPath]]:
    def package_of(path: str) -> PurePosixPath:
        return next((f for f in PurePosixPath(path).parents if _runner(tree, f)), ROOT)

    return by_folder(paths, package_of)


def _command(tree: Tree, folder: PurePosixPath, files: Sequence[PurePosixPath]) -> str:
    runner = _runner(tree, folder) or "node --test"
    if not files:
        runner = runner.removesuffix(" --runTestsByPath")
    return command(runner, words(files), folder)


def _runner(tree: Tree, folder: PurePosixPath) -> str:
    try:
        package = json.loads(tree.read(folder / "package.json"))
        script = str(package.get("scripts", {}).get("test", ""))
        installed = {*package.get("dependencies", ()), *package.get("devDependencies", ())}
    except (ValueError, AttributeError, TypeError):
        return ""
    if node := re.search(r"\b(node|tsx)((?: --?\S+(?: (?!-)\S+)?)*?) --test(?![\w-])", script):
        return f"{'npx tsx' if node[1] == 'tsx' else 'node'}{node[2]} --test"
    named = [name for name in _RUNNERS if re.search(rf"\b{name}\b", script)]
    named += [name for name in _RUNNERS if name in installed]
    return _RUNNERS[named[0]] if named else ""
