"""A changed file goes to the hidden tests or to the reference by what uses it."""

import pytest

from tests.grading.bench import Bench, expect, put
from tests.harvest.shop import Shop
from tests.support.sandboxes import require_bubblewrap

PYTHON = {"pyproject.toml": "", "shop/__init__.py": ""}
NODE = {"package.json": "{}"}
GO = {"go.mod": "module example.com/shop"}
RUST = {"Cargo.toml": ""}
JAVA = {"pom.xml": ""}

# The files at the base, then those that must be hidden, then those that must be the reference.
CASES = {
    "golden files, by their folder": (
        PYTHON | {"fixtures/a.golden": "old"},
        {"tests/test_a.py": "Path('fixtures').glob('*')", "fixtures/a.golden": "new"},
        {"shop/a.py": "# as in fixtures/a.golden"},
    ),
    "data of any name that only a test reads": (
        PYTHON,
        {"tests/test_a.py": "open('corpus/in.csv'); open('shop/rates.csv')", "corpus/in.csv": "1"},
        {"shop/a.py": "open('rates.csv')", "shop/rates.csv": "1", "shop/unread.csv": "1"},
    ),
    "fixtures that the program loads": (
        PYTHON | {"shop/load.py": "glob('fixtures/*.json')"},
        {"tests/test_a.py": "open('shop/fixtures/a.json')"},
        {"shop/fixtures/a.json": "1"},
    ),
    "data that is all of the fix": (
        PYTHON,
        {"tests/test_a.py": "open('rules.yaml')"},
        {"rules.yaml": "1"},
    ),
    "python helpers, but no shipped module": (
        PYTHON,
        {
            "tests/test_a.py": "from testing.carts import x\nfrom shop import testing, leaf",
            "testing/carts.py": "x = 1",
            "shop/__snapshots__/a.ambr": "1",
        },
        {"shop/testing.py": "1", "shop/leaf.py": "1"},
    ),
    "python source named like tests": (
        PYTHON | {"shop/cli.py": "from . import test_mode\nfrom shop.test import Client"},
        {"tests/test_a.py": "import shop.test_mode", "shop/test_cart.py": "def test_it(): pass"},
        {"shop/test_mode.py": "1", "shop/test/__init__.py": "1", "shop/test/client.py": "1"},
    ),
    "node type tests, snapshots and mocks": (
        NODE,
        {
            "index.test-d.ts": "1",
            "test-d/more.ts": "1",
            "lib/a.test.js": "require('./test-utils'); import x from '../mocks/api.js'",
            "lib/a.test.js.snap": "1",
            "lib/test-utils.js": "1",
            "mocks/api.ts": "1",
        },
        {"index.d.ts": "1", "lib/a.js": "require('./mock-mode')", "lib/mock-mode.js": "1"},
    ),
    "node source named like tests": (
        NODE | {"src/cli.ts": "import './commands/test'; read('../spec/api.yaml')"},
        {"src/cli.test.ts": "it('runs')"},
        {"src/commands/test.ts": "1", "spec/api.yaml": "1"},
    ),
    "go helpers and golden files": (
        GO,
        {
            "a/a_test.go": 'import "example.com/shop/internal/testutil"\nvar f = "golden/a.txt"',
            "internal/testutil/check.go": "1",
            "a/golden/a.txt": "1",
        },
        {"a/a.go": "//go:embed expected/*\n", "a/expected/help.txt": "1"},
    ),
    "go source named like tests": (
        GO | {"main.go": 'import "example.com/shop/cmd/test"'},
        {"cmd/test/run_test.go": "1"},
        {"cmd/test/run.go": "1"},
    ),
    "rust modules and snapshots": (
        RUST | {"src/lib.rs": "mod test;\n#[cfg(test)]\nmod checks;\n"},
        {
            "src/checks.rs": 'mod more;\nconst A: &str = include_str!("../data/a.txt");',
            "src/checks/more.rs": "fn f() {}",
            "src/snapshots/a.snap": "1",
            "data/a.txt": "1",
        },
        {"src/test/mod.rs": "pub fn run() {}"},
    ),
    "java source sets": (
        JAVA,
        {
            "src/test/java/ATest.java": 'Path.of("expected", "a.xml")',
            "src/testFixtures/java/Carts.java": "1",
            "src/integrationTest/resources/a.sql": "1",
            "expected/a.xml": "1",
        },
        {"src/main/java/test/Probe.java": "1"},
    ),
}


@pytest.mark.parametrize(("base", "hidden", "reference"), CASES.values(), ids=list(CASES))
def test_a_files_part_follows_from_its_use(tmp_path, base, hidden, reference):
    shop = Shop(tmp_path)
    shop.commit("Start", base)

    shop.harvest(hidden | reference)

    assert shop.patched(7, "gold.patch") == set(reference)
    assert {path for path in shop.patched(7, "tests.patch") if ".ber/" not in path} == set(hidden)


def test_the_projects_own_patterns_are_final(tmp_path):
    shop = Shop(tmp_path)
    shop.commit("Start", PYTHON)
    shop.configure(harvest={"test_patterns": ["tests/"]})

    shop.harvest({"tests/test_a.py": "open('fixtures/a')", "fixtures/a": "1", "shop/a.py": ""})

    assert shop.patched(7, "tests.patch") == {"tests/test_a.py"}


def test_golden_files_judge_the_fix_and_are_no_part_of_it(tmp_path):
    require_bubblewrap()
    shop = Shop(tmp_path / "shop")
    bench = Bench(shop.path)
    bench.configure()
    test = (
        "from shop import show\ndef test_{0}(): assert show() == open('fixtures/{0}.golden').read()"
    )
    shows = "def show(): return '{}\\n'".format
    start = {"shop.py": shows("old"), "fixtures/a.golden": "old\n", "test_a.py": test.format("a")}
    shop.commit("Start", start)
    goldens = {"fixtures/a.golden": "new\n", "fixtures/b.golden": "new\n"}
    shop.harvest({"shop.py": shows("new"), "test_b.py": test.format("b"), **goldens})
    bench.validate()

    agents = {"right": put("shop.py", shows("new")), "golden": put("fixtures/b.golden", "old")}

    expect(bench.grades(agents, "7"), passed="right", failed="golden")


def test_a_new_challenge_names_the_wider_suite(tmp_path):
    shop = Shop(tmp_path)
    shop.commit("Start", PYTHON)

    verify = shop.harvest({"tests/test_a.py": "", "shop/a.py": ""})["verify"]

    assert verify["script"] == ["python -m pytest -q tests/test_a.py"]
    assert verify["suite"] == "python -m pytest -q"
