"""What `challenge validate` proves, sets aside and refuses."""

import itertools
import re
import socketserver
import sys
import threading

import pytest

from berbench.jobs.validate import _emulation
from tests.grading.bench import FIX, IS_FIXED, expect, quick, shell_tests, stored


def run_sh(**checks):
    return {"tests/run.sh": shell_tests(**checks)}


@pytest.fixture
def counter():
    """A loopback server that answers 1, 2, 3...: all that one run can know of another."""
    numbers = itertools.count(1)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"%d\n" % next(numbers))

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"localhost:{server.server_address[1]}"
        server.shutdown()


def ask(counter):
    """A command that sets $n to the counter's next number, through the proxy."""
    request = f"CONNECT {counter} HTTP/1.1\\r\\nHost: {counter}\\r\\n\\r\\n"
    return (
        f"exec 3<>/dev/tcp/127.0.0.1/${{HTTPS_PROXY##*:}}; printf '{request}' >&3; "
        "export n=$(grep -m 1 -x '[0-9][0-9]*' <&3); exec 3>&-"
    )


def test_flaky_tests_are_set_aside_one_by_one(bench, counter):
    bench.commit("Start", {"app.txt": "broken\n"})
    tests = run_sh(
        fixed=IS_FIXED,
        no_leftovers="mkdir made /tmp/made ~/made",
        flaky_with_fix='[ "$n" != 3 ]',
        flaky_at_base='[ "$n" != 4 ]',
        fails_later='[ "$n" -le 6 ] || exit 77',
    )
    network = {"network": True, "allow_hosts": [counter]}
    quick(bench, "1", tests, [ask(counter), "sh tests/run.sh"], verify=network)

    bench.ber("challenge", "validate")

    proof = bench.proof()
    assert (proof["repeats"], proof["fail_to_pass"]) == (3, ["fixed"])
    assert proof["flaky"] == ["flaky_at_base", "flaky_with_fix"]
    assert proof["pass_to_pass"] == ["fails_later", "no_leftovers"]
    assert proof["image"] and not _emulation(proof["architecture"])
    other = "x86_64" if proof["architecture"] == "aarch64" else "aarch64"
    assert "emulates" in _emulation(other)[0]

    # A later proof confirms the same tests: it does not choose those that pass today.
    assert "fails_later (skipped)" in bench.validate(code=1).err


def test_without_allowed_hosts_tests_have_no_network(bench, counter):
    bench.commit("Start", {"app.txt": "broken\n"})
    connect = f"exec 3<>/dev/tcp/{counter.replace(':', '/')}"
    quick(bench, script=[connect, "sh tests/run.sh"])

    assert "Connection refused" in bench.validate(code=1).err


def test_no_stable_failure_is_no_proof(bench, counter):
    bench.commit("Start", {"app.txt": "broken\n"})
    tests = run_sh(fixed=f'{IS_FIXED} && [ "$n" != 3 ]')
    network = {"network": True, "allow_hosts": [counter]}
    quick(bench, "1", tests, [ask(counter), "sh tests/run.sh"], verify=network)

    assert "No stable test fails at the base. Flaky: fixed" in bench.validate(repeat=2, code=1).err


def test_the_order_of_sets_is_never_left_to_chance(bench):
    bench.commit("Start", {"app.py": "ORDER = list(set('abcdef'))\n"})
    as_graded = "PYTHONHASHSEED=1 python -c 'print(*set(\"abcdef\"))'"
    order = "$(python -c 'import app; print(*app.ORDER)')"
    tests = run_sh(
        ordered=f'[ "{order}" = "a b c d e f" ]',
        accidental=f'[ "$({as_graded})" = "$({as_graded.partition(" ")[2]})" ]',
    )
    quick(bench, tests=tests, fix={"app.py": "ORDER = 'abcdef'\n"})

    bench.validate(repeat=2)

    assert (bench.proof()["fail_to_pass"], bench.proof()["flaky"]) == (["ordered"], ["accidental"])
    grades = bench.grades({"same-bug": "echo >> app.py"})
    assert grades["same-bug"]["tests"] == {"ordered": "failed", "accidental": "passed"}


def test_a_failure_is_tolerated_only_if_it_came_before(bench):
    bench.commit("Start", {"app.txt": "broken\n", **run_sh(old="false", kept="true")})
    quick(bench, "1", run_sh(fixed=IS_FIXED, old="false", kept="true"))
    quick(bench, "2", run_sh(fixed=IS_FIXED, new="false"))
    quick(bench, "3", run_sh(fixed=IS_FIXED, kept=f"! {IS_FIXED}"))

    errors = bench.validate(code=1).err

    assert [proof["tolerated"] for proof in stored("validations/*/*/proof.json")] == [["old"]]
    assert "new (failed)" in errors and "kept (failed)" in errors
    expect(
        bench.grades({"right": FIX, "wrong": "echo no > app.txt"}), passed="right", failed="wrong"
    )


