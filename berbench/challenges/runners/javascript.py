"""Commands for JavaScript and TypeScript: `scripts.test`, narrowed to the tests that matter."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import PurePosixPath

from berbench.challenges.runners.shell import ROOT, by_folder, command, words
from berbench.challenges.tree import Tree
from berbench.loose_json import Json

Step = list[str]  # one simple command of a script, with its words as they are written

_TOKEN = re.compile(r"""(?:[^\s'"\\;&|]|\\.|'[^']*'|"(?:\\.|[^"\\])*")+|[;&|]+""")
_ASSIGNMENT = re.compile(r"\w+=")
_RUNNERS = ("vitest", "jest", "mocha", "ava", "tap")
_JEST_WRAPPERS = ("react-scripts", "craco")
_TYPE_TEST = re.compile(r"\.test-d\.tsx?$")
_TEST_FILE = re.compile(r"(?:^|[/._-])(?:tests?|spec|index)\.\w+$")
# A step that judges style or types, and builds nothing that the tests need.
_LINT = re.compile(
    r"lint|prettier|format|type-?check|check-?types|--noEmit"
    r"|(?:^|[ :/])(?:xo|(?:semi|ts-)?standard|biome|jshint|tsd|flow|knip|types|audit)(?: |$)"
)
# What only the package manager can carry out, or what would give paths another meaning.
_OPAQUE = re.compile(r"\$\{?npm_|\$\(|`|[<>]|(?:^|[ (])cd |^\(|^(?:if|for|export) ")
_SYSTEM_PROGRAMS = {"node", "npm", "npx", "yarn", "pnpm", "sh", "bash", "make"}
_SYSTEM_PROGRAMS |= {"rm", "mkdir", "cp", "mv", "touch", "echo", "env"}
_WATCH = re.compile(r"-w|--watch(?:All)?(?:=true)?|--ui")
_PATH_OPTION = re.compile(
    r"-[cr]|--(?:config|require|import|file|ignore|exclude|dir|root(?:s|Dir)?|projects?|before"
    r"|after|\w*loader|\w*(?:Match|Regex|Patterns?|Directory|From)|setupFiles\w*|global\w+"
    r"|[\w.-]*(?:include|exclude|dir|destination|files))"
)


def for_files(tree: Tree, paths: Sequence[str]) -> list[str]:
    return [
        command(line, folder=folder)
        for folder, files in _by_package(tree, paths).items()
        for line in _Package(tree, folder).commands_for(files)
    ]


def for_suite(tree: Tree, paths: Sequence[str]) -> list[str]:
    return [
        command(line, folder=folder)
        for folder in _by_package(tree, paths)
        for line in _Package(tree, folder).suite()
    ]


def _by_package(tree: Tree, paths: Sequence[str]) -> dict[PurePosixPath, list[PurePosixPath]]:
    def package_of(path: str) -> PurePosixPath:
        folders = (f for f in PurePosixPath(path).parents if f / "package.json" in tree)
        return next((f for f in folders if _Package(tree, f).has_tests), ROOT)

    return by_folder(paths, package_of)


