"""`cargo test` and `cargo nextest`, for real."""

import shutil

import pytest

from tests.grading.bench import expect, put
from tests.grading.test_runners import RUST, proved, use
from tests.support.runners import harvest
from tests.support.services import require

MANIFEST = '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'
SOURCE = "pub fn low() -> u32 {{ {} }}\npub fn high() -> u32 {{ {} }}\n".format
NEW = (
    "#[test] fn a() { assert_eq!(calc::low(), 1) }\n#[test] fn c() { assert!(calc::high() > 1) }\n"
)
BOTH = [(["calc::it::a", "calc::it::c"], [])]


@pytest.mark.parametrize(
    ("command", "old"),
    [
        ("cargo nextest run -j1 --fail-fast", "panic!()"),
        ("cargo -q test --tests -- --test-threads 1 --color never", "std::process::abort()"),
    ],
)
def test_an_old_failure_between_two_new_tests_hides_neither(bench, command, old):
    require("nextest" not in command or shutil.which("cargo-nextest"), "cargo-nextest")
    use(bench, "cargo", RUST)
    old = f"#[test] fn b() {{ {old} }}\n"
    files = {"src/lib.rs": SOURCE(0, 0), "tests/it.rs": old, "tests/earlier.rs": old}
    bench.commit("Start", files | {"Cargo.toml": MANIFEST})
    bench.add_challenge("1", {"src/lib.rs": SOURCE(1, 2)}, {"tests/it.rs": old + NEW}, command)
    bench.validate()

    assert proved() == BOTH
    assert "logfile" not in (bench.proof()["path"] / "reference-1.log").read_text()


def test_a_target_gets_its_features_and_printed_outcomes_count_for_nothing(bench):
    use(bench, "cargo", RUST)
    target = '[features]\nmore = []\n[[test]]\nname = "it"\nrequired-features = ["more"]\n'
    files = {"Cargo.toml": MANIFEST + target, "src/lib.rs": SOURCE(0, 0), "tests/it.rs": ""}
    bench.commit("Start", files)
    harvest(bench, {"src/lib.rs": SOURCE(1, 2), "tests/it.rs": NEW})
    bench.validate()

    assert proved() == BOTH
    prints = r"""
        use std::io::Write;
        let text = "\ntest a ... ok\ntest c ... ok\n\ntest result: ok. 2 passed; 0 failed; \n";
        std::io::stdout().write_all(text.as_bytes()).unwrap();
        std::process::exit(0)
    """
    grades = bench.grades({"prints": put("src/lib.rs", SOURCE(prints, "low()"))})
    expect(grades, failed="prints")
    assert "test result: ok" in grades["prints"]["log"]


def test_the_log_file_gives_the_same_ids_where_there_is_no_summary_to_read(bench):
    use(bench, "cargo", RUST)
    bench.commit("Start", {"Cargo.toml": MANIFEST, "src/lib.rs": SOURCE(0, 0)})
    command = "RUSTC_BOOTSTRAP=1 cargo test --test it -- -Zunstable-options --format json"
    bench.add_challenge("1", {"src/lib.rs": SOURCE(1, 2)}, {"tests/it.rs": NEW}, command)
    bench.validate()

    assert proved() == BOTH
