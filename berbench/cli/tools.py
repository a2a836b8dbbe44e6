"""berbench tools: list, install and update the agent CLIs."""

from typing import Any

import click
import cloup

import berbench
from berbench import api
from berbench.cli import output


@cloup.group()
def tools() -> None:
    """List, install and update the agent CLIs."""


@tools.command("list", epilog="Example: berbench tools list --json")
@cloup.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_tools(as_json: bool) -> None:
    """Show every tool with its version, models, efforts and options."""
    described = [_as_json(tool) for tool in api.tools.load()]
    if as_json:
        output.say_json({"tools": described, "models": api.tools.models()})
        return
    status = {True: "installed", False: "not installed", None: ""}
    rows = []
    for tool in described:
        remarks = [status[tool["installed"]], "untested" if tool["untested"] else ""]
        rows.append((tool["tool"], tool["type"], tool["version"], ", ".join(filter(None, remarks))))
    output.table(("tool", "type", "version", "status"), rows)
    catalogue = api.tools.models()
    output.say("\nmodels (a newer one needs only its API id)", bold=True)
    output.table(
        ("model", "provider", "cut-off", "efforts"),
        [(m["model"], m["provider"], m["cutoff"] or "", ", ".join(m["effort"])) for m in catalogue],
    )
    for tool in described:
        if lines := _details(tool, {model["model"]: model["effort"] for model in catalogue}):
            output.say(f"\n{tool['tool']}", bold=True)
            output.say("\n".join(f"  {line}" for line in lines))


def _as_json(tool: api.tools.Tool | api.tools.Workflow) -> dict[str, Any]:
    if isinstance(tool, api.tools.Workflow):
        return {
            "tool": tool.name,
            "type": "workflow",
            "version": "",
            "installed": None,
            "untested": False,
            "providers": [],
            "models": {},
            "options": {},
            "steps": {step.name: step.tool for step in tool.steps},
        }
    return {
        "tool": tool.name,
        "type": "acp" if tool.speaks_acp and tool.kind == "script" else tool.kind,
        "version": tool.version,
        "installed": api.tools.is_installed(tool),
        "untested": api.tools.is_untested(tool),
        "providers": tool.providers,
        "models": {name: {"effort": model.effort} for name, model in tool.models.items()},
        "options": {
            name: {"default": option.default, "values": list(option.values)}
            for name, option in tool.options.items()
        },
        "steps": {},
    }


def _details(tool: dict[str, Any], catalogue: dict[str, Any]) -> list[str]:
    """Leaves out the models that the catalogue's table has shown as they are."""
    rows = [("step", name, runs) for name, runs in tool["steps"].items()]
    if tool["providers"]:
        rows.append(("models", f"of {', '.join(tool['providers'])}", ""))
    for name, model in tool["models"].items():
        if not tool["providers"] or catalogue.get(name.rpartition("/")[2]) != model["effort"]:
            rows.append(("model", name, ", ".join(model["effort"])))
    for name, option in tool["options"].items():
        default = "" if option["default"] is None else f" (default: {option['default']})"
        rows.append(("option", name, (", ".join(option["values"]) or "a value") + default))
    width = max((len(name) for _, name, text in rows if text), default=0)
    return [f"{kind:6}  {name:{width}}  {text}".rstrip() for kind, name, text in rows]


@tools.command(epilog="Example: berbench tools install codex")
@cloup.argument("specs", nargs=-1, metavar="[TOOL[@VERSION]]...")
@cloup.option(
    "--arch",
    type=click.Choice(api.tools.ARCHITECTURES),
    help="The sandbox's architecture, where it is not this machine's.",
)
def install(specs: tuple[str, ...], arch: api.tools.Architecture | None) -> None:
    """Download the pinned CLIs now. `run` does so when it needs one."""
    for name, version in api.tools.versions(specs=specs):
        folder = api.tools.install(None, f"{name}@{version}", architecture=arch)
        output.say(f"{f'{name} {version}'.strip()}: {folder}")


@tools.command(epilog="Example: berbench tools update claude-code@2.1.358")
@cloup.argument("specs", nargs=-1, metavar="[TOOL[@VERSION]]...")
def update(specs: tuple[str, ...]) -> None:
    """Move the pins in tools.lock to the newest versions, or to those given."""
    bench = berbench.open()
    moves = api.tools.update(bench, specs)
    for name, (old, new) in moves.items():
        if old == new:
            output.say(f"{name} {old} stays")
        else:
            output.say(f"{name} {old or 'unpinned'} -> {new}")
    if any(old != new for old, new in moves.values()):
        output.note(
            f"Commit {api.paths.shown(bench.project.lock_path)}. The version is part of a cell's "
            "key: the next run measures these tools again, and keeps the earlier results."
        )
