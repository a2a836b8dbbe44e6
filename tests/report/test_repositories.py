"""`report --repo`: one leaderboard over several repositories."""

import random
import shutil

import pytest

import berbench
from berbench import api, stats
from berbench.report.sample import gap_of
from tests.report.bench import PATCH, Bench, results, rows
from tests.support.repo import Repo


def repository(tmp_path, name, count=4, **passed):
    repo = Repo(tmp_path / name, remote=f"https://github.com/example/{name}.git")
    bench = Bench(repo, *passed, challenges=count)
    for number in range(1, count + 1):
        bench.add_challenge(number, reference=PATCH.format(f"{name}({number})"))
    for config, solved in passed.items():
        bench.fill(config, results(solved, count))
    return bench


def pooled(*benches):
    return api.reports.pooled([berbench.open(each.repo.path) for each in benches], "exp")


def test_small_repositories_together_show_what_neither_can(tmp_path):
    web = repository(tmp_path, "web", a=4, b=0, gold=4)
    core = repository(tmp_path, "core", a=3, b=0)
    assert web.built().recommendation.outcome == "too_few"
    report = web.repo.report("exp", "--repo", "../core", "--repo", ".")
    assert (report["recommendation"]["outcome"], report["recommendation"]["pick"]) == (
        "winner",
        "a",
    )
    assert (rows(report)["a"]["passed"], rows(report)["a"]["challenges"]) == (7, 8)
    assert rows(report)["a"]["interval"] == pytest.approx([0.4735, 0.9968], abs=1e-4)
    assert {each["name"]: rows(each)["a"]["passed"] for each in report["repositories"]} == {
        "web": 4,
        "core": 3,
    }
    assert report["spend"]["counted"]["cost_usd"] == 20
    text = " ".join(api.reports.render(pooled(web, core)).split())
    assert "core 4 75% 19–100% $1.33 a (script) 75%" in text and "not for any other" in text
    assert f"report cell exp 4 a --repo {core.repo.path}" in text


def test_a_config_that_one_repository_lacks_narrows_nothing(tmp_path):
    report = pooled(repository(tmp_path, "web", a=4, new=4), repository(tmp_path, "core", a=1))
    assert [(row.config, row.challenges) for row in report.leaderboard] == [("a", 8)]
    assert "not every repository has measured it: new." in report.notes[0].text


def test_a_clone_does_not_count_twice(tmp_path):
    web = repository(tmp_path, "web", a=4, b=0)
    shutil.copytree(web.repo.path, tmp_path / "clone")
    benches = [berbench.open(tmp_path / name) for name in ("web", "clone")]
    with pytest.raises(berbench.UserError, match="clone has the same challenges as web"):
        api.reports.pooled(benches, "exp")


def test_a_challenge_that_a_fork_shares_counts_once(tmp_path):
    web = repository(tmp_path, "web", a=4)
    fork = repository(tmp_path, "fork", a=4)
    fork.add_challenge(2, reference=PATCH.format("web(2)"))
    report = pooled(web, fork)
    assert len(report.ranked_challenges) == 7 and report.skipped[0].challenge == "fork#2"


def test_a_config_that_differs_between_repositories_is_called_out(tmp_path):
    core = repository(tmp_path, "core", a=4)
    core.repo.add_script("a", "echo another agent")
    core.fill("a", "P")
    report = pooled(repository(tmp_path, "web", a=4), core)
    assert "differs" in {note.kind for note in report.notes}
    assert f"(cd {core.repo.path} && berbench run exp)" in api.reports.render(report)


def test_shared_failures_and_regressions_are_named_by_repository(tmp_path):
    web = repository(tmp_path, "web", count=6, a=6, b=5)
    core = repository(tmp_path, "core", count=2, a=1, b=1)
    failed = {"grade": {"not_passed": ["test_total"]}, "generation": 1}
    web.fill("a", "F " * 6, **failed)
    report = pooled(web, core)
    assert report.notes[0].text == "Worse in web than the time before, with 95% confidence: a."

    # A second repository with a history is a second chance of a false alarm.
    core.fill("a", "P F", **failed)
    core.fill("b", "P F", **failed)
    report = pooled(web, core)
    assert "worse" not in {note.kind for note in report.notes}
    assert [each.challenge for each in report.analyses["common_failures"]] == ["core#2"]
    assert {each.config: each.passing for each in report.analyses["recall"]} == {"a": 1, "b": 6}


def test_a_repository_without_the_experiment_is_named(tmp_path):
    web = repository(tmp_path, "web", count=1, a=1)
    other = Repo(tmp_path / "other")
    assert (
        f"{other.path} has no experiment 'exp'"
        in web.repo.ber("report", "exp", "--repo", other.path, code=2).err
    )


@pytest.mark.parametrize("rates", [(0.1, 0.3, 0.5, 0.7, 0.9), (0.95, 0.95, 0.05, 0.05, 0.5)])
def test_intervals_hold_however_much_the_repositories_differ(rates):
    """The rival is as good overall, and much better or worse in single repositories."""
    generator = random.Random(0)
    trials = 1000
    covered = 0
    false_gaps = 0
    for _ in range(trials):
        ours = [float(generator.random() < rate) for rate in rates for _ in range(20)]
        theirs = [float(generator.random() < 1 - rate) for rate in rates for _ in range(20)]
        low, high = stats.rate_interval(ours)
        covered += low <= 0.5 <= high
        false_gaps += gap_of([a - b for a, b in zip(ours, theirs, strict=True)], 1).significant
    assert covered >= 0.95 * trials and false_gaps <= 0.05 * trials
