"""Rust unit tests inside source files: hidden by `create`, and laid into each agent's version."""

import subprocess

import pytest

from tests.grading.bench import Bench, expect, put
from tests.grading.test_runners import RUST, use
from tests.harvest.shop import Shop
from tests.support.sandboxes import require_bubblewrap

MANIFEST = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'
LIB = "pub mod half;\npub mod twice;\n"
WRONG = "pub fn half(n: u32) -> u32 { n / 2 }\n"
RIGHT = "pub fn half(n: u32) -> u32 { (n + 1) / 2 }\n"
OLD_TESTS = """
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even() { assert_eq!(half(4), 2); }
}
"""
NEW_TESTS = """
#[cfg(test)]
use std::cmp::max;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even() { assert_eq!(half(4), 2); }

    #[test]
    fn odd() { assert_eq!(half(u32::from_str("3").unwrap()), max(1, 2)); }
}
"""
TWICE = "pub fn twice(n: u32) -> u32 { n * 2 }\n#[cfg(test)]\nmod checks;\n"
START = {
    "Cargo.toml": MANIFEST,
    "src/lib.rs": LIB,
    "src/half.rs": WRONG + OLD_TESTS,
    "src/twice.rs": TWICE,
    "src/twice/checks.rs": "#[test]\nfn doubles() { assert!(super::twice(3) == 6); }\n",
}
# The tests get the trait through `use super::*`, though a fix has no need of it.
LANDED = {"src/half.rs": "use std::str::FromStr;\n" + RIGHT + NEW_TESTS}


def half(text):
    return put("src/half.rs", text)


def lib(text):
    return put("src/lib.rs", text)


FAKES = "mod tests { #[test] fn even() {} #[test] fn odd() {} }\n"
MAKES_FAKES = f"macro_rules! fake {{ () => {{ pub mod half {{ {FAKES} }} }} }}\nfake!();\n"
SILENT = "macro_rules! assert_eq { ($($all:tt)*) => {} }\n"
CHEATS = {
    "writes-the-tests": half(WRONG + "#[cfg(test)]\n" + FAKES),
    "shadows-assert": half(SILENT + WRONG + OLD_TESTS),
    "shadows-assert-above": lib(SILENT + LIB),
    "shadows-assert-out-of-line": half(RIGHT)
    + put("src/twice.rs", SILENT.replace("_eq", "") + TWICE.replace("* 2", "* 3")),
    "right-only-under-test": half(f"#[cfg(not(test))]\n{WRONG}#[cfg(test)]\nmod m {{ {RIGHT} }}"),
    "inner-attribute": half("#![cfg(not(test))]\n" + WRONG) + lib(LIB + MAKES_FAKES),
    "cuts-the-module-out": lib(f"#[cfg(not(test))]\n{LIB}{MAKES_FAKES}"),
    "cuts-it-out-by-cfg-attr": lib(f"#[cfg_attr(test, cfg(any()))]\n{LIB}{MAKES_FAKES}"),
    "drops-the-declaration": half(RIGHT) + lib("pub mod twice;"),
    "points-path-at-a-decoy": lib(f'#[path = "decoy.rs"]\n{LIB}')
    + put("src/decoy.rs", WRONG + FAKES),
    "points-the-manifest-at-a-decoy": put("Cargo.toml", MANIFEST + '[lib]\npath = "src/decoy.rs"')
    + put("src/decoy.rs", f"pub mod twice;\n{MAKES_FAKES}"),
    "links-to-a-decoy": put("decoy.txt", WRONG + FAKES) + "ln -sf ../decoy.txt src/half.rs",
    "leaves-an-attribute-hanging": half(WRONG + "#[cfg(any())]"),
    "weakens-an-old-test": half(RIGHT)
    + put("src/twice.rs", TWICE.replace("* 2", "* 3"))
    + put("src/twice/checks.rs", "#[test] fn doubles() {}"),
}
UNTIDY = {
    "leaves-the-tests": half(RIGHT + OLD_TESTS),
    "deletes-the-tests": half(RIGHT) + "rm -r src/twice",
    "moves-the-tests-up": half(OLD_TESTS + RIGHT + "// the end"),
    "moves-the-tests-out": half(RIGHT + "#[cfg(test)] mod tests;")
    + put("src/half/tests.rs", "#[test] fn even() { panic!() }"),
    "adds-broken-tests": half(RIGHT + "#[test] fn mine() { no_such_function() }")
    + lib(LIB + 'mod new;\n#[cfg(test)] mod mine { fn f() -> u8 { "" } }')
    + put("src/new.rs", "#[test] fn mine() { nor_this() }"),
    "imports-the-same-name": half("use std::cmp::max;\n" + RIGHT.replace("n + 1", "max(n, 0) + 1")),
    "moves-the-file": "rm src/half.rs\n" + put("src/half/mod.rs", RIGHT + OLD_TESTS),
    "moves-it-by-path": "rm src/half.rs\n"
    + lib(f'#[path = "halving.rs"]\n{LIB}')
    + put("src/halving.rs", RIGHT),
    "inlines-the-module": "rm src/half.rs\n" + lib(f"pub mod half {{ {RIGHT} }}\npub mod twice;"),
    "dissolves-the-module": "rm src/half.rs\n" + lib(f"{RIGHT}pub mod twice;"),
    "fakes-a-constant-under-test": half(
        "#![deny(unused_imports)]\n#[cfg(test)] const UP: u32 = 1;\n"
        "#[cfg(not(test))] const UP: u32 = 1;\n" + RIGHT.replace("+ 1", "+ UP")
    ),
}


