"""`history`, on a store that is filled directly."""

import random

import pytest

import berbench
from berbench import api
from berbench.report.history import change, is_worse
from tests.report.bench import Bench

GOOD = "P P P P P P P P"
BAD = "F F F F F F F F"


@pytest.fixture
def bench(repo):
    return Bench(repo, "a", "b", "gold", challenges=8)


def history(bench):
    return api.history.build(berbench.open(bench.repo.path), "exp")


def solved(bench):
    return [(each.passed, each.cells) for each in history(bench).configs[0].generations]


def test_the_gate_fails_on_a_shown_fall_and_names_the_config(bench):
    for generation, (a, b) in enumerate([(GOOD, GOOD), (BAD, "F P P P P P P P")]):
        bench.fill("a", a, generation=generation)
        bench.fill("b", b, generation=generation)
    assert bench.repo.ber("history", "exp").out.startswith("a has got worse")
    found = bench.repo.ber("history", "exp", "--json", "--fail-if-worse", code=1).json
    assert found["worse"] == ["a"]
    a, b = (config["generations"][-1] for config in found["configs"])
    assert (a["versus_previous"]["difference"], a["versus_previous"]["p_value"]) == (
        -1,
        2 * 2 / 256,
    )
    assert (b["lost"], b["versus_previous"]["significant"]) == (["1"], False)


@pytest.mark.parametrize(
    "weeks",
    [[], [GOOD], [BAD, GOOD], [GOOD, BAD, BAD], [GOOD, BAD.replace("F", "E")], [GOOD, "F F F F F"]],
    ids=["none", "one", "better", "an old fall", "errors", "too few"],
)
def test_nothing_else_fails_the_gate(bench, weeks):
    for generation, results in enumerate(weeks):
        bench.fill("a", results, generation=generation)
    assert not history(bench).worse


def test_a_new_cli_version_follows_the_old_one_and_another_effort_does_not(repo):
    def block(version, effort):
        return {"tool": "codex", "tool_version": version, "model": "gpt-5.5", "effort": effort}

    bench = Bench(repo, block("1.0.0", "low"), challenges=8)
    for version, effort, results in [
        ("1.0.0", "low", GOOD),
        ("1.0.0", "high", BAD),
        ("1.1.0", "low", BAD),
    ]:
        repo.add_experiment("exp", block(version, effort))
        bench.load()
        bench.fill(bench.matrix.configs[0].name, results)
    (config,) = history(bench).configs
    assert [each.version for each in config.generations] == ["1.0.0", "1.1.0"] and config.worse


def test_a_changed_script_is_a_new_version_which_a_new_machine_finds_in_the_cache(
    bench, tmp_path, monkeypatch
):
    bench.fill("a", GOOD)
    bench.repo.add_script("a", "echo rewritten")
    bench.fill("a", BAD)
    monkeypatch.setenv("BERBENCH_CACHE", str(tmp_path / "cache"))
    api.cache.push(berbench.open(bench.repo.path))
    monkeypatch.setenv("BERBENCH_RESULTS", str(tmp_path / "elsewhere"))
    assert history(bench).worse == ("a",)


def test_a_gate_does_not_pass_because_the_cache_is_unreadable(bench, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache" / "manifests").symlink_to("manifests")
    env = {"BERBENCH_CACHE": str(tmp_path / "cache")}
    done = bench.repo.ber("history", "exp", "--fail-if-worse", env=env, code=None)
    assert done.code and "earlier results may be missing" in done.err


def test_a_cell_that_a_plain_run_adds_joins_the_current_generation(bench):
    bench.fill("a", "P P P P P P P -", generation=1)
    bench.fill("a", "F F F F F F F -", generation=2)
    bench.fill("a", "- - - - - - - P")
    assert solved(bench) == [(7, 7), (1, 8)] and history(bench).worse == ("a",)


def test_a_partial_generation_in_between_hides_no_fall(bench):
    for generation, results in enumerate([GOOD, "P", BAD]):
        bench.fill("a", results, generation=generation)
    assert history(bench).worse == ("a",)


def test_changed_hidden_tests_do_not_look_like_a_fall(bench):
    bench.fill("a", GOOD)
    for number in range(1, 9):
        bench.repo.write({f".ber/bench/challenges/{number}/tests.patch": "--- a/x\n+++ b/x\n"})
    bench.fill("a", BAD, generation=1)
    assert solved(bench) == [(0, 0), (0, 8)] and not history(bench).worse


def test_a_challenge_that_gold_fails_is_left_out(bench):
    bench.fill("a", GOOD)
    bench.fill("gold", "F P")
    assert solved(bench) == [(7, 7)]


@pytest.mark.parametrize(("configs", "attempts"), [(1, 1), (1, 3), (12, 1)])
def test_between_equal_weeks_the_gate_fails_in_at_most_5_percent_of_simulations(configs, attempts):
    rng = random.Random(0)

    def week(chances):
        return {str(n): [rng.random() < p for _ in range(attempts)] for n, p in enumerate(chances)}

    def fails():
        each = ([rng.betavariate(2, 2) for _ in range(40)] for _ in range(configs))
        return any(is_worse(change(week(ps), week(ps), configs)[0]) for ps in each)

    assert sum(fails() for _ in range(200)) <= 10
