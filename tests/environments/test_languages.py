"""The Dockerfiles of the other languages, and of several at once."""

import random
import subprocess
import tomllib
from dataclasses import replace

import pytest

from berbench.challenges.environments import ci, dockerfile, languages, rust, steps
from berbench.config.settings import EnvironmentSettings
from tests.environments.test_python import STYLES

CRATE = '[package]\nname = "shop"\nversion = "1.0.0"\n[dependencies]\nitoa = "1"\n'
RUST = {"src/lib.rs": "fix", "tests/cart.rs": ""}
GO = {"cart.go": "", "cart_test.go": ""}
NODE = {"index.js": "", "test/cart.test.js": ""}
JAVA = {"src/main/java/Cart.java": "", "src/test/java/CartTest.java": ""}
PACKAGE = '{"scripts": {"test": "jest"}%s}'
POM = "<project><properties><maven.compiler.release>%d</maven.compiler.release></properties>"


def rendered(commit, images=None, **choices):
    chosen = replace(languages.first_choices(commit), **choices)
    return dockerfile.render(commit, chosen, EnvironmentSettings(images=images or {}))


@pytest.mark.parametrize(
    ("base", "changes", "image"),
    [
        ({"Cargo.toml": CRATE}, RUST, "rust:1.95"),
        ({"Cargo.toml": CRATE, "rust-toolchain": "1.75.0\n"}, RUST, "rust:1.75"),
        ({"Cargo.toml": CRATE.replace("[d", 'rust-version = "1.99"\n[d')}, RUST, "rust:1.99"),
        ({"go.mod": "module shop\ngo 1.13\n"}, GO, "golang:1.21"),
        ({"go.mod": "module shop\ngo 1.21\ntoolchain go1.22.3\n"}, GO, "golang:1.22"),
        ({"package.json": PACKAGE % ""}, NODE, "node:20"),
        ({"package.json": PACKAGE % "", ".nvmrc": "v16.3.0\n"}, NODE, "node:16"),
        ({"package.json": PACKAGE % ', "engines": {"node": "^14.1 || >=16 <19"}'}, NODE, "node:18"),
        ({"pom.xml": POM % 21}, JAVA, "maven:3-eclipse-temurin-21"),
        ({"pom.xml": POM % 8, ".sdkmanrc": "java=11.0.2-tem"}, JAVA, "maven:3-eclipse-temurin-11"),
        ({"build.gradle": "", ".java-version": "17"}, JAVA, "gradle:jdk17"),
    ],
)
def test_chooses_the_toolchain(pull_request, base, changes, image):
    assert f"\nFROM {image}\n" in rendered(pull_request(base, changes))


def test_a_mirror_gets_the_version(pull_request):
    text = rendered(pull_request({"go.mod": "go 1.22.1"}, GO), {"go": "mirror.test/go:{version}"})
    assert "\nFROM mirror.test/go:1.22\n" in text


