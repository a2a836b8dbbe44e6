"""Real agents in one experiment, each with a context, against the mock model API."""

import re
from pathlib import Path

import pytest

from tests.contexts.files import WITH_ATLAS, add_context, skill
from tests.support.agent_models import (
    KEYS,
    WEB_TOOL,
    billed_usd,
    count_keys_into,
    offered_tools,
    one_command,
)

_MANUAL = Path(__file__).parents[2] / "docs" / "how-to" / "add-an-agent.md"


def manuals_acp_agent():
    """Returns the file that the manual shows for `my-vibe`."""
    return re.search(r"```yaml\n(type: acp\n.*?)```", _MANUAL.read_text(), re.S)[1]


def run_all(bench, specs, sandbox):
    """Runs each TOOL/MODEL[/EFFORT]. Returns its row, take and requests by that name."""
    api = bench.api
    api.command = one_command(
        f"echo fixed > hello.txt; {count_keys_into('$BERBENCH_HANDOVER/keys')}"
    )
    bench.prepare(sandbox).write({".ber/bench/tools/my-vibe.yaml": manuals_acp_agent()})
    fields = ("tool", "model", "effort")
    blocks = [dict(zip(fields, spec.split("/"), strict=False)) for spec in specs]
    context = {"AGENTS.md": "our-text\n", ".agents/skills/ours/SKILL.md": skill("ours")}
    add_context(bench, "plain", context)
    add_context(bench, "served", context | WITH_ATLAS)
    for block in blocks:
        block["context"] = "plain" if block["tool"] == "mini-swe-agent" else "served"
    # One at a time, so that the mock's requests can be told apart by their order.
    takes = bench.run(*blocks, args=["--concurrency", "1"])
    rows = {row["config"].partition("+")[0]: row for row in bench.report("e")["leaderboard"]}
    requests = list(api.answered())
    results = {}
    for take in takes:
        [spec] = [spec for spec in specs if spec.startswith(f"{take.step['tool']}/")]
        count = len(take.file("steps/*/requests.jsonl").splitlines())
        results[spec] = (rows[spec], take, requests[:count])
        del requests[:count]
    assert not requests, "The mock billed requests that no take holds."
    return results


def check(row, take, requests):
    """Asserts a pass at the mock's price, with its context, no key and no web tool."""
    assert row["passed"] == 1, take.file("steps/*/stderr.log")[-2000:]
    assert row["cost_usd"] == pytest.approx(billed_usd(requests))
    assert take.file("steps/*/handover/keys") == "0\n"
    assert "our-text" in requests[0].text and "ours-summary" in requests[0].text
    if take.step["tool"] != "mini-swe-agent":  # the counts are known once the agent starts it
        assert take.step["mcp_tools"] == {"atlas/locate": 0, "atlas/idle": 0}
    for request in requests:
        assert any(key in str(request.headers) for key in KEYS)
        assert not list(filter(WEB_TOOL.search, offered_tools(request)))
