"""The price that a plan gives before anything has run."""

import pytest

from tests.report.bench import Bench

RATES = {"input": 10, "cache_read": 1, "cache_write": 10, "output": 100}
CELL = (1.589, 5.902)  # 0.7 and 2.6 million tokens, at 0.95 × 1 + 0.05 × 10 + 0.0082 × 100


def bench_of(repo, challenges, configs=2, rates=RATES, **block):
    models = [f"m{number}" for number in range(configs)]
    repo.add_script("agent", "true", models={name: {} for name in models})
    repo.write({".ber/bench/pricing.yaml": {"models": {name: dict(rates) for name in models}}})
    return Bench(repo, {"tool": "agent", "model": models, **block}, challenges=challenges)


def plan(repo, *args):
    return repo.ber("run", "exp", "--dry-run", "--json", *args).json


def test_the_guess_is_a_range_with_its_source_beside_the_race(repo):
    bench_of(repo, challenges=100, configs=12)
    planned = plan(repo)
    assert planned["estimate"]["cost_usd"] is None
    assert planned["price"]["matrix_usd"] == pytest.approx([1200 * usd for usd in CELL])
    assert planned["price"]["race_usd"] == pytest.approx([0.28 * 1200 * usd for usd in CELL])
    dry_run = repo.ber("run", "exp", "--dry-run")
    text = dry_run.out
    assert "Next: berbench run exp --budget 8854" in dry_run.err
    assert "for every cell that is left, $1,906.80 to $7,082.40" in text
    assert "with --race, typically $533.90 to $1,983.07\n" in text
    assert "a guess for 1200 cells" in text and "OpenHands Index" in text


def test_a_measured_config_is_no_longer_guessed(repo):
    bench = bench_of(repo, challenges=2)
    bench.load()
    bench.fill(bench.matrix.racers[0], "P", cost=0.5)
    price = plan(repo)["price"]
    assert price["matrix_usd"] == pytest.approx([0.5 + 2 * usd for usd in CELL])
    assert price["guessed_cells"] == 2


def test_max_cost_caps_a_guess(repo):
    bench_of(repo, challenges=1, configs=1, max_cost=2)
    assert plan(repo)["price"]["matrix_usd"] == pytest.approx([CELL[0], 2])


def test_a_model_without_cache_rates_is_guessed_to_bill_all_as_input(repo):
    bench_of(repo, challenges=1, configs=1, rates={"input": 1, "output": 100})
    assert plan(repo)["price"]["matrix_usd"] == pytest.approx([0.7 * 1.82, 2.6 * 1.82])


def test_a_built_in_model_is_guessed_and_a_script_without_one_is_not(repo):
    Bench(repo, "own", {"tool": "claude-code", "model": "opus-5"}, challenges=3)
    price = plan(repo)["price"]
    assert (price["matrix_usd"], price["guessed_cells"], price["unknown_cells"]) == (None, 3, 3)


@pytest.mark.parametrize(
    ("challenges", "words"),
    [(12, "too few challenges to stop any config"), (20, "too small for a race to save much")],
)
def test_a_small_matrix_is_called_so(repo, challenges, words):
    bench_of(repo, challenges)
    assert words in repo.ber("run", "exp", "--race", "--dry-run").out


def test_a_race_can_detect_less_than_the_full_matrix(repo):
    bench_of(repo, challenges=100, configs=4)
    assert plan(repo)["detectable_gap"] < plan(repo, "--race")["detectable_gap"]
