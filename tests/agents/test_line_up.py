"""Five real agents on one leaderboard. benchmarks/agents.py adds OpenHands, and uses Docker."""

from tests.agents import line_up
from tests.support.agent_clis import use_packages
from tests.support.agent_models import AgentModelApi

SPECS = [
    "claude-code/sonnet-5/high",
    "codex/gpt-5.6-terra/medium",
    "mini-swe-agent/sonnet-5/high",
    "mistral-vibe/mistral-medium-3-5/high",
    "antigravity/gemini-3.5-flash/high",
    "my-vibe/sonnet-5",
]


def test_real_agents_pass_at_the_mocks_price_and_see_no_key(bench, tmp_path):
    use_packages("claude-code", "codex", "mini-swe-agent", "mistral-vibe", "antigravity")
    with AgentModelApi(tmp_path) as bench.api:
        results = line_up.run_all(bench, SPECS, "local")
    assert sorted(results) == sorted(SPECS)
    for result in results.values():
        line_up.check(*result)


def test_the_manuals_acp_agent_takes_at_most_15_lines():
    assert len(line_up.manuals_acp_agent().splitlines()) <= 15
