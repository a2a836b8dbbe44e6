"""Keys are a promise: the same inputs give the same key in every release, and no others do."""

import codecs
import copy
import random

import pytest
import yaml

from berbench.config.project import Project
from berbench.plan.cells import load_matrix
from berbench.records.base import digest
from berbench.records.recipe import Recipe

BASE = "0123456789012345678901234567890123456789"
PATCH = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-a\n+{}\n"
CHALLENGE, EXPERIMENT, TOOL = "challenges/1/challenge.yaml", "experiments/e.yaml", "tools/mine.yaml"
GOLDEN = {
    "mine/small/low": "48b7bd655fc5ed591b4a755d91511730",
    "gold": "22de19804ea6f1b780843ae8b694bdf6",
    "noop": "d762250254261ae80cd1fdd20c64da10",
    "flow": "667f653913348f2d8fa57c5a1a6dd728",
    "claude-code/opus-5/high": "1ae1e1d5ae2cc334082dc8e689db282c",
    "codex/gpt-5.6-terra/medium": "c02ab3de2fd47282c34cf677f210f27b",
    "grader": "d2d38974ee91018c79e365315872ff07",
}
FILES = {
    "config.yaml": {"agent": {"allow_hosts": ["b.example", "a.example"]}},
    "../../Dockerfile.berbench": "FROM python\n",
    CHALLENGE: {
        "source": {"base_commit": BASE},
        "environment": {"build_args": {"PY": "3.10", "A": "no"}, "setup": ["make"]},
        "verify": {"guard": {"protect": ["tests/", "x"]}, "script": ["make", "pytest"]},
        "validated": {"base_fail": True, "gold_pass": True},
    },
    "challenges/1/issue.md": "Fix the café.\nNow.\n",
    "challenges/1/gold.patch": PATCH.format("gold"),
    "challenges/1/tests.patch": PATCH.format("test"),
    TOOL: {
        "type": "script",
        "run": "sh {tooldir}/agent.sh",
        "files": ["agent.sh"],
        "models": {"small": {"id": "small-1", "effort": ["low", "high"]}},
        "options": {"plugin": {"default": "off", "values": {"off": {}, "on": {"args": ["-p"]}}}},
    },
    "tools/agent.sh": "true\n",
    EXPERIMENT: {"tools": [{"tool": "mine", "model": "small", "effort": "low"}]},
}


def setting(name, path, value):
    def edit(files):
        *parents, last = (int(part) if part.isdigit() else part for part in path.split("."))
        section = files[name]
        for part in parents:
            section = section[part] if isinstance(part, int) else section.setdefault(part, {})
        section[last] = value

    return edit


def text(name, content):
    return lambda files: files.update({name: content})


BOTH = [
    setting(CHALLENGE, "source.base_commit", BASE[::-1]),
    text("../../Dockerfile.berbench", "FROM node\n"),
    setting(CHALLENGE, "environment.build_args.PY", "3.1"),
    setting(CHALLENGE, "environment.setup", ["make all"]),
    setting("config.yaml", "defaults.resources.cpus", 1.5),
    setting("config.yaml", "defaults.resources.memory", "8g"),
    setting("config.yaml", "defaults.resources.pids", 100),
]
CELL = [
    text("challenges/1/issue.md", "Fix the cafe.\nNow.\n"),
    setting(CHALLENGE, "timeout", "21m"),
    setting("config.yaml", "agent.allow_hosts", ["a.example"]),
    setting(EXPERIMENT, "tools.0.effort", "high"),
    setting(EXPERIMENT, "tools.0.options.plugin", "on"),
    setting(EXPERIMENT, "tools.0.pre", "make"),
    setting(TOOL, "models.small.id", "small-2"),
    setting(TOOL, "run", "bash {tooldir}/agent.sh"),
    setting(TOOL, "version", "2"),
    setting(TOOL, "network.allow", ["c.example"]),
    *(setting(TOOL, name, ["x"]) for name in ("args", "pre", "post")),
    setting(TOOL, "env.MODE", "x"),
    text("tools/agent.sh", "false\n"),
]
GRADER = [
    text("challenges/1/gold.patch", PATCH.format("better")),
    text("challenges/1/tests.patch", PATCH.format("stricter")),
    setting(CHALLENGE, "verify.script", ["pytest", "make"]),
    setting(CHALLENGE, "verify.timeout", "11m"),
    setting(CHALLENGE, "verify.guard.protect", ["tests/"]),
    lambda files: files[CHALLENGE]["verify"].update(network=True, allow_hosts=["d.example"]),
]
NEITHER = [
    setting("config.yaml", "defaults.concurrency", 7),
    setting("config.yaml", "defaults.cell_timeout", "1200s"),
    setting("config.yaml", "defaults.resources.memory", "4096MiB"),
    setting("config.yaml", "defaults.resources.cpus", "2"),
    setting("config.yaml", "agent.allow_hosts", ["A.example.", "b.example:443", "a.example"]),
    setting("config.yaml", "agent.ca_bundle", "~/ca.pem"),
    setting("config.yaml", "results", "/somewhere"),
    setting("config.yaml", "sandbox", "docker"),
    setting(CHALLENGE, "environment.image", "a-label"),
    setting(CHALLENGE, "environment.setup", "make\n"),
    setting(CHALLENGE, "verify.guard.protect", ["x", "tests/"]),
    setting(CHALLENGE, "verify.timeout", "10m"),
    setting(CHALLENGE, "source.pull_request", "https://forge.example/pull/1"),
    setting(CHALLENGE, "validated.at", "2030-01-01T00:00:00Z"),
    setting(EXPERIMENT, "id", "display"),
    setting(EXPERIMENT, "attempts", 3),
    setting(EXPERIMENT, "tools.0.options.plugin", ["off", "off"]),
    setting(EXPERIMENT, "tools.0.tool_version", "latest"),
    setting(TOOL, "auth.env", ["MY_KEY"]),
    setting(TOOL, "options.new", {"default": "a", "values": {"a": {}, "b": {"env": {"B": "1"}}}}),
    setting(TOOL, "models.large", {"id": "large-1"}),
    text("pricing.yaml", "models: {small-1: {input: 1}}\n"),
]


