"""Java: Maven or Gradle fetch from the build files alone, and the rest by running one test."""

import re
from pathlib import PurePosixPath

from berbench.challenges.environments import ci, toolchains
from berbench.challenges.environments.commit import Choices, FixCommit, manifests, named
from berbench.challenges.environments.steps import copy, quote, run, write
from berbench.challenges.tree import Tree

_BUILD_FILE = re.compile(r"(?:^|/)(?:pom\.xml|[^/]*\.gradle(?:\.kts)?|libs\.versions\.toml)$")
_LEVEL = (
    r"(?:<(?:maven\.compiler\.)?(?:release|source|target)>|<java\.version>|JavaLanguageVersion\.of\("
    r"|jvmToolchain\(|VERSION_|Compatibility *= *['\"]?)(?:1[._])?(\d{1,2})\b"
)
_TEST_CLASS = re.compile(r"(?:^|/)src/test/.*/(?!Abstract|Base)(\w+Tests?)\.(?:java|kt)$")
_COORDINATE = r"[\w.-]+:[\w.-]+:\d[\w.-]*"
_MAX_FOLDERS = 30  # each takes a layer, of which an image may have about 120
_NO_REPORTS = "find . -type d \\( -name surefire-reports -o -name test-results \\) -prune"


def uses_gradle(tree: Tree) -> bool:
    return "pom.xml" not in tree and bool(named(tree, "build.gradle", "build.gradle.kts"))


def _build_files(tree: Tree) -> dict[str, str]:
    return {path: text for path, text in manifests(tree).items() if _BUILD_FILE.search(path)}


def versions(commit: FixCommit) -> list[str]:
    levels = [int(it) for it in re.findall(_LEVEL, "\n".join(_build_files(commit.fix).values()))]
    known = toolchains.KNOWN["java"]
    allowed = [major for major in known if int(major) >= min(levels, default=0)] or known[-1:]
    enough = [major for major in allowed if int(major) >= max(levels, default=0)] or allowed
    tested = {_major(each) for each in ci.versions(commit.fix, "java", "jdk", "openjdk")}
    likely = [major for major in enough if major in tested] or enough
    pinned = _major(toolchains.pinned(commit, [], "java", ".java-version", ".sdkmanrc"))
    first = pinned if pinned in known else toolchains.of_the_day("java", likely, commit.time)
    return toolchains.around(first, allowed)


def _major(version: str) -> str:
    return version.removeprefix("1.").partition(".")[0]


def _coordinates(tree: Tree) -> set[str]:
    """Gives `group:artifact:version` for each dependency whose version a build file states."""
    text = "\n".join(_build_files(tree).values())
    values = dict(re.findall(r"<([\w.-]+)>([\w.-]+)</\1>", text))
    found = set(re.findall(rf"""["']({_COORDINATE})["']""", text))
    for rest in text.split("<dependency>")[1:]:
        dependency = rest.partition("</dependency>")[0]
        dependency = re.sub(r"\$\{([\w.-]+)\}", lambda name: values.get(name[1], ""), dependency)
        fields = dict(reversed(re.findall(r"<(\w+)>([^<]*)</\1>", dependency)))
        found.add(":".join(fields.get(name, "") for name in ("groupId", "artifactId", "version")))
    return {each for each in found if re.fullmatch(_COORDINATE, each) and "SNAPSHOT" not in each}


def added(commit: FixCommit) -> list[str]:
    return sorted(_coordinates(commit.fix) - _coordinates(commit.base))


def fits(commit: FixCommit, choices: Choices) -> bool:
    return True


def tool_steps(commit: FixCommit, choices: Choices) -> list[str]:
    if uses_gradle(commit.base):
        return [
            "USER root",
            "ENV GRADLE_USER_HOME=/home/agent/.gradle GRADLE_OPTS=-Dorg.gradle.daemon=false",
        ]
    return ["ENV MAVEN_OPTS=-Dmaven.repo.local=/home/agent/.m2/repository"]


def _gradle(tree: Tree) -> str:
    return "sh /workspace/gradlew" if "gradlew" in tree else "gradle"


def shared_steps(commit: FixCommit, choices: Choices) -> list[str]:
    base = commit.base
    paths = list(_build_files(base))
    fetch = "mvn -B -q dependency:go-offline"
    if uses_gradle(base):
        paths += [it for it in base.modes if re.match(r"gradlew$|gradle[./](wrapper|prop)", it)]
        fetch = f"{_gradle(base)} dependencies testClasses"
    files = list(map(PurePosixPath, paths))
    if choices.install != "usual" or len({path.parent for path in files}) > _MAX_FOLDERS:
        return []
    return [
        "# As many of the dependencies as can be fetched without the source.",
        *copy(files),
        run("cd /workspace", f"{{ {fetch} || true; }}"),
    ]


def _fetch_added(commit: FixCommit) -> list[str]:
    if not uses_gradle(commit.base):
        return [f"mvn -B -q -N dependency:get -Dartifact={each}" for each in added(commit)]
    if not added(commit):
        return []
    script = [
        "repositories { mavenCentral() }",
        "apply plugin: 'java'",
        *(f"dependencies {{ implementation '{each}' }}" for each in added(commit)),
        "configurations.runtimeClasspath.files",
    ]
    return [
        "mkdir /tmp/added && touch /tmp/added/settings.gradle",
        write(script, "/tmp/added/build.gradle"),
        f"{_gradle(commit.base)} -p /tmp/added help",
    ]


def project_steps(commit: FixCommit, choices: Choices) -> list[str]:
    # Both tools fetch a part of their test runner only when a test runs.
    classes = [found[1] for found in map(_TEST_CLASS.search, commit.base.modes) if found][:1]
    if choices.install != "usual":
        classes = []
    if uses_gradle(commit.base):
        only = "".join(f" --tests {quote(name)}" for name in classes)
        gradle = _gradle(commit.base)
        commands = [f"{gradle} testClasses", f"{{ {gradle} test --continue{only} || true; }}"]
    else:
        only = "".join(f" -Dtest={quote(name)}" for name in classes)
        lenient = "-Dmaven.test.failure.ignore -Dsurefire.failIfNoSpecifiedTests=false"
        commands = [f"mvn -B test{only} \\\n        {lenient} -DfailIfNoTests=false"]
    return [run(*commands, *_fetch_added(commit), f"{_NO_REPORTS} -exec rm -r {{}} +")]
