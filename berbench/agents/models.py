"""Chooses a step's model and effort, from the tool's own list or from the catalogue."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from berbench.agents.tool import Tool
from berbench.config.tool import ModelSpec
from berbench.errors import UserError, suggest
from berbench.models.catalogue import find_model, mistaken_for, provider_of
from berbench.records.recipe import StepRecipe


def model_of(tool: Tool, name: str) -> ModelSpec | None:
    """Returns the model that the tool knows by this name or API id."""
    if name in tool.models:
        return tool.models[name]
    # An id means the listed model, so that what a file has changed about it still holds.
    listed = tool.models.get(name.removeprefix("claude-"))
    if listed and listed.id == name:
        return listed
    if mistaken_for(name, tool.models):
        return None
    if tool.builtin:
        return tool.builtin.find_model(name)
    return find_model(name, tool.providers)


def choose_model(
    tool: Tool, name: str, effort: str, where: Callable[[str], str]
) -> tuple[str, ModelSpec]:
    """Returns the model's name and settings. Raises UserError if the tool cannot run it so."""
    if not name and len(tool.models) == 1:
        [name] = tool.models
    if not name and tool.models:
        raise UserError(f"{where('tool')}: {tool.name} needs a model.", suggest("", tool.models))
    model = model_of(tool, name) if name else ModelSpec.blank()
    if model is None:
        raise UserError(
            f"{where('model')}: {tool.name} has no model called '{name}'.",
            f"{_nearest(tool, name)}\n{_overlay_hint(tool, name, effort)}".strip(),
        )
    if effort and effort not in model.effort:
        subject = f"{tool.name}/{name}" if name else tool.name
        raise UserError(
            f"{where('effort')}: {subject} has no effort called '{effort}'.",
            suggest(effort, model.effort) or "It has no efforts: leave it out.",
        )
    return name, model


def with_gateway_for(tool: Tool, model: ModelSpec) -> Tool:
    """Returns a tool that has `providers` with the `gateway` that this model needs."""
    if not tool.file.providers:
        return tool
    provider = provider_of(model.id)
    if provider not in tool.providers and not {"openai", "mistral"} & set(tool.providers):
        provider = tool.providers[0]
    # Mistral's models, and anyone else's at an endpoint, are reached by OpenAI's protocol.
    return _with_gateway(tool, provider if provider in ("anthropic", "gemini") else "openai")


@lru_cache(maxsize=256)
def _with_gateway(tool: Tool, gateway: str) -> Tool:
    return replace(tool, gateway=gateway)


def effort_in_effect(tool: Tool, model_id: str, effort: str) -> str:
    """Returns the effort that the CLI would really use, so that one config has one key."""
    same = tool.builtin.same_effort.get(model_id, {}) if tool.builtin else {}
    return same.get(effort, effort)


def as_first_spelled(tool: Tool, recipe: StepRecipe) -> StepRecipe:
    """Returns the recipe with the effort that the first release took for a different one."""
    same = tool.builtin.same_effort.get(recipe.model, {}) if tool.builtin else {}
    for written, effect in same.items():
        if effect == recipe.effort:
            return recipe.model_copy(update={"effort": written})
    return recipe


def _nearest(tool: Tool, name: str) -> str:
    meant = mistaken_for(name, tool.models)
    if meant and model_of(tool, meant):
        return f"Did you mean '{meant}'?"
    other = find_model(name)
    if other and tool.providers:
        return f"It runs models of {' and '.join(tool.providers)}, not of {provider_of(other.id)}."
    return suggest(name, tool.models)


def _overlay_hint(tool: Tool, name: str, effort: str) -> str:
    if tool.kind == "control":
        return "A control takes no model: leave it out."
    known = find_model(name)
    if known and tool.file.providers:  # another maker's, which no file would make it run
        return ""
    efforts = ", ".join(dict.fromkeys(["low", "medium", "high", effort or "high"]))
    header = f"  tool: {tool.name}\n  extends: builtin\n" if tool.kind == "builtin" else ""
    model_id = known.id if known else name
    return (
        f"To add it, put this in .ber/bench/tools/{tool.name}.yaml, with the model's API id:\n\n"
        f"{header}  models:\n    {name}: {{id: {model_id}, effort: [{efforts}]}}"
    )
