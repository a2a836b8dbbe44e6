import subprocess
import sys

from berbench.config.pricing import Rates
from berbench.models.catalogue import listed_models
from berbench.models.prices import Cost, cost_of, has_price, price_charges
from berbench.records.usage import Charge, Tokens, Usage
from tests.support.mock_model_api import TOKENS


def charge(model, tokens, cache_write_1h=0, **fields):
    return Charge(model=model, tokens=tokens, cache_write_1h=cache_write_1h, **fields)


SONNET = charge("claude-sonnet-5", Tokens(**TOKENS))  # $2, $0.20, $2.50 and $10 a million
UNKNOWN = charge("in-house", Tokens(input=1_000_000, output=1_000_000))
ZEROS = Rates(input=0, cache_read=0, cache_write=0, output=0)


def cost(*requests, rates=None, **usage):
    return cost_of(Usage(models=price_charges(requests), **usage), rates or {})


def test_each_bucket_has_its_own_price():
    [used] = price_charges([SONNET, SONNET])
    usd = {"input": 0.0004, "cache_read": 0.0004, "cache_write": 0.001, "output": 0.001}
    assert (used.requests, used.builtin_usd) == (2, usd)
    assert cost(charge("claude-sonnet-5", Tokens(cache_write=2000), 1000)).usd == 0.0065


def test_only_a_long_request_pays_the_long_context_rate():
    half, whole = (Tokens(input=count) for count in (200_000, 400_000))
    assert cost(*[charge("gpt-5.6-terra", half)] * 2).usd == 0.8
    assert cost(charge("gpt-5.6-terra", whole)).usd == 1.6
    assert cost(charge("gpt-5.6-terra", whole, is_total=True)).usd == 0.8


def test_the_tools_figure_then_the_users_rates_then_the_builtin_ones():
    rates = {SONNET.model: Rates(output=30, cache_write=0)}
    assert cost(SONNET, rates=rates, tool_cost_usd=9.0) == Cost(9.0, "tool", 9.0)
    assert cost(SONNET, rates=rates) == Cost(0.0019, "user", 0.0019)
    assert cost(SONNET) == Cost(0.0014, "builtin", 0.0014)
    assert cost(UNKNOWN, rates={"in-house": Rates(input=1, output=2)}).usd == 3


def test_unknown_is_never_zero_or_a_partial_sum():
    assert cost_of(Usage(), {}) == Cost(None, None, 0)
    assert cost(SONNET, UNKNOWN) == cost(SONNET, complete=False) == Cost(None, None, 0.0014)
    assert cost(UNKNOWN, rates={"in-house": Rates(input=1)}) == Cost(None, None, 1)
    assert cost(UNKNOWN, rates={"in-house": ZEROS}).usd is None
    assert cost(SONNET, rates={SONNET.model: ZEROS}).usd is None
    assert cost().usd == 0


def test_every_listed_model_has_a_price():
    unpriced = {model.id for model in listed_models().values() if not has_price(model.id, {})}
    assert unpriced <= {"claude-opus-5-6"}  # which is newer than genai-prices 0.4


def test_has_price():
    assert has_price("anthropic/claude-sonnet-5", {}) and has_price(
        "us.anthropic.claude-opus-5", {}
    )
    assert has_price("in-house", {"in-house": Rates(input=1, output=2)})
    assert not any(has_price(model, {}) for model in ("in-house", "", "a/b", "/"))
    assert not has_price("in-house", {"in-house": Rates(input=1)})
    assert not has_price(SONNET.model, {SONNET.model: ZEROS})


def test_what_a_plan_imports_is_light():
    names = ("agents.adapters", "agents.credentials", "agents.install", "report.build")
    modules = ", ".join(f"berbench.{name}" for name in names)
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"genai_prices", "httpx", "berbench.agents.session"} & set(loaded)


def test_a_rate_under_a_prefixed_id_prices_only_a_model_that_has_no_other():
    def usd(model, *ids):
        used = price_charges([charge(model, Tokens(output=1_000_000))])
        return cost_of(Usage(models=used), dict.fromkeys(ids, Rates(input=1, output=7))).usd

    assert usd("in-house", "openai/in-house") == 7
    assert usd("in-house", "openai/in-house", "other/in-house") is None
    assert usd("claude-sonnet-5", "router/claude-sonnet-5") == 10
