"""The command that a person would type to run a pull request's tests."""

import json
import re
import shlex
import tomllib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from berbench.challenges.tree import FileChange, Tree

_ROOT = PurePosixPath()
_DATA = re.compile(r"(?:^|/)(?:testdata|_*fixtures_*|__snapshots__|__mocks__|node_modules)/")
_NAMED_AS_TEST = re.compile(r"(?:^|/)test[_-][^/]*$|(?:[_.-](?:test|spec)|Tests?)\.\w+$")
_PROGRAM = re.compile(r"\.(?:py|[cm]?[jt]sx?|rb|php|sh|bats|t|pl|exs|lua|c|cc|cpp|cs|kt|swift)$")


@dataclass(frozen=True)
class Language:
    name: str
    manifests: tuple[str, ...]
    collects: re.Pattern[str]
    commands: Callable[[Tree, Sequence[str]], list[str]]
    """For these test files. Without any, for the whole suite."""


def _words(paths: Iterable[object]) -> list[str]:
    names = dict.fromkeys(map(str, paths))
    return [shlex.quote(f"./{name}" if name.startswith(("-", "@")) else name) for name in names]


def _command(start: str, words: Iterable[str], folder: PurePosixPath = _ROOT) -> str:
    command = " ".join((start, *words))
    return command if folder == _ROOT else f"cd {_words([folder])[0]} && {command}"


def _by_folder(
    paths: Sequence[str], folder_of: Callable[[str], PurePosixPath]
) -> dict[PurePosixPath, list[PurePosixPath]]:
    groups = defaultdict(list)
    for path in paths:
        folder = folder_of(path)
        groups[folder].append(PurePosixPath(path).relative_to(folder))
    return groups or {_ROOT: []}


def _for_pytest(path: str) -> str:
    """pytest takes `[` and `::` in an argument for part of a test's id, so it gets the folder."""
    while "[" in path or "::" in path:
        path = str(PurePosixPath(path).parent)
    return path


def _python(tree: Tree, paths: Sequence[str]) -> list[str]:
    sources = []
    for project in _by_folder(paths, lambda path: tree.nearest(path, "pyproject.toml", "setup.py")):
        for folder, marker in ((project / "src", ".py"), (project / "lib", "/__init__.py")):
            inside = (name for name in tree.modes if name.startswith(f"{folder}/"))
            if folder / "__init__.py" not in tree and any(n.endswith(marker) for n in inside):
                sources.append(str(folder))
                break
        else:
            if project != _ROOT:
                sources.append(str(project))
    # Without it, an installed copy of the project could be tested in place of the tree.
    variable = f"PYTHONPATH={shlex.quote(':'.join(sources))} " if sources else ""
    return [_command(f"{variable}python -m pytest -q", _words(map(_for_pytest, paths)))]


_JS_RUNNERS = {
    "vitest": "npx vitest run",
    "jest": "npx jest --runTestsByPath",
    "mocha": "npx mocha",
    "ava": "npx ava",
    "tap": "npx tap",
}


def _js_runner(tree: Tree, folder: PurePosixPath) -> str:
    try:
        package = json.loads(tree.read(folder / "package.json"))
        script = str(package.get("scripts", {}).get("test", ""))
        installed = {*package.get("dependencies", ()), *package.get("devDependencies", ())}
    except (ValueError, AttributeError, TypeError):
        return ""
    if node := re.search(r"\b(node|tsx)((?: --?\S+(?: (?!-)\S+)?)*?) --test(?![\w-])", script):
        return f"{'npx tsx' if node[1] == 'tsx' else 'node'}{node[2]} --test"
    named = [name for name in _JS_RUNNERS if re.search(rf"\b{name}\b", script)]
    named += [name for name in _JS_RUNNERS if name in installed]
    return _JS_RUNNERS[named[0]] if named else ""


def _javascript(tree: Tree, paths: Sequence[str]) -> list[str]:
    def package_of(path: str) -> PurePosixPath:
        return next((f for f in PurePosixPath(path).parents if _js_runner(tree, f)), _ROOT)

    commands = []
    for folder, files in _by_folder(paths, package_of).items():
        runner = _js_runner(tree, folder) or "node --test"
        if not files:
            runner = runner.removesuffix(" --runTestsByPath")
        commands.append(_command(runner, _words(files), folder))
    return commands


def _go(tree: Tree, paths: Sequence[str]) -> list[str]:
    commands = []
    for module, files in _by_folder(paths, lambda path: tree.nearest(path, "go.mod")).items():
        packages = ["." if file.parent == _ROOT else f"./{file.parent}" for file in files]
        commands.append(_command("go test", _words(packages or ["./..."]), module))
    return commands


def _cargo_manifest(tree: Tree, crate: PurePosixPath) -> dict[str, Any]:
    try:
        return tomllib.loads(tree.read(crate / "Cargo.toml"))
    except tomllib.TOMLDecodeError:
        return {}


