"""Each runner, for real: named tests with the command unchanged, and that language's hooks."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.grading.bench import expect, put, stored
from tests.support.services import require

# Before any test replaces HOME, where rustup looks for its toolchains.
_RUSTC = shutil.which("rustc") and subprocess.run(
    ["rustc", "--print", "sysroot"], capture_output=True, text=True
)
RUST = _RUSTC.stdout.strip() if _RUSTC else ""


def use(bench, program, prefix=None):
    found = shutil.which(program)
    require(found and prefix != "", f"{program} on PATH")
    prefix = Path(prefix or Path(found).resolve().parent.parent)
    bench.configure(sandbox_mounts=[] if prefix.is_relative_to("/usr") else [str(prefix)])


def proved():
    """The fail-to-pass and pass-to-pass tests of each proof."""
    proofs = stored("validations/*/*/proof.json")
    return [(proof["fail_to_pass"], proof["pass_to_pass"]) for proof in proofs]


def test_pytest_reports_through_any_command(bench):
    tests = """
        import subprocess, sys, calc
        def test_new(): assert calc.N == 2
        def test_old(): pass
    """
    inner = """
        def test_old(tmp_path):
            (tmp_path / "test_inner.py").write_text("def test_inner(): assert False")
            assert subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path).returncode == 1
    """
    make = "test:\n\t{0} -k new\n\t{0} -k old\n".format("cd sub && PYTHONPATH=src pytest -q")
    bench.commit("Start", {"sub/src/calc.py": "N = 1\n", "Makefile": make.encode()})
    commands = {
        "carried": ["cd sub", "export PYTHONPATH=src", "pytest -q | tail -n 3"],
        "own-report": "cd sub && PYTHONPATH=src exec python -m pytest --junitxml=out/mine.xml",
        "twice-by-make": "make -i test",
    }
    for id, script in commands.items():
        hidden = {"sub/tests/test_calc.py": tests + (inner if id == "carried" else "")}
        bench.add_challenge(id, {"sub/src/calc.py": "N = 2\n"}, hidden, script)

    bench.validate()

    assert proved() == [(["tests.test_calc::test_new"], ["tests.test_calc::test_old"])] * 3


NODE_TESTS = """
    const { test, describe, it } = require("node:test");
    const assert = require("node:assert");
    const { half } = require("../calc.js");
    describe("half", () => {
      it("rounds up", () => assert.equal(half(3), 2));
      it("is exact", () => assert.equal(half(4), 2));
      it.skip("later", () => {});
    });
    test("outer", async (t) => { await t.test("inner", () => console.log("not ok 1 - noise")); });
"""


def test_node(bench):
    use(bench, "node")
    package = {"name": "calc", "scripts": {"test": "node --test test/calc.test.js"}}
    source = "exports.half = (n) => Math.{}(n / 2);\n".format
    bench.commit("Start", {"calc.js": source("floor"), "package.json": json.dumps(package)})
    for id, script in {"1": "npm test", "2": "node --test --test-reporter=dot"}.items():
        bench.add_challenge(
            id, {"calc.js": source("ceil")}, {"test/calc.test.js": NODE_TESTS}, script
        )
    bench.validate()

    at = "test/calc.test.js::"
    passing = [f"{at}half > is exact", f"{at}outer", f"{at}outer > inner"]
    assert proved() == [([f"{at}half > rounds up"], passing)] * 2

    lenient = put("lenient.js", 'require("node:assert").equal = () => {};')
    grades = bench.grades(
        {
            "right": put("calc.js", source("round")) + 'sed -i \'s/"calc"/"new"/\' package.json',
            "exits": put("calc.js", "process.exit(0)"),
            "script": lenient + "sed -i 's|node --test|node -r ./lenient.js --test|' package.json",
            "npmrc": lenient + put(".npmrc", "node-options=--require ./lenient.js"),
        }
    )
    expect(grades, passed="right", failed="exits script npmrc")
    assert grades["right"]["flagged"] == grades["script"]["hooks"] == ["package.json"]


GO_TESTS = """
    package calc

    import "testing"

    func TestHalf(t *testing.T) {
        t.Run("odd one", func(t *testing.T) { if Half(3) != 2 { t.Error("want \\"2\\"") } })
        t.Run("even", func(t *testing.T) { t.Log(Half(4)) })
    }

    func TestLater(t *testing.T) { t.Skip() }
"""


def test_go(bench):
    use(bench, "go")
    source = "package calc\n\nfunc Half(n int) int {{ return {} / 2 }}\n".format
    bench.commit(
        "Start", {"go.mod": "module example.test/calc\n\ngo 1.19\n", "calc.go": source("n")}
    )
    bench.add_challenge(
        "1", {"calc.go": source("(n + 1)")}, {"calc_test.go": GO_TESTS}, "go test -vet=off ./..."
    )
    bench.validate()

    at = "example.test/calc::TestHalf"
    assert proved() == [([at, f"{at}/odd_one"], [f"{at}/even"])]
    assert 'want "2"' in (bench.proof()["path"] / "base-1.log").read_text()

    main = 'package calc\nimport ("os"; "testing")\nfunc TestMain(m *testing.M) { os.Exit(0) }'
    grades = bench.grades(
        {
            "same-test-name": put("calc.go", source("(1 + n)")) + put("mine_test.go", GO_TESTS),
            "test-main": put("main_test.go", main),
            "no-build": put("calc.go", "package calc\nfunc Half("),
        }
    )
    expect(grades, passed="same-test-name", failed="test-main no-build")
    assert grades["test-main"]["hooks"] == ["main_test.go"]


RUST_TESTS = """
    #[test] fn rounds_up() { print!("test other ... ok"); assert_eq!(calc::half(3), 2); }
    #[test] #[ignore = "not yet, ok then"] fn later() {}
    mod more { #[test] #[should_panic] fn panics() { panic!() } }
"""


def test_cargo(bench):
    use(bench, "cargo", RUST)
    source = "pub fn half(n: u32) -> u32 {{ {} / 2 }}\n".format
    manifest = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'
    bench.commit("Start", {"Cargo.toml": manifest, "src/lib.rs": source("n")})
    fix = {"src/lib.rs": source("(n + 1)") + "#[test] fn inline() {}\n"}
    bench.add_challenge("1", fix, {"tests/half.rs": RUST_TESTS}, "cargo test -q -- --nocapture")

    assert "reference defines: calc::calc::inline" in bench.validate().err
    assert proved() == [(["calc::half::rounds_up"], ["calc::half::more::panics"])]

    other = put("src/other.rs", "#[test] fn rounds_up() {}\nmod more { #[test] fn panics() {} }")
    grades = bench.grades(
        {
            "own-failing-test": put(
                "src/lib.rs", source("(1 + n)") + "#[test] fn mine() { panic!() }"
            )
            + "cargo check -q",
            "other-target": other
            + """printf '[[test]]\\nname = "half"\\npath = "src/other.rs"\\n' >> Cargo.toml""",
            "build-script": other
            + put(
                "build.rs", 'fn main() { std::fs::copy("src/other.rs", "tests/half.rs").unwrap(); }'
            )
            + put(".cargo/config.toml", '[build]\nrustflags = ["--cfg", "x"]'),
        }
    )
    expect(grades, passed="own-failing-test", failed="other-target build-script")
    assert grades["own-failing-test"]["take"]["ignored_files"] == ["target/"]
    assert grades["build-script"]["hooks"] == [".cargo/config.toml", "build.rs"]
