"""Our routines against scipy's, and a short run of the simulation."""

import random
from itertools import combinations

import pytest
from scipy import stats as scipy

from benchmarks import simulation
from berbench import stats
from berbench.report.sample import gap_of
from berbench.stats import beta
from berbench.stats.bootstrap import ratio_interval
from berbench.stats.planning import challenges_needed, detectable_gap, disagreement_among


def test_the_beta_distribution_is_scipys():
    rng = random.Random(1)
    for _ in range(300):
        a, b = (10 ** rng.uniform(-1.5, 4) for _ in range(2))
        x, p = rng.random(), 10 ** rng.uniform(-9, -0.5)
        assert beta.cdf(x, a, b) == pytest.approx(scipy.beta.cdf(x, a, b), abs=1e-8)
        assert beta.quantile(p, a, b) == pytest.approx(scipy.beta.ppf(p, a, b), abs=1e-7)


@pytest.mark.parametrize("count", [1, 2, 5, 30, 1000])
def test_with_one_attempt_the_interval_is_clopper_pearsons(count):
    for passed in {0, 1, count // 2, count - 1, count}:
        expected = scipy.binomtest(passed, count).proportion_ci(method="exact")
        scores = [1.0] * passed + [0.0] * (count - passed)
        assert stats.rate_interval(scores) == pytest.approx(tuple(expected), abs=1e-7)


def test_the_interval_is_close_to_gaffkes_bound_by_sampling():
    scores = [1, 0.8, 0.8, 0.6, 0.4, 0.4, 0.2, 0, 1, 0.6]
    weights = scipy.dirichlet.rvs([1] * 11, size=100_000, random_state=1)
    expected = (
        scipy.quantile(weights @ [*scores, 0], 0.025),
        scipy.quantile(weights @ [*scores, 1], 0.975),
    )
    assert stats.rate_interval(scores) == pytest.approx(expected, abs=0.005)


def test_a_worse_sample_does_not_get_a_higher_lower_bound():
    assert stats.rate_interval([1] * 18 + [0.8] * 2)[0] < stats.rate_interval([1] * 20)[0]


def test_many_attempts_at_one_challenge_are_one_sample():
    low, high = stats.rate_interval([150 / 200])
    assert low < 0.1 and high > 0.95


def test_the_paired_test_is_scipys_exact_permutation_test():
    rng = random.Random(2)
    for _ in range(40):
        attempts = [rng.randint(1, 5) for _ in range(rng.randint(2, 10))]
        paired = [(rng.randint(0, each) - rng.randint(0, each)) / each for each in attempts]
        expected = scipy.permutation_test(
            ([round(d * 60) for d in paired],),
            lambda values, axis: values.sum(axis=axis),
            permutation_type="samples",
        )
        assert stats.sign_flip_p(paired) == pytest.approx(expected.pvalue)


@pytest.mark.parametrize(("won", "lost"), [(6, 0), (9, 3), (4, 4), (90, 60), (540, 460), (0, 900)])
def test_with_one_attempt_the_paired_test_is_mcnemars(won, lost):
    paired = [1.0] * won + [-1.0] * lost + [0.0] * 7
    expected = scipy.binomtest(won, won + lost).pvalue
    assert stats.sign_flip_p(paired) == pytest.approx(expected, rel=0.005, abs=1e-12)


def test_agreeing_on_a_few_challenges_is_not_being_equal():
    gap = gap_of([0.0] * 5, comparisons=1)
    assert not gap.significant
    assert gap.interval == pytest.approx((-0.52, 0.52), abs=0.01)


def test_a_gap_and_its_interval_never_disagree():
    rng = random.Random(3)
    for _ in range(300):
        attempts, lean = rng.randint(1, 9), rng.random()
        paired = [
            rng.randint(0, attempts) / attempts * (1 if rng.random() < lean else -1)
            for _ in range(rng.randint(1, 40))
        ]
        gap, mirrored = gap_of(paired, 3), gap_of([-d for d in paired], 3)
        low, high = gap.interval
        assert -1 <= low <= gap.difference <= high <= 1
        assert low * high >= 0 if gap.significant else low <= 0 <= high
        assert (gap.p_value, -high, -low) == pytest.approx((mirrored.p_value, *mirrored.interval))


def test_pass_at_k_and_pass_all_k_count_the_subsets():
    draws = list(combinations([True, True, True, False, False], 2))
    assert stats.pass_at_k(3, 5, 2) == pytest.approx(sum(map(any, draws)) / len(draws))
    assert stats.pass_all_k(3, 5, 2) == pytest.approx(sum(map(all, draws)) / len(draws))


@pytest.mark.parametrize("comparisons", [1, 3, 66])
def test_the_fewest_challenges_are_the_fewest(comparisons):
    fewest = stats.fewest_challenges(comparisons)
    assert gap_of([1.0] * fewest, comparisons).significant
    assert not gap_of([1.0] * (fewest - 1), comparisons).significant


def figures(trial, world, challenges, attempts, *rates):
    return simulation.simulate(trial, simulation.Setting(world, challenges, attempts, rates))


@pytest.mark.parametrize("world", simulation.WORLDS, ids=lambda world: world.name)
def test_simulated_intervals_cover_and_are_no_wider_than_clopper_pearsons(world):
    covered, width, plain_width, _ = figures(simulation.rate_trial, world, 20, 5, 0.9)
    assert covered >= 0.93 and width <= plain_width


def test_simulated_equals_are_not_told_apart_but_a_real_gap_is():
    equals = [0.5] * 6
    assert (
        figures(simulation.report_trial, simulation.UNEVEN, 15, simulation.MIXED, *equals)[0]
        <= 0.05
    )
    assert figures(simulation.power_trial, simulation.UNEVEN, 50, 3, 0.65, 0.35)[0] >= 0.8


def test_the_detectable_gap():
    assert detectable_gap(5, 100, 2) is None
    assert detectable_gap(8, 3, 12, looks=7) is None
    assert detectable_gap(100, 3, 1) is None
    gap = detectable_gap(30, 1, 2)
    assert detectable_gap(200, 1, 2) < detectable_gap(30, 3, 2) < gap < detectable_gap(30, 1, 12)
    gap = detectable_gap(30, 1, 2, disagreement=0.29)  # as in that world
    rates = (1 + gap) / 2, (1 - gap) / 2
    found = figures(simulation.power_trial, simulation.ALL_OR_NOTHING, 30, 1, *rates)[0]
    assert 0.75 <= found <= 0.95


def test_the_detectable_gap_and_the_challenges_needed_are_inverses():
    rng = random.Random(0)
    for _ in range(50):
        challenges = rng.randint(12, 2000)
        shape = rng.randint(1, 5), rng.randint(2, 24)
        terms = {"disagreement": rng.uniform(0.02, 0.5), "looks": rng.randint(1, 9)}
        gap = detectable_gap(challenges, *shape, **terms)
        assert challenges_needed(gap, *shape, **terms) <= challenges
        assert challenges_needed(gap - 0.01, *shape, **terms) > challenges


@pytest.mark.parametrize("rates", [(0.5, 0.5), (0.6, 0.4)])
def test_disagreement_is_that_of_equal_configs_whatever_the_gap(rates):
    drawn = simulation.Setting(simulation.EVEN, 2000, 1, rates).draw(random.Random(0))
    found = disagreement_among(dict(enumerate(each.outcomes)) for each in drawn)
    assert found == pytest.approx(0.5, abs=0.04)


def test_simulated_races_name_no_false_winner_and_cover_the_pick():
    covered, false_winner, _ = figures(simulation.race_trial, simulation.UNEVEN, 30, 1, *[0.5] * 4)
    assert covered >= 0.93 and false_winner <= 0.05


def test_simulated_equals_seldom_have_a_winner():
    assert figures(simulation.report_trial, simulation.UNEVEN, 50, 1, 0.5, 0.5)[1] <= 0.05


@pytest.mark.parametrize("challenges", [30, 120])
def test_simulated_cost_intervals_cover(challenges):
    for covered in simulation.cost_coverage(challenges, spread=1, trials=300):
        assert 0.9 <= covered <= 0.99


def test_a_ratio_is_paired_by_challenge():
    costs = [1.0, 50.0, 0.2, 7.0, 3.0, 90.0]
    assert ratio_interval([2 * cost for cost in costs], costs) == (2, 2)


@pytest.mark.parametrize("costs", [[1, 2, 3, 4], [0, 0, 0, 0, 0, 0, 0, 9]])
def test_too_few_costs_set_no_bound(costs):
    assert ratio_interval(costs, [1] * len(costs)) is None
