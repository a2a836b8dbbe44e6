"""What a step puts in a cell's key. Changing a value here makes every user pay again."""

import pytest

from berbench.errors import UserError
from berbench.records.recipe import Solver
from tests.agents.bench import step_of


def keyed(bench, tool="claude-code", model="opus-5", **choice):
    return Solver(steps=(step_of(bench, tool, model=model, **choice).recipe,)).canonical


def test_the_recipes_of_the_builtins(bench):
    options = {"max_turns": "50", "provider": "bedrock", "skills": "none"}
    assert keyed(bench, effort="high", options=options) == (
        '{"steps":[{"effort":"high","kind":"builtin","model":"claude-opus-5","options":'
        '{"max_turns":"50","provider":"bedrock","skills":"none"},'
        '"tool":"claude-code","version":"2.1.358"}]}'
    )
    assert keyed(bench, "codex", "gpt-5.6-sol") == (
        '{"steps":[{"kind":"builtin","model":"gpt-5.6-sol","tool":"codex","version":"0.169.0"}]}'
    )


def test_the_ids_of_the_builtin_models(bench):
    for model in (
        "fable-5",
        "opus-5",
        "opus-4-8",
        "opus-4-7",
        "sonnet-5",
        "opus-4-6",
        "sonnet-4-6",
    ):
        for name in (model, f"bedrock/{model}"):
            assert f'"model":"claude-{model}"' in keyed(bench, model=name, effort="max")
    for model in ("gpt-5.6-sol", "gpt-5.6-terra", "gpt-5.6-luna"):
        assert f'"model":"{model}"' in keyed(bench, "codex", model, effort="ultra")


def test_defaults_written_out_are_not_keyed(bench):
    switches = dict.fromkeys(["project_doc", "agents_md", "system_prompt"], "default")
    claude = {"skills": "default", "plugins": "default", "user_settings": "project"}
    claude |= {"max_turns": "none", "provider": "anthropic"}
    assert keyed(bench, options=switches | claude, tool_version="latest") == keyed(bench)
    codex = switches | {"sandbox": "danger-full-access", "approval": "never"}
    assert keyed(bench, "codex", "gpt-5.6-sol", options=codex) == keyed(
        bench, "codex", "gpt-5.6-sol"
    )


def test_spellings_of_one_meaning_share_a_key(bench):
    bedrock = keyed(bench, options={"provider": "bedrock"})
    assert keyed(bench, model="bedrock/opus-5") == bedrock != keyed(bench)
    assert keyed(bench, model="bedrock/opus-5", options={"provider": "anthropic"}) == bedrock
    assert keyed(bench, options={"max_turns": "050"}) == keyed(bench, options={"max_turns": "50"})


def test_a_lock_a_binary_and_an_unused_option_change_no_key(bench):
    before = keyed(bench)
    bench.ber("init", "--sandbox", "local")
    assert (bench.bench / "tools.lock").exists()
    unused = {"default": "off", "values": {"off": {}, "on": {"args": ["--x"]}}}
    bench.overlay("claude-code", version="latest", binary="/opt/claude", options={"x": unused})
    assert keyed(bench) == before


def test_an_overlays_default_is_keyed_as_the_choice_is(bench):
    chosen = keyed(bench, options={"max_turns": "5"})
    bench.overlay("claude-code", options={"max_turns": {"default": "05"}})
    assert keyed(bench) == chosen


@pytest.mark.parametrize("value", ["0", "-1", "1.5", "1e5", "many", "", "\u0665"])
def test_max_turns_is_a_whole_number(bench, value):
    with pytest.raises(UserError, match="whole number"):
        keyed(bench, options={"max_turns": value})


@pytest.mark.parametrize("version", ["2.1", "../../x", "1.2.3 --x", "^2.1.0"])
def test_a_version_is_written_in_full(bench, version):
    with pytest.raises(UserError, match="in full"):
        keyed(bench, tool_version=version)
    bench.overlay("claude-code", version=version)
    with pytest.raises(UserError, match=r"claude-code.yaml:2: .* is not a version"):
        keyed(bench)


def test_the_overlay_in_an_unknown_models_error_adds_it(bench):
    bench.add_experiment("e", {"tool": "codex", "model": "qwen-9", "effort": "xhigh"})
    error = bench.ber("experiment", "validate", "e", code=2).err
    bench.write({".ber/bench/tools/codex.yaml": error.partition("\n\n")[2]})
    bench.ber("experiment", "validate", "e")
