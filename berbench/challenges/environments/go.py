"""Go: go.mod names every version, so the modules are fetched and compiled without the source."""

import re
from pathlib import PurePosixPath

from berbench.challenges.environments import toolchains
from berbench.challenges.environments.commit import Choices, FixCommit, named, read, upwards
from berbench.challenges.environments.steps import WORKSPACE, copy, inside, quote, run, wrapped
from berbench.challenges.tree import Tree
from berbench.git import GitError

_REQUIRED = r"(?m)^(?:require)?[ \t]+([\w~/-]+\.[\w.~/-]+) +(v[\w.+-]+)(.*)"
_IMPORT = r'^(import +|[[:space:]]+)([[:alnum:]_.]+ +)?"[[:alnum:]._~/-]+"'
# Gives a repository, and a folder in it.
_HOSTED_IMPORT = re.compile(
    r'(?m)^(?:import)?[ \t]+(?:[\w.]+ +)?"(\w[\w-]*\.[\w.-]+(?:/\w[\w.-]*){1,2})/?([\w./-]*)"$'
)
_GOPATH = PurePosixPath("/home/agent/go")
_TEST_MAIN = "testing/internal/testdeps"  # which every test program has
_STANDARD = re.compile(r"testing|net/http(?:/httptest)?|encoding/json|os/exec|regexp|text/template")


def _modules(commit: FixCommit) -> list[PurePosixPath]:
    found = commit.folders((".go",), "go.mod")
    return [module for module in found if module / "go.mod" in commit.base]


def versions(commit: FixCommit) -> list[str]:
    """Starts with the release of the commit's day, or a newer one that go.mod asks for."""
    folders = upwards(_modules(commit))
    files = "\n".join(
        read(commit.fix, up / name) for up in folders for name in ("go.mod", "go.work")
    )
    known = toolchains.KNOWN["go"]
    floors = [known[0], *re.findall(r"(?m)^(?:go +|toolchain +go)(1\.\d{1,3})", files)]
    floor = max(floors, key=toolchains.number)
    allowed = [floor, *(it for it in known if toolchains.number(it) > toolchains.number(floor))]
    first = toolchains.pinned(commit, folders, "go|golang", ".go-version")
    if first not in allowed:
        first = toolchains.of_the_day("go", allowed, commit.time)
    return list(dict.fromkeys([first, *reversed(allowed)]))


def _required(tree: Tree, modules: list[PurePosixPath]) -> set[tuple[str, str, str]]:
    """Gives each module that is fetched: its path, its version and the rest of its line."""
    text = "\n".join(read(tree, module / "go.mod") for module in modules)
    replaced = set(re.findall(r"(?<!\S)(\S+)(?: +v\S+)? +=>", text))
    return {each for each in re.findall(_REQUIRED, text) if each[0] not in replaced}


def added(commit: FixCommit) -> list[str]:
    before = {path for path, _, _ in _required(commit.base, _modules(commit))}
    after = _required(commit.fix, _modules(commit))
    return sorted({path for path, _, rest in after if "indirect" not in rest} - before)


def fits(commit: FixCommit, choices: Choices) -> bool:
    return True


def tool_steps(commit: FixCommit, choices: Choices) -> list[str]:
    flags = " GOFLAGS=-buildvcs=false"
    if toolchains.number(choices.versions["go"]) < (1, 18):  # which would refuse the flag
        flags = ""
    return [
        f"ENV GOPATH={_GOPATH} GOCACHE=/home/agent/.cache/go-build \\\n    GOTOOLCHAIN=local{flags}"
    ]


def _imports(commit: FixCommit, module: PurePosixPath) -> list[str]:
    """Lists the packages of other modules that the base imports, and the slowest standard ones."""
    try:
        lines = commit.base.git.text("grep", "-hoIE", _IMPORT, commit.base.id, "--", str(module))
    except GitError:  # no match
        return []
    required = tuple(f"{path}/" for path, _, _ in _required(commit.base, [module]))
    paths = set(re.findall(r'"(.+)"', lines))
    return sorted(it for it in paths if f"{it}/".startswith(required) or _STANDARD.fullmatch(it))


