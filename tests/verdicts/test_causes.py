"""Each refusal names its true cause, with a stable code, the error once, and the fix."""

import re
from pathlib import Path

import pytest

from berbench.challenges.causes import LEFT_OUT
from berbench.grading.causes import CAUSES, likely_cause
from berbench.grading.verify import CommandResult, VerifyResult
from tests.grading.bench import quick, shell_tests
from tests.grading.test_runners import RUST, use
from tests.harvest.shop import Shop
from tests.support.sandboxes import require_docker
from tests.support.services import BASE_IMAGE
from tests.verdicts.test_inline import OLD_TESTS, RIGHT, START

ROOT = Path(__file__).parents[2]


def refusals(bench):
    found = bench.ber("challenge", "validate", "--repeat", 1, "--json", code=1).json
    return found["valid"], {each["challenge"]: each for each in found["refused"]}


def test_json_gives_each_refusal_its_cause_fix_and_log(bench):
    bench.commit("Start", {"app.txt": "broken\n"})
    cases = {
        "base_passes": {"tests": {"tests/run.sh": shell_tests(idle="true")}},
        "tests_skipped": {"tests": {"tests/run.sh": shell_tests(fixed="exit 77")}},
        "missing_program": {"script": "no-such-runner"},
        "missing_package": {"script": "python -c 'import absent'"},
        "timed_out": {"script": "sleep 9", "verify": {"timeout": "0.2s"}},
        "reference_put_back": {"verify": {"guard": {"protect": ["*.txt"]}}},
        "reference_fails": {"script": "exit 4"},
        "setup_failed": {"environment": {"setup": "exit 3"}},
        "patch_does_not_apply": {"environment": {"setup": "echo other > app.txt"}},
    }
    for id, settings in {**cases, "good": {}}.items():
        quick(bench, id, **settings)

    valid, refused = refusals(bench)

    assert valid == ["good"]
    assert {id: each["cause"] for id, each in refused.items()} == {id: id for id in cases}
    for each in refused.values():
        assert list(each) == ["challenge", "cause", "message", "hint", "log"]
        assert each["message"] and each["hint"].splitlines()[1:]
        assert list(Path(each["log"]).glob("*.log"))


def test_a_missing_commit_is_a_refusal_too(bench):
    base = bench.commit("Start", {"app.txt": "broken\n"})
    bench.git("remote", "remove", "origin")
    quick(bench)
    file = bench.bench / "challenges/1/challenge.yaml"
    file.write_text(file.read_text().replace(base, "a" * 40))

    refusal = refusals(bench)[1]["1"]

    assert (refusal["cause"], refusal["log"]) == ("missing_commit", None)
    assert "git fetch" in refusal["hint"]


def test_a_failed_build_is_shown_once_for_all_its_challenges(bench):
    require_docker()
    bench.commit("Start", {"app.txt": "broken\n"})
    quick(bench, "1")
    quick(bench, "2", script="sh ./tests/run.sh")
    bench.write({"Dockerfile.berbench": f"FROM {BASE_IMAGE}\nRUN exit 3\n"})
    bench.configure(sandbox="docker", sandbox_mounts=[])

    result = bench.validate(code=1)

    assert result.out.count("cause: build_failed") == 2
    assert result.text.count("did not build") == 1


OLD = "def test_old(): import absent\ndef test_kept(): pass\n"


def python_refusal(bench, tests):
    bench.commit("Start", {"calc.py": "", "tests/test_calc.py": OLD})
    hidden = {"tests/test_calc.py": tests}
    bench.add_challenge("1", {"calc.py": "N = 1\n"}, hidden, "python -m pytest -q tests")
    return refusals(bench)[1]["1"]


def test_a_base_that_passes_is_the_cause_though_old_tests_fail(bench):
    refusal = python_refusal(bench, OLD + "def test_new(): pass\n")

    assert refusal["cause"] == "base_passes"
    assert "test_old" not in refusal["message"]


def test_an_own_test_that_lacks_a_package_is_the_cause_though_it_failed_before(bench):
    refusal = python_refusal(bench, OLD.replace("import absent", "import absent, calc; calc.N"))

    assert refusal["cause"] == "missing_package"
    assert "absent cannot be imported" in refusal["message"]


