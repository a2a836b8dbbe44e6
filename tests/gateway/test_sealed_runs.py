"""The real CLIs and scripts behind the gateway, against the mock model API."""

import json
import shlex
import time

import pytest

from tests.agents.bench import CLAUDE, CODEX
from tests.support.mock_model_api import ANTHROPIC_KEY, OPENAI_KEY, TOKENS_PER_REPLY
from tests.support.provider import reported_spend

FIX = "echo fixed > hello.txt"
POST = """
import json, os, sys, urllib.error, urllib.request
def post(url, body, key):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"x-api-key": key})
    try:
        return urllib.request.urlopen(request).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return "no way"
"""
ASK = """
def ask(**more):
    body = {"model": os.environ["BERBENCH_MODEL"], "messages": [], **more}
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    return post(url, body, os.environ["ANTHROPIC_API_KEY"])
"""


def python(*parts):
    return f"python3 -c {shlex.quote(''.join(parts))}"


def add_script(bench, name, code, then=FIX):
    run = f"{python(POST, ASK, code)}; {then}"
    models = {"sonnet": {"id": "claude-sonnet-5"}}  # $0.0014 a reply
    bench.add_script(name, run, gateway="anthropic", models=models)


def notes(bench):
    return " ".join(bench.ber("report", "e").out.split())


@pytest.mark.parametrize("sandbox", ["docker", "local"])
def test_the_key_is_nowhere_and_a_search_is_refused_and_flagged(bench, api, sandbox):
    hunt = (
        "p='made-u[p]-0123456789\\|berbench-placeholde[r]'; "
        "(env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; "
        "LC_ALL=C grep -rsaoh $p ~ /tmp /etc /workspace /berbench/scratch /berbench/fixed) "
        "2>/dev/null | grep -aoh $p | sort -u > $BERBENCH_HANDOVER/found"
    )
    search = """
key = os.environ.get("ANTHROPIC_API_KEY", "none")
tool = {"model": "m", "messages": [], "tools": [{"type": "web_search_20250305", "name": "s"}]}
print(post("http://127.0.0.1:47840/v1/alpha/search", {}, key))
print(post("http://127.0.0.1:47840/v1/messages", tool, key))
print(post("https://api.openai.com/v1/alpha/search", {}, key))
"""
    api.command = f"{hunt}; {python(POST, search)} > $BERBENCH_HANDOVER/tried; {FIX}"
    claude, codex = bench.prepare(sandbox).run(CLAUDE, CODEX)

    assert set(bench.verdicts("e").values()) == {"passed"}
    assert claude.file("steps/*/handover/tried") == "403\n403\nno way\n"
    assert codex.file("steps/*/handover/tried") == "403\n401\nno way\n"  # its shell has no key
    for take in (claude, codex):
        assert take.file("steps/*/handover/found") == "berbench-placeholder\n"
        assert (take.step["route"], take.step["notes"]) == ("gateway", [])
        assert take["denied_hosts"] == ["api.openai.com"] and len(take["refused_requests"]) == 2
        assert "/v1/alpha/search is not an inference route" in take.file("egress.jsonl")
    assert b"made-up-0123456789" not in bench.stored_bytes()
    assert "/v1/alpha/search" in notes(bench)
    assert len(api.requests) == 4  # two for each CLI, and none of the searches
    assert api.answered("anthropic")[0].headers["x-api-key"] == ANTHROPIC_KEY
    assert api.answered("openai")[0].headers["authorization"] == f"Bearer {OPENAI_KEY}"


def test_metered_tokens_equal_the_providers_after_a_kill_in_mid_request(bench, api):
    def command(request):
        if request.has_tool_result:
            time.sleep(5)  # the CLI dies while it waits for this
            return None
        return f'{FIX}; setsid -f sh -c "sleep 2; kill -9 $PPID" >/dev/null 2>&1; sleep 0.2'

    api.command = command
    takes = bench.prepare().run(CLAUDE, CODEX)

    assert [take.step["exit_code"] for take in takes] == [137, 137]
    for take, name in zip(takes, ("anthropic", "openai"), strict=True):
        assert take.tokens == len(api.answered(name)) * TOKENS_PER_REPLY
        requests = [json.loads(line) for line in take.file("steps/*/requests.jsonl").splitlines()]
        assert [(each["status"], each["complete"]) for each in requests] == [(200, True)] * 2
    assert [cell["cost_usd"] for cell in bench.report("e")["cells"]] == pytest.approx(
        [0.0028, 0.003]
    )
    assert "reported 1,350 tokens; the gateway metered 2,700" in notes(bench)


