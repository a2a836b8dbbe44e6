"""What an environment is derived from: a pull request's trees, and the choices that they leave."""

import configparser
import logging
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import Any, Literal

from berbench.challenges.tree import Tree
from berbench.text import printable

log = logging.getLogger(__name__)

MAX_MANIFESTS = 2000  # of one tree; the shallowest are read
# A longer file counts as empty.
MAX_MANIFEST_CHARACTERS = 500_000
MAX_LOCK_CHARACTERS = 20_000_000

Install = Literal["usual", "plain", "none"]

_MANIFEST = re.compile(
    r"""(?:^|/)(?:
        pyproject\.toml | setup\.(?:py|cfg) | tox\.(?:ini|toml) | (?:hatch|pylock|\.?mise)\.toml
      | noxfile\.py | pytest\.(?:ini|toml) | Pipfile(?:\.lock)? | (?:uv|poetry|pdm|Cargo)\.lock
      | [^/]*(?:requirements|constraints)[^/]*(?:/[^/]*)?\.(?:txt|in|pip)
      | \.(?:python|node|java|go)-version(?:-default)? | \.tool-versions | \.nvmrc | \.sdkmanrc
      | Cargo\.toml | rust-toolchain(?:\.toml)? | go\.(?:mod|sum|work) | package\.json
      | pom\.xml | [^/]*\.gradle(?:\.kts)? | libs\.versions\.toml | gradle-wrapper\.properties
      | \.github/(?:workflows|actions)/.*\.ya?ml | \.(?:gitlab-ci|travis)\.yml
      | \.circleci/config\.yml | azure-pipelines\.yml
    )$""",
    re.VERBOSE,
)
_LOCK = re.compile(r"(?:\.lock|pylock\.toml|go\.sum)$")
_FOREIGN = re.compile(r"(?:^|/)(?:node_modules|_?vendor|third_party|testdata|_*fixtures_*)/")
# Folders whose manifests describe a sample, and no part of the project.
_ASIDE = re.compile(r"(?:^|/)(?:tests?|testing|examples?|samples?|docs?|bench\w*|templates?)/")


@dataclass(frozen=True)
class FixCommit:
    """A pull request. Its manifests are read with the fix, and so list what it adds."""

    base: Tree
    fix: Tree
    time: datetime  # when it landed
    tests: tuple[str, ...]  # the files that hold its tests
    sources: tuple[str, ...]  # the files of its reference patch
    commands: str  # that run its tests
    title: str = ""
    mentions: str = ""  # the changed lines that name a version of Python

    def folders(self, suffixes: tuple[str, ...], *names: str) -> list[PurePosixPath]:
        """Gives the folders with one of these manifests that hold its files of one language."""
        found = []
        for path in (*self.tests, *self.sources):
            if not path.endswith(suffixes):
                continue
            folder = self.fix.nearest(path, *names)
            is_sample = is_aside(f"{folder}/") and path not in self.tests
            if not is_sample and any(folder / name in self.fix for name in names):
                found.append(folder)
        return sorted(set(found)) or shallowest(self.fix, *names)


@dataclass(frozen=True)
class Choices:
    """All that a commit's files leave open. With the commit, it determines the Dockerfile."""

    versions: dict[str, str]
    """Each language's toolchain."""
    date: datetime | None
    """No dependency is newer. None takes today's."""
    first_versions: dict[str, str] = field(default_factory=dict)
    """The toolchains that the commit's files suggested, before the ladder."""
    locked: bool = True
    """Whether the versions in the commit's lock come before those of the date."""
    added: tuple[str, ...] = ()
    """Python packages that the tests turned out to need."""
    exempt: tuple[str, ...] = ()
    """Python packages that are bound by neither the lock nor the date."""
    dropped: tuple[str, ...] = ()
    """Python packages that cannot be installed."""
    all_extras: bool = False
    system: tuple[str, ...] = ()
    """Debian's packages."""
    variables: dict[str, str] = field(default_factory=dict)
    install: Install = "usual"
    """`plain` installs from the whole tree, with today's build tools and no shared layer."""
    build_first: bool = False
    """Whether package.json's `build` script runs before the tests."""
    pins: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By language, what the other choices resolved to."""


def stamp(moment: datetime) -> str:
    """Spells a moment in full, since tools take a bare date for local time."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def is_aside(path: str) -> bool:
    return bool(_ASIDE.search(path) or _FOREIGN.search(path))


@lru_cache(maxsize=64)
def manifests(tree: Tree) -> dict[str, str]:
    """Reads, in one call of git, each file that may say what the tree needs."""
    paths = [path for path in tree.modes if _MANIFEST.search(path) and not _FOREIGN.search(path)]
    paths.sort(key=lambda path: path.count("/"))
    found = {}
    for path, text in tree.read_many(paths[:MAX_MANIFESTS]).items():
        limit = MAX_LOCK_CHARACTERS if _LOCK.search(path) else MAX_MANIFEST_CHARACTERS
        if len(text) > limit:
            _warn_of_length(path, limit)
            text = ""
        found[path] = _plain(text)
    return found


@cache
def _warn_of_length(path: str, limit: int) -> None:
    """Warns once, though most commits have the file."""
    log.warning("%s is not read, since it has over %s characters.", printable(path), f"{limit:,}")


def _plain(text: str) -> str:
    """Undoes how Windows saves a file: its line ends, a mark, and UTF-16 if it is all ASCII."""
    return text.replace("\0", "").lstrip("\ufeff\ufffd").replace("\r\n", "\n").replace("\r", "\n")


def read(tree: Tree, path: str | PurePosixPath) -> str:
    return manifests(tree).get(str(path), "")


def named(tree: Tree, *names: str) -> list[PurePosixPath]:
    """Lists the manifests of these names, the shallowest first."""
    return [path for path in map(PurePosixPath, manifests(tree)) if path.name in names]


def shallowest(tree: Tree, *names: str) -> list[PurePosixPath]:
    return [path.parent for path in named(tree, *names) if not is_aside(str(path))][:1]


def upwards(folders: Iterable[PurePosixPath]) -> list[PurePosixPath]:
    """Gives the folders and all that are above them, the nearest first."""
    return list(dict.fromkeys(up for folder in folders for up in (folder, *folder.parents)))


def toml(tree: Tree, path: str | PurePosixPath) -> dict[str, Any]:
    """Reads a TOML file. One that is absent or broken has no settings."""
    return _parsed(read(tree, path))


@lru_cache(maxsize=256)
def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError):
        return {}


def ini(tree: Tree, path: PurePosixPath) -> dict[str, dict[str, str]]:
    return parse_ini(read(tree, path))


def parse_ini(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string(text)
    except configparser.Error:
        return {}
    return {name: dict(section) for name, section in parser.items()}


def table(document: object, *keys: str) -> dict[str, Any]:
    """Gives the mapping under these keys, or an empty one if something else is there."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def texts(value: object) -> list[str]:
    """Gives the strings of a list, or the lines of a string."""
    if isinstance(value, str):
        return [line.strip() for line in value.splitlines() if line.strip()]
    return [each for each in items(value) if isinstance(each, str)]
