"""What the report says of contexts, from a scripted agent that uses a real MCP server."""

from tests.contexts.files import WITH_ATLAS, add_context, skill

# It calls one tool of each server that it is given, and makes the fix only if it has instructions.
AGENT = """
import json, os, subprocess
if path := os.environ.get("BERBENCH_MCP_CONFIG"):
    for server in json.load(open(path))["mcpServers"].values():
        asked = [{"id": 1, "method": "initialize"}, {"method": "notifications/initialized"}]
        asked += [{"id": n, "method": "tools/call", "params": {"name": "locate"}} for n in (2, 3)]
        lines = "".join(json.dumps(each) + "\\n" for each in asked)
        subprocess.run([server["command"], *server["args"]], input=lines, text=True)
if os.path.exists("AGENTS.md"):
    open("hello.txt", "w").write("fixed\\n")
cost = 3 if path else 1
json.dump({"cost_usd": cost}, open(os.environ["BERBENCH_USAGE"], "w"))
"""


def test_each_context_is_set_against_the_first_and_its_use_is_counted(bench):
    bench.prepare("docker", {"agent.py": AGENT}).add_script("s", "python3 agent.py")
    add_context(bench, "text", {"AGENTS.md": "Fix it.\n"})
    add_context(
        bench,
        "all",
        {"AGENTS.md": "Fix it.\n", ".agents/skills/tidy/SKILL.md": skill("tidy")} | WITH_ATLAS,
    )
    bench.run({"tool": "s", "context": ["none", "text", "all"]})

    report = bench.report("e")
    assert [
        (each["value"], each["baseline"], each["gap"]["difference"], each["gap"]["cost_ratio"])
        for each in report["effects"]
    ] == [("text", "none", 1, 1), ("all", "none", 1, 3)]
    assert {use["name"]: (use["calls"], use["cells_used"]) for use in report["uses"]} == {
        "tidy": (None, None),
        "atlas/locate": (2, 1),
        "atlas/idle": (0, 0),
    }
    said = " ".join(bench.ber("report", "e").out.split())
    assert "Context all is not shown to pass more or less than none, over 1 challenge" in said
    assert "s+context:all never used MCP tool atlas/idle." in said
