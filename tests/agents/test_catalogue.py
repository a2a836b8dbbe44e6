"""Which models a tool can name, and what a name means."""

import os
import random
import string
from datetime import date

import pytest

from berbench.agents.registry import Registry
from berbench.config.experiment import load_experiment
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.models import catalogue
from berbench.plan.configs import configs_of
from berbench.plan.scaffold import parse_spec
from tests.agents.bench import step_of


def configs(bench, *blocks):
    bench.add_experiment("e", *blocks)
    project = Project.load(bench.path)
    return configs_of(project, load_experiment(project, "e"))


@pytest.mark.parametrize(
    ("spec", "model_id"),
    [
        ("claude-code/opus-5-6/high", "claude-opus-5-6"),
        ("claude-code/opus-9/max", "claude-opus-9"),
        ("claude-code/claude-verse-7-1/low", "claude-verse-7-1"),
        ("claude-code/bedrock/opus-9", "claude-opus-9"),
        ("claude-code/claude-haiku-4-5-20251001", "claude-haiku-4-5-20251001"),
        ("codex/gpt-6-astra/ultra", "gpt-6-astra"),
        ("codex/gpt-5.7-terra/high", "gpt-5.7-terra"),
        ("mini-swe-agent/gemini-9-pro/high", "gemini-9-pro"),
    ],
)
def test_a_new_model_needs_no_overlay(bench, spec, model_id):
    tool, model, effort = parse_spec(Registry(Project.load(bench.path)), spec)
    assert step_of(bench, tool, model=model, effort=effort).recipe.model == model_id


def test_a_name_and_its_api_id_are_one_config(bench):
    assert len(configs(bench, {"tool": "claude-code", "model": ["opus-5", "claude-opus-5"]})) == 1


@pytest.mark.parametrize(
    ("tool", "typed", "meant"),
    [
        ("claude-code", "claude-opsu-5", "claude-opus-5"),
        ("claude-code", "opus-5.5", "opus-5-5"),
        ("claude-code", "Sonnet-5", "sonnet-5"),
        ("codex", "gpt-5.6-tera", "gpt-5.6-terra"),
        ("codex", "gpt-56-sol", "gpt-5.6-sol"),
    ],
)
def test_a_near_miss_with_the_same_digits_is_a_typo(bench, tool, typed, meant):
    with pytest.raises(UserError, match=f"Did you mean '{meant}'"):
        step_of(bench, tool, model=typed)


def test_no_slip_of_one_letter_names_a_new_model():
    chance = random.Random(0)
    ids = [model.id for model in catalogue.listed_models().values()]
    for model_id in chance.choices(ids, k=300):
        at = chance.choice([i for i, letter in enumerate(model_id) if not letter.isdigit()])
        typed = model_id[:at] + chance.choice(["", *string.ascii_lowercase]) + model_id[at + 1 :]
        assert typed in ids or catalogue.find_model(typed) is None, typed


@pytest.mark.parametrize("name", ["opus", "gpt-6-sol", "claude-9 --x", "claude-" + "9" * 200])
def test_claude_code_refuses_what_is_no_id_of_its_maker(bench, name):
    with pytest.raises(UserError, match="no model called"):
        step_of(bench, "claude-code", model=name)


def test_an_overlay_keeps_its_meaning_of_a_name_that_the_catalogue_gained(bench):
    bench.overlay("claude-code", models={"opus-5-5": {"endpoint": "http://localhost:1"}})
    assert step_of(bench, "claude-code", model="opus-5-5").recipe.model == "opus-5-5"


def test_lunas_ultra_is_its_max(bench):
    block = {"tool": "codex", "model": ["gpt-5.6-luna", "gpt-5.6-sol"], "effort": ["ultra", "max"]}
    assert [config.name for config in configs(bench, block)] == [
        "codex/gpt-5.6-luna/max",
        "codex/gpt-5.6-sol/ultra",
        "codex/gpt-5.6-sol/max",
    ]


def test_a_cell_paid_for_as_lunas_ultra_is_reused(bench, api, tmp_path):
    block = {"tool": "codex", "model": "gpt-5.6-luna", "effort": "ultra"}
    # As in the first release, which took the two efforts for different ones.
    (tmp_path / "sitecustomize.py").write_text(
        "from berbench.agents.definition import builtin\nbuiltin('codex').same_effort.clear()\n"
    )
    path = f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"
    [take] = bench.prepare().run(block, env={"PYTHONPATH": path})
    assert '"effort":"ultra"' in (take.folder.parents[1] / "cell.json").read_text()
    assert bench.run(block) == []


def test_a_missing_price_is_named_in_the_plan(bench):
    bench.prepare().add_experiment("e", {"tool": "codex", "model": ["gpt-9-sol", "gpt-6-sol"]})
    said = bench.ber("run", "e", "--include-unvalidated", "--dry-run").err
    assert "No price is known for gpt-9-sol" in said and "known for gpt-6-sol" not in said


@pytest.mark.parametrize(
    ("written", "swept", "runs_on"),
    [
        ("codex", "sonnet-5", "claude-code"),  # although four newer agents have it too
        ("codex", "opus-9", "claude-code"),
        ("codex", "gpt-6-sol", "mine"),  # as before the catalogue gave it to codex
        ("mine", "sonnet-5", "claude-code"),
        ("mini-swe-agent", "sonnet-5", "mini-swe-agent"),
    ],
)
def test_where_a_swept_model_moves_a_step(bench, written, swept, runs_on):
    bench.add_script("mine", "true", gateway="anthropic", models={"gpt-6-sol": {}})
    bench.overlay("openhands", env={"A": "b"})
    bench.write({".ber/bench/tools/flow.yaml": {"steps": [{"name": "a", "tool": written}]}})
    [config] = configs(bench, {"tool": "flow", "steps": {"a": {"model": swept}}})
    assert config.steps[0].tool.name == runs_on


def test_a_step_of_a_script_keeps_its_catalogue_model(bench):
    bench.add_script("mine", "true", gateway="anthropic")
    step = {"name": "a", "tool": "mine", "model": "opus-5", "effort": "low"}
    bench.write({".ber/bench/tools/flow.yaml": {"steps": [step]}})
    [config] = configs(bench, "flow")
    assert (config.steps[0].recipe.model, config.steps[0].recipe.effort) == ("claude-opus-5", "low")


@pytest.mark.parametrize(
    ("model_id", "expected"),
    [
        ("claude-opus-5", date(2026, 5, 31)),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", date(2025, 7, 31)),
        ("openai/gpt-5.6-sol", date(2026, 2, 16)),
        ("claude-sonnet-5", date(2026, 3, 2)),
        ("qwen", date(2024, 2, 29)),
        ("gpt-9", None),
    ],
)
def test_a_cutoff_is_the_users_or_the_makers(bench, model_id, expected):
    text = "models:\n  qwen: {cutoff: 2024-02}\n  claude-sonnet-5: {cutoff: 2026-03-02}\n"
    bench.write({".ber/bench/pricing.yaml": text})
    assert catalogue.cutoff_of(model_id, load_rates(Project.load(bench.path))) == expected


@pytest.mark.parametrize("text", ["2026-13", "2026-02-30", "May 2026", "2026"])
def test_a_cutoff_is_a_month_or_a_day(bench, text):
    bench.write({".ber/bench/pricing.yaml": f"models:\n  qwen: {{cutoff: {text}}}\n"})
    with pytest.raises(UserError, match=r"pricing.yaml:2: .* is not a month or a day"):
        load_rates(Project.load(bench.path))
