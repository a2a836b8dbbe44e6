"""berbench tools: list, install and update the agent CLIs."""

from pathlib import Path
from typing import Any

import click
import cloup

from berbench.agents.definition import ARCHITECTURES, Architecture, builtin_names, is_version
from berbench.agents.install import host_architecture, install_version, is_installed
from berbench.agents.lock import pin_of, read_pins, write_pins
from berbench.agents.registry import Registry, Tool, Workflow
from berbench.agents.update import newest_pin, pin_for
from berbench.cli import output
from berbench.config.files import shown
from berbench.config.project import Project
from berbench.errors import UserError, suggest


@cloup.group()
def tools() -> None:
    """List, install and update the agent CLIs."""


def _project_or_here() -> Project:
    """The cache is the user's, so it can be filled from outside any repository."""
    try:
        return Project.find()
    except UserError:
        here = Path.cwd()
        if any(
            (each / name).exists() for each in (here, *here.parents) for name in (".git", ".ber")
        ):
            raise
        return Project.load(here)


@tools.command("list", epilog="Example: berbench tools list --json")
@cloup.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_tools(as_json: bool) -> None:
    """Show every tool with its version, models, efforts and options."""
    registry = Registry(_project_or_here())
    described = [_describe(registry.get(name)) for name in registry.names]
    if as_json:
        output.say_json({"tools": described})
        return
    status = {True: "installed", False: "not installed", None: ""}
    output.table(
        ("tool", "type", "version", "status"),
        [(t["tool"], t["type"], t["version"], status[t["installed"]]) for t in described],
    )
    for tool in described:
        if lines := _details(tool):
            output.say(f"\n{tool['tool']}", bold=True)
            output.say("\n".join(f"  {line}" for line in lines))


def _describe(tool: Tool | Workflow) -> dict[str, Any]:
    blank: dict[str, Any] = {
        "version": "",
        "installed": None,
        "models": {},
        "options": {},
        "steps": {},
    }
    if isinstance(tool, Workflow):
        steps = {step.name: step.tool for step in tool.file.steps}
        return {"tool": tool.name, "type": "workflow", **blank, "steps": steps}
    return {
        "tool": tool.name,
        "type": tool.kind,
        **blank,
        "version": tool.version,
        "installed": tool.builtin and is_installed(tool, tool.version, host_architecture()),
        "models": {name: {"effort": model.effort} for name, model in tool.models.items()},
        "options": {
            name: {"default": option.default, "values": list(option.values)}
            for name, option in tool.options.items()
        },
    }


def _details(tool: dict[str, Any]) -> list[str]:
    rows = [("step", name, runs) for name, runs in tool["steps"].items()]
    rows += [("model", name, ", ".join(model["effort"])) for name, model in tool["models"].items()]
    for name, option in tool["options"].items():
        default = "" if option["default"] is None else f" (default: {option['default']})"
        rows.append(("option", name, (", ".join(option["values"]) or "a value") + default))
    width = max((len(name) for _, name, _ in rows), default=0)
    return [f"{kind:6}  {name:{width}}  {text}".rstrip() for kind, name, text in rows]


def _chosen(specs: tuple[str, ...]) -> list[tuple[str, str]]:
    """Each TOOL[@VERSION] as a pair; every built-in when there is none."""
    pairs = [(spec.partition("@")[0], spec.partition("@")[2]) for spec in specs or builtin_names()]
    for name, version in pairs:
        if name not in builtin_names():
            raise UserError(f"'{name}' is not a built-in agent.", suggest(name, builtin_names()))
        if version and not is_version(version):
            raise UserError(
                f"'{version}' is not a version of {name}.",
                f"Write it in full, as in {name}@1.2.3, or leave it out.",
            )
    return pairs


@tools.command(epilog="Example: berbench tools install codex")
@cloup.argument("specs", nargs=-1, metavar="[TOOL[@VERSION]]...")
@cloup.option(
    "--arch",
    type=click.Choice(ARCHITECTURES),
    help="The sandbox's architecture, where it is not this machine's.",
)
def install(specs: tuple[str, ...], arch: Architecture | None) -> None:
    """Download the pinned CLIs now. `run` does so when it needs one."""
    project = _project_or_here()
    registry = {tool.name: tool for tool in Registry(project).tools()}
    for name, asked in _chosen(specs):
        version = asked or registry[name].version
        architecture = arch or host_architecture()
        found = install_version(registry[name], version, project, architecture, output.note)
        output.say(f"{name} {version}: {found.folder}")


@tools.command(epilog="Example: berbench tools update claude-code@2.1.358")
@cloup.argument("specs", nargs=-1, metavar="[TOOL[@VERSION]]...")
def update(specs: tuple[str, ...]) -> None:
    """Move the pins in tools.lock to the newest versions, or to those given."""
    project = Project.find()
    before = {name: pin_of(project, name) for name in builtin_names()}
    after = {
        name: pin_for(name, version) if version else newest_pin(name, before[name], output.warn)
        for name, version in _chosen(specs)
    }
    write_pins(project, read_pins(project) | before | after)
    for name, pin in after.items():
        old = before[name].version
        output.say(f"{name} {old}" + (" stays" if old == pin.version else f" -> {pin.version}"))
    if any(pin.version != before[name].version for name, pin in after.items()):
        output.note(
            f"Commit {shown(project.lock_path)}. The version is part of a cell's key: the next run "
            "measures these tools again, and keeps the earlier results."
        )
