from berbench.stats.race import seeded_order
from tests.support.provider import reported_spend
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


def test_a_cheap_first_cell_does_not_let_eight_dear_ones_start(shop):
    shop.start("1")
    cost = '$([ "$BERBENCH_ATTEMPT" = 1 ] && echo 0.05 || echo 1)'
    shop.add_script("agent", f"""echo '{{"cost_usd": '{cost}'}}' > "$BERBENCH_USAGE"; {FIX}""")
    shop.add_experiment("e", "agent", attempts=9, concurrency=8)
    said = shop.ber("run", "e", "--budget", "1", code=1).err
    assert "Spent $1.05 of the budget of $1.00." in said and len(shop.takes()) == 2


def test_behind_the_gateway_only_what_can_finish_is_started(shop, provider):
    shop.start(*"123456789")
    provider.add_agent(shop, "agent", {seeded_order("123456789")[0]: 1, "*": 10})
    shop.add_experiment("e", "agent", concurrency=8)
    assert shop.run("e", "--budget", "3", code=1)["spent"]["cost_usd"] == 2.1
    assert shop.run("e", "--budget", "3", code=1)["spent"]["cost_usd"] == 3
    assert [take["fault"] for take in shop.takes()] == [None] * 6 and provider.billed_usd == 5.1


def test_a_cell_that_was_cut_off_is_not_started_again_with_the_same_budget(shop, provider):
    shop.start("1")
    provider.add_agent(shop, "agent", 10)
    shop.add_experiment("e", "agent")
    shop.run("e", "--budget", "0.5", code=1)
    said = shop.ber("run", "e", "--budget", "0.5", code=1).err
    assert "needs more than $0.50" in said and provider.billed_usd == 0.5
    shop.run("e", "--budget", "1")
    assert reported_spend(shop.report("e")) == (1.5, 1.5)


def test_a_script_that_reports_no_cost_stops_a_budget_after_its_first_cell(shop):
    shop.start("1")
    shop.add_script("agent", FIX)
    shop.add_experiment("e", "agent", "gold", attempts=3, concurrency=3)
    said = shop.ber("run", "e", "--budget", "5", code=1).err
    assert "Spent an unknown amount" in said and "The cost of agent is unknown" in said
    assert statuses(shop.plan("e")) == {"reused": 4, "run": 2}


def test_doit_keeps_to_a_budget(shop):
    shop.start("1")
    shop.add_script("agent", costing(1))
    shop.add_experiment("e", "agent", attempts=5)
    said = shop.ber("doit", "--budget", "2.5", "run", "-n", "4", "cell:e/*", code=1).err
    assert "Spent $2.00 of the budget of $2.50." in said and len(shop.takes()) == 2
