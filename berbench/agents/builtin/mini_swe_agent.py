"""mini-swe-agent, with the prompts and settings of its `mini` command."""

import json

from berbench.agents.acp import driver, python_argv
from berbench.agents.builtin import litellm
from berbench.agents.protocol import Launch, SandboxPaths
from berbench.agents.step import Step

EFFORTS = None  # it passes on any

_ENV = {
    **litellm.OFFLINE,
    "MSWEA_SILENT_STARTUP": "1",
    "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "3",
}


def command(step: Step, paths: SandboxPaths, prompt: str) -> Launch:
    script = driver("mini_swe_agent.py")
    request: dict[str, object] = {"api_base": litellm.base_url(step, paths)}
    model = {
        "model_name": litellm.model_name(step),
        "model_kwargs": request,
        "cost_tracking": "ignore_errors",  # the gateway counts
    }
    if step.tool.file.gateway == "openai" and not litellm.uses_chat(step):
        model["model_class"] = "litellm_response"  # they reason with tools only there
    if step.recipe.effort:
        request |= _effort(step)
    argv = [*python_argv(paths, script), json.dumps(model), *paths.filled(step.recipe.args)]
    return Launch(argv, prompt.encode(errors="replace"), _ENV, (script,))


def _effort(step: Step) -> dict[str, object]:
    """Spelled as each API has it, since LiteLLM translates only for the models that it knows."""
    effort = step.recipe.effort
    if litellm.uses_chat(step):
        return {"extra_body": {"reasoning_effort": effort}}
    if step.tool.file.gateway == "openai":
        return {"extra_body": {"reasoning": {"effort": effort}}}
    if step.tool.file.gateway == "gemini":
        return {"thinkingConfig": {"thinkingLevel": effort, "includeThoughts": True}}
    return {"reasoning_effort": effort}
