"""What the agents that call their models through LiteLLM have in common."""

from berbench.agents.protocol import SandboxPaths
from berbench.agents.step import Step
from berbench.models.catalogue import provider_of

# Without these, it fetches two tables from GitHub as it starts.
OFFLINE = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True"}
_PATHS = {"anthropic": "", "openai": "/v1", "gemini": "/v1beta"}


def model_name(step: Step) -> str:
    return f"{step.tool.file.gateway}/{step.recipe.model}"


def uses_chat(step: Step) -> bool:
    """Whether it is another maker's model behind OpenAI's protocol. LiteLLM drops its effort."""
    return step.tool.file.gateway == "openai" and provider_of(step.recipe.model) != "openai"


def base_url(step: Step, paths: SandboxPaths) -> str:
    return paths.gateway + _PATHS[step.tool.file.gateway or "openai"]
