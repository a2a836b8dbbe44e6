"""Which of a challenge's files belong to its tests and their runner, and not to a fix."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Literal

from berbench.grading.hooks import names, scripts, sections
from berbench.grading.ignore import folders_of

Role = Literal["source", "build", "mixed", "settings", "hook", "test"]

_BESIDE_THEIR_SOURCE = re.compile(r"\.(?:go|rs|[cm]?[jt]sx?|snap)$")


def parents(path: str) -> Iterator[str]:
    """Yields the folders above a path, the innermost first, less the root."""
    while path := path.rpartition("/")[0]:
        yield path


def _top(path: str) -> str:
    return path.partition("/")[0]


class Roles:
    """Tells the part that each path plays in a challenge.

    `base` is every path before the pull request; `hidden` and `fixed` are its two patches'.
    """

    def __init__(
        self,
        commands: Sequence[str],
        base: Collection[str],
        hidden: Collection[str],
        fixed: Collection[str],
        read: scripts.Reader,
    ) -> None:
        self._base = base
        self._hidden = hidden
        self._paths = {*base, *hidden, *fixed}
        self._source = [p for p in fixed if not (names.TEST_FILE.search(p) or _is_settings(p))]
        self._source_folders = folders_of(self._source)

        paths = self._paths
        folders = folders_of(paths)
        self.command_words = scripts.words_reached(commands, paths, folders, read=read)
        self._places = scripts.folders_named(self.command_words, folders)
        started = scripts.scripts_started(self.command_words, self._places, paths, read=read)
        settings = scripts.settings_files(self._places, paths)
        text = "\n".join([*commands, *read([*started, *settings]).values()])
        plugins = scripts.plugins_loaded(text, self.command_words, self._places, paths, read=read)
        self._scripts = started | plugins
        self._on_path = scripts.folders_on_path(text)
        self._programs = names.PROGRAMS.union(map(posixpath.basename, self.command_words))
        self._modules = re.findall(r"python[\d.]* -m (\w+)", "\n".join(commands))

        texts = read([*hidden, *self._source])

        def words(paths: Collection[str]) -> set[str]:
            return {word for path in paths for word in re.findall(r"[\w-]+", texts.get(path, ""))}

        self._named_by_tests_alone = words(hidden) - words(self._source)

    def of(self, path: str) -> Role:
        """Gives the role of a path, which need not exist yet."""
        if _is_settings(path):
            return "settings"
        if names.TEST_FILE.search(path):
            return "test"
        if self._is_hook(path):
            return "hook"
        if self._serves_tests(path):
            return "test"
        if sections.is_mixed(path):
            return "mixed"
        if names.BUILD.search(path):
            return "build"
        return "source"

    def _is_hook(self, path: str) -> bool:
        """Whether the commands or their runner would load or start the file by themselves."""
        folder, _, name = path.rpartition("/")
        if names.LOADED.search(path) or path in self._scripts or self._is_dependency(path):
            return True
        if names.MAKEFILE.search(path) and scripts.runs_make(self.command_words):
            return True
        if name == "build.rs":
            return posixpath.join(folder, "Cargo.toml") in self._paths
        if path in self._base:
            return False
        if name.endswith(".pth"):  # elsewhere, it is a model's weights
            return folder in self._import_roots or folder.endswith("-packages")
        # A program ahead of the real one on PATH, or a file that `make test` takes for its target.
        in_reach = folder in self._places or posixpath.basename(folder) in ("bin", ".bin")
        known = folder in self._on_path or (in_reach and name in self._programs)
        return (known and "." not in name) or self._shadows(path)

    def _is_dependency(self, path: str) -> bool:
        """Whether the path is in a copy of other projects that the reference leaves alone."""
        return any(
            posixpath.basename(folder) in ("node_modules", "site-packages")
            or f"{folder}/modules.txt" in self._base
            for folder in (path, *parents(path))
            if folder not in self._source_folders
        )

    def _shadows(self, path: str) -> bool:
        """Whether Python would import the path in place of a module that the runner uses."""
        for root in self._import_roots:
            prefix = posixpath.join(root, "")
            if not path.startswith(prefix):
                continue
            first, _, rest = path.removeprefix(prefix).partition("/")
            module, dot, _ = first.partition(".")
            if rest:  # a folder without this file loses to the installed package
                importable = not dot and rest.startswith("__init__.")
                importable &= prefix + first not in self._source_folders
            else:
                importable = not dot or first.endswith((".py", ".pyc", ".so"))
            if importable and (names.shadows_a_module(module) or module in self._modules):
                return True
        return False

    @cached_property
    def _import_roots(self) -> set[str]:
        if not any(path.endswith(".py") for path in self._paths):
            return set()
        roots = {*self._places, *map(posixpath.dirname, self._hidden)}
        # An editable install puts src/ on the path, unless it holds modules, as a package does.
        if not any(re.fullmatch(r"src/[^/]*\.py", path) for path in self._base):
            roots.add("src")
        return {root for root in roots if not root or f"{root}/__init__.py" not in self._paths}

    def _serves_tests(self, path: str) -> bool:
        """Whether the path is in a folder of tests, or is a helper that only the tests name."""
        for folder in parents(path):
            if folder in self._test_folders or (
                names.TEST_FOLDER.search(folder)
                and folder not in self._source_folders
                and "src/main/" not in folder
            ):
                return True
        stem = posixpath.basename(path).partition(".")[0]
        return (
            path in self._base
            and names.HELPER.search(path) is not None
            and _top(path) not in self._source_folders
            and not self._named_by_tests_alone.isdisjoint([stem, _top(path)])
        )

    @cached_property
    def _test_folders(self) -> set[str]:
        """The folders of any name that hold hidden tests, and nothing that these test."""
        folders = set()
        for path in self._hidden:
            folder, _, name = path.rpartition("/")
            subject = posixpath.join(folder, re.sub(r"^test_|_test(?=\.)", "", name))
            beside = (
                _BESIDE_THEIR_SOURCE.search(name)
                or f"{folder}/__init__.py" in self._base
                or (subject != path and subject in self._base)
            )
            if folder and _top(path) not in self._source_folders and not beside:
                folders.add(folder)
        return folders


def _is_settings(path: str) -> bool:
    return names.SETTINGS.search(path) is not None
