"""One tool with its model, effort and options chosen, and the part of that which is keyed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from berbench.agents.models import choose_model, effort_in_effect, with_gateway_for
from berbench.agents.tool import Tool
from berbench.config.tool import Effects, ModelSpec, OptionSpec, StepSpec
from berbench.errors import UserError, suggest
from berbench.records.base import digest
from berbench.records.recipe import StepRecipe

if TYPE_CHECKING:
    from berbench.agents.contexts import Context
    from berbench.agents.mcp import McpServer

Where = Callable[..., str]
"""Gives `file:line` for a setting: where("model"), where("options", "max_turns")."""


@dataclass(frozen=True)
class Step:
    name: str
    tool: Tool
    model_name: str
    model: ModelSpec
    options: Mapping[str, str]  # every option that has a value, defaults included
    recipe: StepRecipe
    require_env: Mapping[str, str]  # name: hint
    hosts: tuple[str, ...]  # named in the user's files
    context: "Context | None" = None  # None leaves the base commit's own

    def mcp_servers(self, tooldir: str) -> list["McpServer"]:
        """Returns the servers that an adapter is to give its agent, as commands in the sandbox."""
        return [server.launched(tooldir) for server in self.context.servers] if self.context else []


def resolve_step(tool: Tool, choice: StepSpec, where: Where) -> Step:
    model_name, model = choose_model(tool, choice.model, choice.effort, where)
    tool = with_gateway_for(tool, model)
    options = _options(tool, choice, where)
    if "provider" in tool.builtin_options:
        options |= _implied(tool, model_name)
    effects: list[Effects] = [tool.file]
    for option, value in options.items():
        if option not in tool.builtin_options:
            effects += option_effects(tool.options[option], value)
    model_id = model.id or model_name
    if not model.id and _implied(tool, model_name):
        model_id = model_name.partition("/")[2]
    recipe = StepRecipe(
        tool=tool.name,
        kind=tool.kind,
        revision=tool.revision,
        version=tool.version_for(choice.tool_version, where("tool_version")),
        install=tool.file.install.keyed if tool.file.install else "",
        protocol="acp" if tool.speaks_acp else "",
        model=model_id,
        endpoint=model.endpoint.rstrip("/"),
        effort=effort_in_effect(tool, model.id, choice.effort),
        options=_keyed_options(tool, model_name, options),
        prompt=choice.prompt,
        timeout_seconds=choice.timeout,
        on_timeout=choice.on_timeout,
        run=tool.file.run.strip(),
        files={file.path: digest(file.content) for file in tool.files},
        args=tuple(arg for each in effects for arg in each.args),
        env={key: value for each in effects for key, value in each.env.items()},
        pre=tuple(command.strip() for each in effects for command in each.pre),
        post=tuple(command.strip() for each in effects for command in each.post),
    )
    require_env = {key: hint for each in effects for key, hint in each.require_env.items()}
    hosts = tuple(host for each in effects for host in each.network or ())
    return Step(
        choice.name,
        tool,
        model_name,
        model=model,
        options=options,
        recipe=recipe,
        require_env=require_env,
        hosts=hosts,
    )


def _keyed_options(tool: Tool, model_name: str, options: Mapping[str, str]) -> dict[str, str]:
    """The built-in's own options that do something. Its adapter acts on these and no others."""
    if not tool.builtin:
        return {}
    own = {name: options[name] for name in options if name in tool.builtin_options}
    own |= _implied(tool, model_name)
    return {name: v for name, v in own.items() if v != tool.builtin.options[name].default}


def _implied(tool: Tool, model_name: str) -> dict[str, str]:
    """`bedrock/opus-5` is `opus-5` with `provider: bedrock`, and has the same key."""
    provider = tool.builtin.options.get("provider") if tool.builtin else None
    prefix, slash, _ = model_name.partition("/")
    return {"provider": prefix} if provider and slash and prefix in provider.values else {}


def option_effects(option: OptionSpec, value: str) -> list[Effects]:
    """Returns what an option adds for any value and for this one, with `{value}` replaced."""
    return [_filled(each, value) for each in (option, option.values.get(value)) if each]


def _filled(effects: Effects, value: str) -> Effects:
    changes: dict[str, object] = {
        name: tuple(text.replace("{value}", value) for text in getattr(effects, name) or ())
        for name in ("args", "pre", "post", "network")
    }
    changes["env"] = {name: text.replace("{value}", value) for name, text in effects.env.items()}
    return effects.model_copy(update=changes)


def _options(tool: Tool, choice: StepSpec, where: Where) -> dict[str, str]:
    """Returns each option's value, sorted by name so that the order in a file changes no key."""
    for name in choice.options.keys() - tool.options.keys():
        raise UserError(
            f"{where('options', name)}: {tool.name} has no option called '{name}'.",
            suggest(name, tool.options) or "It has no options.",
        )
    chosen = {}
    for name, option in sorted(tool.options.items()):
        value = choice.options.get(name, option.default)
        if value is None:
            continue
        if option.values and value not in option.values:
            raise UserError(
                f"{where('options', name)}: '{value}' is not a value of {name}.",
                suggest(value, option.values),
            )
        is_count = tool.builtin and name in tool.builtin_options and name in tool.builtin.counts
        chosen[name] = _count(name, value, where) if is_count else value
    return chosen


def _count(name: str, value: str, where: Where) -> str:
    """Checks a whole number, and spells it one way, so that 50 and 050 share a key."""
    if value == "none":
        return value
    if not (value.isascii() and value.isdigit() and len(value) < 10 and int(value)):
        raise UserError(
            f"{where('options', name)}: '{value}' is not a value of {name}.",
            "Write a whole number from 1 up, or none for no limit.",
        )
    return str(int(value))