def test_each_refusal_names_its_cause(bench):
    bench.commit("Start", {"app.txt": "broken\n"})
    bench.configure(sandbox_mounts=[])
    cases = {
        "a": ({"tests": run_sh(idle="true")}, "false true", "The tests pass at the base"),
        "b": ({"tests": run_sh(fixed="exit 77")}, "false true", "Skipped even with .*: fixed"),
        "c": ({"script": "no-such-runner"}, "true false", "no-such-runner is not installed"),
        "d": ({"script": "python3 -S -m pytest"}, "true false", "runner pytest is not installed"),
        "e": ({"script": "sleep 9", "verify": {"timeout": "0.2s"}}, "true false", "timed out"),
        "f": ({"verify": {"guard": {"protect": ["*.txt"]}}}, "true false", "puts back app.txt"),
        "g": ({}, "false false", "The reference patch does not apply"),
        "h": ({}, "false false", "The tests patch does not apply"),
        "i": ({"script": "echo the end; exit 4"}, "true false", "exited with 4(?s:.*)  the end"),
        "j": ({"script": ["exit 0", "true"]}, "true false", "an earlier command ended the shell"),
        "k": ({"script": "sh tests/run.sh; false"}, "true false", "exited with 1"),
        "l": ({"environment": {"setup": "echo oh; exit 3"}}, "false false", "setup .* 3.\noh"),
    }
    for id, (settings, _, _) in cases.items():
        quick(bench, id, **settings)
    stale = (bench.bench / "challenges/g/gold.patch").read_text().replace("-broken", "-other")
    for path in ("g/gold.patch", "h/tests.patch"):
        (bench.bench / "challenges" / path).write_text(stale)

    result = bench.validate(code=1)

    flags = re.findall(r"challenge (\w)\n  base_fail: (\w+)\n  gold_pass: (\w+)", result.out)
    assert {id: " ".join(two) for id, *two in flags} == {id: c[1] for id, c in cases.items()}
    for error, (_, _, pattern) in zip(
        result.err.split("The whole logs")[:-1], cases.values(), strict=True
    ):
        assert re.search(pattern, error), error
    assert stored("validations/*/*/proof.json") == []


def test_an_import_error_at_the_base_is_a_failure_with_its_cause(bench):
    bench.commit("Start", {"calc.py": "", "tests/test_old.py": "def test_old(): assert False\n"})
    hidden = {"tests/test_new.py": "from calc import half\ndef test_half(): assert half(4) == 2\n"}
    script = "python -m pytest -q tests/test_old.py tests/test_new.py"
    bench.add_challenge("1", {"calc.py": "def half(n): return n / 2\n"}, hidden, script)

    assert "cannot import name 'half'" in bench.validate().err
    assert bench.proof()["fail_to_pass"] == ["tests.test_new::test_half"]
    assert bench.proof()["tolerated"] == ["tests.test_old::test_old"]


def test_a_hidden_test_may_share_its_name_with_what_the_reference_defines(bench):
    bench.commit("Start", {"app.txt": "broken\n"})
    tests = {"tests/run.sh": "grep -q half app.txt || exit 1\n" + shell_tests(half=IS_FIXED)}
    quick(bench, tests=tests, fix={"app.txt": "def half(): fixed\n"})

    bench.validate()

    assert (bench.proof()["fail_to_pass"], bench.proof()["reference_only"]) == (["half"], [])


def test_a_weak_proof_excuses_no_exit_code(bench):
    bench.commit("Start", {"app.txt": "broken\n"})
    own = "! grep -q mine app.txt || {\n" + shell_tests(kept="true", mine="false") + "}\n"
    quick(
        bench,
        tests={"tests/run.sh": own + shell_tests(kept="true")},
        script=f"sh tests/run.sh && {IS_FIXED}",
    )

    assert "weaker" in bench.validate().out
    grades = bench.grades({"right": FIX, "own-failing-test": "echo mine >> app.txt"})
    expect(grades, passed="right", failed="own-failing-test")


def test_a_base_that_hangs_fails_and_is_tried_once(bench):
    bench.commit("Start", {"app.txt": "broken\n"})
    quick(bench, tests=run_sh(fixed=f"{IS_FIXED} || sleep 60"), verify={"timeout": "3s"})

    assert "At the base the tests time out" in bench.validate(repeat=2).err
    logs = sorted(path.name for path in bench.proof()["path"].glob("*.log"))
    assert logs == ["base-1.log", "reference-1.log", "reference-2.log"]


def test_a_second_copy_of_the_project_is_a_warning(bench, tmp_path):
    copy = tmp_path / "env/lib/python3.11/site-packages/shop/__init__.py"
    for folder in (copy.parent, tmp_path / "env/bin"):
        folder.mkdir(parents=True)
    copy.touch()
    bench.configure(sandbox_mounts=[str(tmp_path / "env"), sys.prefix])
    bench.commit("Start", {"app.txt": "", "src/shop/__init__.py": "", "src/till/__init__.py": ""})
    for name in ("shop", "till"):
        quick(bench, name, fix={"app.txt": "fixed\n", f"src/{name}/cart.py": ""})

    errors = bench.validate().err

    assert errors.count("second copy") == 1 and str(copy) in errors
