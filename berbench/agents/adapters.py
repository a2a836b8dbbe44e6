"""Finds a tool's adapter, importing only that one."""

from functools import cache
from pkgutil import resolve_name

from berbench.agents.definition import builtin, builtin_names
from berbench.agents.protocol import Adapter
from berbench.records.recipe import ToolKind

_SCRIPT = "berbench.agents.script:Script"


@cache
def adapter_for(tool_name: str, kind: ToolKind) -> Adapter:
    """A built-in that only a later release knows, met in a shared store, reads as plain text."""
    known = kind == "builtin" and tool_name in builtin_names()
    adapter: Adapter = resolve_name(builtin(tool_name).adapter if known else _SCRIPT)()
    return adapter
