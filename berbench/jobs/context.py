"""A context in a take: laying it in the tree, and counting what the agent used of it."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from berbench.agents import mcp
from berbench.agents.contexts import Context, is_context_path
from berbench.agents.conventions import files_to_lay, skills_in
from berbench.agents.protocol import Adapter, Event, Output, SandboxPaths
from berbench.agents.step import Step
from berbench.grading.workspace import SetupError, Workspace
from berbench.jobs.change import AgentChanges
from berbench.jobs.draft import Draft
from berbench.jobs.mcp_probe import try_server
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


class StepContext:
    """One step's skills and MCP servers."""

    def __init__(self, step: Step, paths: SandboxPaths, workspace: Workspace, draft: Draft) -> None:
        self._step = step
        self._paths = paths
        self._workspace = workspace
        self._draft = draft
        self._servers = step.mcp_servers(paths.tooldir)
        self._tools: dict[str, list[str]] = {}  # by server
        self._skills: list[str] = []
        self.find_skills(workspace.current.blobs)

    @property
    def has_servers(self) -> bool:
        """Whether its context has any, or its arguments may name some."""
        return bool(self._servers) or any("mcp" in arg for arg in self._step.recipe.args)

    @property
    def env(self) -> dict[str, str]:
        if not self._servers:
            return {}
        return {"BERBENCH_MCP_CONFIG": f"{self._paths.tooldir}/{mcp.SETTINGS}"}

    def tool_files(self) -> Iterator[File]:
        """Yields what starts the servers, by its path below the tool's folder."""
        if self._servers and self._step.context:
            yield File(mcp.SETTINGS, mcp.settings(self._servers).encode())
            for server in self._step.context.servers:
                yield server.launcher(self._paths.workdir, self._paths.home)

    def find_skills(self, paths: Collection[str]) -> None:
        """Notes which skills the step has among these paths, so that their uses are counted."""
        if self._step.tool.kind != "control":
            self._skills = skills_in(paths, self._step)

    def try_servers(self, env: Mapping[str, str]) -> None:
        """Starts each server once, and raises SetupError at the first that does not answer."""
        if self._step.tool.kind == "control":
            return
        for server in self._servers:
            found = try_server(server, self._workspace, env)
            if isinstance(found, Fault):
                self._draft.fail(found)
                raise SetupError(found.message)
            self._tools[server.name] = found

    def note_use(self, adapter: Adapter, output: Output) -> Fault | None:
        """Writes the counts into the draft. Returns the fault of a server that never answered."""
        calls: dict[str, int | None] = {}
        fault = None
        for server, tools in self._tools.items():
            requests = mcp.requests_to(server, output.files)
            for tool, count in _tool_calls(tools, requests).items():
                calls[self._draft.storable(f"{server}/{tool}")] = count
            if requests is None:
                self._draft.update_step([f"It was not seen to start the MCP server {server}."])
            elif tools and _was_left_waiting(requests) and not output.exit.timed_out:
                fault = mcp.failure(server, "It did not answer the agent.")
        uses = self._skill_uses(adapter, output)
        skills = {self._draft.storable(name): count for name, count in uses.items()}
        self._draft.update_step(skills=skills, mcp_tools=calls)
        return fault

    def _skill_uses(self, adapter: Adapter, output: Output) -> dict[str, int | None]:
        """Counts the tool calls that load each skill, or that read its SKILL.md."""
        if not self._skills:
            return {}
        lines = output.stdout.decode(errors="replace").split("\n")
        calls = [
            each.text for line in lines for each in adapter.events(line) if each.kind == "tool"
        ]
        if not (calls or self._step.tool.builtin):  # it may show none of its calls
            return dict.fromkeys(self._skills)
        counts: Counter[str] = Counter()
        for call in calls:
            counts.update({loaded or read for loaded, read in _SKILL_USE.findall(call)})
        return {name: counts[name] for name in self._skills}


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
