"""Copilot CLI on a provider's key, over ACP. Written from its documents: it has not been run."""

from berbench.agents.protocol import Launch, SandboxPaths
from berbench.agents.step import Step
from berbench.models.catalogue import provider_of

EFFORTS = ()

_START = 'export COPILOT_PROVIDER_API_KEY="$OPENAI_API_KEY"; exec copilot "$@"'


def command(step: Step, paths: SandboxPaths, prompt: str) -> Launch:
    env = {
        "COPILOT_OFFLINE": "true",  # no telemetry, no web tools and no GitHub
        "COPILOT_MODEL": step.recipe.model,
        "COPILOT_PROVIDER_TYPE": "openai",
        "COPILOT_PROVIDER_BASE_URL": f"{paths.gateway}/v1",
    }
    if step.tool.file.gateway == "anthropic":
        env["COPILOT_PROVIDER_TYPE"] = "anthropic"
        env["COPILOT_PROVIDER_BASE_URL"] = paths.gateway
    elif provider_of(step.recipe.model) == "openai":
        env["COPILOT_PROVIDER_WIRE_API"] = "responses"
    argv = ["/bin/sh", "-c", _START, "sh", "--acp", "--yolo", "--no-auto-update"]
    argv += paths.filled(step.recipe.args)
    return Launch(argv, prompt.encode(errors="replace"), env)
