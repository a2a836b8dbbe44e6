import json
from pathlib import Path

from tests.support.shop import FIX


def spend(usd):
    return f"""echo '{{"input": 10, "cost_usd": {usd}}}' > "$BERBENCH_USAGE" """


def add_workflow(shop, name, *steps):
    shop.write({f".ber/bench/tools/{name}.yaml": {"type": "workflow", "steps": list(steps)}})


def test_steps_share_the_tree_and_hand_notes_over_outside_it(shop):
    shop.start("1")
    shop.write({".ber/bench/challenges/1/issue.md": "Repair {handover} and {x}.\n"})
    shop.add_script(
        "planner",
        f'cat > "$BERBENCH_HANDOVER/plan.md"; echo a > draft.txt; {spend(0.25)}',
        pre="echo prepared > pre.txt",
    )
    shop.add_script(
        "builder",
        f'grep -q Repair "$BERBENCH_HANDOVER/plan.md" && rm draft.txt && echo fixed > 1.txt\n'
        f'echo done > "$BERBENCH_HANDOVER/log.md"; {spend(0.5)}',
        post="echo tidy > post.txt",
    )
    shop.add_script("silent", "true")
    plan = {"name": "plan", "tool": "planner", "prompt": '{"in": "{workdir}"} {prompt}'}
    build = {"name": "build", "tool": "builder"}
    add_workflow(shop, "flow", plan, build)
    add_workflow(shop, "unpriced", plan, build, {"name": "review", "tool": "silent"})
    shop.add_experiment("e", "flow", "unpriced")
    shop.run("e")

    cells = {cell["config"]: cell for cell in shop.report("e")["cells"]}
    assert [(each["verdict"], each["cost_usd"]) for each in cells.values()] == [
        ("passed", 0.75),
        ("passed", None),
    ]
    steps = [(step["name"], step["cost_usd"]) for step in cells["flow"]["steps"]]
    assert steps == [("plan", 0.25), ("build", 0.5)]
    take = Path(cells["flow"]["path"])
    notes = (take / "steps/0-plan/handover/plan.md").read_text()
    assert notes == '{"in": "/workspace"} Repair {handover} and {x}.\n'
    assert [path.name for path in (take / "steps/1-build/handover").iterdir()] == ["log.md"]
    assert "draft.txt" in (take / "steps/0-plan/step.patch").read_text()
    patch = (take / "agent.patch").read_text()
    assert "1.txt" in patch and "post.txt" in patch
    assert not any(name in patch for name in ("draft.txt", "plan.md", "pre.txt"))
    assert "pre.txt" in (take / "pre.patch").read_text()


def test_a_workflow_fails_fast_and_timeouts_nest(shop):
    shop.start("1")
    shop.edit("challenges/1/challenge.yaml", "verify:", "timeout: 5s\nverify:")
    shop.add_script("fix", f"sleep 1; {FIX}")
    shop.add_script("crash", "exit 1")
    shop.add_script("hang", "setsid sh -c 'while :; do echo late > 1.txt; sleep 0.1; done' & wait")
    fix = {"name": "fix", "tool": "fix"}
    hang = {"name": "hang", "tool": "hang", "timeout": "0.5s"}
    add_workflow(shop, "crashes", {"name": "crash", "tool": "crash"}, fix)
    add_workflow(shop, "stops", hang, fix)
    add_workflow(shop, "goes-on", hang | {"on_timeout": "continue"}, fix)
    add_workflow(shop, "too-long", hang | {"timeout": "1h", "on_timeout": "continue"}, fix)
    shop.add_experiment("e", "crashes", "stops", "goes-on", "too-long", concurrency=4)
    shop.run("e")
    assert {
        cell["config"]: (cell["verdict"], cell["timed_out"], len(cell["steps"]))
        for cell in shop.report("e")["cells"]
    } == {
        "crashes": ("no_changes", False, 1),
        "stops": ("failed", True, 1),
        "goes-on": ("passed", True, 2),
        "too-long": ("failed", True, 1),
    }


def test_a_step_gets_its_own_secret_alone_and_no_secret_is_stored_or_streamed(shop):
    shop.start("1")
    keys = {"FIRST_KEY": "first-0123456789abcdef", "SECOND_KEY": "second-0123456789abcdef"}
    leak = """
        echo "has ${FIRST_KEY:+first}${SECOND_KEY:+second}"; key=$FIRST_KEY$SECOND_KEY
        printf %.9s "$key"; sleep 0.2; echo "${key#?????????}"; echo "$key" >&2
        echo "x $key" | base64 -w0; printf '\\0%s' "$key" >> binary; touch "$key"
        echo "$key" | tee -a notes.txt > "$BERBENCH_HANDOVER/$key.md"
    """
    hosts = {"allow": ["one.example"]}
    shop.add_script("first", leak, auth={"env": "FIRST_KEY"}, network=hosts)
    shop.add_script("second", leak + FIX, require_env={"SECOND_KEY": "a key"})
    shop.add_script("unused", FIX, network={"allow": ["unused.example"]})
    add_workflow(shop, "flow", {"name": "a", "tool": "first"}, {"name": "b", "tool": "second"})
    shop.add_experiment("e", "flow")
    assert "SECOND_KEY: a key" in shop.ber("run", "e", code=2, env={"FIRST_KEY": "x" * 9}).err
    result = shop.ber("run", "e", "--follow", "--json", env=keys)
    assert result.json["allow_hosts"] == ["one.example"]
    assert "a | has first\n" in result.err and "b | has second\n" in result.err
    assert shop.verdicts("e") == {"flow": "passed"}
    files = [path for path in Path.home().rglob("*") if path.is_file()]
    everything = json.dumps([str(path) for path in files]).encode() + result.text.encode()
    everything += b"".join(path.read_bytes() for path in files)
    assert b"0123456789abcdef" not in everything and b"[REDACTED]" in everything
    (take,) = shop.takes()
    shop.git("apply", take["path"] / "agent.patch")
    assert (shop.path / "binary").read_bytes() == b"\0[REDACTED]" * 2
