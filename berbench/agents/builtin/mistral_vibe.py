"""Mistral Vibe, over ACP."""

from collections.abc import Mapping

import tomlkit

from berbench.agents.protocol import Launch, SandboxPaths
from berbench.agents.step import Step
from berbench.models.catalogue import provider_of
from berbench.sandbox.protocol import File

EFFORTS = ("low", "medium", "high", "max")

_OFF = ("telemetry", "otel", "update_checks", "auto_update", "connectors", "notifications")


def command(step: Step, paths: SandboxPaths, prompt: str) -> Launch:
    model = step.recipe.model
    settings = {
        "active_model": model,
        "bypass_tool_permissions": True,
        "disabled_tools": ["web_*", "ask_user_question"],
        "api_retry_max_elapsed_time": 10.0,  # the gateway waits out a provider's trouble
        **{f"enable_{name}": False for name in _OFF},
        "experiments": {"enable": False},
        "session_logging": {"generate_titles": False},  # a request that is no part of the task
        "providers": [_provider(step, paths)],
        "models": [
            {
                "name": model,
                "alias": model,
                "provider": "berbench",
                "thinking": step.recipe.effort or "off",
                "temperature": 1.0,  # as for its own default model
            }
        ],
    }
    files: dict[str, Mapping[str, object]] = {
        "config.toml": settings,
        "trusted_folders.toml": {"trusted": [paths.workdir]},  # or it reads no AGENTS.md
    }
    return Launch(
        ["vibe-acp", *paths.filled(step.recipe.args)],
        prompt.encode(errors="replace"),
        # A variable wins over the repository's own .vibe/config.toml, too.
        {"VIBE_HOME": f"{paths.home}/.vibe", "VIBE_ACTIVE_MODEL": model},
        tuple(File(f".vibe/{name}", tomlkit.dumps(files[name]).encode()) for name in files),
    )


def _provider(step: Step, paths: SandboxPaths) -> dict[str, str]:
    provider = {
        "name": "berbench",
        "api_base": f"{paths.gateway}/v1",
        "api_key_env_var": "OPENAI_API_KEY",
    }
    maker = provider_of(step.recipe.model)
    if step.tool.file.gateway == "anthropic":
        provider |= {"api_base": paths.gateway, "api_style": "anthropic"}
    elif maker == "openai":
        provider["api_style"] = "openai-responses"
    elif maker == "mistral":
        provider["backend"] = "mistral"
    return provider
