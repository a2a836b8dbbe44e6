"""What a report opens with, and what it says was measured."""

import re

import pytest

from berbench import api
from tests.report.bench import Bench, results


def bench_of(repo, count, **passed):
    bench = Bench(repo, *passed, challenges=count)
    for cost, (config, solved) in enumerate(passed.items(), 1):
        bench.fill(config, results(solved, count), cost=cost)
    return bench


@pytest.mark.parametrize(
    ("count", "passed", "first", "last"),
    [
        (8, {"a": 8, "b": 0}, "Use a (script).", "It beats every alternative"),
        (8, {"a": 8, "b": 7}, "Use a (script): it solved the most.", "This is a best bet"),
        (8, {"a": 8, "b": 8}, "Use a (script): it is the cheapest", "This is a best bet"),
        (4, {"a": 4, "b": 1}, "Too few challenges", "Any lead could be chance"),
        (4, {"a": 4}, "Nothing to compare a (script)", "On more work like this"),
    ],
)
def test_three_sentences_say_what_to_use_its_cost_and_how_sure(repo, count, passed, first, last):
    report = bench_of(repo, count, **passed).built()
    what, cost, sure = report.recommendation.decision
    assert what.startswith(first) and sure.startswith(last)
    assert f"100% of {count} challenges (past pull requests), for $1.00 per solved task" in cost
    opening = api.reports.render(report).split("\n\n")[1]
    assert opening.split() == f"{what} {cost} {sure}".split()
    assert not re.search(r"\b(config|cell|take|leader|tied|0 points)\b", opening)


@pytest.mark.parametrize(("count", "configs"), [(8, "ab"), (2, "ab"), (2, "a")])
def test_a_config_that_solved_nothing_is_never_the_leader(repo, count, configs):
    report = bench_of(repo, count, **dict.fromkeys(configs, 0)).built()
    assert report.recommendation.leader is None
    assert "leader" not in {row.standing for row in report.leaderboard}
    assert not re.search("lead|tied", api.reports.render(report), re.IGNORECASE)


def test_the_controls_are_one_line_and_no_competitors(repo):
    report = bench_of(repo, 3, gold=3, noop=0, a=2).built()
    lines = api.reports.render(report).splitlines()
    assert [line for line in lines if "gold" in line or "noop" in line] == [
        "Health check OK: the real fix (gold) passes 3/3, no change (noop) 0/3."
    ]
    assert any(line.startswith("1  a (script)") for line in lines)
    assert [row.config for row in report.leaderboard] == ["gold", "a", "noop"]


def test_a_failing_control_fails_the_health_check(repo):
    text = api.reports.render(bench_of(repo, 3, gold=2, a=2).built())
    assert "Health check FAILED: the real fix (gold) passes 2/3." in text


@pytest.fixture
def agent(repo):
    block = {"tool": "claude-code", "model": "opus-5", "effort": "high", "tool_version": "2.1.7"}
    bench = Bench(repo, block | {"max_cost": 3}, challenges=2)
    bench.add_challenge(1, title="Round prices down")
    (bench.take,) = bench.fill("claude-code/opus-5/high", "P")
    return bench


@pytest.mark.parametrize("kind", ["terminal", "markdown", "html", "summary"])
def test_every_view_says_what_was_measured_and_explains_its_words(agent, kind):
    text = agent.view(kind)
    day = f"{agent.take.started_at:%Y-%m-%d}"
    for fact in ("example/shop", day, "claude-code 2.1.7", "Round prices down"):
        assert fact in text
    assert "a merged pull request for an agent to redo" in text
    assert "stops weak configs early" not in text  # there was no race


def test_rows_gain_their_columns_after_the_released_ones(agent):
    measured, missing = agent.built().rows()
    assert list(measured).index("path") == 18 and list(measured).index("tool") == 22
    setup = {"tool": "claude-code", "model": "opus-5", "effort": "high", "tool_version": "2.1.7"}
    assert setup.items() <= measured.items() and setup.items() <= missing.items()
    assert '"max_cost": "3"' in measured["options"]
    buckets = [f"{name}_tokens" for name in ("input", "cache_read", "cache_write", "output")]
    assert [measured[name] for name in buckets] == [100, 900, 0, 234]
    assert [missing[name] for name in (*buckets, "started_at")] == [None] * 5
    assert measured["started_at"] == agent.take.started_at.isoformat(timespec="seconds")
    assert (measured["repository"], measured["title"]) == ("example/shop", "Round prices down")


@pytest.mark.parametrize("kind", ["terminal", "markdown", "html", "summary"])
def test_quality_is_in_every_view_and_counts_only_passing_patches(repo, kind):
    bench = Bench(repo, "a", challenges=3)
    outcomes = ["fail_to_pass", "none", "failing"]
    for take, own_tests in zip(bench.fill("a", "P P F"), outcomes, strict=True):
        bench.assess(take, own_tests=own_tests, source_lines=6, reference_source_lines=2)
    text = bench.view(kind)
    assert re.search(r"Would it be merged\?.*3×.*1/2", text) and "own tests fail." not in text
    assert [row["own_tests"] for row in bench.built().rows()] == outcomes
