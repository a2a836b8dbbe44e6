"""Gemini CLI, over ACP. Written from its documents: it has not been run."""

import json

from berbench.agents.protocol import Launch, SandboxPaths
from berbench.agents.step import Step
from berbench.sandbox.protocol import File

EFFORTS = ()

_SETTINGS = {
    "general": {"enableAutoUpdate": False},
    "privacy": {"usageStatisticsEnabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "tools": {"exclude": ["google_web_search", "web_fetch"]},
}


def command(step: Step, paths: SandboxPaths, prompt: str) -> Launch:
    argv = ["gemini", "--acp", "--model", step.recipe.model, "--yolo", "--skip-trust"]
    argv += paths.filled(step.recipe.args)
    settings = File(".gemini/settings.json", json.dumps(_SETTINGS).encode())
    return Launch(argv, prompt.encode(errors="replace"), files=(settings,))
