"""Commands for `go test`."""

from collections.abc import Sequence

from berbench.challenges.runners.shell import ROOT, by_folder, command, words
from berbench.challenges.tree import Tree


def for_files(tree: Tree, paths: Sequence[str]) -> list[str]:
    commands = []
    for module, files in by_folder(paths, lambda path: tree.nearest(path, "go.mod")).items():
        packages = ["." if file.parent == ROOT else f"./{file.parent}" for file in files]
        commands.append(command("go test", words(packages or ["./..."]), module))
    return commands


def for_suite(tree: Tree, paths: Sequence[str]) -> list[str]:
    modules = by_folder(paths, lambda path: tree.nearest(path, "go.mod"))
    return [command("go test ./...", folder=module) for module in modules]