def test_tests_of_private_items_are_valid_and_unfair_until_the_prompt_names_them(bench):
    crate = Shop(bench.path)
    crate.commit("Start", START)
    private = "fn round_up(n: u32) -> u32 { n + 1 }\n#[test]\nfn it() { round_up(1); }\n"
    ignored = "#[test]\n#[ignore]\nfn later() {}\n"
    crate.harvest({"src/half.rs": RIGHT + private + ignored + OLD_TESTS})
    use(bench, "cargo", RUST)

    found = bench.ber("challenge", "validate", "--repeat", 1, "--json").json

    [unfair] = found["unfair"]
    assert (found["valid"], unfair["cause"]) == (["7"], "unfair_private_items")
    assert list(bench.proof()["not_expected"]) == ["src/half.rs::later"]
    assert re.search("unfair_private_items: .*round_up", bench.ber("challenge", "validate").err)
    bench.ber("challenge", "lint", 7, "--fix")
    assert bench.ber("challenge", "validate", "--json").json["unfair"] == []


LOGS = {
    "E   ModuleNotFoundError: No module named 'yaml'": "missing_package",
    "E   FileNotFoundError: [Errno 2] No such file or directory: 'a.txt'": "",
    "java.lang.ClassNotFoundException: shop.Cart": "",
    "PackageNotFoundError: No package metadata was found for a": "missing_package",
    "/usr/bin/python: No module named pytest": "missing_runner",
    "E   ModuleNotFoundError: No module named 'pytest_asyncio'": "missing_package",
    "Error: getaddrinfo ENOTFOUND example.invalid": "needs_network",
    "socket.gaierror: [Errno -3] Temporary failure in name resolution": "needs_network",
    "dial tcp: lookup example.invalid: no such host": "needs_network",
    "dial tcp 127.0.0.1:5432: connect: connection refused": "",
    "Error: Could not resolve './cart' from index.js": "",
    "    cart_test.go:9: user: not found": "",
    "sh: 1: less: not found": "missing_program",
    'exec: "protoc": executable file not found in $PATH': "missing_program",
    "    except PermissionError:  # Permission denied\nE   assert 1 == 2": "",
    "SKIPPED [1] a.py:3: could not import 'a': No module named 'a'": "",
    "error: no matching package named `serde` found\nyou're in offline mode": "missing_package",
    "a.go:3:8: no required module provides package a.invalid/b; to add it:": "missing_package",
    "in offline mode and the artifact a:b:jar:1 has not been downloaded": "missing_package",
    "pytest: error: unrecognized arguments: --cov=shop": "missing_package",
    "./flag_test.go:9:2: undefined: slices": "does_not_compile",
    "error[E0658]: use of unstable library feature": "does_not_compile",
    "ERROR: file or directory not found: tests/a.py": "bad_command",
    "PermissionError: [Errno 13] Permission denied: '/opt/a'": "permission_denied",
}


@pytest.mark.parametrize("log", LOGS)
def test_a_log_gives_its_true_cause_or_none(log):
    run = VerifyResult([CommandResult(1, "test", 1, {})], False, 1, (), f"{log}\n".encode(), ())

    assert likely_cause(run)[0] == LOGS[log]


def test_the_manual_lists_every_code():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    section = page.partition("## A challenge is refused")[2].split("\n## ")[0]

    assert re.findall(r"(?m)^\| `(\w+)` \|", section) == list(CAUSES)


def test_every_code_in_the_source_is_in_the_table():
    source = "".join(path.read_text() for path in (ROOT / "berbench").rglob("*.py"))
    used = set(re.findall(r'(?:\bcause ?= ?|_refusal\(\s*)"([a-z_]+)"', source))

    no_refusals = {*LEFT_OUT, "excluded", "outage", "overflow"}  # a scan's, a review's, a model's
    no_refusals |= {"budget", "declined", "halted", "max_cost", "no_price"}  # those of paid work
    assert {"build_failed", "base_passes"} <= used - no_refusals <= CAUSES.keys()
