"""Contexts as the real CLIs and scripts get them, against the mock model API."""

import json

import pytest

from tests.agents.bench import CLAUDE, CODEX
from tests.contexts.files import SERVER, WITH_ATLAS, add_context, servers, skill

FIX = "echo fixed > hello.txt"
OLD = {"CLAUDE.md": "old-text\n", "AGENTS.md": "old-text\n"}
OLD |= {f"{home}/skills/old/SKILL.md": skill("old") for home in (".claude", ".agents")}
WORDS = {
    "base": {"old-text", "old-summary"},
    "none": set(),
    "current": {"today-text", "today-summary"},
    "mine": {"mine-text", "mine-summary", "mine-body", "mcp__atlas", "atlas-answer"},
}
USE_IT_ALL = {
    "anthropic": [("Skill", {"skill": "mine"}), ("mcp__atlas__locate", {})],
    "openai": [
        "cat .agents/skills/mine/SKILL.md",
        {"type": "custom_tool_call", "name": "exec"}
        | {"input": "text(await tools.mcp__atlas__locate({}))"},
    ],
}


def arm(take):
    return take["config"].rpartition("+context:")[2]


@pytest.mark.parametrize(
    ("tool", "sandbox", "theirs"), [(CLAUDE, "local", ".agents"), (CODEX, "local", ".claude")]
)
def test_each_context_reaches_the_model_in_its_own_arm_alone(bench, api, tool, sandbox, theirs):
    """Both contexts are written for the other agent, so that each has to be translated."""
    document = {".agents": "AGENTS.md", ".claude": "CLAUDE.md"}[theirs]
    bench.prepare(sandbox, OLD)
    bench.git("rm", "-rq", *OLD)
    bench.write({document: "today-text\n", f"{theirs}/skills/today/SKILL.md": skill("today")})
    own = {document: "mine-text\n", f"{theirs}/skills/mine/SKILL.md": skill("mine")}
    add_context(bench, "mine", own | WITH_ATLAS)
    sessions = {}

    def reply(request):
        requests = sessions.setdefault(session(request), [])
        requests.append(request.text)
        actions = USE_IT_ALL[request.api] if "mine-text" in request.text else []
        return [*actions, f"git diff; git status; {FIX}", None][len(requests) - 1]

    def session(request):
        return request.body.get("prompt_cache_key") or request.body["metadata"]["user_id"]

    api.command = reply
    takes = bench.run(tool | {"context": list(WORDS)}, concurrency=1)

    every = set().union(*WORDS.values())
    seen = [{word for word in every if word in "".join(texts)} for texts in sessions.values()]
    assert dict(zip(map(arm, takes), seen, strict=True)) == WORDS
    assert set(bench.verdicts("e").values()) == {"passed"}
    assert [take["lines_changed"] for take in takes] == [2] * 4
    assert [take.step["skills"] for take in takes] == [{"old": 0}, {}, {"today": 0}, {"mine": 1}]
    assert takes[-1].step["mcp_tools"] == {"atlas/locate": 1, "atlas/idle": 0}


def test_a_script_finds_the_files_in_its_tree_and_none_is_graded(bench):
    bench.prepare(files=OLD | {"main.py": "source\n", ".gitignore": ".claude\n"})
    bench.add_challenge(
        "1",
        {"hello.txt": "fixed\n"},
        {"t.sh": "grep fixed hello.txt && grep old AGENTS.md"},
        "sh t.sh",
    )
    files = {"AGENTS.md": "new\n", ".claude/skills/a/SKILL.md": "a\n", "main.py": "other\n"}
    add_context(bench, "mine", files)
    look = "cat AGENTS.md CLAUDE.md .claude/skills/*/* main.py > $BERBENCH_HANDOVER/seen"
    bench.add_script("s", f"{look}; echo more | tee -a AGENTS.md CLAUDE.md; {FIX}")
    [take] = bench.run({"tool": "s", "context": "mine"})

    assert take.file("steps/*/handover/seen") == "new\na\nsource\n"
    assert (take["lines_changed"], take["pre_patch_digest"]) == (2, "")
    assert take.step["skills"] == {"a": None}
    assert bench.verdicts("e") == {"s": "passed"}


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"command": "no-such-program"}, "not found"),
        ({"command": "sleep", "args": ["600"]}, "gave no answer"),
    ],
)
def test_a_server_that_does_not_start_costs_nothing_and_spoils_one_arm(bench, server, words):
    bench.prepare().add_script("s", FIX)
    add_context(bench, "broken", {".mcp.json": servers(atlas=server)})
    block = {"tool": "s", "context": ["broken", "none"]}
    broken, _ = bench.run(block, concurrency=1, code=1, env={"BERBENCH_MCP_START": "1s"})

    assert "atlas" in broken["fault"]["message"] and words in broken["fault"]["message"]
    assert not broken["steps"]
    assert bench.verdicts("e") == {"s+context:none": "passed"}


def test_a_server_that_fails_only_for_the_agent_is_no_measurement(bench, api):
    once = {"command": "sh", "args": ["-c", "mkdir ~/started && ANSWER=a python3 atlas.py"]}
    add_context(bench.prepare(), "mine", {".mcp.json": servers(atlas=once), "atlas.py": SERVER})
    takes = bench.run(CLAUDE | {"context": "mine"}, CODEX | {"context": "mine"}, code=1)

    assert [take["fault"]["message"].partition(". ")[0].rstrip(".") for take in takes] == [
        "An MCP server failed to start, so the context was not measured: atlas"
    ] * 2


def test_nor_is_one_that_an_overlay_gives(bench, api):
    bench.prepare()
    bench.overlay("claude-code", args=["--mcp-config", servers(atlas={"command": "false"})])
    bench.overlay("codex", args=["-c", f"mcp_servers.atlas.command={json.dumps('false')}"])
    takes = bench.run(CLAUDE, CODEX, code=1)

    assert all("MCP server failed to start" in take["fault"]["message"] for take in takes)
    assert len(takes) == 2 and not bench.report("e")["cells"]


def test_a_fix_to_a_skills_program_is_still_the_agents_work(bench):
    program = ".claude/skills/a/run.sh"
    bench.prepare(files={program: "exit 1\n"})
    bench.add_challenge("1", {program: "exit 0\n"}, {"t.sh": f"sh {program}\n"}, "sh t.sh")
    bench.write({program: "exit 0\n"})
    bench.add_script("fixer", f"sed -i s/1/0/ {program}")
    bench.add_script("idler", FIX)
    bench.run({"tool": ["fixer", "idler"], "context": "current"})
    assert bench.verdicts("e") == {"fixer": "passed", "idler": "failed"}


def test_a_workflow_goes_on_with_its_context_in_a_fresh_sandbox(bench):
    bench.prepare(files=OLD).add_script("first", f"echo more >> AGENTS.md; {FIX}")
    look = 'cat AGENTS.md CLAUDE.md > $BERBENCH_HANDOVER/seen; exit "${STATUS#status-}"'
    bench.add_script("second", look, auth={"env": "STATUS"})
    steps = [{"name": name, "tool": name} for name in ("first", "second")]
    bench.write({".ber/bench/tools/flow.yaml": {"steps": steps}})
    add_context(bench, "mine", {"AGENTS.md": "new\n"})
    block = {"tool": "flow", "context": "mine"}
    [failed] = bench.run(block, env={"STATUS": "status-75"}, code=1)
    [take] = bench.run(block, env={"STATUS": "status-0"})

    assert take["steps"][0]["paid_by"] == failed["id"]
    assert (take.file("steps/1-*/handover/seen"), take["lines_changed"]) == ("new\n", 2)