@pytest.mark.parametrize(
    ("files", "command"),
    [
        ({"package-lock.json": "{}"}, "npm ci"),
        ({"yarn.lock": ""}, "yarn install --frozen-lockfile"),
        ({"yarn.lock": "", ".yarnrc.yml": ""}, "yarn install --immutable"),
        ({"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8"),
        ({}, "npm install --no-save --before=2024-04-01T00:00:00Z"),
    ],
)
def test_node_installs_the_lock_or_else_by_date_before_the_source(pull_request, files, command):
    text = rendered(pull_request({"package.json": PACKAGE % ""} | files, NODE))
    assert command in text.partition("COPY . .")[0]


LOCKED = '[[package]]\nname = "%s"\nversion = "1.0.1"\nsource = "registry+x"\n'
DEPENDENCY = "<dependency><groupId>g</groupId><artifactId>new</artifactId><version>1.0</version>"


@pytest.mark.parametrize(
    ("base", "changes", "fetched"),
    [
        (
            {"Cargo.toml": CRATE, "Cargo.lock": LOCKED % "itoa"},
            RUST | {"Cargo.toml": CRATE + 'new = "1"', "Cargo.lock": LOCKED * 2 % ("itoa", "new")},
            "new@1.0.1",
        ),
        (
            {"go.mod": "module shop\n"},
            GO | {"go.mod": "require x.test/new v1.0.0\n", "go.sum": "x.test/new v1.0.0 h1:0\n"},
            "x.test/new@v1.0.0",
        ),
        (
            {"package.json": PACKAGE % ""},
            NODE | {"package.json": PACKAGE % ', "devDependencies": {"new": "1.0.0"}'},
            "new@1.0.0",
        ),
        ({"pom.xml": ""}, JAVA | {"pom.xml": DEPENDENCY + "</dependency>"}, "g:new:1.0"),
    ],
)
def test_fetches_and_names_what_the_pull_request_adds(pull_request, base, changes, fetched):
    commit = pull_request(base, changes)
    [language] = languages.needed(commit)
    assert fetched in rendered(commit)
    assert languages.MODULES[language].added(commit) == [fetched.partition("@")[0]]


@pytest.mark.parametrize(
    ("base", "changes"),
    [
        ({"Cargo.toml": CRATE}, RUST),
        ({"go.mod": "module shop"}, GO),
        ({"package.json": PACKAGE % ""}, NODE),
        ({"pom.xml": ""}, JAVA),
        (STYLES["extras"], None),
    ],
)
def test_commits_with_the_same_needs_get_the_same_dockerfile(pull_request, base, changes):
    later = base | {"NEWS": "", "src/other.rs": "", "other.go": "", "other.py": ""}
    assert rendered(pull_request(base, changes)) == rendered(pull_request(later, changes))


def test_the_stand_in_crate_has_a_workspaces_dependencies_but_not_its_members(pull_request):
    base = {
        "Cargo.toml": '[workspace]\nmembers = ["crates/*"]\n[workspace.dependencies]\n'
        'serde = { version = "1", features = ["rc"] }\ncore = { path = "crates/core" }',
        "crates/app/Cargo.toml": "[dependencies]\ncore.workspace = true\n"
        'serde = { workspace = true, features = ["derive"] }',
        "crates/core/Cargo.toml": CRATE,
    }
    commit = pull_request(base, {"crates/app/src/lib.rs": "", "crates/app/tests/a.rs": ""})
    assert tomllib.loads("\n".join(rust._stand_in(commit)))["dependencies"] == {
        "itoa": {"version": "1", "optional": True},
        "serde": {"version": "1", "features": ["derive", "rc"]},
    }


def test_a_later_neighbour_with_a_release_of_the_crate_is_not_used(pull_request):
    commit = pull_request({"Cargo.toml": CRATE}, RUST, day="2020-01-01")
    later = languages.first_choices(pull_request({"Cargo.toml": CRATE}, RUST, day="2020-03-01"))
    assert rust.fits(commit, replace(later, pins={"rust": ("itoa@1.0.0",)}))
    assert not rust.fits(commit, replace(later, pins={"rust": ("itoa@1.0.0", "shop@1.1.0")}))


def test_a_neighbours_crates_must_be_of_the_wanted_series(pull_request):
    commit = pull_request({"Cargo.toml": CRATE}, RUST)
    pins = {"rust": ("itoa@0.4.8", "itoa@2.0.0")}
    assert not rust.fits(commit, replace(languages.first_choices(commit), pins=pins))


MONOREPO = {"api/go.mod": "module api", "web/package.json": PACKAGE % "", "ml/setup.py": ""}


def test_a_monorepos_commit_gets_only_the_languages_that_it_touches(pull_request):
    commit = pull_request(MONOREPO, {"api/cart.go": "", "api/cart_test.go": ""})
    assert languages.needed(commit) == ["go"]


def test_a_second_toolchain_is_copied_from_its_own_image(pull_request):
    text = rendered(pull_request(MONOREPO, {"api/cart_test.go": "", "ml/test_a.py": ""}))
    assert text.index("FROM golang:1.21 AS go-tools") < text.index("FROM python:3.12\n")
    assert "COPY --from=go-tools /toolchain /opt/go\n" in text


WORKFLOW = """
env: {MODE: strict, FORCE_COLOR: "1", KEY: "${{ secrets.KEY }}"}
jobs:
  test:
    steps:
      - run: sudo apt-get -q install -y libmagic1 ${{ matrix.extra }} && make
      - {run: pytest, env: {TZ: UTC}}
  docs:
    steps: [{run: apt-get install texlive && make doctest, env: {DOCS: "1"}}]
"""


def test_ci_gives_the_packages_and_variables_of_the_tests_jobs(pull_request):
    tree = pull_request({".github/workflows/ci.yml": WORKFLOW}).fix
    assert ci.system_packages(tree) == ["libmagic1"]
    assert ci.variables(tree) == {"MODE": "strict", "TZ": "UTC"}


def test_a_rust_extension_is_compiled_in_the_image_as_it_is_after_a_patch(pull_request):
    backend = '[build-system]\nrequires = ["maturin"]\nbuild-backend = "maturin"\n'
    base = {"Cargo.toml": CRATE, "pyproject.toml": backend + '[project]\nname = "shop"'}
    commit = pull_request(base, {"src/lib.rs": "fix", "tests/test_a.py": ""})
    [rebuild] = languages.setup_commands(commit, languages.first_choices(commit))
    assert rebuild in rendered(commit)
    unpacked = rebuild.split()[-1]
    assert unpacked.startswith("/home/agent/")  # the rebuild after a patch is not root's
    assert f'sys.path.insert(0, "{unpacked}")' in rendered(commit)  # ahead of the base's build
    assert "cargo test" not in rendered(commit)  # it would have PyO3 compiled again in each run


def test_a_repositorys_text_stays_text_in_a_command():
    choose = random.Random(3)
    words = ["".join(choose.choices("a $`'\"\\;#<>%-\n", k=9)) for _ in range(200)]
    command = steps.write(words, "/dev/stdout")
    assert all(line.endswith(" \\") for line in command.splitlines()[:-1])  # one instruction
    printed = subprocess.run(["sh", "-c", command], capture_output=True, text=True).stdout
    assert printed.splitlines() == [word.replace("\n", "?") for word in words]
