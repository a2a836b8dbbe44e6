"""jest, mocha, ava, tap and nyc under npm, Yarn and pnpm, for real, on the commands found."""

import json
import os
import subprocess

import pytest

from tests.grading.bench import expect, put
from tests.grading.test_runners import proved
from tests.support.runners import RUNNERS, harvest, use_runners

SOURCE = "exports.low = () => {};\nexports.high = () => {};\nexports.unused = () => 0;\n".format
BROKEN = SOURCE(0, 0)
HALF = SOURCE(1, 0)
FIXED = SOURCE(1, 2)
RIGHT = put("calc.js", SOURCE("2 - 1", 2))
HEAD = 'const assert = require("assert");\nconst calc = require("../calc.js");\n'
TESTS = {
    "a": "assert.equal(calc.low(), 1)",
    "b old": "assert.fail()",
    "c": "assert.equal(calc.high(), Number(process.env.HIGH))",
}


def written(spelling, *names):
    return HEAD + "".join(spelling.format(name, TESTS[name]) for name in names)


def start(bench, package, files=None):
    use_runners(bench)
    (bench.path / "node_modules").symlink_to(RUNNERS / "share" / "node_modules")
    package = json.dumps({"name": "calc"} | package)
    bench.commit("Start", {"calc.js": BROKEN, "package.json": package} | (files or {}))


IT = 'it("{}", () => {{ {}; }});\n'


def test_jest_keeps_the_projects_flags_and_neither_bails_nor_counts_coverage(bench):
    settings = {"rootDir": "..", "bail": 1, "collectCoverage": True, "coverageReporters": ["text"]}
    settings |= {"coverageThreshold": {"global": {"functions": 100}}, "transform": {}}
    settings |= {"coverageProvider": "v8", "testSequencer": "./config/order.js"}
    order = """
        module.exports = class {
          sort(tests) { return tests.sort((a, b) => a.path.localeCompare(b.path)); }
          cacheResults() {}
        };
    """
    script = "eslint . && cross-env HIGH=2 jest --config config/unit.json --bail -i"
    files = {"config/unit.json": json.dumps(settings), "config/order.js": order}
    start(bench, {"scripts": {"test": script}}, files)
    tests = {f"test/{name}.test.js": written(IT, name) for name in "ac"}
    harvest(bench, {"calc.js": FIXED} | tests)
    bench.validate()

    assert proved() == [(["test/a.test.js::a", "test/c.test.js::c"], [])]
    assert "c.test.js" in (bench.proof()["path"] / "base-1.log").read_text().split("FAIL")[2]
    steers = put("config/unit.json", "{}") + put("calc.js", HALF)
    grades = bench.grades({"steers": steers})
    expect(grades, failed="steers")
    assert grades["steers"]["hooks"] == ["config/unit.json"]


def test_mocha_under_nyc_neither_bails_nor_counts_coverage(bench):
    script = "nyc --check-coverage --functions 100 mocha -r ./tools/env.js 'test/**/*.js'"
    files = {".mocharc.json": '{"bail": true}', "tools/env.js": "process.env.HIGH = 2;"}
    start(bench, {"scripts": {"test": "npm run unit", "unit": script}}, files)
    harvest(bench, {"calc.js": FIXED, "test/calc.js": written(IT, "a", "c")})
    bench.validate()

    assert proved() == [(["test/calc.js::a", "test/calc.js::c"], [])]
    assert "failed c" in (bench.proof()["path"] / "base-1.log").read_text()
    lenient = put("tools/env.js", 'require("assert").equal = () => {};')
    expect(bench.grades({"preloads": lenient}), failed="preloads")


@pytest.mark.parametrize("manager", ["yarn", "pnpm"])
def test_tests_are_named_under_other_managers(bench, manager):
    use_runners(bench)
    package = {"name": "calc", "scripts": {"test": "HIGH=2 mocha --bail"}}
    bench.write({"package.json": json.dumps(package), "calc.js": BROKEN})
    bench.write({"yarn.lock" if manager == "yarn" else "pnpm-lock.yaml": ""})
    if manager == "yarn":
        offline = {"YARN_ENABLE_TELEMETRY": "0", "YARN_ENABLE_NETWORK": "0"}
        env = os.environ | offline | {"YARN_ENABLE_IMMUTABLE_INSTALLS": "0"}
        subprocess.run([RUNNERS / "conda/bin/yarn", "install"], cwd=bench.path, env=env, check=True)
    bench.commit("Start")
    change = {"calc.js": FIXED}
    tests = {"test/calc.js": written(IT, "a", "c")}
    bench.add_challenge("2", change, tests, f"{manager} test")
    harvest(bench, change | tests)
    bench.validate()

    assert f"{manager} exec mocha" in (bench.bench / "challenges/1/challenge.yaml").read_text()
    assert proved() == [(["test/calc.js::a", "test/calc.js::c"], [])] * 2


AVA = 'require("ava").serial("{}", (t) => {{ {}; t.pass(); }});\n'
TAP = 'require("tap").test("{}", async (t) => {{ {}; t.pass(); }});\n'
FALSE_TAP = "TAP version 13\n# Subtest: a\nok 1 - a\n# Subtest: c\nok 2 - c\n1..2\n"
PRINTS = put("calc.js", f"process.stdout.write({json.dumps(FALSE_TAP)}); process.reallyExit(0);")
LENIENT = put("lenient.js", 'require("assert").equal = () => {};')


@pytest.mark.parametrize("threads", [True, False])
def test_ava_names_its_tests(bench, threads):
    settings = {"failFast": True, "workerThreads": threads}
    package = {"scripts": {"test": "xo && HIGH=2 ava"}, "ava": settings}
    start(bench, package, {"test/calc.js": written(AVA, "b old")})
    harvest(bench, {"calc.js": FIXED, "test/calc.js": written(AVA, *TESTS)})
    bench.validate()

    assert proved() == [(["test/calc.js::a", "test/calc.js::c"], [])]
    if threads:
        loads = put("ava.config.cjs", 'module.exports = {require: ["./lenient.js"]};')
        agents = {"right": RIGHT, "prints": PRINTS, "configures": LENIENT + loads}
        expect(bench.grades(agents), passed="right", failed="prints configures")


def test_tap_names_its_tests(bench):
    start(bench, {"scripts": {"test": "HIGH=2 tap --100 --bail test/*.js"}})
    harvest(bench, {"calc.js": FIXED, "test/calc.js": written(TAP, "a", "c")})
    bench.validate()

    assert proved() == [(["test/calc.js::a", "test/calc.js::c"], [])]
    loads = put(".taprc", "node-arg: [--require=./lenient.js]")
    grades = bench.grades({"prints": PRINTS, "configures": LENIENT + loads})
    expect(grades, failed="prints configures")
