"""OpenHands' CLI, over ACP. Its tools have no browser."""

import json
import re

from berbench.agents.builtin import litellm
from berbench.agents.protocol import Launch, SandboxPaths
from berbench.agents.step import Step
from berbench.sandbox.protocol import File

EFFORTS = ("low", "medium", "high", "xhigh")

_ENV = {**litellm.OFFLINE, "OPENHANDS_SUPPRESS_BANNER": "1"}
# It clones these as it starts, and a report would take the refused try for a search for the fix.
_NO_PUBLIC_SKILLS = File(
    ".config/git/config",
    b'[url "/dev/null"]\n\tinsteadOf = https://github.com/OpenHands/extensions\n',
)
# It goes by lists of names, and would give a later model no prompt cache and no Responses API.
_TREATED_AS = {
    r"claude-[a-z]+-([5-9]|\d\d)": "anthropic/claude-opus-4-7",
    r"gpt-([6-9]|\d\d)": "openai/gpt-5.6-terra",
}


def command(step: Step, paths: SandboxPaths, prompt: str) -> Launch:
    # With no key here, LiteLLM takes the placeholder from the provider's usual variable.
    model = {
        "model": litellm.model_name(step),
        "base_url": litellm.base_url(step, paths),
        "num_retries": 3,
        "retry_min_wait": 1,
        "retry_multiplier": 1,
        # For Gemini it would make caches by a route that the gateway cannot meter.
        "caching_prompt": step.tool.file.gateway != "gemini",
    }
    for pattern, known in _TREATED_AS.items():
        if re.match(pattern, step.recipe.model):
            model["model_canonical_name"] = known
    if step.recipe.effort and litellm.uses_chat(step):
        model["litellm_extra_body"] = {"reasoning_effort": step.recipe.effort}
    elif step.recipe.effort:
        model["reasoning_effort"] = step.recipe.effort
    agent = {
        "kind": "Agent",
        "llm": model | {"usage_id": "agent"},
        "system_prompt_kwargs": {"cli_mode": True},
        "condenser": {
            "kind": "LLMSummarizingCondenser",
            "llm": model | {"usage_id": "condenser"},
        },
    }
    settings = File(".openhands/agent_settings.json", json.dumps(agent).encode())
    argv = ["openhands", "acp", "--always-approve", *paths.filled(step.recipe.args)]
    return Launch(argv, prompt.encode(errors="replace"), _ENV, (settings, _NO_PUBLIC_SKILLS))
