"""opencode, over ACP. Written from its documents: it has not been run."""

import json

from berbench.agents.protocol import Launch, SandboxPaths
from berbench.agents.step import Step
from berbench.models.catalogue import provider_of

EFFORTS = ()

# No install script has run to link the native program, so it is taken from its own package.
_START = """
case $(uname -m) in x86_64) cpu=x64 ;; *) cpu=arm64 ;; esac
exec "$0/npm/node_modules/opencode-linux-$cpu/bin/opencode" "$@"
"""


def command(step: Step, paths: SandboxPaths, prompt: str) -> Launch:
    name, provider = _provider(step, paths)
    model = f"{name}/{step.recipe.model}"
    settings = {
        "model": model,
        "small_model": model,
        "provider": {name: provider | {"models": {step.recipe.model: {}}}},
        "permission": {"webfetch": "deny", "websearch": "deny"},
        "autoupdate": False,
        "share": "disabled",
    }
    env = {
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_CONFIG_CONTENT": json.dumps(settings),
    }
    argv = ["/bin/sh", "-c", _START, paths.install, "acp", "--pure"]
    argv += paths.filled(step.recipe.args)
    return Launch(argv, prompt.encode(errors="replace"), env)


def _provider(step: Step, paths: SandboxPaths) -> tuple[str, dict[str, object]]:
    """Returns opencode's name of the provider, and the settings that point it at the gateway."""
    gateway = step.tool.file.gateway
    if gateway == "gemini":
        options = {"baseURL": f"{paths.gateway}/v1beta", "apiKey": "{env:GEMINI_API_KEY}"}
        return "google", {"options": options}
    options = {"baseURL": f"{paths.gateway}/v1", "apiKey": "{env:OPENAI_API_KEY}"}
    if gateway and gateway == provider_of(step.recipe.model):
        return gateway, {"options": options}
    return "berbench", {"npm": "@ai-sdk/openai-compatible", "options": options}
