"""What a report and `compare` claim, and what they refuse to."""

import re

import pytest

import berbench
from berbench.records.usage import ModelUsage, Tokens, Usage
from tests.report.bench import Bench, results, rows


def advice(repo):
    found = repo.report("exp")["recommendation"]
    return found | {"text": " ".join([*found["decision"], *found["reasons"]])}


def test_three_challenges_are_too_few_however_many_attempts(repo):
    bench = Bench(repo, "a", "b", challenges=3, attempts=20)
    bench.fill("a", " ".join(["P" * 20] * 3))
    bench.fill("b", " ".join(["F" * 20] * 3))
    found = advice(repo)
    assert (found["outcome"], found["pick"]) == ("too_few", None)
    assert found["more_challenges"] == 3
    assert "Too few challenges" in found["headline"] and "takes 3 more challenges" in found["text"]
    assert "With only 6 in all, a config would have to do better on every one" in found["text"]
    assert "about 14 more challenges, to show a gap of 30 points" in found["text"]


def test_an_unfinished_run_is_told_to_finish_and_not_to_find_challenges(repo):
    bench = Bench(repo, "a", "b", challenges=14)
    bench.fill("a", results(9, 14))
    bench.fill("b", "P F F")
    assert "first finish the run, which has 11 more challenges to go" in advice(repo)["text"]
    assert "11 challenges: 11 cells of b berbench run exp " in bench.text()


def test_controls_are_shown_but_are_neither_picked_nor_rivals(repo):
    bench = Bench(repo, "gold", "noop", "a", "b", challenges=7)
    bench.fill("gold", results(7, 7), cost=0)
    bench.fill("noop", results(0, 7), cost=0)
    assert advice(repo)["pick"] is None
    bench.fill("a", results(6, 7))  # enough against one rival, and not against three
    bench.fill("b", results(0, 7))
    report = repo.report("exp")
    standings = {name: row["standing"] for name, row in rows(report).items()}
    assert standings == {"gold": "control", "a": "leader", "noop": "control", "b": "behind"}
    assert report["recommendation"]["headline"] == "Use a (script)."


def test_a_winner_beats_every_rival_but_behind_takes_the_stricter_test(repo):
    bench = Bench(repo, "a", "b", "c", "d", challenges=10)
    bench.fill("a", results(7, 10))
    for name in "bcd":
        bench.fill(name, results(0, 10), cost=0.01)
    found = advice(repo)  # p = 1/64 against each, which does not pass for 6 pairs
    assert (found["outcome"], found["pick"], found["tied"]) == ("winner", "a", ["b", "c", "d"])
    assert "calling one config behind takes a stricter test" in found["text"]


def test_one_unbeaten_rival_is_enough_for_no_winner(repo):
    bench = Bench(repo, "a", "b", "c", challenges=10)
    bench.fill("a", results(9, 10))
    bench.fill("b", results(4, 10), cost=0.01)
    bench.fill("c", results(0, 10))
    found = advice(repo)
    assert (found["outcome"], found["pick"], found["cheapest"]) == ("tied", "a", "b")
    assert "The cheapest of those tied is b" in found["text"]


@pytest.fixture
def priced(repo):
    bench = Bench(repo, "dear", "near", "cheap", "useless", challenges=20)
    bench.fill("dear", results(16, 20), cost=3)
    bench.fill("near", results(15, 20), cost=2)
    bench.fill("cheap", results(13, 20), cost=1)
    bench.fill("useless", results(0, 20), cost=0.1)
    return bench


def test_the_pick_is_the_cheapest_within_the_tolerance(repo, priced):
    assert "Use near (script): it is the cheapest within 5 points of the best" in priced.text()
    assert repo.report("exp", "--tolerance", "0")["recommendation"]["pick"] == "dear"
    opened = berbench.open(repo.path)
    picks = [opened.report("exp", tolerance=n).recommendation.pick for n in (4.9, 15, 100)]
    assert picks == ["dear", "cheap", "cheap"]


def test_the_experiment_can_set_the_tolerance(repo, priced):
    repo.add_experiment("exp", "dear", "near", "cheap", tolerance=15)
    assert advice(repo)["pick"] == "cheap"


@pytest.mark.parametrize("tolerance", ["-1", "101", "nan"])
def test_an_impossible_tolerance_is_refused(repo, tolerance):
    Bench(repo, "a")
    assert "tolerance" in repo.ber("report", "exp", "--tolerance", tolerance, code=2).err


def test_a_cheaper_config_within_the_tolerance_is_picked_over_a_winner(repo):
    bench = Bench(repo, "dear", "cheap", challenges=20)
    bench.fill("dear", results(20, 20), cost=3)
    bench.fill("cheap", results(13, 20), cost=1)
    found = repo.report("exp", "--tolerance", "35")["recommendation"]
    assert (found["outcome"], found["leader"], found["pick"]) == ("winner", "dear", "cheap")
    assert found["reasons"][0].startswith("dear (script) beats every other config")


def test_a_cost_that_is_only_a_lower_bound_is_never_the_cheapest(repo):
    bench = Bench(repo, "known", "partly", challenges=8)
    bench.fill("known", results(6, 8), cost=2)
    used = ModelUsage(model="m", tokens=Tokens(output=9), builtin_usd={"output": 0.1})
    bench.fill("partly", results(6, 8), usage=Usage(models=(used,), complete=False))
    found = advice(repo)
    assert found["pick"] == "known" and "The cost of partly is unknown" in found["text"]
    assert rows(repo.report("exp"))["partly"]["cost_interval"] is None