def second_spelling(files):
    old = files.pop(CHALLENGE)
    verify = old["verify"]
    *verify["setup"], verify["command"] = verify.pop("script")
    verify |= {"protected_paths": verify.pop("guard")["protect"], "tests_patch": "t.patch"}
    old["validation"] = {"base_failed": old.pop("validated")["base_fail"], "fingerprint": "x"}
    header = {"apiVersion": "bench.ber.run/v1alpha1"}
    named = {"kind": "Task", "prompt": "prompt.md", "reference_patch": "reference.patch"}
    files["tasks/é 2/task.yml"] = header | named | old
    for before, after in (("issue.md", "prompt.md"), ("gold.patch", "reference.patch")):
        files[f"tasks/é 2/{after}"] = files.pop(f"challenges/1/{before}")
    files["tasks/é 2/t.patch"] = files.pop("challenges/1/tests.patch")
    files["evaluations/e.yml"] = header | {"kind": "Evaluation"} | files.pop(EXPERIMENT)


def shuffled(value, rng):
    if isinstance(value, dict):
        return {key: shuffled(value[key], rng) for key in rng.sample(list(value), len(value))}
    return [shuffled(item, rng) for item in value] if isinstance(value, list) else value


def saved(name, content, rng):
    """As some editor might save it. A script's own files are bytes, and count as they are."""
    if isinstance(content, dict):
        style = {"default_flow_style": rng.random() < 0.3, "default_style": rng.choice([None, '"'])}
        content = yaml.safe_dump(shuffled(content, rng), sort_keys=False, **style)
        content = rng.choice(["", "# a comment\n", "---\n"]) + content + rng.choice(["", "...\n"])
    if name.endswith(".sh"):
        return content.encode()
    if name.endswith(".md"):
        content = content.rstrip() + rng.choice(["", "\n", "\n\n"])
    content = content.replace("\n", rng.choice(["\n", "\r\n"]))
    big_endian = codecs.BOM_UTF16_BE + content.encode("utf-16-be")
    return rng.choice([*map(content.encode, ["utf-8", "utf-8-sig", "utf-16"]), big_endian])


@pytest.fixture
def cells_of(tmp_path_factory):
    def load(*edits, seed=0):
        files, rng, root = copy.deepcopy(FILES), random.Random(seed), tmp_path_factory.mktemp("p")
        for edit in edits:
            edit(files)
        (root / ".ber/bench").mkdir(parents=True)
        for name, content in files.items():
            path = root / ".ber/bench" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(saved(name, content, rng))
        return load_matrix(Project.load(root), "e").cells

    return load


def keys(cells):
    return cells[0].key, cells[0].exam.grader.key


def test_each_input_changes_the_right_key_and_no_rewording_changes_any(cells_of):
    rng, (cell, grader) = random.Random(1), keys(cells_of())
    seen = set()
    for edits, expected in (
        ([*BOTH, setting("config.yaml", "sandbox", "local")], (True, True)),
        (CELL, (True, False)),
        (GRADER, (False, True)),
        (NEITHER, (False, False)),
    ):
        for number, edit in enumerate(edits):
            rewordings = rng.sample(NEITHER, 4)
            spelling = [second_spelling] if rng.random() < 0.5 else []
            new = keys(cells_of(*rewordings, edit, *spelling, seed=rng.random()))
            assert (new[0] != cell, new[1] != grader) == expected, (expected, number)
            assert new == keys(cells_of(edit, seed=rng.random())), (expected, number)
            seen.add(new)
    assert len(seen) == len(BOTH) + len(CELL) + len(GRADER) + 2


def test_the_reference_patch_is_in_the_key_of_gold_alone(cells_of):
    controls = setting(EXPERIMENT, "tools", [{"tool": ["gold", "noop"]}])
    before, after = cells_of(controls), cells_of(controls, GRADER[0])
    assert [old.key == new.key for old, new in zip(before, after, strict=True)] == [False, True]


def test_golden_keys(cells_of):
    """If this fails, an upgrade would make users pay again. Change the code, not the keys."""
    steps = [
        {"name": "plan", "tool": "claude-code", "model": "opus-5", "timeout": "5m"},
        {"name": "build", "tool": "mine", "prompt": "Build. {prompt}", "on_timeout": "continue"},
    ]
    blocks = [
        *FILES[EXPERIMENT]["tools"],
        {"tool": ["gold", "noop", "flow"]},
        {"tool": "claude-code", "model": "opus-5", "effort": "high", "options": {"max_turns": 50}},
        {"tool": "codex", "model": "gpt-5.6-terra", "effort": "medium", "pre": "make"},
    ]
    cells = cells_of(
        setting(EXPERIMENT, "tools", blocks), text("tools/flow.yaml", {"steps": steps})
    )
    assert {cell.config.name: cell.key for cell in cells} | {"grader": keys(cells)[1]} == GOLDEN
    for cell in cells:
        stored = Recipe.model_validate_json(cell.recipe_json)
        assert (stored.problem.key, stored.solver.key) == (cell.exam.problem.key, cell.solver.key)
        assert digest(cell.recipe_json) == cell.key
