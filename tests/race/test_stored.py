"""Runs whose results are all stored: broken challenges, and the replay that a report gets."""

import pytest

import berbench
from berbench.plan.cells import load_matrix
from berbench.plan.plan import make_plan
from berbench.report.racing import replay
from berbench.stats.race import seeded_order
from tests.report.bench import Bench


def filled(repo, challenges, **results):
    bench = Bench(repo, *results, challenges=challenges)
    for cost, (config, letters) in enumerate(results.items(), 1):
        bench.fill(config, " ".join(letters), cost=cost)
    return bench


@pytest.mark.parametrize(
    "command",
    [
        ["run", "exp"],
        ["run", "exp", "--json"],
        ["run", "exp", "--shard", "2/2"],
        ["doit", "run:exp"],
    ],
)
def test_a_failing_gold_fails_the_run_and_says_what_to_do(repo, command):
    filled(repo, 2, agent="PP", gold="PF")
    done = repo.ber(*command, code=1)
    text = done.out if command[0] == "doit" else done.err
    assert "2: gold fails" in text
    assert "berbench run exp --regrade" in text and "berbench challenge validate 2" in text


def test_a_shard_answers_only_for_its_own_challenges(repo):
    filled(repo, 2, agent="PP", gold="PF")
    assert repo.ber("run", "exp", "--json", "--shard", "1/2").json["broken"] == {}


def test_a_broken_challenge_leaves_the_race_and_decides_nothing(repo):
    filled(repo, 3, lucky="PFP", sound="FPP", noop="PNN")
    done = repo.ber("run", "exp", "--race", "--json", code=1).json
    assert done["broken"] == {"1": "noop passes"}
    assert (done["race"]["dropped"], done["race"]["pick"]) == (["1"], "sound")


def test_a_report_replays_the_latest_race_on_its_terms_until_a_full_run(repo):
    bench = filled(repo, 20, cheap="F" + "P" * 19, dear="P" * 20, idle="N" * 20)

    def replayed(source=None):
        plan = make_plan(load_matrix(bench.project, "exp"), bench.store)
        race = replay(source or plan, bench.store, {})
        return race and (race.pick, race.stopped, race.order, race.tolerance)

    assert replayed() is None
    opened = berbench.open(repo.path)
    result = opened.run(opened.plan("exp", race=True, tolerance=20, seed=7))
    order = tuple(seeded_order(map(str, range(1, 21)), 7))
    assert replayed() == replayed(result.record) == ("cheap", result.race.stopped, order, 0.2)
    opened.run("exp")
    assert replayed() is None
