"""A failing `gold` or a passing `noop` is an error of the benchmark, and ranks nobody."""

import csv
from pathlib import Path

import pytest

from berbench.plan.plan import make_plan
from berbench.report.broken import broken_in_plan
from tests.report.bench import Bench, rows


@pytest.fixture
def bench(repo):
    bench = Bench(repo, "gold", "noop", "a", "b", challenges=4)
    bench.fill("gold", "P F P P")
    bench.fill("noop", "N N P N")
    bench.fill("a", "P F P P")
    bench.fill("b", "F F F P")
    return bench


def test_a_broken_challenge_leaves_the_ranking(repo, bench):
    bench.end_run()
    for name in ("exp", "latest"):
        report = repo.report(name)
        assert report["broken"] == {"2": "gold fails", "3": "noop passes"}
        assert report["ranked_challenges"] == ["1", "4"]
        assert rows(report)["b"]["pass_rate"] == 0.5
        assert not {"unsolved", "unranked"} & {note["kind"] for note in report["notes"]}


def test_a_plan_finds_the_same(bench):
    plan = make_plan(bench.matrix, bench.store)
    assert broken_in_plan(plan.cells) == {"2": "gold fails", "3": "noop passes"}


@pytest.mark.parametrize("flags", [[], ["--markdown"], ["--html"]])
def test_it_stands_above_the_advice_with_what_to_do(repo, bench, flags):
    text = repo.ber("report", "exp", *flags).out
    if flags:
        text = Path(text.strip()).read_text()
    top = " ".join(text[: text.index("Too few challenges")].split())
    assert "Error in the benchmark: gold fails on 2; noop passes on 3." in top
    assert "berbench run exp --regrade" in top and "berbench challenge validate 2 3" in top


def test_the_spreadsheet_marks_its_cells(repo, bench):
    lines = Path(repo.ber("report", "exp", "--csv").out.strip()).read_text().splitlines()
    marks = {(row["challenge"], row["ranked"], row["broken"]) for row in csv.DictReader(lines)}
    assert {("1", "true", ""), ("2", "false", "gold fails")} < marks and len(marks) == 4


def test_compare_leaves_it_out(repo, bench):
    text = repo.ber("compare", "exp", "a", "b").out
    assert text.startswith("Error in the benchmark") and "Over 2 challenges" in text


def test_with_every_challenge_broken_nothing_is_ranked(repo, bench):
    assert "every measured challenge is broken" in bench.text("exp", "--challenge", "2")
    refusal = repo.ber("compare", "exp", "a", "b", "--challenge", "2", code=2).text
    assert "gold fails on 2" in refusal
