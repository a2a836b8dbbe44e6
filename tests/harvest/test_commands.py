"""The verify commands and the wider suite that a new challenge gets."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from berbench.challenges.runners import suite_command, verify_commands
from berbench.challenges.tree import Tree
from berbench.git import Git
from tests.harvest.shop import Shop


def tree_of(tmp_path, files):
    repo = Shop(tmp_path)
    return Tree(Git(repo.path), repo.commit("Start", files))


def test_the_command_tests_the_tree_of_a_src_layout_that_is_not_installed(shop):
    test = "from store import VALUE\ndef test_it():\n    assert VALUE == 1\n"
    tests = {"tests/test_a b.py": test, "tests/odd/test_[a].py": test, "-x/test_c.py": test}
    helpers = {"tests/conftest.py": "", "tests/fixtures/test_broken.py": "("}
    (command,) = shop.harvest({"src/store.py": "VALUE = 1"} | tests | helpers)["verify"]["script"]
    env = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    done = subprocess.run(command, shell=True, cwd=shop.path, env=env, capture_output=True)
    assert b"3 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(
    ("files", "script"),
    [
        (
            {"package.json": "{}", "test/a.js": "", "test/helpers/b.js": "", "lib/c.test.mjs": ""},
            ["node --test lib/c.test.mjs test/a.js"],
        ),
        (
            {"package.json": '{"scripts": {"test": "node --import tsx --test"}}', "a.test.ts": ""},
            ["node --import tsx --test a.test.ts"],
        ),
        (
            {"package.json": '{"devDependencies": {"jest": "29"}}', "src/__tests__/[id].tsx": ""},
            ["npx jest --runTestsByPath 'src/__tests__/[id].tsx'"],
        ),
        (
            {"web/package.json": '{"scripts": {"test": "vitest"}}', "web/a.spec.ts": ""},
            ["cd web && npx vitest run a.spec.ts"],
        ),
        (
            {"go.mod": "", "a_test.go": "", "p/b_test.go": "", "p/testdata/c_test.go": ""},
            ["go test -vet=off . ./p"],
        ),
        ({"go.mod": "", "p/testdata/in.txt": ""}, ["go test -vet=off ./..."]),
        (
            {"Cargo.toml": "", "tests/a.rs": "", "tests/b/main.rs": "", "tests/b/c.rs": ""},
            ["cargo test --test a --test b"],
        ),
        (
            {"Cargo.toml": '[[test]]\nname = "all"\npath = "tests/a.rs"', "tests/a.rs": ""},
            ["cargo test --test all"],
        ),
        (
            {
                "Cargo.toml": '[[test]]\nname = "b"\nrequired-features = ["x", "dep/y"]',
                "tests/b/main.rs": "",
            },
            ["cargo test --test b --features dep/y,x"],
        ),
        ({"Cargo.toml": "", "tests/common/mod.rs": ""}, ["cargo test --tests"]),
        (
            {"c/Cargo.toml": "", "c/src/lib.rs": "", "c/src/a/tests.rs": ""},
            ["cargo test --manifest-path c/Cargo.toml --lib"],
        ),
        (
            {"pom.xml": "", "src/test/java/ATest.java": "", "src/main/java/test/BTest.java": ""},
            ["mvn -o test -Dtest=ATest"],
        ),
        (
            {"pom.xml": "", "m/pom.xml": "", "m/src/test/java/ATest.java": ""},
            ["mvn -o test -Dtest=ATest -pl m -am -Dsurefire.failIfNoSpecifiedTests=false"],
        ),
        (
            {"gradlew": "", "m/build.gradle": "", "m/src/test/java/ATest.java": ""},
            ["./gradlew --offline :m:test --tests ATest"],
        ),
        (
            {"setup.py": "", "tests/test_a.py": "", "tests/static/app.js": ""},
            ["python -m pytest -q tests/test_a.py"],
        ),
    ],
)
def test_the_command_is_the_one_a_person_would_type(tmp_path, files, script):
    repo = Shop(tmp_path)
    repo.commit("Start")
    assert repo.harvest(files | {"fix.txt": "1"})["verify"]["script"] == script


GATED = """
    #[cfg(feature = "other")]
    fn f() {}

    #[cfg(all(test, feature = "on"))]
    mod tests {
        // #[cfg(feature = "other")]
        #[test]
        #[cfg(all(any(feature = "a", feature = "other"), not(feature = "other"), feature = "gone"))]
        fn it() {}
    }

    #[cfg(feature = "other")]
    fn g() {}
