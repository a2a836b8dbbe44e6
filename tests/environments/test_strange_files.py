"""A stranger's manifests, locks and CI files: no crash, no hang, and nothing run as a command."""

import random
import re
import time
from dataclasses import replace

import pytest

from berbench.challenges import services
from berbench.challenges.environments import dockerfile, ladder, languages, python_needs
from berbench.challenges.environments.commit import MAX_MANIFEST_CHARACTERS
from berbench.challenges.runners import suite_command
from berbench.config.settings import EnvironmentSettings
from berbench.sandbox.dockerfile import parse

LOCK = '[[package]]\nname = "six"\nversion = "1.16.0"\nsource = "registry+https://index.test"\n'
FILES = {
    "pyproject.toml": """[build-system]
requires = ["hatchling"]
[project]
name = "shop"
requires-python = ">=3.9"
dependencies = ["six>=1; os_name == 'posix'", "own"]
[project.optional-dependencies]
test = ["shop[more]", "mock"]
[dependency-groups]
dev = [{include-group = "test"}, "toml"]
[tool.uv]
sources.own = {git = "https://forge.test/own", tag = "v2"}
index = [{url = "https://index.test/simple"}]
[tool.poetry.dependencies]
python = "^3.8"
idna = {version = "~3.1", python = "<3.12", extras = ["all"], markers = "os_name == 'posix'"}
[tool.pytest.ini_options]
addopts = "--flake8 -x"
""",
    "setup.py": "B = ['py'] + ['six']\nsetup(name='shop', extras_require={'test': B})\n",
    "setup.cfg": "[options]\ninstall_requires =\n  pytz>=1\npython_requires = >=3.8\n",
    "tox.ini": "[testenv]\ndeps =\n  -rrequirements.txt\n  tests: py\nsetenv =\n  MODE = test\n",
    "noxfile.py": 'def tests(session):\n    session.install("pretend", ".[test]")\n',
    "requirements.txt": "-f https://index.test\nattrs==23.1  # why\n-e git+https://a.test#egg=a\n",
    "Pipfile": '[packages]\nsix = ">=1"\n',
    "Pipfile.lock": '{"default": {"py": {"version": "==1.11.0"}}}\n',
    "uv.lock": LOCK,
    ".python-version": "3.11\n",
    ".tool-versions": "nodejs 20.1.0\ngolang 1.22.1\njava temurin-17\n",
    "Cargo.toml": """[workspace]
members = ["crates/*"]
[package]
name = "shop"
version = "1.0.0"
rust-version = "1.70"
[features]
default = ["serde/std"]
[dependencies]
serde = { version = "1", features = ["derive"], optional = true }
[[test]]
name = "cart"
required-features = ["serde"]
""",
    "Cargo.lock": LOCK,
    "rust-toolchain.toml": '[toolchain]\nchannel = "1.80"\n',
    "go.mod": "module shop\n\ngo 1.21\n\nrequire (\n\ta.test/b v1.0.0\n)\nreplace c.test => ./c\n",
    "go.sum": "a.test/b v1.0.0 h1:x=\na.test/b v1.0.0/go.mod h1:y=\n",
    "package.json": """{"name": "shop", "packageManager": "pnpm@9.1.0",
"engines": {"node": "18 - 22"}, "devDependencies": {"jest": "^29"},
"scripts": {"build": "tsc", "test": "npm run unit", "unit": "jest test"}}
""",
    "pom.xml": """<project><properties><java.version>17</java.version></properties>
<dependency><groupId>a</groupId><artifactId>b</artifactId><version>1.0</version></dependency>
</project>
""",
    ".github/workflows/ci.yml": """env: {MODE: "fast"}
jobs:
  test:
    strategy: {matrix: {python-version: ["3.11"], db: ["postgres:16"]}}
    services:
      db: {image: "${{ matrix.db }}", ports: ["5433:5432"], env: {POSTGRES_USER: "shop"}}
    env: {DATABASE_URL: "postgres://shop@localhost/shop"}
    steps:
      - run: sudo apt-get install -y graphviz && pip install pytest-cov '.[test]' && pytest
""",
    ".gitlab-ci.yml": """.base: &base {services: ["redis:7"], variables: {REDIS_URL: "redis://redis"}}
test: {<<: *base, extends: ".base", image: "python:3.11", script: ["pytest"]}
""",
}
TESTS = ("tests/test_a.py", "tests/cart.rs", "a_test.go", "test/a.test.js", "src/test/a/ATest.java")
CHANGES = dict.fromkeys(TESTS, "")

