"""Script tools, through `berbench run`."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from berbench.agents.adapters import adapter_for
from berbench.agents.protocol import USAGE_FILE, Output
from berbench.records.usage import Tokens, Usage
from berbench.sandbox.protocol import Exit, File
from tests.agents.bench import step_of
from tests.support.mock_model_api import TOKENS, MockModelApi

FIX = "echo fixed > hello.txt"


def test_a_script_gets_its_prompt_files_and_arguments_as_they_are(bench):
    prompt, argument = "/é 'quoted' $HOME {prompt}", "two words; $(touch x) 'é'"
    script = f"""
        cat > "$BERBENCH_HANDOVER/stdin"; printf '%s|' "$@" > "$BERBENCH_HANDOVER/args"; {FIX}
        echo '{json.dumps(TOKENS)}' > "$BERBENCH_USAGE"
    """
    bench.prepare(prompt=prompt).write({".ber/bench/tools/agent.sh": script})
    options = {"note": {"args": ["--note", "{value}"]}}
    models = {"m": {"id": "claude-sonnet-5"}}
    bench.add_script(
        "mine", "sh {tooldir}/agent.sh", files="agent.sh", models=models, options=options
    )
    [take] = bench.run({"tool": "mine", "options": {"note": argument}})

    assert take.file("steps/*/handover/stdin").removesuffix("\n") == prompt
    assert take.file("steps/*/handover/args") == f"--note|{argument}|"
    [row] = bench.report("e")["leaderboard"]
    assert (row["passed"], row["tokens"], row["cost_usd"]) == (1, 1350, 0.0014)

    bench.write({".ber/bench/pricing.yaml": {"models": {"claude-sonnet-5": {"output": 30}}}})
    assert bench.run({"tool": "mine", "options": {"note": argument}}) == []
    assert bench.report("e")["leaderboard"][0]["cost_usd"] == 0.0024


def test_whose_fault_an_exit_is(bench):
    scripts = {
        "gives-up": f"{FIX}; echo 'API Error: 429' >&2; exit 1",
        "exits-2": f"{FIX}; exit 2",
        "late-127": f"""{FIX}; echo '{{"cost_usd": 0.5}}' > $BERBENCH_USAGE; no-such-command""",
        "fixed-127": f"{FIX}; no-such-command",
        "spent-127": """echo '{"input": 5}' > $BERBENCH_USAGE; no-such-command""",
        "planned-127": "echo plan > $BERBENCH_HANDOVER/plan.md; no-such-command",
        "not-mine": f"{FIX}; exit 75",
        "absent": "no-such-agent --go",
        "no-file": "sh {tooldir}/forgotten.sh",
        "bad-syntax": "if then",
    }
    bench.prepare()
    for name, run in scripts.items():
        bench.add_script(name, run)
    bench.run(*scripts, code=1, env={"BERBENCH_BACKOFF": "0.01s"})

    report = bench.report("e")
    measured = {cell["config"]: (cell["verdict"], cell["cost_usd"]) for cell in report["cells"]}
    unknown = ("passed", None)
    assert measured == {
        "gives-up": unknown,
        "exits-2": unknown,
        "late-127": ("passed", 0.5),
        "fixed-127": unknown,
        "spent-127": ("no_changes", None),
        "planned-127": ("no_changes", None),
    }
    assert len(report["missing"]) == 4


def test_a_script_trusts_the_ca_bundle(bench, tmp_path):
    post = "u.urlopen(u.Request('https://api.anthropic.com/v1/messages', b, {'x-api-key': 'k'}))"
    program = f"""import urllib.request as u; b = b'{{\\"model\\": \\"m\\"}}'; {post}"""
    with MockModelApi(tmp_path) as bench.api:
        bench.prepare().add_script(
            "mine", f'python -c "{program}" && {FIX}', network={"allow": "api.anthropic.com"}
        )
        bench.run("mine")
    assert bench.verdicts("e") == {"mine": "passed"}


@pytest.mark.parametrize(
    ("content", "tokens", "usd", "notes"),
    [
        (b'{"input": 5, "output": 2.0, "cache_read": null}', Tokens(input=5, output=2), None, 0),
        (b'{"cost_usd": 0}', None, 0, 0),
        (b"{}", None, None, 0),
        (b'{"input": -1, "output": 5, "cost_usd": 1}', None, 1, 1),
        (b'{"input": 5, "cost_usd": NaN}', Tokens(input=5), None, 1),
        (b'{"input": true, "output": 1e999, "cost_usd": "1"}', None, None, 3),
        (b'{"input_tokens": 5, "\\ud800": 1}', None, None, 1),
        (b'{"input": ' + b"9" * 5000 + b"}", None, None, 1),
        *((junk, None, None, 1) for junk in (b"", b"\xff\x00", b"[1]", b"[" * 100_000)),
    ],
    ids=lambda value: str(value)[:30],
)
def test_the_usage_file(bench, content, tokens, usd, notes):
    bench.add_script("mine", "true")
    output = Output(Exit(0), b"", b"", [File(USAGE_FILE, content)])
    reading = adapter_for("mine", "script").read(step_of(bench, "mine"), output)
    assert (reading.ending, len(reading.notes)) == ("finished", notes)
    assert (reading.usage.tokens, reading.usage.tool_cost_usd) == (tokens, usd)
    assert Usage.model_validate_json(reading.usage.model_dump_json()) == reading.usage


def documented(name):
    """A recipe of the first release's manual, which users have copied."""
    show = ["git", "-c", "safe.directory=*", "show", "b86c472:docs/tools.md"]
    page = subprocess.check_output(show, cwd=Path(__file__).parent, text=True)
    return re.search(rf"```yaml\n(tool: {name}\n.*?)```", page, re.S)[1]


@pytest.mark.parametrize(
    ("name", "program", "tokens"), [("gemini", "gemini", 2300), ("opencode", "opencode", 2700)]
)
def test_a_documented_recipe_reads_captured_output(bench, tmp_path, name, program, tokens):
    (tmp_path / "cli/bin").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("streams") / f"{name}_success.jsonl", tmp_path / "cli/out")
    (tmp_path / "cli/bin" / program).write_text(f"#!/bin/sh\n{FIX}; cat {tmp_path}/cli/out\n")
    (tmp_path / "cli/bin" / program).chmod(0o755)
    bench.prepare(settings={"sandbox_mounts": [str(tmp_path / "cli"), sys.prefix]})
    bench.write({f".ber/bench/tools/{name}.yaml": documented(name)})
    bench.run(name, env=dict.fromkeys(yaml.safe_load(documented(name))["auth"]["env"], "made-up"))

    [row] = bench.report("e")["leaderboard"]
    assert (row["passed"], row["tokens"]) == (1, tokens)
