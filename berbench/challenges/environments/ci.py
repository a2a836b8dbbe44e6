"""Hints from the files of GitHub Actions, GitLab CI, CircleCI, Travis and Azure Pipelines."""

import re
import shlex
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import yaml

from berbench.challenges.environments.commit import items, manifests, table
from berbench.challenges.tree import Tree

_MAX_VALUES = 20_000  # a few aliases can stand for billions
_FILE = re.compile(r"\.ya?ml$")
_RUNS_TESTS = re.compile(r"\b(?:py)?tests?\b|\b(?:tox|nox|jest|vitest|nextest|mvnw?|gradlew?)\b")
_NOT_FOR_TESTS = re.compile(
    r"doc|lint|publish|release|deploy|bench|fuzz|codspeed|wheel|downstream|integration|e2e", re.I
)
# These steer CI's own tools or its display, or are credentials.
_NOT_A_HINT = re.compile(
    r"^(?:PIP|UV|POETRY|PDM|TOX|NOX|CARGO|RUST|GO(?!OGLE)|NPM|YARN|NODE_VERSION|GITHUB|GH_|GIT_|CI$"
    r"|PATH$|HOME$|LD_|PYTHON(?!PATH|UTF8|IOENCODING)|PYTEST_|COVERAGE|DOCKER|JAVA_|MAVEN|GRADLE"
    r"|CC$|CXX$|\w*FLAGS$|COVERALLS|SETUPTOOLS_)"
    r"|COLOR|TOKEN|PROXY",
    re.I,
)


@lru_cache(maxsize=32)
def _test_jobs(tree: Tree) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Lists the jobs that run tests, each with the file that holds it."""
    found = []
    for path, text in manifests(tree).items():
        if not _FILE.search(path):
            continue
        try:
            # Every value stays text, so that the version 3.10 is not the number 3.1.
            document = table(yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
        except (yaml.YAMLError, RecursionError):
            continue
        jobs = table(document, "jobs") or {"": document}
        if path.endswith(".gitlab-ci.yml"):
            jobs = document
        for name, job in jobs.items():
            is_other = _NOT_FOR_TESTS.search(f"{path.rpartition('/')[2]} {name}")
            words = " ".join((name, *(value for _, value in _values(job))))
            if isinstance(job, dict) and not is_other and _RUNS_TESTS.search(words):
                found.append((job, document))
    return found


def _values(node: object) -> Iterator[tuple[str, str]]:
    """Yields each text in a document, with the key that it stands under."""
    pending = [("", node)]
    for _ in range(_MAX_VALUES):
        if not pending:
            return
        key, value = pending.pop()
        if isinstance(value, str):
            yield key, value
        elif isinstance(value, dict):
            pending += reversed(value.items())
        else:
            pending += [(key, each) for each in reversed(items(value))]


def _all_values(tree: Tree) -> Iterator[tuple[str, str]]:
    for job, document in _test_jobs(tree):
        yield from _values(job)
        for shared in ("image", "default", "before_script", "env"):
            yield from _values({shared: document.get(shared)})


def versions(tree: Tree, *names: str) -> list[str]:
    """Gives the versions of a toolchain that the tests ran on. `names` are what CI calls it."""
    either = "|".join(names)
    found = []
    for key, value in _all_values(tree):
        if re.fullmatch(rf"(?:{either})(?:[-_]?versions?)?", key, re.I):
            found += re.findall(r"^v?(\d+(?:\.\d+)?)(?:\.[\dx]+)*$", value, re.M)
        elif key == "image":
            found += re.findall(rf"(?:^|/)(?:{either}):(\d+(?:\.\d+)?)", value)
    return found


def arguments(tree: Tree, command: str) -> Iterator[list[str]]:
    """Yields the arguments of each use of a command, which is a pattern, in the tests' jobs."""
    for _, script in _all_values(tree):
        for found in re.finditer(rf"\b(?:{command}) +([^\n;&|#]*)", script.replace("\\\n", " ")):
            line = re.sub(r"\$\{\{[^{}]*(?:\{\d\}[^{}]*)*\}\}", "$X", found[1])
            try:
                yield shlex.split(line)
            except ValueError:
                continue


def system_packages(tree: Tree) -> list[str]:
    words = [word for line in arguments(tree, r"apt(?:-get)?(?: +-\S+)* +install") for word in line]
    for job, _ in _test_jobs(tree):
        words += items(table(job, "addons", "apt").get("packages"))
    return sorted({word for word in map(str, words) if re.fullmatch(r"[a-z][a-z0-9+.-]+", word)})


def variables(tree: Tree, known: dict[str, str] | None = None) -> dict[str, str]:
    """Gives those of `known` and of the tests' jobs' fixed variables that the tests may read."""
    found = known or {}
    for job, document in _test_jobs(tree):
        steps = [step for step in items(job.get("steps")) if isinstance(step, dict)]
        testing = [step for step in steps if _RUNS_TESTS.search(str(step.get("run", "")))]
        for scope in (*testing, job, document):
            for key in ("env", "variables", "environment"):
                found = table(scope, key) | found
    return {
        name: value
        for name, value in sorted(found.items())
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not _NOT_A_HINT.search(name)
        if isinstance(value, str) and "$" not in value and "\n" not in value
    }