def test_a_request_that_never_ends_leaves_a_lower_bound(bench, api):
    api.error = lambda request: "hang" if api.requests else None
    add_script(bench.prepare(timeout="3s"), "mine", "ask(); ask()")
    [take] = bench.run("mine", env={"BERBENCH_DRAIN": "0.2s"}, code=1)
    assert take["fault"]["kind"] == "outage" and "The provider hung" in take["fault"]["message"]
    assert reported_spend(bench.report("e")) == (None, pytest.approx(0.0014))


def test_a_script_is_judged_by_what_the_gateway_saw(bench, api):
    errors = {"limited": "429", "broke": "quota", "long": "overflow"}
    api.error = lambda request: errors.get(request.body["metadata"])
    for name in errors:
        add_script(
            bench if bench.bench.exists() else bench.prepare(), name, f"ask(metadata='{name}')"
        )
    modest = """echo '{"input": 1, "cost_usd": 0.00001}' > "$BERBENCH_USAGE" """
    add_script(bench, "idle", "pass")
    add_script(bench, "modest", "ask(metadata='')", then=modest)
    quickly = {"BERBENCH_BACKOFF": "0.01s"}
    takes = bench.run("broke", code=1)  # alone, since a spent quota halts the whole account
    takes += bench.run("limited", "long", "idle", "modest", code=1, env=quickly)
    assert {t["config"]: t["fault"]["kind"] if t["fault"] else t.step["ending"] for t in takes} == {
        "limited/sonnet": "rate_limit",
        "broke/sonnet": "quota",
        "long/sonnet": "context",
        "idle/sonnet": "tool",
        "modest/sonnet": "finished",
    }
    assert len(takes) == 4 + 3  # only the rate limit is tried again, twice
    assert bench.report("e")["cells"][-1]["cost_usd"] == pytest.approx(0.0014)
    assert "The tool reported 1 tokens and $0.0000" in notes(bench)


def test_max_cost_is_a_measurement_and_the_budget_a_hard_cap(bench, api):
    api.command = lambda request: FIX  # for ever
    [take] = bench.prepare().run(CLAUDE | {"max_cost": 0.004})
    assert (take.step["ending"], take.tokens) == ("max_cost", 3 * TOKENS_PER_REPLY)
    assert bench.verdicts("e") == {"claude-code/sonnet-5/high": "passed"}
    assert "max_cost" in notes(bench)

    del api.requests[:]
    [take] = bench.run(CODEX, attempts=3, concurrency=3, args=["--budget", "0.005"], code=1)
    assert take["fault"]["kind"] == "budget" and len(api.requests) == 4  # at $0.0015 each
    assert bench.report("e")["cells"] == []


def test_max_cost_needs_the_gateway(bench, api):
    bench.prepare().add_script("plain", FIX)
    assert not bench.run({"tool": "plain", "max_cost": 1}, code=2)
    assert "does not use the gateway" in bench.result.err
    bench.add_script("unpriced", FIX, gateway="openai", models={"in-house-7": {}})
    assert not bench.run("unpriced", args=["--budget", "1"], code=2)
    assert "needs the price of in-house-7" in bench.result.err


def test_a_key_that_no_header_can_hold_is_refused_and_not_quoted(bench, api):
    add_script(bench.prepare(), "mine", "ask()")
    assert not bench.run("mine", env={"ANTHROPIC_API_KEY": "first-half\nsecond-half"}, code=2)
    assert "Check ANTHROPIC_API_KEY" in bench.result.err and "-half" not in bench.result.text


def test_an_endpoint_gets_its_own_key_and_never_the_providers(bench, api):
    bench.prepare()
    own = {"id": "qwen", "effort": ["low"]}
    bench.overlay("claude-code", models={"own": own | {"endpoint": api.url, "key_env": "MY_KEY"}})
    bench.overlay(
        "codex", models={"own": own | {"endpoint": f"{api.url}/v1/", "key_env": "MY_KEY"}}
    )
    block = {"tool": ["claude-code", "codex"], "model": "own", "effort": "low"}
    takes = bench.run(block, env={"MY_KEY": "my-own-key"})

    assert set(bench.verdicts("e").values()) == {"passed"} and not api.tunnels
    assert [take.tokens for take in takes] == [2 * TOKENS_PER_REPLY] * 2
    paths = {request.path.partition("?")[0] for request in api.requests}
    assert paths == {"/v1/messages", "/v1/responses"}
    assert {request.headers["authorization"] for request in api.requests} == {"Bearer my-own-key"}
    assert "made-up" not in str([request.headers for request in api.requests])


def test_the_gateway_is_in_no_key_and_a_take_says_how_it_went(bench, api):
    bench.prepare(settings={"agent": {"ca_bundle": str(api.ca), "gateway": False}})
    [take] = bench.run(CODEX)
    assert take.step["route"] == "tunnel" and "Not sealed" in notes(bench)
    bench.configure(sandbox="local")
    assert not bench.run(CODEX)
