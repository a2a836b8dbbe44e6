"""The tests that scripted agents write, under real runners."""

from tests.grading.bench import put, verdicts
from tests.grading.test_runners import RUST, use
from tests.quality.found import qualities
from tests.support.runners import harvest


def own_tests(bench, agents):
    bench.validate()
    assert set(verdicts(bench.grades(agents)).values()) == {"passed"}
    return {name: quality.own_tests for name, quality in qualities(bench, "all").items()}


def test_python(bench):
    old = "import calc\ndef test_old(): pass\ndef test_long_broken(): assert False\n"
    bench.commit("Start", {"pyproject.toml": "", "calc.py": "N = 1\n", "tests/test_old.py": old})
    hidden = "import calc\ndef test_n(): assert calc.N == 2\n"
    harvest(bench, {"calc.py": "N = 2\n", "tests/test_n.py": hidden})
    fix = put("calc.py", "N = 2")
    agents = {
        "thorough": fix + put("tests/test_old.py", old + "def test_two(): assert calc.N == 2"),
        "idle": fix + put("tests/test_mine.py", "import calc\ndef test_any(): assert calc.N"),
        "unloadable": fix + put("tests/test_mine.py", "import nowhere\ndef test_any(): pass"),
        "helper": fix + put("tests/conftest.py", "HELP = 1"),
    }
    assert own_tests(bench, agents) == {
        "thorough": "fail_to_pass",
        "idle": "vacuous",
        "unloadable": "failing",
        "helper": "none",
    }


def test_javascript(bench):
    use(bench, "node")
    head = 'const { test } = require("node:test"); const calc = require("../calc");\n'
    check = head + 'test("n", () => require("node:assert").ok(calc.n {}));\n'.replace("{}", "%s")
    manifest = '{"scripts": {"test": "node --test"}}'
    bench.commit("Start", {"package.json": manifest, "calc.js": "exports.n = 1;\n"})
    harvest(bench, {"calc.js": "exports.n = 2;\n", "test/n.test.js": check % "== 2"})
    fix = put("calc.js", "exports.n = 2;")
    agents = {
        "thorough": fix + put("test/mine.test.js", check % "> 1"),
        "wrong": fix + put("test/mine.test.js", check % "> 2"),
    }
    assert own_tests(bench, agents) == {"thorough": "fail_to_pass", "wrong": "failing"}


def test_rust_tests_inside_the_source_are_tests_and_no_source_lines(bench):
    use(bench, "cargo", RUST)
    source = "pub fn n() -> u32 {{\n    {}\n}}\n".format
    tests = "#[cfg(test)]\nmod tests {{\n    #[test]\n    fn {}() {{ assert!({}) }}\n}}\n".format
    manifest = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'
    bench.commit("Start", {"Cargo.toml": manifest, "src/lib.rs": source(1)})
    harvest(bench, {"src/lib.rs": source(2) + tests("two", "super::n() == 2")})
    agents = {"thorough": put("src/lib.rs", source("1 + 1") + tests("mine", "super::n() > 1"))}
    assert own_tests(bench, agents) == {"thorough": "fail_to_pass"}
    quality = qualities(bench, "all")["thorough"]
    assert (quality.source_lines, quality.reference_source_lines) == (2, 2)


def test_scripts_that_give_no_report_go_by_their_exit_codes(bench):
    bench.commit("Start", {"app.txt": "broken\n"})
    hidden = {"tests/test_app.sh": "grep -q fixed app.txt\n"}
    bench.add_challenge("1", {"app.txt": "fixed\n"}, hidden, "sh tests/test_app.sh")
    fix = put("app.txt", "fixed")
    idle = put("tests/test_a.sh", "test -f app.txt")
    agents = {
        "thorough": fix + idle + put("tests/test_b.sh", "! grep broken app.txt"),
        "idle": fix + idle,
        "wrong": fix + put("tests/test_a.sh", "false"),
    }
    found = own_tests(bench, agents)
    assert found == {"thorough": "fail_to_pass", "idle": "vacuous", "wrong": "failing"}
