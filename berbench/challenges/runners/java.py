"""Commands for Maven and Gradle."""

import shlex
from collections.abc import Sequence
from pathlib import PurePosixPath

from berbench.challenges.runners.shell import ROOT, by_folder, command
from berbench.challenges.tree import Tree

_GRADLE_BUILDS = ("build.gradle", "build.gradle.kts")
# Plug-ins that judge style before the tests run, and the property that skips each.
_MAVEN_LINTERS = {
    "maven-checkstyle-plugin": "checkstyle.skip",
    "maven-pmd-plugin": "pmd.skip",
    "spotbugs-maven-plugin": "spotbugs.skip",
    "spotless-maven-plugin": "spotless.check.skip",
    "apache-rat-plugin": "rat.skip",
}


def for_files(tree: Tree, paths: Sequence[str]) -> list[str]:
    return [_command(tree, paths, select=True)]


def for_suite(tree: Tree, paths: Sequence[str]) -> list[str]:
    return [_command(tree, paths, select=False)]


def _command(tree: Tree, paths: Sequence[str], select: bool) -> str:
    """Tests the modules that hold the paths: only their classes if `select`, or else all."""
    has_gradle = any(PurePosixPath(name).name in _GRADLE_BUILDS for name in tree.modes)
    if has_gradle and "pom.xml" not in tree:
        return _gradle(tree, paths, select)
    return _maven(tree, paths, select)


def _gradle(tree: Tree, paths: Sequence[str], select: bool) -> str:
    arguments = []
    for module, files in by_folder(paths, lambda path: tree.nearest(path, *_GRADLE_BUILDS)).items():
        arguments.append(shlex.quote(":".join(("", *module.parts, "test"))))
        if select:
            arguments += [f"--tests {shlex.quote(file.stem)}" for file in files]
    program = "./gradlew" if "gradlew" in tree else "gradle"
    return command(f"{program} --offline", arguments)


def _maven(tree: Tree, paths: Sequence[str], select: bool) -> str:
    arguments = []
    if select and paths:
        classes = dict.fromkeys(PurePosixPath(path).stem for path in paths)
        arguments.append(shlex.quote(f"-Dtest={','.join(classes)}"))
    modules = by_folder(paths, lambda path: tree.nearest(path, "pom.xml"))
    if list(modules) != [ROOT]:
        arguments += ["-pl", shlex.quote(",".join(map(str, modules))), "-am"]
        if select:
            arguments.append("-Dsurefire.failIfNoSpecifiedTests=false")
    poms = "".join(tree.read(module / "pom.xml") for module in {ROOT, *modules})
    arguments += [f"-D{skip}" for plugin, skip in _MAVEN_LINTERS.items() if plugin in poms]
    return command("mvn -o test", arguments)