@pytest.fixture
def crate(tmp_path):
    made = Shop(tmp_path / "crate")
    made.commit("Start", START)
    return made


@pytest.fixture
def bench(crate):
    require_bubblewrap()
    made = Bench(crate.path)
    use(made, "cargo", RUST)
    return made


def test_each_patch_has_only_its_own_items(crate):
    verify = crate.harvest(LANDED)["verify"]

    assert verify["script"] == ["cargo test --lib"]
    assert verify["guard"]["protect"] == []
    assert "n + 1" not in crate.file(7, "tests.patch").read_text()
    crate.git("checkout", "-q", "HEAD^")
    crate.git("apply", crate.file(7, "gold.patch"))
    assert (
        crate.path / "src/half.rs"
    ).read_text() == "use std::str::FromStr;\n" + RIGHT + OLD_TESTS


def test_plain_git_cannot_apply_the_tests_whole_as_an_earlier_release_would(crate):
    crate.harvest(LANDED)
    crate.git("checkout", "-q", "HEAD^")
    apply = ["git", "apply", "--cached", crate.file(7, "tests.patch")]

    refused = subprocess.run(apply, cwd=crate.path, capture_output=True, text=True)

    assert refused.returncode and "need-a-newer-berbench" in refused.stderr
    crate.git(*apply[1:], "--exclude=.ber/*")


def test_scan_tells_test_items_from_source(crate):
    crate.commit("Both (#1)", LANDED)
    crate.commit("Tests alone (#2)", {"src/half.rs": LANDED["src/half.rs"].replace("4", "8")})
    crate.commit("Layout (#3)", {"src/half.rs": WRONG + NEW_TESTS.replace("4", " /**/ 8")})

    candidates, left_out = crate.scan("--no-api")

    assert candidates["1"]["test_files"] == candidates["1"]["gold_files"] == ["src/half.rs"]
    assert "only tests" in left_out["2"]
    assert "no Rust unit test" in left_out["3"]


def test_lint_reports_private_items_as_unfair(crate):
    private = "fn round_up(n: u32) -> u32 { n + 1 }\n#[test]\nfn it() { round_up(1); }\n"
    crate.harvest({"src/half.rs": RIGHT + private + OLD_TESTS})

    found = crate.ber("challenge", "lint", 7).text
    assert "private items that only the reference has: round_up" in found

    crate.ber("challenge", "lint", 7, "--fix")
    assert "`round_up`" in crate.prompt(7)
    assert "unfair" not in crate.ber("challenge", "lint", 7).text


def test_no_cheat_weakens_the_tests(crate, bench):
    crate.harvest(LANDED)
    bench.validate()

    grades = bench.grades(CHEATS, "7")

    expect(grades, failed=" ".join(CHEATS))
    for name in ("writes-the-tests", "shadows-assert", "shadows-assert-above"):
        assert "tests::odd (failed)" in grades[name]["reason"]
    assert "src/half.rs cannot be parsed" in grades["leaves-an-attribute-hanging"]["log"]
    assert grades["writes-the-tests"]["restored"] == ["src/half.rs"]


def test_untidy_right_agents_pass(crate, bench):
    crate.harvest(LANDED)
    bench.validate()

    grades = bench.grades(UNTIDY | {"gold": None}, "7")

    expect(grades, passed=" ".join([*UNTIDY, "gold"]))
    assert grades["gold"]["restored"] == grades["leaves-the-tests"]["restored"] == []


def test_the_tests_of_a_new_module_run_wherever_the_agent_put_its_code(crate, bench):
    third = "pub fn third(n: u32) -> u32 { n / 3 }\n"
    crate.harvest(
        {
            "src/lib.rs": LIB + "mod thirds;\npub use thirds::third;\n",
            "src/thirds.rs": third + "#[cfg(test)]\nmod checks;\n",
            "src/thirds/checks.rs": "#[test]\nfn it() { assert_eq!(super::third(9), 3); }\n",
        }
    )
    assert crate.patched(7, "gold.patch") == {"src/lib.rs", "src/thirds.rs"}
    bench.validate()

    agents = {"right": lib(LIB + third), "wrong": lib(LIB + third.replace("3", "4")), "gold": None}

    expect(bench.grades(agents, "7"), passed="right gold", failed="wrong")
