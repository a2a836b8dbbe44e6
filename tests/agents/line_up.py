"""Real agents in one experiment, in Docker, against the mock model API."""

import re
from pathlib import Path

import pytest

from tests.support.agent_models import (
    KEYS,
    WEB_TOOL,
    billed_usd,
    count_keys_into,
    offered_tools,
    one_command,
)

_MANUAL = Path(__file__).parents[2] / "docs" / "tools.md"


def manuals_acp_agent():
    """Returns the file that the manual shows for `my-vibe`."""
    return re.search(r"```yaml\n(type: acp\n.*?)```", _MANUAL.read_text(), re.S)[1]


def run_all(bench, specs):
    """Runs each TOOL/MODEL[/EFFORT]. Returns its row, take and requests by that name."""
    api = bench.api
    api.command = one_command(
        f"echo fixed > hello.txt; {count_keys_into('$BERBENCH_HANDOVER/keys')}"
    )
    bench.prepare("docker").write({".ber/bench/tools/my-vibe.yaml": manuals_acp_agent()})
    fields = ("tool", "model", "effort")
    blocks = [dict(zip(fields, spec.split("/"), strict=False)) for spec in specs]
    # One at a time, so that the mock's requests can be told apart by their order.
    takes = bench.run(*blocks, args=["--concurrency", "1"])
    rows = {row["config"]: row for row in bench.report("e")["leaderboard"]}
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
    """Asserts that an agent passed, at the mock's price, with no key and no web tool."""
    assert row["passed"] == 1, take.file("steps/*/stderr.log")[-2000:]
    assert row["cost_usd"] == pytest.approx(billed_usd(requests))
    assert take.file("steps/*/handover/keys") == "0\n"
    for request in requests:
        assert any(key in str(request.headers) for key in KEYS)
        assert not list(filter(WEB_TOOL.search, offered_tools(request)))
