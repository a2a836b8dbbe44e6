"""Finds a tool's adapter, importing only that one."""

from functools import cache
from pkgutil import resolve_name
from typing import cast

from berbench.agents.definition import builtin, builtin_names, plugin
from berbench.agents.protocol import Adapter
from berbench.errors import UserError
from berbench.records.recipe import ToolKind

_SCRIPT = "berbench.agents.script:Script"


@cache
def adapter_for(tool_name: str, kind: ToolKind) -> Adapter:
    """Returns the adapter that runs a tool. Raises UserError for a missing or broken plug-in."""
    if kind != "builtin":
        adapter = resolve_name(_SCRIPT)()
    elif tool_name in builtin_names():
        adapter = resolve_name(builtin(tool_name).adapter)()
    else:
        adapter = plugin(tool_name)
    return cast(Adapter, adapter)


def transcript_adapter(tool_name: str, kind: ToolKind) -> Adapter:
    """Returns an adapter to read stored output with. An unknown agent's reads as plain text."""
    try:
        return adapter_for(tool_name, kind)
    except UserError:
        return adapter_for(tool_name, "script")
