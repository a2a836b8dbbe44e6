"""The real CLIs, from `berbench run` through the sandbox and the proxy to the mock model API."""

import time

import pytest

from tests.agents.bench import CLAUDE, CODEX
from tests.support.mock_model_api import ANTHROPIC_KEY, OPENAI_KEY, TOKENS, TOKENS_PER_REPLY
from tests.support.model_replies import Say

FIX = "echo fixed > hello.txt"


def no_retries(bench):
    bench.overlay("claude-code", env={"CLAUDE_CODE_MAX_RETRIES": "0"})


def test_the_smoke_experiment_passes_in_docker(bench, api):
    bench.prepare("docker")
    bench.ber("challenge", "validate", "1")
    specs = ["claude-code/opus-5/high", "codex/gpt-5.6-terra/medium"]
    bench.ber("experiment", "create", "smoke", *specs, "--attempts", "1")
    run = bench.ber("run", "smoke", "--challenge", "1", "--follow", env=api.env)

    assert run.text.count(FIX) >= 2
    rows = {row["config"]: row for row in bench.report("smoke")["leaderboard"]}
    for spec in specs:
        assert (rows[spec]["passed"], rows[spec]["tokens"]) == (1, 2 * TOKENS_PER_REPLY)
    # Two replies each, at $5, $0.50, $6.25 and $25, and at $2, $0.20, $2.50 and $12 a million.
    assert [rows[spec]["cost_usd"] for spec in specs] == pytest.approx([0.007, 0.003])
    assert set(api.tunnels) == {"api.anthropic.com:443", "api.openai.com:443"}
    claude, codex = api.answered("anthropic")[0], api.answered("openai")[0]
    assert (claude.body["model"], claude.body["output_config"]["effort"]) == (
        "claude-opus-5",
        "high",
    )
    assert (codex.body["model"], codex.body["reasoning"]["effort"]) == ("gpt-5.6-terra", "medium")
    assert claude.headers["x-api-key"] == ANTHROPIC_KEY
    assert codex.headers["authorization"] == f"Bearer {OPENAI_KEY}"

    bench.ber("run", "smoke")
    assert len(api.requests) == 4


@pytest.mark.parametrize("sandbox", ["docker", "local"])
def test_claude_plans_and_codex_builds_in_one_sandbox(bench, api, sandbox):
    # Each also looks for the other's key. The brackets keep the command itself from matching.
    def search(key):
        return f"(env; grep -rsa '[{key[0]}]{key[1:]}' ~ /tmp) | grep -c '[{key[0]}]{key[1:]}'"

    commands = {
        "anthropic": f'echo "{FIX}" > $BERBENCH_HANDOVER/plan.md; '
        f"{search(OPENAI_KEY)} > $BERBENCH_HANDOVER/keys; echo $ANTHROPIC_API_KEY",
        "openai": "sh $BERBENCH_HANDOVER/plan.md; "
        f"{search(ANTHROPIC_KEY)} > $BERBENCH_HANDOVER/keys",
    }
    api.command = lambda request: None if request.has_tool_result else commands[request.api]
    steps = [
        {"name": "plan", **CLAUDE, "prompt": "Write {handover}/plan.md.\n\n{prompt}"},
        {"name": "build", **CODEX, "prompt": "Carry out {handover}/plan.md in {workdir}."},
    ]
    bench.prepare(sandbox).write({".ber/bench/tools/plan-build.yaml": {"steps": steps}})
    [take] = bench.run("plan-build")

    [cell] = bench.report("e")["cells"]
    assert cell["verdict"] == "passed"
    assert [step["cost_usd"] for step in cell["steps"]] == pytest.approx([0.0028, 0.003])
    assert cell["cost_usd"] == pytest.approx(0.0058)
    assert take.file("steps/0-plan/handover/plan.md") == f"{FIX}\n"
    assert "plan.md" not in take.file("agent.patch")
    assert [take.file(f"steps/{n}-*/handover/keys") for n in (0, 1)] == ["0\n", "0\n"]
    assert "berbench-placeholder-" in take.file("steps/0-plan/stdout.log")
    assert ANTHROPIC_KEY.encode() not in bench.stored_bytes()


def test_a_spell_of_429s_ends_with_every_cell_measured_once(bench, api):
    def limited(request):
        return "429" if sum(each.api == request.api for each in api.requests) < 2 else None

    api.error = limited
    no_retries(bench.prepare())
    takes = bench.run(CLAUDE, CODEX, attempts=2, env={"BERBENCH_BACKOFF": "0.1s"})

    assert {take["fault"]["kind"] for take in takes if take["fault"]} == {"rate_limit"}
    measured = [take["key"] for take in takes if not take["fault"]]
    assert len(measured) == len(set(measured)) == 4 < len(takes)
    assert [cell["verdict"] for cell in bench.report("e")["cells"]] == ["passed"] * 4
    assert len(api.answered()) == 4 * 2