def _cargo_target(tree: Tree, crate: PurePosixPath, file: PurePosixPath) -> str:
    manifest = _cargo_manifest(tree, crate)
    if file.parts[0] == "src":
        return "--lib" if crate / "src/lib.rs" in tree else "--bins"
    for target in manifest.get("test", ()):
        if target.get("path", f"tests/{target.get('name')}.rs") == str(file):
            return f"--test {shlex.quote(target['name'])}"
    name = file.parts[1].removesuffix(".rs") if len(file.parts) > 1 else ""
    found = any(crate / "tests" / root in tree for root in (f"{name}.rs", f"{name}/main.rs"))
    if found and manifest.get("package", {}).get("autotests", True):
        return f"--test {shlex.quote(name)}"
    return "--tests"  # a module, which any of the targets may include


def _rust(tree: Tree, paths: Sequence[str]) -> list[str]:
    commands = []
    for crate, files in _by_folder(paths, lambda path: tree.nearest(path, "Cargo.toml")).items():
        targets = list(dict.fromkeys(_cargo_target(tree, crate, file) for file in files))
        if "--tests" in targets:
            targets = ["--tests"]
        if crate != _ROOT:
            targets.insert(0, f"--manifest-path {_words([crate / 'Cargo.toml'])[0]}")
        commands.append(_command("cargo test", targets))
    return commands


def _java(tree: Tree, paths: Sequence[str]) -> list[str]:
    classes = list(dict.fromkeys(PurePosixPath(path).stem for path in paths))
    builds = ("build.gradle", "build.gradle.kts")
    if "pom.xml" not in tree and any(PurePosixPath(name).name in builds for name in tree.modes):
        words = []
        for module, files in _by_folder(paths, lambda path: tree.nearest(path, *builds)).items():
            words.append(shlex.quote(":".join(("", *module.parts, "test"))))
            words += [f"--tests {shlex.quote(file.stem)}" for file in files]
        return [_command(f"{'./gradlew' if 'gradlew' in tree else 'gradle'} --offline", words)]
    words = [shlex.quote(f"-Dtest={','.join(classes)}")] if classes else []
    modules = _by_folder(paths, lambda path: tree.nearest(path, "pom.xml"))
    if list(modules) != [_ROOT]:
        selected = shlex.quote(",".join(map(str, modules)))
        words += ["-pl", selected, "-am", "-Dsurefire.failIfNoSpecifiedTests=false"]
    return [_command("mvn -o test", words)]


_JS_HELPER = r"(?:.*/)?(?:_|(?:helpers?|utils?|support|setup|common|mocks?|data)[./-])"
# In the order of their claim on a repository: many have a package.json for their tools alone.
LANGUAGES = (
    Language("go", ("go.mod",), re.compile(r"_test\.go$"), _go),
    Language(
        "python",
        ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"),
        re.compile(r"(?:^|/)(?:test_[^/]*|[^/]*_test|tests)\.py$"),
        _python,
    ),
    Language("rust", ("Cargo.toml",), re.compile(r"(?:^|/)tests(?:/.*)?\.rs$"), _rust),
    Language(
        "java",
        ("pom.xml", "build.gradle", "build.gradle.kts"),
        re.compile(r"(?:^|/)(?:Test\w*|\w*(?:Tests?|TestCase))\.(?:java|kt)$"),
        _java,
    ),
    Language(
        "javascript",
        ("package.json",),
        re.compile(
            rf"(?:[._-](?:test|spec)|(?:^|/)test|(?:^|/)(?:tests?|spec|__tests__)/(?!{_JS_HELPER}).*)"
            r"(?<!\.d)\.[cm]?[jt]sx?$"
        ),
        _javascript,
    ),
)


def language_of(has_file: Callable[[str], bool]) -> Language | None:
    return next((each for each in LANGUAGES if any(map(has_file, each.manifests))), None)


@cache
def _collector(path: str) -> Language | None:
    if _DATA.search(path):
        return None
    return next((each for each in LANGUAGES if each.collects.search(path)), None)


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
            paths = [_for_pytest(path) for path in paths if path.endswith(".py")]
        return [own_command.replace("{tests}", " ".join(_words(paths))).strip()]
    groups = {each: [path for path in paths if _collector(path) is each] for each in LANGUAGES}
    groups = {each: files for each, files in groups.items() if files}
    # A script among the tests of a project in another language is their input.
    declared = {
        each: files
        for each, files in groups.items()
        if any(tree.nearest(files[0], *each.manifests) / name in tree for name in each.manifests)
    }
    if main := language_of(tree.__contains__):
        groups = declared or groups or {main: []}
    commands = [command for each, files in groups.items() for command in each.commands(tree, files)]
    return [f"({c})" if c.startswith("cd ") and len(commands) > 1 else c for c in commands]