"""
CRATE = {
    "Cargo.toml": """
        [features]
        default = ["on"]
        on = []
        a = []
        other = []
        cli = []
        [dependencies]
        serde = { version = "1", optional = true }
        [[bin]]
        name = "calc"
        required-features = ["cli"]
    """,
    "src/lib.rs": 'mod plain;\n#[cfg(feature = "other")]\nmod other;\npub mod outer;\n',
    "src/plain.rs": "",
    "src/nested.rs": 'mod outer {\n    #[cfg(feature = "a")]\n    mod inner {\n'
    "        #[test]\n        fn deep() {}\n    }\n}\n",
    "src/outer.rs": '#[cfg(feature = "serde")]\n/// Says more.\npub(crate) mod inner;\n',
    "src/outer/inner.rs": GATED,
    "src/main.rs": "mod options;\n",
    "src/options.rs": "",
    "tests/it.rs": '#![cfg(feature = "a")]\n',
}


@pytest.mark.parametrize(
    ("paths", "arguments"),
    [
        ("src/lib.rs src/plain.rs", "--lib"),
        ("src/outer/inner.rs", "--lib --features a,serde"),
        ("src/nested.rs", "--lib --features a"),
        ("src/options.rs", "--bins --features cli"),
        ("src/main.rs src/plain.rs tests/it.rs", "--bins --lib --test it --features a,cli"),
    ],
)
def test_cargo_gets_the_targets_and_features_of_the_tests(tmp_path, paths, arguments):
    tree = tree_of(tmp_path, CRATE)
    assert verify_commands(tree, paths.split(), "") == [f"cargo test {arguments}"]


@pytest.mark.parametrize(
    ("manifests", "test", "source", "suite"),
    [
        ("setup.py", "tests/test_a.py", "src/a.py", "PYTHONPATH=src python -m pytest -q"),
        ("a/setup.py b/setup.py", "a/test_a.py", "a/a.py", "cd a && python -m pytest -q"),
        (
            "go.mod a/go.mod b/go.mod",
            "a/p/a_test.go",
            "b/b.go",
            "(cd a && go test -vet=off ./...)\n(cd b && go test -vet=off ./...)",
        ),
        (
            "Cargo.toml c/Cargo.toml",
            "c/tests/a.rs",
            "Cargo.lock",
            "cargo test --manifest-path c/Cargo.toml --tests",
        ),
        ("pom.xml m/pom.xml", "m/ATest.java", "m/A.java", "mvn -o test -pl m -am"),
        ("m/build.gradle", "m/ATest.java", "m/A.java", "gradle --offline :m:test"),
        ("package.json", "a.test.js", "a.js", "node --test"),
        ("Makefile", "tests/a.c", "a.c", None),
    ],
)
def test_the_suite_is_that_of_the_parts_touched(tmp_path, manifests, test, source, suite):
    tree = tree_of(tmp_path, dict.fromkeys([*manifests.split(), test, source], ""))
    assert suite_command(tree, [test], "", sources=[source]) == suite


@pytest.mark.parametrize(
    ("own", "suite"),
    [
        ("uv run pytest {tests} -q", "uv run pytest -q"),
        ("npx jest --runTestsByPath {tests}", "npx jest"),
        ("sh {tests}", None),
        ("make test", None),
    ],
)
def test_an_own_command_gives_a_suite_if_its_runner_finds_tests_itself(tmp_path, own, suite):
    assert suite_command(tree_of(tmp_path, {"setup.py": ""}), ["test_a.py"], own) == suite


@pytest.mark.parametrize(
    ("scripts", "command"),
    [
        (
            {"test": "NODE_OPTIONS='--a --b' jest --config c.js --watch"},
            "NODE_OPTIONS='--a --b' npx jest --config c.js --runTestsByPath test/a.js",
        ),
        (
            {"test": 'mocha --require ts-node/register --recursive test "x/**/*.ts"'},
            "npx mocha --require ts-node/register --recursive test/a.js",
        ),
        (
            {"test": "cross-env CI=1 react-scripts test --env=jsdom"},
            "CI=1 npx react-scripts test --env=jsdom --runTestsByPath test/a.js",
        ),
        (
            {"test": "node --expose-gc node_modules/jest/bin/jest.js"},
            "node --expose-gc node_modules/jest/bin/jest.js --runTestsByPath test/a.js",
        ),
        (
            {
                "pretest": "npm run lint && npm run build",
                "test": "run-s test:* && tsd",
                "test:e2e": "mocha x/*.js",
                "test:unit": "TZ=UTC npm run mocha -- --exit",
                "mocha": "c8 mocha test/",
                "build": "tsc",
                "lint": "eslint .",
            },
            "npm run build && TZ=UTC npx c8 mocha --exit test/a.js",
        ),
        ({"test": "tsc && ava dist/test/*.js"}, "npx tsc && npx ava dist/test/*.js"),
        ({"test": "tap -R tap test/*.js | tee out"}, "npx tap -R tap test/a.js"),
        ({"test": "vitest watch --root ."}, "npx vitest run --root . test/a.js"),
        ({"test": "cd x && jest"}, "npm test"),
        ({"test": "node tools/run.js"}, "npm test"),
        ({"test": "npm test"}, "node --test test/a.js"),
        ({"test": 'echo "Error: no test specified" && exit 1'}, "node --test test/a.js"),
    ],
)
def test_the_projects_own_script_is_narrowed_to_the_files(tmp_path, scripts, command):
    files = {"package.json": json.dumps({"scripts": scripts}), "test/a.js": "", "x/b.js": ""}
    assert verify_commands(tree_of(tmp_path, files), ["test/a.js"], "") == [command]


@pytest.mark.parametrize(
    ("root", "start"),
    [
        ({"pnpm-lock.yaml": ""}, "pnpm exec"),
        ({"yarn.lock": ""}, "yarn run"),
        ({"package.json": '{"packageManager": "yarn@4.1.0"}'}, "yarn exec"),
    ],
)
def test_a_package_is_run_by_its_workspaces_manager(tmp_path, root, start):
    package = json.dumps({"scripts": {"test": "mocha a/*.js; mocha b/*.js"}})
    tree = tree_of(tmp_path, root | {"p/package.json": package, "p/a/x.js": "", "p/b/y.js": ""})
    assert suite_command(tree, ["p/a/x.test.js"], "").splitlines() == [
        f"(cd p && {start} mocha a/*.js)",
        f"(cd p && {start} mocha b/*.js)",
    ]


@pytest.mark.parametrize(
    ("files", "test", "command"),
    [
        (
            {"pyproject.toml": '[tool.pytest.ini_options]\naddopts = ["--ruff", "-m", "not x"]'},
            "test_a.py",
            f"python -m pytest -q -o {shlex.quote('addopts=-m ' + repr('not x'))} test_a.py",
        ),
        (
            {"pom.xml": "<artifactId>maven-checkstyle-plugin</artifactId>"},
            "ATest.java",
            "mvn -o test -Dtest=ATest -Dcheckstyle.skip",
        ),
        ({"package.json": '{"devDependencies": {"tsd": "1"}}'}, "a.test-d.ts", "npx tsd"),
    ],
)
def test_checks_of_style_are_left_out_and_tests_of_types_are_not(tmp_path, files, test, command):
    assert verify_commands(tree_of(tmp_path, files), [test], "") == [command]


@pytest.mark.parametrize(
    ("setting", "code", "is_named"),
    [
        ("norecursedirs = .git tests/typing", "reveal_type(1)", False),
        ("norecursedirs = typ*", "reveal_type(1)", False),
        ("addopts = -v --ignore=./tests/typing/", "reveal_type(1)", False),
        ("addopts = --ignore-glob '*/test_b.py'", "reveal_type(1)", False),
        ("norecursedirs = tests/typing", "def test_b(): ...", True),
        ("norecursedirs = ping", "assert True", True),
    ],
)
def test_a_file_for_another_tool_is_not_given_to_pytest(tmp_path, setting, code, is_named):
    tests = {"tests/test_a.py": "def test_a(): ...", "tests/typing/test_b.py": code}
    tree = tree_of(tmp_path, {"setup.cfg": f"[tool:pytest]\n{setting}", **tests})
    [command] = verify_commands(tree, list(tests), "")
    assert "tests/test_a.py" in command
    assert ("tests/typing/test_b.py" in command) == is_named