def test_a_saving_that_could_be_chance_is_called_so(repo):
    bench = Bench(repo, "a", "b", challenges=12)
    bench.fill("a", results(10, 12), cost=2.1)
    bench.fill("b", "P - P - P - P - P - F", cost=1)
    bench.fill("b", "- P - P - P - P - F - F", cost=3)
    report = repo.report("exp", "--tolerance", "10")
    low, high = rows(report)["b"]["cost_interval"]
    assert 1 < low < 1.7 and 2.3 < high < 3.5
    assert "the saving could be chance" in " ".join(report["recommendation"]["reasons"])


def test_the_plan_and_the_report_agree_and_go_by_stored_disagreement(repo):
    bench = Bench(repo, "a", "b", challenges=40)
    before = berbench.open(repo.path).plan("exp").detectable_gap
    bench.fill("a", results(20, 40))
    bench.fill("b", results(20, 40, failed_first=12))
    after = berbench.open(repo.path).plan("exp").detectable_gap
    assert before < after == advice(repo)["detectable_gap"]


def test_the_best_bet_has_its_risk_stated(repo):
    bench = Bench(repo, "dear", "cheap", "mystery", "poor", challenges=30)
    repo.add_experiment("exp", "dear", "cheap", "mystery", "poor", tolerance=10)
    bench.fill("dear", results(22, 30), cost=3)
    bench.fill("cheap", results(20, 30, failed_first=4), cost=1)
    bench.fill("mystery", results(21, 30), cost=None)
    bench.fill("poor", results(3, 30), cost=0.1)
    report, found = repo.report("exp"), advice(repo)
    assert (found["leader"], found["tied"], found["pick"]) == (
        "dear",
        ["mystery", "cheap"],
        "cheap",
    )
    gap = rows(report)["cheap"]["versus_leader"]
    assert gap["difference"] == pytest.approx(-2 / 30) and gap["cost_ratio"] == pytest.approx(1 / 3)
    assert f"could be up to {int(-100 * gap['interval'][0]) + 1} points worse" in found["text"]
    assert "Tied does not mean equal" in found["text"]
    assert "The cost of mystery is unknown" in found["text"] and "cheapest" not in found["headline"]
    assert [name for name, row in rows(report).items() if row["frontier"]] == [
        "dear",
        "cheap",
        "poor",
    ]


def test_nothing_is_recommended_when_nothing_was_solved(repo):
    bench = Bench(repo, "a", "b", challenges=8)
    bench.fill("a", results(0, 8))
    bench.fill("b", results(0, 8))
    found = advice(repo)
    assert found["pick"] is None and "no agent solved anything" in found["text"]


def test_an_axis_is_paired_across_the_other_axes(repo):
    block = {"tool": "claude-code", "model": ["opus-5", "sonnet-5"], "effort": ["high", "medium"]}
    bench = Bench(repo, block, challenges=20)
    for model, passed in (("opus-5", 18), ("sonnet-5", 17)):
        bench.fill(f"claude-code/{model}/high", results(passed, 20), cost=2.1)
        bench.fill(f"claude-code/{model}/medium", results(passed - 10, 20), cost=1)
    effects = {effect["axis"]: effect for effect in repo.report("exp")["effects"]}
    assert set(effects) == {"model", "effort"}
    assert (effects["effort"]["pairs"], effects["effort"]["gap"]["challenges"]) == (2, 20)
    assert effects["effort"]["gap"]["p_value"] == pytest.approx(2 * 2 / 2**11)
    text = bench.text()
    assert re.search(r"effort high over medium \+50 \+\d+ to \+\d+ 2.1×", text)
    assert re.search(r"model sonnet-5 over opus-5 −5 −\d+ to \+\d+", text)
    assert "includes 0 could be chance" in text


def test_a_workflow_is_shown_by_step_beside_its_control(repo):
    steps = [{"name": "plan", "tool": "planner"}, {"name": "build", "tool": "builder"}]
    repo.write({".ber/bench/tools/both.yaml": {"type": "workflow", "steps": steps}})
    bench = Bench(repo, "planner", "builder", {"tool": "both"})
    bench.fill("planner", "P P")
    bench.fill("builder", "P F", cost=0.5)
    bench.fill("both", "P P", cost=0.75)
    bench.end_run()
    text = bench.text("latest")
    assert "both (script workflow) over builder: +50 points" in text and "3× the cost" in text
    assert "plan $0.75 1m 1,234 0 build $0.75 1m 1,234 0 all steps 100% $1.50 2m" in text


def test_the_gate_fails_only_when_the_data_shows_worse(repo):
    bench = Bench(repo, "old", "new", "near", "other", "never", challenges=12)
    bench.fill("old", results(10, 12))
    bench.fill("new", results(2, 12))
    bench.fill("near", results(7, 12))
    bench.fill("other", "P")  # narrows the leaderboard to one challenge, but not a comparison

    def gate(*names, code):
        return " ".join(
            repo.ber("compare", "exp", *names, "--fail-if-worse", code=code).text.split()
        )

    worse = gate("new", "old", code=1)
    assert "Over 12 challenges: −67 points" in worse and "p=0.0078" in worse
    assert "old (script) is better than" in gate("old", "new", code=0)
    assert "That does not make them equal" in gate("near", "old", code=0)
    assert "Too few challenges" in gate("other", "old", code=0)
    assert "no measured challenge in common" in gate("never", "old", code=2)
    assert "Did you mean 'new'?" in gate("neww", "old", code=2)