MARK = "PLANTED"
COMMANDS = [
    f"$({MARK})",
    f"`{MARK}`",
    f"';{MARK};'",
    f'\\";{MARK};\\"',
    f"\\n{MARK} ",
    f"\n{MARK} ",
]
VALUES = ["1", "true", "[]", "{}", '""', "[1]", "[[]]", "[{}]", "null", "{a = 1}", '"*"', "*base"]
NOISE = [*"\0\r\n\t \"'\\[]{}()<>=@#$:;,./-_^~|!*0a\u0663\u2028\ufeff", "9" * 5000, "\\ud800"]


def mutated(text, numbers):
    """Plants a command in a text, swaps one of its values for another kind, or damages it."""
    words = list(re.finditer(r"\w+", text))
    values = list(re.finditer(r'"[^"\n]*"|\[[^\[\]\n]*\]|\{[^{}\n]*\}', text)) or words
    start, end = numbers.choice(words).span()
    match numbers.randrange(4):
        case 0:
            return text[:end] + numbers.choice(COMMANDS) + text[end:]
        case 1:
            start, end = numbers.choice(values).span()
            return text[:start] + numbers.choice(VALUES) + text[end:]
        case 2:
            return text[:start] + numbers.choice(NOISE) + text[numbers.choice([start, end]) :]
    return text[:end] + text[start : end + numbers.randrange(4)] * 2000 + text[end:]


def derived(commit):
    """Asks all that `setup` asks of a commit's files, and gives the Dockerfiles."""
    services.detect(commit.fix)
    suite_command(commit.fix, commit.tests, "")
    first = languages.first_choices(commit)
    _, widest = next(ladder.alternatives(commit, first, "reference_fails", ""))
    texts = []
    for choices in (widest, replace(first, install="plain", pins={"rust": ("serde@1.0.0",)})):
        texts.append(dockerfile.render(commit, choices, EnvironmentSettings()))
        for name, ecosystem in languages.used(choices).items():
            ecosystem.added(commit)
            ecosystem.fits(commit, choices)
            texts.append(dockerfile.probe(commit, choices, EnvironmentSettings(), name))
    return texts


def live_parts(text):
    """Gives what the builder or a shell would act on: all but quoted text and comments."""
    for step in parse(text):
        if step.word == "ENV":
            yield re.sub(r'"(?:[^"\\$]|\\.)*"', "", step.rest)
        elif step.word:
            yield step.word + re.sub(r"""'[^']*'|\\.|("[^"]*")""", r"\1", step.rest)


def strange_commit(pull_request, seed):
    numbers = random.Random(seed)
    files = {path: mutated(text, numbers) for path, text in FILES.items()}
    if seed % 2:
        del files["Cargo.lock"]
    if seed % 3:
        return pull_request(files, CHANGES)
    return pull_request(FILES, files | CHANGES)


@pytest.mark.parametrize("seed", range(4))
def test_damaged_files_give_a_dockerfile_that_runs_none_of_their_text(pull_request, seed):
    started = time.process_time()
    for text in derived(strange_commit(pull_request, seed)):
        assert not re.search(rf"(?:\$\(|`|;|^){MARK}", "\n".join(live_parts(text)), re.MULTILINE)
    assert time.process_time() - started < 5


def test_files_saved_on_windows_give_the_same_environment(pull_request):
    saved = {path: text.replace("\n", "\r\n").encode("utf-8-sig") for path, text in FILES.items()}
    usual = pull_request(FILES, CHANGES)
    commit = pull_request(saved, CHANGES)
    assert derived(commit) == derived(usual)
    assert commit.commands == usual.commands
    assert services.detect(commit.fix) == services.detect(usual.fix) != []


def test_a_manifest_over_the_limit_is_passed_over_but_a_lock_may_be_longer(pull_request, caplog):
    files = {
        "requirements.txt": "mock==4.0\n".ljust(MAX_MANIFEST_CHARACTERS + 1, "#"),
        "requirements-test.txt": "py==1.0\n".ljust(MAX_MANIFEST_CHARACTERS, "#"),
        "uv.lock": LOCK.ljust(MAX_MANIFEST_CHARACTERS + 1, "#"),
    }
    assert python_needs.preferred(pull_request(files)) == ["six==1.16.0", "py==1.0"]
    assert "requirements.txt is not read" in caplog.text
