"""`experiment`, which needs only the files under .ber/."""

import pytest
import yaml

from tests.support.repo import berbench

PLAN_BUILD = """\
apiVersion: bench.ber.run/v1alpha1
kind: Workflow
tool: plan-build
type: workflow

steps:
  - name: plan
    tool: claude-code
    model: opus-5
    effort: medium
    timeout: 15m
    prompt: |
      Leave {workdir} as it is, and put a plan in {handover}/plan.md.

      {prompt}

  - name: build
    tool: codex
    model: gpt-5.6-terra
    effort: medium
    options: {sandbox: workspace-write}
"""
SWEEP = """\
apiVersion: bench.ber.run/v1alpha1
kind: Evaluation
attempts: 3
tools:
  - tool: plan-build
    steps:
      plan: {model: [opus-5, sonnet-5], effort: [medium, high]}
      build: {model: sonnet-5, effort: medium}
  - {tool: codex, model: gpt-5.6-terra, effort: medium}
"""


def config_names(repo, name):
    lines = repo.ber("experiment", "validate", name, "--verbose").out.splitlines()
    return [line for line in lines[:-1] if not line.startswith(" ")]


def test_create_validate_and_list(repo):
    specs = ["claude-code/opus-5/high", "claude-code/bedrock/opus-5/high", "gold", "gold"]
    repo.ber("experiment", "create", "smoke", *specs, "--attempts", "2")
    assert config_names(repo, "smoke") == specs[:3]
    assert repo.ber("eval", "validate", "smoke").out.endswith("= 6 cells per challenge\n")
    written = (repo.bench / "experiments/smoke.yaml").read_text()
    assert "exists already" in repo.ber("experiment", "create", "smoke", code=2).err
    assert (repo.bench / "experiments/smoke.yaml").read_text() == written
    assert (
        "Did you mean 'high'"
        in repo.ber("eval", "create", "x", "codex/gpt-5.6-sol/hihg", code=2).err
    )
    assert repo.ber("evaluation", "list").out.splitlines()[1].split()[:4] == [
        "smoke",
        "3",
        "2",
        "6",
    ]


def test_the_scaffold_lists_everything_in_the_repositorys_spelling(repo):
    repo.write({".ber/bench/evaluations/old.yaml": SWEEP, ".ber/bench/tools/w.yaml": PLAN_BUILD})
    repo.ber("experiment", "create", "full")
    assert (
        yaml.safe_load((repo.bench / "evaluations/full.yaml").read_text())["kind"] == "Evaluation"
    )
    names = set(config_names(repo, "full"))
    assert {"claude-code/fable-5/max", "codex/gpt-5.6-sol/ultra", "plan-build", "noop"} <= names
    assert "claude-code/opus-4-6/xhigh" not in names


def test_a_sweep_moves_a_step_to_the_tool_that_has_the_model(tmp_path):
    for name, text in {"tools/plan-build.yaml": PLAN_BUILD, "evaluations/s.yaml": SWEEP}.items():
        (tmp_path / ".ber/bench" / name).parent.mkdir(parents=True)
        (tmp_path / ".ber/bench" / name).write_text(text)
    result = berbench("evaluation", "validate", "s", "--verbose", cwd=tmp_path)
    assert result.out.endswith("15 cells per challenge\n")
    assert "plan-build+plan:sonnet-5/high\n" in result.out
    assert result.out.count("can reach: api.anthropic.com\n") == 4
    assert "'build' runs on claude-code" in result.err and "drops the options sandbox" in result.err


def test_names_hold_what_tells_a_config_from_its_neighbours(repo):
    claude = {"tool": "claude-code", "model": "opus-5", "effort": "high"}
    repo.add_experiment(
        "e",
        claude | {"options": {"project_doc": ["default", "none"]}},
        claude | {"options": {"max_turns": 50}},
        claude | {"tool_version": "latest"},
        claude | {"effort": "low", "options": {"max_turns": 50}},
    )
    assert config_names(repo, "e") == [
        "claude-code/opus-5/high",
        "claude-code/opus-5/high+project_doc:none",
        "claude-code/opus-5/high+max_turns:50",
        "claude-code/opus-5/low",
    ]


def test_the_block_is_the_fallback_then_the_workflow_then_the_sweep(repo):
    repo.add_script("s", "true", models={name: {"id": f"{name}-1"} for name in "abc"})
    steps = [{"name": "x", "tool": "s"}, *({"name": n, "tool": "s", "model": "b"} for n in "yz")]
    repo.write({".ber/bench/tools/w.yaml": {"steps": steps}})
    repo.add_experiment("e", {"tool": "w", "model": "a", "steps": {"z": {"model": "c"}}})
    result = repo.ber("experiment", "validate", "e", "--verbose")
    assert "  x: s, a-1\n  y: s, b-1\n  z: s, c-1\n" in result.out and "warning" not in result.err
    repo.write({".ber/bench/tools/w.yaml": {"steps": steps[1:]}})
    assert "block's model changes nothing" in repo.ber("experiment", "validate", "e").err


def test_the_project_wins_over_the_user_whose_files_are_named(repo, home):
    user = home / ".config/ber/bench"
    (user / "tools").mkdir(parents=True)
    (user / "config.yaml").write_text("defaults: {attempts: 5}\nagent: {allow_hosts: a.example}")
    (user / "tools/codex.yaml").write_text("models: {mine: {id: user-id, effort: [low]}}")
    repo.configure(agent={"allow_hosts": ["b.example"]}, defaults={"concurrency": 2})
    repo.write({".ber/bench/tools/codex.yaml": "models: {mine: {id: project-id}}"})
    repo.add_experiment("e", {"tool": "codex", "model": "mine", "effort": "low"})
    result = repo.ber("experiment", "validate", "e", "--verbose")
    assert "project-id, low" in result.out and "5 cells per challenge" in result.out
    assert "a.example, api.openai.com, b.example" in result.out
    assert f"{user}/tools/codex.yaml enters" in result.err and "agent.allow_hosts" in result.err


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("tools/w.yaml", "name: build", "name: plan", "w.yaml:17: duplicate step name 'plan'"),
        ("tools/w.yaml", "{handover}", "{handoff}", "w.yaml:12: unknown placeholder {handoff}"),
        (
            "tools/w.yaml",
            "tool: codex",
            "tool: plan-build",
            "w.yaml:18: 'plan-build' is a workflow",
        ),
        ("tools/w.yaml", "gpt-5.6-terra", "sonnet-5", "w.yaml:19: codex has no model called"),
        ("evaluations/s.yaml", "build: {", "biuld: {", "s.yaml:8: plan-build has no step called"),
        ("evaluations/s.yaml", "{tool: codex,", "{tool: codex, steps: {a: {}},", "not a workflow"),
        ("evaluations/s.yaml", "{tool: codex", "{tool: Codex", "Did you mean 'codex'"),
        ("evaluations/s.yaml", "[medium, high]", f"[{'low, ' * 2600}]", "over the limit of 5,000"),
    ],
    ids=lambda value: value[:20],
)
def test_errors_name_the_file_and_line(repo, name, old, new, message):
    files = {"tools/w.yaml": PLAN_BUILD, "evaluations/s.yaml": SWEEP}
    files[name] = files[name].replace(old, new)
    repo.write({f".ber/bench/{path}": text for path, text in files.items()})
    assert message in repo.ber("experiment", "validate", "s", code=2).err
