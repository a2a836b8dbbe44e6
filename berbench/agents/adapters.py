"""Finds a tool's adapter, importing only that one."""

from functools import cache
from typing import cast

from berbench.agents.definition import builtin_module, builtin_names, is_shipped, plugin
from berbench.agents.protocol import Adapter
from berbench.agents.script import Script
from berbench.errors import UserError
from berbench.records.recipe import ToolKind


@cache
def adapter_for(tool_name: str, kind: ToolKind) -> Adapter:
    """Returns the adapter that runs a tool. Raises UserError for a missing or broken plug-in."""
    if kind != "builtin" or is_shipped(tool_name):
        return Script()
    if tool_name in builtin_names():
        return cast(Adapter, builtin_module(tool_name))
    return cast(Adapter, plugin(tool_name))


def transcript_adapter(tool_name: str, kind: ToolKind) -> Adapter:
    """Returns an adapter to read stored output with. An unknown agent's reads as plain text."""
    try:
        return adapter_for(tool_name, kind)
    except UserError:
        return Script()
