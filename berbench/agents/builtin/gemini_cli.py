"""Gemini CLI, over ACP. Written from its documents: it has not been run."""

import json

from berbench.agents.protocol import Launch, SandboxPaths
from berbench.agents.script import Script, require_effort
from berbench.agents.step import Step
from berbench.sandbox.protocol import File

_SETTINGS = {
    "general": {"enableAutoUpdate": False},
    "privacy": {"usageStatisticsEnabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "tools": {"exclude": ["google_web_search", "web_fetch"]},
}


class GeminiCli(Script):
    def check(self, step: Step, sandbox: str) -> None:
        require_effort(step, ())

    def command(self, step: Step, paths: SandboxPaths, prompt: str) -> Launch:
        argv = ["gemini", "--acp", "--model", step.recipe.model, "--yolo", "--skip-trust"]
        argv += paths.filled(step.recipe.args)
        settings = File(".gemini/settings.json", json.dumps(_SETTINGS).encode())
        return Launch(argv, prompt.encode(errors="replace"), files=(settings,))