class _Package:
    """A package.json, and the ways to run its tests."""

    def __init__(self, tree: Tree, folder: PurePosixPath) -> None:
        self._tree = tree
        self._folder = folder
        manifest = _manifest(tree, folder)
        self._scripts = _table(manifest, "scripts")
        self._installed = {*_table(manifest, "dependencies"), *_table(manifest, "devDependencies")}
        self._steps = list(self._expand("test", within=()))
        if not any(map(_runner, self._steps)) and not self._has_own_script:
            self._steps = [[name] for name in _RUNNERS if name in self._installed][:1]

    @property
    def has_tests(self) -> bool:
        return bool(self._steps)

    def commands_for(self, files: Sequence[PurePosixPath]) -> list[str]:
        others = [file for file in files if not _TYPE_TEST.search(file.name)]
        if others == list(files) or "tsd" not in self._installed:
            return self._run(files)
        commands = [self._start(["tsd"])]
        if others:
            commands += self._run(others)
        return commands

    def suite(self) -> list[str]:
        return self._run([])

    def _run(self, files: Sequence[PurePosixPath]) -> list[str]:
        """Gives a command for each step that runs some of the files, or for all without any."""
        if not self._steps:
            return [command(self._start(["node", "--test"]), words(files))]
        runs = [index for index, step in enumerate(self._steps) if _runner(step)]
        if not runs or any(_OPAQUE.search(" ".join(s)) for s in self._steps[: runs[-1] + 1]):
            return [f"{self._manager} test"]
        shares: dict[int, list[PurePosixPath]] = {} if files else {index: [] for index in runs}
        for file in files:
            fitting = (index for index in runs if self._selects(self._steps[index], file))
            shares.setdefault(next(fitting, runs[0]), []).append(file)
        commands = []
        for index, share in shares.items():
            builds = [
                step
                for step in self._steps[:index]
                if not _runner(step) and not _LINT.search(" ".join(step))
            ]
            steps = [*builds, self._narrowed(self._steps[index], share)]
            commands.append(" && ".join(map(self._start, steps)))
        return commands

    @property
    def _has_own_script(self) -> bool:
        """Whether `scripts.test` does more than lint, or say that there are no tests."""
        lines = (" ".join(step) for step in self._steps)
        return any(
            not _LINT.search(line) and not line.startswith(("echo", "exit")) for line in lines
        )

    def _expand(self, name: str, within: tuple[str, ...]) -> Iterator[Step]:
        """Yields a script's steps, with those of the scripts through which it reaches a runner."""
        for step in (*_steps(self._scripts.get(f"pre{name}")), *_steps(self._scripts.get(name))):
            variables, program = _split_variables(step)
            calls = self._scripts_called(program)
            if not calls:
                yield [*variables, *program]
            for called, arguments in calls:
                inner = []
                if called not in (*within, name):
                    inner = list(self._expand(called, within=(*within, name)))
                if any(map(_runner, inner)):
                    inner[-1] = [*inner[-1], *arguments]
                    yield from ([*variables, *each] for each in inner)
                elif not all(_LINT.search(" ".join(each)) for each in inner):
                    yield [*variables, self._manager, "run", *words([called])]

    def _scripts_called(self, step: Step) -> list[tuple[str, list[str]]]:
        """Gives the package's scripts that the step runs, each with its further arguments."""
        named = [word for word in step[1:] if word not in ("run", "run-script")]
        if step[:1] in (["run-s"], ["run-p"], ["npm-run-all"]):
            patterns = [word.strip("'\"") for word in named]
            return [(s, []) for each in patterns for s in self._scripts if fnmatchcase(s, each)]
        if step[:1] in (["npm"], ["yarn"], ["pnpm"]):
            named = [word for word in named if word not in ("--", "-s", "--silent")]
            if named and named[0] in self._scripts:
                return [(named[0], named[1:])]
        return []

    def _narrowed(self, step: Step, files: Sequence[PurePosixPath]) -> Step:
        """Gives the step with these files in place of those that it selects."""
        runner = _runner(step)
        selections = self._selections(step)
        if any(self._is_built(step[index]) for index in selections):
            files = []  # the tests run from where a build puts them
        dropped = selections if files else []
        kept = [w for at, w in enumerate(step) if at not in dropped and not _WATCH.fullmatch(w)]
        if runner == "vitest" and not {"run", "--run"}.intersection(kept):
            kept = [word for word in kept if word not in ("watch", "dev")]
            kept.insert(_runner_index(kept) + 1, "run")
        if runner == "jest" and files and "--runTestsByPath" not in kept:
            kept.append("--runTestsByPath")
        return [*kept, *words(files)]

    def _selections(self, step: Step) -> list[int]:
        """Gives the places of the words that choose test files: patterns, folders and files."""
        places = []
        for index in range(_runner_index(step) + 1, len(step)):
            word = _unquoted(step[index])
            is_subcommand = word == "test" and step[index - 1] in _JEST_WRAPPERS
            if word.startswith("-") or is_subcommand or _PATH_OPTION.fullmatch(step[index - 1]):
                continue
            is_bare = not step[index - 1].startswith("-") and self._folder / word not in self._tree
            is_path = "*" in word or "{" in word or self._is_folder(word) or _TEST_FILE.search(word)
            if is_path or (is_bare and "/" in word):
                places.append(index)
        return places

    def _selects(self, step: Step, file: PurePosixPath) -> bool:
        """Whether the step names the file, or else has settings that are named after its folder."""
        patterns = [_unquoted(step[index]) for index in self._selections(step)]
        if not patterns:
            named = set(re.findall(r"[a-z0-9]+", " ".join(step[_runner_index(step) + 1 :])))
            kinds = set(re.findall(r"[a-z0-9]+", str(file.with_suffix(""))))
            return bool((named & kinds) - {"test", "tests", "spec", "config", "src"})
        wide = (re.sub(r"\*\*/|\{[^{}]*\}", "*", pattern) for pattern in patterns)
        return any(fnmatchcase(str(file), each) or file.is_relative_to(each) for each in wide)

    def _is_built(self, selection: str) -> bool:
        first, slash, _ = _unquoted(selection).partition("/")
        return bool(slash and re.fullmatch(r"[\w.-]+", first) and not self._is_folder(first))

    def _is_folder(self, word: str) -> bool:
        folder = self._folder / word
        return folder == ROOT or any(path.startswith(f"{folder}/") for path in self._tree.modes)

    def _start(self, step: Step) -> str:
        """Spells a step so that it finds the package's programs, as it does inside a script."""
        variables, program = _split_variables(step)
        launcher = {"npm": ["npx"], "pnpm": ["pnpm", "exec"], "yarn": ["yarn", "run"]}[
            self._manager
        ]
        is_found = program[0] in _SYSTEM_PROGRAMS or "/" in program[0]
        if self._is_modern_yarn:  # where Node, too, finds the dependencies only through Yarn
            launcher = ["yarn", "exec"]
            is_found = is_found and program[0] != "node"
        if is_found:
            launcher = []
        return " ".join([*variables, *launcher, *program])

    @cached_property
    def _manager(self) -> str:
        locks = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm"}
        for folder in (self._folder, *self._folder.parents):
            declared = _manifest(self._tree, folder)["packageManager"].text.partition("@")[0]
            if declared in locks.values():
                return declared
            for lock, manager in locks.items():
                if folder / lock in self._tree:
                    return manager
        return "npm"

    @cached_property
    def _is_modern_yarn(self) -> bool:
        return self._manager == "yarn" and any(
            folder / ".yarnrc.yml" in self._tree
            or re.match(r"yarn@[2-9]", _manifest(self._tree, folder)["packageManager"].text)
            or "\n__metadata:" in self._tree.read(folder / "yarn.lock")
            for folder in (self._folder, *self._folder.parents)
        )


