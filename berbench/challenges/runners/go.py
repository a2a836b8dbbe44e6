"""Commands for `go test`."""

from collections.abc import Sequence

from berbench.challenges.runners.shell import ROOT, by_folder, command, words
from berbench.challenges.tree import Tree

# A finding of vet, which each Go release has more of, would stop a package's tests from running.
_GO_TEST = "go test -vet=off"


def for_files(tree: Tree, paths: Sequence[str]) -> list[str]:
    commands = []
    for module, files in by_folder(paths, lambda path: tree.nearest(path, "go.mod")).items():
        packages = ["." if file.parent == ROOT else f"./{file.parent}" for file in files]
        commands.append(command(_GO_TEST, words(packages or ["./..."]), module))
    return commands


def for_suite(tree: Tree, paths: Sequence[str]) -> list[str]:
    modules = by_folder(paths, lambda path: tree.nearest(path, "go.mod"))
    return [command(f"{_GO_TEST} ./...", folder=module) for module in modules]
