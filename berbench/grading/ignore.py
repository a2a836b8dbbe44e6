"""Which new files stay out of a patch."""

import posixpath
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

from pathspec import GitIgnoreSpec

from berbench.sandbox.protocol import File

# Left by running the tests or installing packages, whether or not a .gitignore names them.
_BY_PRODUCTS = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", "node_modules"}
_BY_PRODUCTS |= {".tox", ".nox", ".hypothesis", ".gradle"}
_MARKS_OF_BY_PRODUCTS = ("pyvenv.cfg", "CACHEDIR.TAG")  # Cargo's target folder has the latter


def is_rule_file(path: str) -> bool:
    return posixpath.basename(path) == ".gitignore"


def parse_rules(files: Iterable[File]) -> dict[str, GitIgnoreSpec]:
    """Reads .gitignore files. Returns their rules by the folder that they apply to."""
    rules = {}
    for file in files:
        lines = []
        for line in file.content.decode("utf-8-sig", "surrogateescape").splitlines():
            with suppress(ValueError):  # git passes over a malformed pattern too
                GitIgnoreSpec.from_lines([line])
                lines.append(line)
        rules[posixpath.dirname(file.path)] = GitIgnoreSpec.from_lines(lines)
    return rules


def folders_of(paths: Iterable[str]) -> set[str]:
    folders = {""}
    for path in paths:
        while (path := path.rpartition("/")[0]) not in folders:
            folders.add(path)
    return folders


def ignoring(
    baseline: Mapping[str, GitIgnoreSpec],
    today: Mapping[str, GitIgnoreSpec],
    known_folders: Collection[str],
    paths: Collection[str],
) -> Callable[[str], str | None]:
    """Returns a function that names what keeps a new file out of a patch, if anything does: the
    ignored folder (ending in /) that holds it, or the file itself.

    A file stays out when both the baseline's rules and today's say so. So an agent cannot hide
    its work by editing a .gitignore, but can un-ignore a file that its fix needs. A folder that
    it made may ignore itself, as build tools' folders do.
    """
    own = {folder: rules for folder, rules in today.items() if folder not in known_folders}
    rule_sets = ({**baseline, **own}, today)
    folders: dict[str, str | None] = {"": None}

    def matches(path: str) -> bool:
        return all(_ignored_by(rules, path) for rules in rule_sets)

    def ignored_folder(path: str) -> str | None:
        if path not in folders:
            parent, _, name = path.rpartition("/")
            cause = ignored_folder(parent)
            by_product = path not in known_folders and _is_by_product(path, paths)
            if not cause and (by_product or _reserved(name) or matches(f"{path}/")):
                cause = f"{path}/"
            folders[path] = cause
        return folders[path]

    def ignored_as(path: str) -> str | None:
        folder, _, name = path.rpartition("/")
        cause = ignored_folder(folder)
        if not cause and (_reserved(name) or matches(path)):
            return path
        return cause

    return ignored_as


def _is_by_product(folder: str, paths: Collection[str]) -> bool:
    parent, _, name = folder.rpartition("/")
    return (
        name in _BY_PRODUCTS
        or any(f"{folder}/{mark}" in paths for mark in _MARKS_OF_BY_PRODUCTS)
        or (name == "target" and posixpath.join(parent, "pom.xml") in paths)
    )


def _reserved(name: str) -> bool:
    return name.lower() == ".git"  # git stores no such path


def _ignored_by(rules: Mapping[str, GitIgnoreSpec], path: str) -> bool:
    folder = path.rstrip("/")
    while folder:
        folder = folder.rpartition("/")[0]
        if spec := rules.get(folder):
            verdict = spec.check_file(path[len(folder) :].lstrip("/")).include
            if verdict is not None:
                return verdict
    return False
