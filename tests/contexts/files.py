"""A context with a text, a skill and a real MCP server, each with words that nothing else has."""

import json

# It uses only the standard library, so that it runs in any image with Python.
SERVER = """
import json, os, sys
results = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "atlas", "version": "1"},
    },
    "tools/list": {
        "tools": [{"name": n, "inputSchema": {"type": "object"}} for n in ("locate", "idle")]
    },
    "tools/call": {"content": [{"type": "text", "text": os.environ["ANSWER"]}]},
}
for line in sys.stdin:
    asked = json.loads(line)
    answer = {"error": {"code": -32601, "message": "Unknown"}}
    if asked["method"] in results:
        answer = {"result": results[asked["method"]]}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


def skill(name):
    return f"---\nname: {name}\ndescription: {name}-summary\n---\n{name}-body\n"


def servers(**entries):
    return json.dumps({"mcpServers": entries})


ATLAS = {"command": "python3", "args": ["atlas.py"], "env": {"ANSWER": "atlas-${UNSET:-answer}"}}
WITH_ATLAS = {".mcp.json": servers(atlas=ATLAS), "atlas.py": SERVER}


def add_context(repo, name, files):
    repo.write({f".ber/bench/contexts/{name}/{path}": text for path, text in files.items()})
