from tests.support.shop import FIX, statuses


def costing(usd, then=FIX):
    return f"""echo '{{"cost_usd": {usd}}}' > "$BERBENCH_USAGE"; {then}"""


def test_no_cell_starts_that_would_cross_the_budget_and_the_run_resumes(shop):
    shop.start("1")
    shop.add_script("agent", costing(0.1))
    shop.add_experiment("e", "agent", "gold", attempts=7, concurrency=4)
    assert shop.plan("e")["estimate"] == {"cost_usd": None, "seconds": None}
    result = shop.ber("run", "e", "--budget", "0.3", code=1)  # may be reached exactly
    assert "4 cells could not be measured" in result.err and "Spent $0.30" in result.err
    plan = shop.plan("e")
    assert statuses(plan) == {"reused": 10, "run": 4}
    assert plan["estimate"]["cost_usd"] == 0.4 and plan["estimate"]["seconds"] is not None
    assert "about $0.40" in shop.ber("run", "e", "--dry-run").out
    shop.run("e", "--budget", "0.09", code=1)
    assert statuses(shop.plan("e")) == {"reused": 10, "run": 4}
    assert statuses(shop.run("e", "--budget", "0.4")) == {"reused": 10, "run": 4}


def test_errored_takes_count(shop):
    shop.start("1")
    shop.add_script("agent", costing(1, then="exit 75"))
    shop.add_experiment("e", "agent", attempts=5, concurrency=3)
    shop.run("e", "--budget", "2.5", code=1)
    assert len(shop.takes()) == 2


def test_a_builtin_model_without_a_price_is_refused(shop):
    shop.start("1")
    shop.write({".ber/bench/tools/codex.yaml": {"models": {"mine": {"id": "in-house-7"}}}})
    shop.add_experiment("e", {"tool": "codex", "model": "mine"})
    error = shop.ber("run", "e", "--budget", "5", code=2).err
    assert "in-house-7" in error and "pricing.yaml" in error


def test_the_plan_says_what_gap_the_matrix_could_show(shop):
    shop.start(*map(str, range(1, 21)))
    shop.add_script("a", FIX)
    shop.add_script("b", "true")
    shop.add_experiment("e", "a", "b", "gold")
    assert 0.2 < shop.plan("e")["detectable_gap"] < 0.8
    assert "too few challenges" in shop.ber("run", "e", "--dry-run", "--challenge", "1").out
