"""The languages that have a derived environment, and which of them a commit needs."""

import re
from typing import Protocol

from berbench.challenges.environments import go, java, node, python, rust
from berbench.challenges.environments.commit import Choices, FixCommit
from berbench.challenges.runners import LANGUAGES, language_of


class Ecosystem(Protocol):
    """What each language's module has. The three kinds of steps go from most shared to least."""

    def versions(self, commit: FixCommit) -> list[str]:
        """Lists the toolchains that may suit the commit, the likeliest first."""

    def added(self, commit: FixCommit) -> list[str]:
        """Names the dependencies that the pull request adds."""

    def fits(self, commit: FixCommit, choices: Choices) -> bool:
        """Whether the pins of another commit are worth a try."""

    def tool_steps(self, commit: FixCommit, choices: Choices) -> list[str]: ...

    def shared_steps(self, commit: FixCommit, choices: Choices) -> list[str]:
        """Installs the dependencies, and reads no source."""

    def project_steps(self, commit: FixCommit, choices: Choices) -> list[str]:
        """Follows `COPY . .`."""


# The first that a commit needs gives the image. Python leads, since it cannot be moved to another.
MODULES: dict[str, Ecosystem] = {
    "python": python,
    "java": java,
    "rust": rust,
    "go": go,
    "node": node,
}
PROGRAMS = {
    "python": r"python3?|pytest",
    "java": r"java|javac|mvnw?|gradlew?",
    "rust": r"cargo|rustc",
    "go": r"go|gofmt",
    "node": r"node|np[mx]|pnpm|yarn",
}
_NAMES = {"javascript": "node"}


def toolchain_of(language: str) -> str:
    """Gives the name that `environment.images` has for a test runner's language."""
    return _NAMES.get(language, language)


def needed(commit: FixCommit) -> list[str]:
    """Lists the languages of the tests, and those that the fix has to be compiled in."""
    start = r"(?m)(?:^|[(;&|] *)(?:\w+=\S* +)*(?:\./)?"
    found = {
        name for name, it in PROGRAMS.items() if re.search(rf"{start}({it}) ", commit.commands)
    }
    if not found:  # a command of the project's own, such as `make test`
        found = of_files(commit, commit.tests + commit.sources)
    if not found and (main := language_of(commit.base.__contains__)):
        found = {toolchain_of(main.name)}
    found |= of_files(commit, commit.sources) & {"rust", "go"}
    if "python" in found and python.builds_rust(commit):
        found.add("rust")
    return [name for name in MODULES if name in found]


def of_files(commit: FixCommit, paths: tuple[str, ...]) -> set[str]:
    """Names the languages of those files that have a manifest of their language above them."""
    found = set()
    for language in LANGUAGES:
        for path in paths:
            if path.endswith(language.suffixes):
                folder = commit.base.nearest(path, *language.manifests)
                is_declared = any(folder / name in commit.base for name in language.manifests)
                if is_declared or (language.name == "python" and path in commit.tests):
                    found.add(toolchain_of(language.name))
    return found


def used(choices: Choices) -> dict[str, Ecosystem]:
    return {name: module for name, module in MODULES.items() if name in choices.versions}


def first_choices(commit: FixCommit) -> Choices:
    versions = {name: MODULES[name].versions(commit)[0] for name in needed(commit)}
    return Choices(versions, date=commit.time, first_versions=versions)


def setup_commands(commit: FixCommit, choices: Choices) -> list[str]:
    """Gives what has to run again after a patch, so that the tests see what it builds."""
    commands = []
    if "python" in choices.versions:
        commands += python.rebuild_commands(commit)
    if choices.build_first:
        commands += node.build_commands(commit)
    return commands