def _manifest(tree: Tree, folder: PurePosixPath) -> Json:
    return Json.parse(tree.read(folder / "package.json").removeprefix("\ufeff"))


def _table(manifest: Json, name: str) -> Mapping[str, str]:
    return {key: value.text for key, value in manifest[name].items()}


def _steps(script: str | None) -> list[Step]:
    steps: list[Step] = [[]]
    for token in _TOKEN.findall(script or ""):
        if token[0] in ";&|":
            steps.append([])
        else:
            steps[-1].append(token)
    return [step for step in steps if _split_variables(step)[1]]


def _split_variables(step: Step) -> tuple[list[str], Step]:
    """Gives the variables that a step sets, with or without cross-env, and the rest of it."""
    count = 0
    while count < len(step) and (_ASSIGNMENT.match(step[count]) or step[count] == "cross-env"):
        count += 1
    return [word for word in step[:count] if word != "cross-env"], step[count:]


def _unquoted(word: str) -> str:
    return posixpath.normpath(re.sub(r"""['"\\]""", "", word) or "-")


def _runner_index(step: Step) -> int:
    """Gives the place of the word that starts a test runner, or -1."""
    for index, word in enumerate(step):
        name = re.sub(r"^_|\.[cm]?js$", "", posixpath.basename(word))
        is_program = "/" not in word or "node_modules/" in word
        is_value = index and step[index - 1] in ("--reporter", "--test-reporter", "-R", "--env")
        if name in _RUNNERS and is_program and not is_value:
            return index
        if name in _JEST_WRAPPERS and "test" in step[index:]:
            return index
        if name in ("node", "tsx") and "--test" in step[index:]:
            return index
    return -1


def _runner(step: Step) -> str | None:
    index = _runner_index(step)
    if index < 0 or step[0] == "echo":
        return None
    name = re.sub(r"^_|\.[cm]?js$", "", posixpath.basename(step[index]))
    return "jest" if name in _JEST_WRAPPERS else name
