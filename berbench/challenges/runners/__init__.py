"""The commands that a person would type to run a pull request's tests, and the wider suite."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

from berbench.challenges.runners import go, java, javascript, python, rust
from berbench.challenges.runners.shell import words
from berbench.challenges.tree import FileChange, Tree

_DATA = re.compile(r"(?:^|/)(?:testdata|_*fixtures_*|__snapshots__|__mocks__|node_modules)/")
_NAMED_AS_TEST = re.compile(r"(?:^|/)test[_-][^/]*$|(?:[_.-](?:test|spec)|Tests?)\.\w+$")
_PROGRAM = re.compile(r"\.(?:py|[cm]?[jt]sx?|rb|php|sh|bats|t|pl|exs|lua|c|cc|cpp|cs|kt|swift)$")
# Runners that, given no files, run all of the project's tests.
_FINDS_ITS_TESTS = re.compile(
    r"\b(?:pytest|unittest|tox|jest|vitest|mocha|ava|tap|manage\.py test|node\b.* --test"
    r"|(?:npm|yarn|pnpm)(?: run)? test)(?![\w./-])"
)
_JS_HELPER = r"(?:.*/)?(?:_|(?:helpers?|utils?|support|setup|common|mocks?|data)[./-])"


@dataclass(frozen=True)
class Language:
    name: str
    manifests: tuple[str, ...]
    suffixes: tuple[str, ...]  # of its source files
    collects: re.Pattern[str]  # the files that hold tests, among those of the hidden tests
    for_files: Callable[[Tree, Sequence[str]], list[str]]
    """The commands for these test files. Without any, for the whole suite."""
    for_suite: Callable[[Tree, Sequence[str]], list[str]]
    """The commands for all tests of the projects, modules or packages that hold these files."""


# In the order of their claim on a repository: many have a package.json for their tools alone.
LANGUAGES = (
    Language(
        "go",
        manifests=("go.mod",),
        suffixes=(".go",),
        collects=re.compile(r"_test\.go$"),
        for_files=go.for_files,
        for_suite=go.for_suite,
    ),
    Language(
        "python",
        manifests=("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"),
        suffixes=(".py",),
        collects=re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test|tests)\.py$"),
        for_files=python.for_files,
        for_suite=python.for_suite,
    ),
    Language(
        "rust",
        manifests=("Cargo.toml",),
        suffixes=(".rs",),
        collects=re.compile(r"(?:^|/)(?:tests(?:/.*)?|src/.*)\.rs$"),
        for_files=rust.for_files,
        for_suite=rust.for_suite,
    ),
    Language(
        "java",
        manifests=("pom.xml", "build.gradle", "build.gradle.kts"),
        suffixes=(".java", ".kt"),
        collects=re.compile(r"(?:^|/)(?:Test\w*|\w*(?:Tests?|TestCase))\.(?:java|kt)$"),
        for_files=java.for_files,
        for_suite=java.for_suite,
    ),
    Language(
        "javascript",
        manifests=("package.json",),
        suffixes=(".js", ".mjs", ".cjs", ".jsx", ".ts", ".mts", ".cts", ".tsx", ".vue", ".svelte"),
        collects=re.compile(
            rf"(?:[._-](?:test(?:-d)?|spec)|(?:^|/)test|(?:^|/)(?:tests?|spec|__tests__)/(?!{_JS_HELPER}).*)"
            r"(?<!\.d)\.[cm]?[jt]sx?$"
        ),
        for_files=javascript.for_files,
        for_suite=javascript.for_suite,
    ),
)


def language_of(has_file: Callable[[str], bool]) -> Language | None:
    return next((each for each in LANGUAGES if any(map(has_file, each.manifests))), None)


@cache
def _collector(path: str) -> Language | None:
    if _DATA.search(path):
        return None
    return next((each for each in LANGUAGES if each.collects.search(path)), None)


def is_collected(path: str) -> bool:
    """Whether a known runner would look for tests in a file of this name."""
    return bool(_collector(path))


def runnable(tests: Iterable[FileChange], own_command: str) -> list[str]:
    """The test files that a runner collects by name: no helpers, data or deleted files."""
    paths = [change.path for change in tests if not change.deleted]
    collected = [path for path in paths if _collector(path)]
    if collected or not own_command:
        return collected
    # The project's own runner, whose names for tests are not known.
    programs = [path for path in paths if _PROGRAM.search(path) and not _DATA.search(path)]
    if "pytest" in own_command:
        return []
    return [path for path in programs if _NAMED_AS_TEST.search(path)] or programs


def verify_commands(tree: Tree, paths: Sequence[str], own_command: str) -> list[str]:
    """Gives the commands that run these test files, or none if no runner is known."""
    if own_command:
        if "pytest" in own_command:
            paths = [python.pytest_argument(path) for path in paths if path.endswith(".py")]
        return [own_command.replace("{tests}", " ".join(words(paths))).strip()]
    groups = _by_language(tree, paths)
    return _apart([line for each, files in groups.items() for line in each.for_files(tree, files)])


def suite_command(
    tree: Tree, paths: Sequence[str], own_command: str, sources: Sequence[str] = ()
) -> str | None:
    """Gives the command that runs all ordinary tests of the parts that a pull request touches.

    `paths` are its test files, as for `verify_commands`, and `sources` the files of its fix. There
    is one line for each part. None if no command is known that runs more than the hidden tests.
    """
    if own_command:
        if "{tests}" not in own_command or not _FINDS_ITS_TESTS.search(own_command):
            return None
        return re.sub(r" --runTestsByPath\b| ?\{tests\}", "", own_command).strip()
    lines = []
    for language, files in _by_language(tree, paths).items():
        touched = [
            path
            for path in sources
            if path.endswith(language.suffixes)
            and not _DATA.search(path)
            and _has_manifest(tree, language, path)
        ]
        lines += language.for_suite(tree, [*files, *touched])
    if not lines or _apart(lines) == verify_commands(tree, paths, own_command):
        return None
    return "\n".join(_apart(lines))


def _by_language(tree: Tree, paths: Sequence[str]) -> dict[Language, list[str]]:
    groups = {each: [path for path in paths if _collector(path) is each] for each in LANGUAGES}
    groups = {each: files for each, files in groups.items() if files}
    # A script among the tests of a project in another language is their input.
    declared = {
        each: files for each, files in groups.items() if _has_manifest(tree, each, files[0])
    }
    if main := language_of(tree.__contains__):
        return declared or groups or {main: []}
    return groups


def _has_manifest(tree: Tree, language: Language, path: str) -> bool:
    folder = tree.nearest(path, *language.manifests)
    return any(folder / name in tree for name in language.manifests)


def _apart(commands: Sequence[str]) -> list[str]:
    """Keeps one command's `cd` from the next, since they share a shell."""
    if len(commands) == 1:
        return list(commands)
    return [f"({each})" if each.startswith("cd ") else each for each in commands]