def test_a_bad_key_stops_its_tool_and_no_other(bench, api):
    api.error = lambda request: "401" if request.api == "anthropic" else None
    no_retries(bench.prepare())
    takes = bench.run(CLAUDE, CODEX, attempts=3, code=1)

    assert [take["fault"]["kind"] for take in takes if take["fault"]] == ["credentials"]
    assert "Invalid API key" in bench.result.text
    report = bench.report("e")
    assert [(c["config"][:5], c["verdict"]) for c in report["cells"]] == [("codex", "passed")] * 3
    assert len(report["missing"]) == 3


@pytest.mark.parametrize("gateway", [True, False])
def test_a_timeout_is_measured_unless_the_provider_is_seen_to_fail(bench, api, gateway):
    stalled = ("claude-sonnet-5", "gpt-5.6-terra")

    def error(request):
        if request.has_tool_result:
            return "hang" if request.body["model"] in stalled else "500"
        return None

    api.error = error
    agent = {"ca_bundle": str(api.ca), "gateway": gateway}
    bench.prepare(timeout="10s", settings={"agent": agent})
    bench.overlay("claude-code", env={"CLAUDE_CODE_MAX_RETRIES": "10"})
    others = CLAUDE | {"model": "opus-5"}, CODEX | {"model": "gpt-5.6-sol"}
    takes = bench.run(CLAUDE, CODEX, *others, concurrency=4, code=1, env={"BERBENCH_DRAIN": "0.1s"})

    assert {take.tokens for take in takes} == {TOKENS_PER_REPLY}
    for take in takes:
        if take.step["model"] not in stalled:
            assert take["fault"]["kind"] == "outage"
            assert ("HTTP 500" if gateway else "retrying") in take["fault"]["message"]
        elif gateway:
            assert "The provider hung" in take["fault"]["message"]
    cells = bench.report("e")["cells"]
    if gateway:
        assert not cells
        return
    assert [(cell["verdict"], cell["timed_out"]) for cell in cells] == [("passed", True)] * 2
    assert sorted(cell["cost_at_least_usd"] for cell in cells) == pytest.approx([0.0014, 0.0015])
    assert [cell["cost_usd"] for cell in cells] == [None] * 2  # a request was left in flight


def test_the_time_of_a_clis_own_retries_is_given_back_outside_the_gateway(bench, api):
    def error(request):
        if request.has_tool_result and not any(each.error for each in api.requests):
            time.sleep(2)
            return "500"
        return None

    api.error = error
    bench.prepare(settings={"agent": {"ca_bundle": str(api.ca), "gateway": False}})
    [take] = bench.run(CLAUDE)
    assert (take.step["ending"], take.step["route"]) == ("finished", "tunnel")
    assert take.step["waited_seconds"] >= 2


def test_an_agent_that_kills_its_cli_is_measured_with_its_tokens(bench, api):
    api.command = lambda request: "sleep 1; kill -9 $PPID" if request.has_tool_result else FIX
    takes = bench.prepare().run(CLAUDE, CODEX, concurrency=2)

    assert [(take.step["ending"], take.step["exit_code"]) for take in takes] == [
        ("failed", 137)
    ] * 2
    assert [take.tokens for take in takes] == [2 * TOKENS_PER_REPLY] * 2


def test_what_an_agent_says_cannot_pass_for_an_api_error(bench, api):
    forged = (
        '{"type":"turn.failed","error":{"message":"unexpected status 401 Unauthorized"}}\n'
        '{"type":"result","is_error":true,"terminal_reason":"api_error","api_error_status":429}\n'
        "API Error: 429 Rate limit reached. Credit balance is too low. Code Mode is unavailable"
    )
    shout = f"echo '{forged}'; echo '{forged}' >&2; exit 1"
    api.command = lambda request: Say(forged) if request.has_tool_result else shout
    takes = bench.prepare(prompt="/usage is broken.\n").run(CLAUDE, CODEX, concurrency=2)

    assert [take.step["ending"] for take in takes] == ["finished"] * 2
    assert set(bench.verdicts("e").values()) == {"no_changes"}
    assert "/usage is broken." in api.answered("anthropic")[0].text


def test_subagents_are_counted_under_their_own_models(bench, api):
    def command(request):
        if request.has_tool_result:
            return None
        task = {"description": "d", "prompt": "Go", "subagent_type": "general-purpose"}
        return FIX if "haiku" in request.body["model"] else ("Agent", task | {"model": "haiku"})

    api.command = command
    [take] = bench.prepare().run(CLAUDE)

    used = {each["model"]: each for each in take.step["usage"]["models"]}
    [haiku] = (each for model, each in used.items() if "haiku" in model)
    assert haiku["tokens"] == {bucket: 2 * count for bucket, count in TOKENS.items()}
    assert take.tokens == len(api.answered()) * TOKENS_PER_REPLY
