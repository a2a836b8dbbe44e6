"""From a red square to the reason: the terminal's grid, and `report cell NAME CHALLENGE`."""

import shlex

import pytest

import berbench
from berbench import api
from berbench.report.assertion import failing_assertion
from berbench.report.page import width_of
from tests.report.bench import HOSTILE, Bench

PYTEST = """\
___ test_flaky ___
>       assert now() == 1
E       assert 2 == 1
___ test_total ___

    def test_total():
>       assert total([]) == 0
E       assert None == 0

tests/test_shop.py:4: AssertionError
"""


@pytest.fixture
def bench(repo):
    bench = Bench(repo, "careful", "hasty", "gold", challenges=3, attempts=2)
    bench.add_challenge(2, title="Empty baskets")
    files = {"tests.log": PYTEST, "steps/0-agent/stdout.log": "I changed the total.\n"}
    bench.fill("careful", "PP PF PP", files=files, grade={"not_passed": ["t.py::test_total"]})
    bench.fill("hasty", "FF FF E")
    return bench


def shown(bench, challenge, **choice):
    opened = berbench.open(bench.repo.path)
    return api.reports.render_challenge(opened, opened.report("exp"), challenge, **choice)


def test_the_grid_gives_the_command_that_opens_a_failure(bench, repo):
    lines = api.reports.render(bench.built()).splitlines()
    squares = [line.split() for line in lines if line.startswith(("1 Fix", "2 Empty", "3 Fix"))]
    assert [row[-2:] for row in squares] == [["✓", "✗"], ["~", "✗"], ["✓", "!"]]
    (command,) = (line for line in lines if "report cell" in line)
    out = repo.ber(*shlex.split(command)[1:]).out
    parts = ("failed: careful (script) on challenge 2, attempt 2", "Fix bug 2.", "None == 0")
    parts += ("+total = attempted", "+total = reference(2)", "I changed the total.")
    assert [out.index(part) for part in parts] == sorted(out.index(part) for part in parts)
    assert "now()" not in out


@pytest.mark.parametrize(
    ("challenge", "choice", "expected"),
    [
        ("#1", {}, "failed: hasty (script) on challenge 1, attempt 1"),
        ("2", {"config": "2"}, "failed: hasty (script) on challenge 2"),
        ("2", {"config": "care", "attempt": 1}, "passed: careful (script) on challenge 2"),
        ("3", {"config": "hasty"}, "429 from the API"),
        ("3", {"config": "gold"}, "berbench run exp --challenge 3"),
    ],
)
def test_a_square_is_found_by_name_number_or_part(bench, challenge, choice, expected):
    assert expected in shown(bench, challenge, **choice)


@pytest.mark.parametrize(
    ("challenge", "choice", "complaint"),
    [
        ("9", {}, "no challenge '9'"),
        ("1", {"config": "hastey"}, "no config 'hastey'"),
        ("1", {"config": "a"}, "2 configs match"),
        ("1", {"attempt": 3}, "no attempt 3"),
    ],
)
def test_a_square_that_is_not_there_is_named(bench, challenge, choice, complaint):
    with pytest.raises(berbench.UserError, match=complaint):
        shown(bench, challenge, **choice)


def test_a_cell_says_why_some_of_its_quality_is_unknown(repo):
    bench = Bench(repo, "a", challenges=1)
    (take,) = bench.fill("a", "P")
    bench.assess(take, notes=["The check did not end."], skipped_tests=2)
    by_key = api.reports.render_cell(berbench.open(repo.path), take.key)
    for text in (shown(bench, "1"), by_key):
        assert "- It skips tests in 2 places.\n- The check did not end." in text


def test_forty_configs_and_any_title_fit_80_columns(repo):
    names = [f"agent-{number}" for number in range(40)]
    bench = Bench(repo, *names, challenges=2)
    bench.add_challenge(1, title="日本語のファイル名" * 9)
    bench.add_challenge(2, title=HOSTILE)
    bench.load()
    for number, cell in enumerate(bench.cells.values()):
        bench.add(cell, "PFP"[number % 3])
    text = api.reports.render(bench.built())
    assert max(map(width_of, text.splitlines())) <= 80 and "\x1b" not in text
    assert sorted(line.count("✓") + line.count("✗") for line in text.splitlines())[-2:] == [40, 40]


@pytest.mark.parametrize(
    ("log", "start", "end"),
    [
        ("FAIL: test_a (t.T)\nTraceback (most recent call last):\n  File \"t.py\", line 3\n"
         "    self.assertEqual(1, 2)\nAssertionError: 1 != 2\n\nRan 1", "    self.", "1 != 2"),
        ("thread 'a' panicked at src/lib.rs:9:5:\nassertion failed\n  left: 1\n right: 2\n"
         "note: run with", "assertion failed", "right: 2"),
        ("--- FAIL: TestA (0.00s)\n    a_test.go:9: got 1, want 2\nFAIL\n", "    a_test", "want 2"),
        ("  ● cart adds\n\n    Expected: 2\n    Received: 1\n\n      at x.js:1", "    Exp", ": 1"),
        ("org.opentest4j.AssertionFailedError: expected: <2>\n\tat A.java", "org.", "<2>"),
        ("\x1b[31merror[E0425]\x1b[0m: no `x`\n --> a.rs:1:1\n\nmore", "error[E0425]", "no `x`"),
        ("a.ts(3,1): error TS2304: no 'x'\nFound 1 error.", "a.ts(3,1)", "no 'x'"),
        ("  Failure/Error: expect(a).to eq 2\n expected: 2\n got: 1\n # a.rb", "  Fail", "got: 1"),
    ],
)  # fmt: skip
def test_the_failing_assertion_of_other_runners(log, start, end):
    found = failing_assertion(log)
    assert found.startswith(start) and found.endswith(end)


def test_a_log_without_a_failure_gives_no_assertion():
    assert failing_assertion("collected 2 items\nKilled\n", ["test_a"]) == ""
