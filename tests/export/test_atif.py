"""`export atif`, on the captured output of the real CLIs and on scripted agents.

With HARBOR_PYTHON set to a Python that has Harbor, its validator checks each file too.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest

import berbench
from berbench import api
from berbench.errors import BerbenchError
from berbench.records.usage import Usage
from tests.report.bench import HOSTILE, Bench
from tests.support.shop import FIX

STREAMS = Path(__file__).parents[1] / "agents" / "streams"
BLOCKS = {
    "claude": {"tool": "claude-code", "model": "sonnet-5", "effort": "high"},
    "codex": {"tool": "codex", "model": "gpt-5.5", "effort": "low"},
}


def check(trajectory):
    """The format's rules that its schema alone does not state."""
    steps = trajectory["steps"]
    inner = {each["trajectory_id"]: each for each in trajectory.get("subagent_trajectories", ())}
    assert [step["step_id"] for step in steps] == list(range(1, len(steps) + 1))
    linked = []
    for step in steps:
        calls = {call["tool_call_id"] for call in step.get("tool_calls", ())}
        for result in step.get("observation", {}).get("results", ()):
            assert result.get("source_call_id") in {*calls, None}
            linked += [ref["trajectory_id"] for ref in result.get("subagent_trajectory_ref", ())]
    assert linked == list(inner)
    for each in inner.values():
        check(each)


def read(files):
    if python := os.environ.get("HARBOR_PYTHON"):
        for file in files:
            command = [python, "-m", "harbor.utils.trajectory_validator", file]
            subprocess.run(command, check=True, env={"HARBOR_TELEMETRY": "0"})
    trajectories = [json.loads(file.read_bytes()) for file in files]
    for each in trajectories:
        check(each)
    return trajectories


def exported(repo, block, *outputs, **details):
    """The trajectory of each of these outputs."""
    bench = Bench(repo, block, challenges=1, attempts=len(outputs))
    bench.load()
    for cell, output in zip(bench.matrix.cells, outputs, strict=True):
        files = {f"steps/0-{cell.config.steps[0].name}/stdout.log": output}
        bench.add(cell, "P", files=files, **details)
    return read(api.export.atif(berbench.open(repo.path), repo.path.parent / "out", "exp"))


def stream(name):
    return (STREAMS / f"{name}.jsonl").read_bytes()


@pytest.mark.parametrize("tool", BLOCKS)
def test_every_captured_stream_gives_a_trajectory_whole_or_cut_off(repo, tool):
    outputs = [path.read_bytes() for path in sorted(STREAMS.glob(f"{tool}_*.jsonl"))]
    whole = stream(f"{tool}_subagent")
    odd = [whole[: len(whole) // 2], whole[len(whole) // 3 :], b"\xff[1]\n{}\n", b""]
    trajectories = exported(repo, BLOCKS[tool], *outputs, *odd)
    assert {each["steps"][0]["message"] for each in trajectories} == {"Fix bug 1.\n"}


def test_claude_codes_blocks_and_results_join_their_reply(repo):
    (trajectory,) = exported(repo, BLOCKS["claude"], stream("claude_success"))
    _, editing, done = trajectory["steps"]
    assert (editing["message"], done["message"]) == ("Editing.", "Done.")
    assert editing["tool_calls"][0]["arguments"] == {"command": "echo fixed > hello.txt"}
    assert editing["observation"]["results"][0]["source_call_id"] == "toolu_1"
    assert (editing["metrics"]["prompt_tokens"], editing["metrics"]["cached_tokens"]) == (
        1300,
        1000,
    )
    totals = trajectory["final_metrics"]
    assert (totals["total_prompt_tokens"], totals["total_cached_tokens"]) == (1000, 900)


def test_a_subagents_work_is_a_trajectory_of_its_own(repo):
    (trajectory,) = exported(repo, BLOCKS["claude"], stream("claude_subagent"))
    (inner,) = trajectory["subagent_trajectories"]
    assert [step["model_name"] for step in inner["steps"]] == ["claude-haiku-5-5"] * 2


def test_a_command_of_codex_is_one_call_with_its_exit_code(repo):
    (trajectory,) = exported(repo, BLOCKS["codex"], stream("codex_success"))
    _, command, done = trajectory["steps"]
    (call,) = command["tool_calls"]
    assert list(call["arguments"]) == ["command"] and done["message"] == "Done."
    assert command["observation"]["results"][0]["extra"]["exit_code"] == 0


def test_the_events_of_an_acp_agent_become_calls_and_results(repo):
    events = [("thinking", "Hm."), ("tool", "ls"), ("result", "a.py"), ("message", "Done.")]
    lines = [json.dumps({"berbench": kind, "text": text}) for kind, text in [*events, ("end", "")]]
    (trajectory,) = exported(repo, "script", "\n".join(lines))
    _, call, done = trajectory["steps"]
    assert (call["reasoning_content"], done["message"]) == ("Hm.", "Done.")
    assert call["tool_calls"][0]["arguments"] == {"input": "ls"}
    assert call["observation"]["results"][0]["content"] == "a.py"


def test_unknown_usage_is_left_out_and_never_zero(repo):
    (trajectory,) = exported(repo, "script", HOSTILE, usage=Usage())
    assert trajectory["final_metrics"] == {"total_steps": 2}
    assert trajectory["steps"][1]["message"].startswith("=1+1;@SUM(1) <img")


def test_a_workflow_holds_a_trajectory_for_each_stage(shop, tmp_path):
    shop.start("1")
    usage = """echo '{"cost_usd": 0.25}' > "$BERBENCH_USAGE";"""
    shop.add_script("planner", f"{usage} echo Planning.")
    shop.add_script("builder", f"{usage} {FIX}")
    steps = [{"name": "plan", "tool": "planner", "prompt": "Plan this: {prompt}"}]
    steps.append({"name": "build", "tool": "builder"})
    shop.write({".ber/bench/tools/flow.yaml": {"type": "workflow", "steps": steps}})
    shop.add_experiment("e", "flow", "gold")
    shop.run("e")
    assert "Wrote 1 trajectory" in shop.ber("export", "atif", "e", "-o", tmp_path / "out").out
    (trajectory,) = read([tmp_path / "out" / "flow" / "1.1.json"])
    plan = [step["message"] for step in trajectory["subagent_trajectories"][0]["steps"]]
    assert plan == ["Plan this: Repair 1.txt quickly.\n", "Planning."]
    assert trajectory["final_metrics"]["total_cost_usd"] == 0.5
    assert trajectory["extra"]["verdict"] == "passed"


def test_with_no_result_nothing_is_written(repo, tmp_path):
    Bench(repo, "script")
    with pytest.raises(BerbenchError, match="nothing was written"):
        api.export.atif(berbench.open(repo.path), tmp_path / "out", "exp")
    assert not (tmp_path / "out").exists()
