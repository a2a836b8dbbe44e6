"""A context in a take: laying it in the tree, and counting what the agent used of it."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from berbench.agents import mcp
from berbench.agents.contexts import Context, is_context_path
from berbench.agents.conventions import files_to_lay
from berbench.agents.protocol import Adapter, Event, Output, SandboxPaths
from berbench.agents.step import Step
from berbench.grading.workspace import Workspace
from berbench.jobs.change import AgentChanges
from berbench.jobs.draft import Draft
from berbench.loose_json import Json
from berbench.records.take import Fault
from berbench.sandbox.protocol import Command, File

_MAX_TOOLS = 500
_GIT_SECONDS = 60
# Otherwise `git diff` would show the agent the base's instructions, and `git stash` restore them.
# One path that git does not know spoils a call, so each then gets its own.
_HIDE_FROM_GIT = """
mkdir -p .git/info && cat >>.git/info/exclude
git update-index --skip-worktree -- "$@" ||
    for path; do git update-index --skip-worktree -- "$path"; done
"""
_SKILL_USE = re.compile(r"^(?:activate_|invoke_)?skill\W+([\w.-]+)|([^\s/'\"]+)/SKILL\.md", re.I)


def lay(
    context: Context, steps: Sequence[Step], workspace: Workspace, changes: AgentChanges
) -> list[str]:
    """Puts a context in the place of the tree's own. Returns the paths that it wrote."""

    def is_the_agents_work(path: str) -> bool:
        """What the fix changes stays as the base has it, unless it is only instructions."""
        is_instructions = is_context_path(path) and path.endswith(".md")
        return not is_instructions and changes.is_part_of_the_fix(path)

    tree = workspace.current.blobs
    files = [f for f in files_to_lay(context, steps, tree) if not is_the_agents_work(f.path)]
    written = [file.path for file in files]
    gone = [path for path in tree if is_context_path(path) and not is_the_agents_work(path)]
    if not (files or gone):
        return []
    changed = dict.fromkeys([*gone, *written])
    changes.leave_out(changed)
    workspace.sandbox.write(workspace.sandbox.workdir, files, gone)

    new = (re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in changed if path not in tree)
    command = Command(
        ["/bin/sh", "-c", _HIDE_FROM_GIT, "sh", *(path for path in changed if path in tree)],
        _GIT_SECONDS,
        stdout=lambda _: None,
        stderr=lambda _: None,
        stdin=os.fsencode("".join(f"\n/{pattern}\n" for pattern in new)),
    )
    workspace.sandbox.run(command)  # it fails where there is no git, and so nothing to hide
    return written


def tells_of_a_lost_server(event: Event) -> bool:
    return event.kind == "error" and event.text.startswith(mcp.FAILED)


def server_files(step: Step, paths: SandboxPaths) -> Iterator[File]:
    """Yields what starts the step's MCP servers, by its path below the tool's folder."""
    servers = step.mcp_servers(paths.tooldir)
    if servers and step.context:
        yield File(mcp.SETTINGS, mcp.settings(servers).encode())
        for server in step.context.servers:
            yield server.launcher(paths.workdir, paths.home)


def note_server_use(
    draft: Draft, offered: Mapping[str, Sequence[str]], output: Output
) -> Fault | None:
    """Writes into the draft how often the last step called the tools that each server `offered`.

    Returns the fault of a server that never answered.
    """
    calls: dict[str, int | None] = {}
    fault = None
    for server, tools in offered.items():
        requests = mcp.requests_to(server, output.files)
        for tool, count in _tool_calls(tools, requests).items():
            calls[draft.storable(f"{server}/{tool}")] = count
        if requests is None:
            draft.update_step([f"It was not seen to start the MCP server {server}."])
        elif tools and _was_left_waiting(requests) and not output.exit.timed_out:
            fault = mcp.failure(server, "It did not answer the agent.")
    draft.update_step(mcp_tools=calls)
    return fault


def skill_uses(
    step: Step, skills: Sequence[str], adapter: Adapter, output: Output
) -> dict[str, int | None]:
    """Counts the tool calls that load each skill, or that read its SKILL.md."""
    if not skills:
        return {}
    lines = output.stdout.decode(errors="replace").split("\n")
    calls = [each.text for line in lines for each in adapter.events(line) if each.kind == "tool"]
    if not (calls or step.tool.builtin):  # it may show none of its calls
        return dict.fromkeys(skills)
    counts: Counter[str] = Counter()
    for call in calls:
        counts.update({loaded or read for loaded, read in _SKILL_USE.findall(call)})
    return {name: counts[name] for name in skills}


def _tool_calls(tools: Sequence[str], requests: Sequence[Json] | None) -> dict[str, int | None]:
    """Counts the calls of each of a server's tools. Unknown without a log of its `requests`."""
    if requests is None:
        return dict.fromkeys(tools[:_MAX_TOOLS])
    calls = (each for each in requests if each["method"].text == "tools/call")
    counts = Counter(each["params"]["name"].text[:200] for each in calls)
    return {tool: counts[tool] for tool in [*counts, *tools][:_MAX_TOOLS]}


def _was_left_waiting(requests: Sequence[Json]) -> bool:
    """Whether the agent never got past its greeting, as it does once a server has answered."""
    return all(each["method"].text in ("", "initialize", "server/discover") for each in requests)
