"""`berbench.Race`, on made-up results."""

import random

import pytest

import berbench
from berbench.stats.race import seeded_order

CHALLENGES = [str(n) for n in range(100)]


def table(seed=0, **configs):
    """Each config is a pass rate and a cost."""
    draw = random.Random(seed).random
    return {
        (name, challenge): (draw() < rate, cost)
        for name, (rate, cost) in configs.items()
        for challenge in CHALLENGES
    }


def raced(results, unmeasurable=(), **terms):
    race = berbench.Race(sorted({name for name, _ in results}), CHALLENGES, **terms)
    while wanted := race.wanted():
        for config, challenge in wanted:
            if challenge in unmeasurable:
                race.drop(challenge)
            else:
                race.record(config, challenge, *results[config, challenge])
    return race


def test_every_second_rung_doubles():
    assert berbench.Race(["a"], CHALLENGES).rungs == (13, 18, 25, 36, 50, 71, 100)
    assert berbench.Race(["a"], CHALLENGES[:3]).rungs == (3,)


def test_the_order_depends_on_the_seed_and_not_on_the_other_ids():
    order = seeded_order(CHALLENGES, 1)
    assert order == seeded_order(reversed(CHALLENGES), 1) != seeded_order(CHALLENGES, 2)
    assert seeded_order(CHALLENGES[:50], 1) == [name for name in order if int(name) < 50]


def test_a_plain_loser_is_stopped_at_the_first_rung():
    race = raced(table(good=(1, 2.0), bad=(0, 1.0)))
    assert (race.pick, race.alive, race.stopped) == ("good", ("good",), {"bad": 13})
    assert race.rates == {13: {"good": 1, "bad": 0}} and not race.provisional


@pytest.mark.parametrize(
    ("tolerance", "cost", "pick"), [(0.05, 1.0, "cheap"), (0, 1.0, "dear"), (0.05, None, "dear")]
)
def test_the_pick_is_the_cheapest_within_the_tolerance(tolerance, cost, pick):
    results = table(dear=(1, 9.0), cheap=(1, cost))
    results["cheap", seeded_order(CHALLENGES)[0]] = (False, cost)
    assert raced(results, tolerance=tolerance).pick == pick


def test_only_a_whole_rung_is_decided():
    race = berbench.Race(["a", "b"], CHALLENGES)
    *most, last = race.wanted()
    for config, challenge in most:
        race.record(config, challenge, config == "a", 1.0)
    assert (race.wanted(), race.pick, race.provisional) == ([last], None, True)


@pytest.mark.parametrize("seed", range(20))
def test_results_and_drops_known_beforehand_change_no_decision(seed):
    results = table(seed, a=(0.7, 3.0), b=(0.65, 1.0), c=(0.5, 0.5), d=(0.3, 2.0))
    unmeasurable = random.Random(seed).sample(CHALLENGES, 15)
    cold = raced(results, unmeasurable, seed=seed)
    warm = berbench.Race(["d", "c", "b", "a"], reversed(CHALLENGES), seed=seed)
    for pair, result in results.items():
        warm.record(*pair, *result)
    assert warm.pick  # decided once with the challenges that are dropped next
    for challenge in unmeasurable:
        warm.drop(challenge)
    assert (warm.pick, warm.stopped, warm.rates) == (cold.pick, cold.stopped, cold.rates)
    assert set(warm.rates) <= set(warm.rungs)


def test_nobody_is_stopped_on_a_rung_that_drops_have_left_too_small():
    race = raced(table(good=(1, 1.0), bad=(0, 1.0)), seeded_order(CHALLENGES)[:6])
    assert race.stopped == {"bad": 12}


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda race: berbench.Race("ab", ["1"]), "a list of configs' names"),
        (lambda race: berbench.Race(["a"], []), "at least one challenge"),
        (lambda race: berbench.Race(["a"], [1]), "is a string"),
        (lambda race: berbench.Race(["a", "a"], ["1"]), "2 times"),
        (lambda race: berbench.Race(["a"], ["1"], tolerance=5), "Five points are 0.05"),
        (lambda race: berbench.Race(["a"], ["1"], seed="x"), "whole number"),
        (lambda race: race.record("c", "1", True, 1), "no config 'c'"),
        (lambda race: race.drop("x"), "no challenge 'x'"),
        (lambda race: race.record("b", "1", "failed", 1), "True or False"),
        (lambda race: race.record("b", "1", True, float("nan")), "not an amount"),
        (lambda race: race.record("a", "1", False, 1), "another result"),
    ],
)
def test_misuse_is_named(misuse, words):
    race = berbench.Race(["a", "b"], CHALLENGES)
    race.record("a", "1", True, 1)
    with pytest.raises(berbench.UserError, match=words):
        misuse(race)
