"""Which new files stay out of a patch."""

import posixpath
from collections.abc import Collection, Iterable, Mapping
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
    """By the folder that they apply to."""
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


class Ignore:
    """A new file stays out when both the baseline's rules and today's say so.

    So an agent cannot hide its work by editing a .gitignore, but can un-ignore a file that its
    fix needs. A folder that it made may ignore itself, as build tools' folders do.
    """

    def __init__(
        self,
        baseline: Mapping[str, GitIgnoreSpec],
        today: Mapping[str, GitIgnoreSpec],
        known_folders: Collection[str],
        paths: Collection[str],
    ) -> None:
        own = {folder: rules for folder, rules in today.items() if folder not in known_folders}
        self._rule_sets = ({**baseline, **own}, today)
        self._known_folders = known_folders
        self._paths = paths
        self._folders: dict[str, str | None] = {"": None}

    def cause(self, path: str) -> str | None:
        """The ignored folder (ending in /) that holds `path`, or `path` if it is ignored itself."""
        folder, _, name = path.rpartition("/")
        return self._folder(folder) or (path if _reserved(name) or self._matches(path) else None)

    def _folder(self, path: str) -> str | None:
        if path not in self._folders:
            parent, _, name = path.rpartition("/")
            by_product = path not in self._known_folders and (
                name in _BY_PRODUCTS
                or any(f"{path}/{mark}" in self._paths for mark in _MARKS_OF_BY_PRODUCTS)
                or (name == "target" and posixpath.join(parent, "pom.xml") in self._paths)
            )
            self._folders[path] = self._folder(parent) or (
                f"{path}/" if by_product or _reserved(name) or self._matches(f"{path}/") else None
            )
        return self._folders[path]

    def _matches(self, path: str) -> bool:
        return all(_ignored_by(rules, path) for rules in self._rule_sets)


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