def _sums(tree: Tree, modules: list[PurePosixPath]) -> set[tuple[str, str]]:
    text = "\n".join(read(tree, module / "go.sum") for module in modules)
    return set(re.findall(r"(?m)^([\w.~/-]+) (v[\w.+-]+(?:/go\.mod)?) ", text))


def shared_steps(commit: FixCommit, choices: Choices) -> list[str]:
    modules = [each for each in _modules(commit) if each / "vendor/modules.txt" not in commit.base]
    steps = []
    if modules and choices.install == "usual":
        files = named(commit.base, "go.mod", "go.sum", "go.work")
        text = "".join(read(commit.base, module / "go.mod") for module in modules)
        if "=>" not in text and not named(commit.base, "go.work"):  # no other module is read
            files = [path for path in files if path.parent in modules]
        commands = []
        for module in modules:
            build = f"{{ go build{wrapped([_TEST_MAIN, *_imports(commit, module)])} || true; }}"
            commands += [inside(module), "go mod download", build]
        steps += ["# The dependencies, compiled without the source.", *copy(files), run(*commands)]
    return steps + _steps_for_added(commit)


def _steps_for_added(commit: FixCommit) -> list[str]:
    modules = _modules(commit)
    new = _sums(commit.fix, modules) - _sums(commit.base, modules)
    whole = sorted(f"{path}@{version}" for path, version in new if "/" not in version)
    only_go_mod = (f"{path}@{version}" for path, version in new if "/" in version)
    described = sorted(each.removesuffix("/go.mod") for each in only_go_mod)
    commands = []
    if whole:
        commands.append(f"go mod download{wrapped(whole)}")
    if described:
        commands.append(f"go list -m -e{wrapped(described)}")
    if not commands:
        return []
    return ["# What the pull request adds.", run("cd /", *commands)]


def _own_paths(tree: Tree) -> list[PurePosixPath]:
    """Guesses the paths by which a tree without a go.mod imports itself."""
    files = tree.read_many(it for it in tree.modes if it.endswith(".go") and "vendor/" not in it)
    folders = {str(PurePosixPath(path).parent) for path in files}
    at_root = "\n".join(text for path, text in files.items() if "/" not in path)
    packages = set(re.findall(r"(?m)^package (\w+)", at_root))
    found = set()
    for text in files.values():
        for root, folder in _HOSTED_IMPORT.findall(text):
            words = re.findall(r"\w+", PurePosixPath(root).name)
            if folder in folders or packages.intersection(words):
                found.add(PurePosixPath(root))
    return sorted(found)


def _steps_before_modules(commit: FixCommit) -> list[str]:
    """Go then found a package by its path below GOPATH."""
    commands = []
    for path in _own_paths(commit.fix):
        link = _GOPATH / "src" / path
        commands += [f"mkdir -p {quote(link.parent)}", f"ln -s {WORKSPACE} {quote(link)}"]
    steps = ["# This commit has no go.mod.", "ENV GO111MODULE=auto"]
    if commands:
        steps.append(run(*commands))
    return steps


def project_steps(commit: FixCommit, choices: Choices) -> list[str]:
    commands = []
    for module in _modules(commit):
        commands.append(inside(module))
        if choices.install != "usual" and module / "vendor/modules.txt" not in commit.base:
            commands.append("go mod download")
        commands.append("{ go build ./... || true; }")
    # The proxy is the download cache, so that `go get` finds what the pull request adds.
    offline = f"ENV GOPROXY=file://{_GOPATH}/pkg/mod/cache/download GOSUMDB=off"
    if not commands:
        return [*_steps_before_modules(commit), offline]
    return [run(*commands), offline]
