"""Runs every real agent on one challenge, in Docker, against the mock model API.

    python -m benchmarks.agents [TOOL/MODEL[/EFFORT]...]

The model is scripted, so this shows that each agent works, not how well. Each must pass, cost what
the mock billed, see no key and offer no web tool. It takes minutes, mostly to install OpenHands.
"""

import os
import sys
import tempfile
from pathlib import Path

from tests.agents import line_up
from tests.agents.bench import Bench
from tests.support.agent_clis import use_packages
from tests.support.agent_models import AgentModelApi, billed_usd

SPECS = [
    "claude-code/sonnet-5/high",
    "codex/gpt-5.6-terra/medium",
    "mini-swe-agent/gpt-5.6-terra/high",
    "mistral-vibe/mistral-medium-3-5/high",
    "openhands/sonnet-5/high",
    "antigravity/gemini-3.5-flash/high",
]
_KEPT = ("PATH", "PYTHONPATH", "DOCKER_", "TMPDIR", "LANG")


def main() -> None:
    specs = sys.argv[1:] or SPECS
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _leave_own_keys_behind(folder / "home")
        use_packages(*(spec.partition("/")[0] for spec in specs))
        bench = Bench(folder / "repo")
        with AgentModelApi(folder) as bench.api:
            results = line_up.run_all(bench, specs, "docker")
        print("| config | passed | cost | the mock billed | requests |\n|---|---|---|---|---|")
        for spec, (row, _, requests) in results.items():
            costs = f"${row['cost_usd']:.5f} | ${billed_usd(requests):.5f}"
            print(f"| {spec} | {row['passed']} | {costs} | {len(requests)} |")
        for result in results.values():
            line_up.check(*result)


def _leave_own_keys_behind(home: Path) -> None:
    os.environ.setdefault("DOCKER_CONFIG", os.path.expanduser("~/.docker"))
    for name in list(os.environ):
        if not name.startswith(_KEPT):
            del os.environ[name]
    home.mkdir()
    os.environ["HOME"] = str(home)


if __name__ == "__main__":
    main()
