"""Output captured from the real CLIs, against a mock API, and what each capture must mean."""

import itertools
import json
import random
from functools import partial
from pathlib import Path

import pytest

from berbench.agents.adapters import adapter_for
from berbench.agents.builtin.claude_code import HOUR_NOTE
from berbench.agents.protocol import Output
from berbench.agents.session import WEB_NOTE
from berbench.agents.trajectory import steps_of
from berbench.models.prices import cost_of
from berbench.records.usage import Tokens
from berbench.sandbox.protocol import Exit, File
from tests.agents.bench import step_of
from tests.agents.damage import SCALE, damaged, mangled
from tests.support.mock_model_api import TOKENS

STREAMS = Path(__file__).with_name("streams")
TOOLS = {"claude": ("claude-code", "sonnet-5"), "codex": ("codex", "gpt-5.6-terra")}
TIMEOUT = Exit(143, timed_out=True)

# By capture: how it exited; the ending, or the kind of fault; how many replies were paid for.
CAPTURES = {
    "claude_success": (0, "finished", 2),
    "claude_subagent": (0, "finished", 5),
    "claude_unknown_price": (0, "finished", 2),
    "claude_max_turns": (1, "max_turns", 2),
    "claude_max_budget": (1, "max_cost", 2),
    "claude_overflow": (1, "context", 0),
    "claude_sigint": (Exit(0, timed_out=True), "timeout", 1),
    "claude_sigterm": (TIMEOUT, "timeout", 1),
    "claude_401": (1, "credentials", 0),
    "claude_no_credentials": (1, "credentials", 0),
    "claude_404": (1, "unknown_model", 0),
    "claude_429": (1, "rate_limit", 0),
    "claude_429_midway": (1, "rate_limit", 1),
    "claude_500": (1, "outage", 0),
    "claude_529": (1, "outage", 0),
    "claude_proxy_denied": (1, "outage", 0),
    "claude_quota": (1, "quota", 0),
    "claude_slash_prompt": (0, "tool", 0),
    "codex_success": (0, "finished", 2),
    "codex_subagent": (0, "finished", 6),
    "codex_web_search": (0, "finished", 2),
    "codex_websocket_fallback": (0, "finished", 2),
    "codex_overflow": (1, "context", 0),
    "codex_sigterm": (TIMEOUT, "timeout", None),
    "codex_401": (1, "credentials", 0),
    "codex_no_credentials": (1, "credentials", 0),
    "codex_404": (1, "unknown_model", 0),
    "codex_429": (1, "rate_limit", 0),
    "codex_429_midway": (1, "rate_limit", 1),
    "codex_500": (1, "outage", 0),
    "codex_529": (1, "outage", 0),
    "codex_proxy_denied": (1, "outage", 0),
    "codex_quota": (1, "quota", 0),
    "codex_missing_code_mode_host": (0, "tool", 2),
}


def lines_of(capture):
    return (STREAMS / f"{capture}.jsonl").read_text().splitlines()


@pytest.fixture
def read(repo, tmp_path):
    steps = {cli: step_of(repo, tool, model=model) for cli, (tool, model) in TOOLS.items()}

    def read(capture, exit=None, lines=None, sessions=True, stderr="", seconds=600, edit=bytes):
        exit = CAPTURES[capture][0] if exit is None else exit
        step = steps[capture.partition("_")[0]]
        adapter = adapter_for(step.tool.name, "builtin")
        stdout = "\n".join(lines_of(capture) if lines is None else lines)
        files = [
            File(adapter.artifacts[0].replace("*", f"a/{path.stem}"), edit(path.read_bytes()))
            for path in STREAMS.glob(f"{capture}.*.jsonl")
            if sessions
        ]
        exit = Exit(exit) if isinstance(exit, int) else exit
        output = Output(exit, stdout.encode(), stderr.encode(), files, seconds)
        reading = adapter.read(step, output)
        assert (reading.ending == "fault") == bool(reading.fault)
        return reading

    return read


def outcome(reading):
    return reading.fault.kind if reading.fault else reading.ending


def replies(count):
    return Tokens(**{bucket: count * tokens for bucket, tokens in TOKENS.items()})


def test_every_capture_is_listed():
    assert {path.name.partition(".")[0] for path in STREAMS.glob("c*")} == CAPTURES.keys()


@pytest.mark.parametrize("capture", CAPTURES)
def test_capture(read, capture):
    _, expected, paid = CAPTURES[capture]
    reading = read(capture)
    assert outcome(reading) == expected
    assert reading.usage.tokens == (None if paid is None else replies(paid))
    # A request may have been on its way when the time ran out.
    assert reading.usage.complete == (expected != "timeout")
    assert bool(reading.fault and reading.fault.overloaded) == capture.endswith("_529")
    assert (WEB_NOTE in reading.notes) == (capture == "codex_web_search")


def test_claude_codes_figure_counts_unless_it_is_a_guess(read):
    assert read("claude_success").usage.tool_cost_usd == 0.0028
    assert read("claude_sigterm").usage.tool_cost_usd == 0.0014
    guessed = read("claude_unknown_price").usage
    assert (guessed.tool_cost_usd, guessed.models[0].builtin_usd) == (None, None)


@pytest.mark.parametrize("capture", ["claude_sigterm", "codex_subagent"])
def test_without_its_session_files_the_usage_is_a_lower_bound(read, capture):
    usage = read(capture, sessions=False).usage
    assert not usage.complete
    assert 0 < usage.tokens.total < read(capture).usage.tokens.total


@pytest.mark.parametrize("capture", ["claude_success", "codex_success"])
@pytest.mark.parametrize("lines", [[], ["Hello"], ["{}", "[1]", '{"type": "result"}']])
def test_nothing_useful_is_a_fault(read, capture, lines):
    assert outcome(read(capture, 0, lines)) == "tool"
    assert outcome(read(capture, TIMEOUT, lines)) == "outage"
    assert outcome(read(capture, TIMEOUT, lines, seconds=2)) == "timeout"
    assert "GLIBC_2.26" in read(capture, 1, lines, stderr="no GLIBC_2.26\n").fault.message


@pytest.mark.parametrize(
    ("capture", "kind"),
    [
        ("claude_429_midway", "rate_limit"),
        ("claude_529", "outage"),
        ("claude_401", "credentials"),
        ("claude_proxy_denied", "outage"),
        ("codex_500", "outage"),
        ("codex_401", "credentials"),
    ],
)
def test_a_timeout_during_retries_is_the_apis_fault(read, capture, kind):
    reading = read(capture, TIMEOUT, lines_of(capture)[:-2])
    assert outcome(reading) == kind and "retrying" in reading.fault.message
    assert reading.fault.overloaded == capture.endswith("_529")


def test_a_timeout_after_retries_that_succeeded_is_measured(read):
    claude = lines_of("claude_429")[:-2] + lines_of("claude_sigterm")
    assert outcome(read("claude_sigterm", TIMEOUT, claude)) == "timeout"
    codex = lines_of("codex_websocket_fallback")[:-2]
    assert outcome(read("codex_sigterm", TIMEOUT, codex)) == "timeout"


def test_a_subscriptions_limit_is_a_quota(read):
    claude = ("Request rejected (429)", "You've hit your weekly limit, resets 5pm")
    codex = ("exceeded retry limit", "You've hit your usage limit")
    for capture, change in (("claude_429", claude), ("codex_429", codex)):
        lines = [line.replace(*change) for line in lines_of(capture)]
        assert outcome(read(capture, lines=lines)) == "quota"


def test_a_web_tool_in_claude_codes_transcript_is_noted(read):
    lines = [
        line.replace('"name":"Bash"', '"name":"WebSearch"') for line in lines_of("claude_success")
    ]
    assert read("claude_success", lines=lines).notes == (WEB_NOTE,)


def sigterm_with(read, tmp_path, monkeypatch, **usage):
    """Claude Code's capture of one reply, whose usage says this too. Its totals stay the same."""
    for name in ("claude_sigterm", "claude_sigterm.transcript"):
        events = [json.loads(line) for line in lines_of(name)]
        for event in events:
            if event["type"] == "assistant":
                event["message"]["usage"] |= usage
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, events)))
    monkeypatch.setitem(globals(), "STREAMS", tmp_path)
    return read("claude_sigterm", exit=1)


def test_claude_codes_compaction_pass_counts(read, tmp_path, monkeypatch):
    passes = [{"type": "compaction", "input_tokens": 150_000, "output_tokens": 3000}]
    usage = sigterm_with(read, tmp_path, monkeypatch, iterations=passes).usage
    assert usage.tokens.total == replies(1).total + 153_000
    assert cost_of(usage, {}).at_least == pytest.approx(0.3314)


def test_claude_codes_figure_gives_way_to_a_surcharge(read, tmp_path, monkeypatch):
    usage = sigterm_with(read, tmp_path, monkeypatch, inference_geo="us").usage
    assert cost_of(usage, {}).at_least == pytest.approx(0.0014 * 1.1)


def test_one_hour_cache_writes_are_noted(read, tmp_path, monkeypatch):
    lifetimes = {"ephemeral_1h_input_tokens": 200}
    assert sigterm_with(read, tmp_path, monkeypatch, cache_creation=lifetimes).notes == (HOUR_NOTE,)


@pytest.mark.parametrize(
    ("capture", "retry"),
    [
        ("claude_success", {"type": "system", "subtype": "api_retry", "error_status": None}),
        ("codex_success", {"type": "error", "message": "stream disconnected before completion"}),
    ],
)
def test_a_stream_that_broke_off_makes_the_cost_a_lower_bound(read, capture, retry):
    reading = read(capture, lines=[json.dumps(retry), *lines_of(capture)])
    cost = cost_of(reading.usage, {})
    assert (reading.ending, reading.usage.unknown_requests) == ("finished", 1)
    assert (cost.usd, cost.at_least) == (None, cost_of(read(capture).usage, {}).usd)


def test_the_tier_that_codex_asks_for_is_priced(repo):
    overlay = {"extends": "builtin", "args": ["-c", 'service_tier="priority"']}
    repo.write({".ber/bench/tools/codex.yaml": overlay})
    step = step_of(repo, "codex", model="gpt-5.6-terra")
    output = Output(Exit(0), (STREAMS / "codex_success.jsonl").read_bytes(), b"", [])
    usage = adapter_for("codex", "builtin").read(step, output).usage
    assert cost_of(usage, {}).usd == pytest.approx(2 * 0.003)


def test_older_codex_rollouts_have_only_running_counts(read, monkeypatch, tmp_path):
    rollout = lines_of("codex_429_midway.rollout")
    counts = [line for line in rollout if "token_usage_record" not in line]
    (tmp_path / "codex_429.rollout.jsonl").write_text("\n".join(counts + counts[-1:]))
    lines = lines_of("codex_429")
    monkeypatch.setitem(globals(), "STREAMS", tmp_path)
    assert read("codex_429", lines=lines).usage.tokens == replies(1)


@pytest.mark.parametrize(
    ("capture", "expected"),
    [
        ("claude_success", ["message", "tool", "result", "message"]),
        ("codex_success", ["tool", "message"]),
    ],
)
def test_events(capture, expected):
    adapter = adapter_for(TOOLS[capture.partition("_")[0]][0], "builtin")
    events = [event for line in lines_of(capture) for event in adapter.events(line)]
    assert [event.kind for event in events] == expected
    assert "echo fixed > hello.txt" in events[expected.index("tool")].text


def damaged_lines(data, rng):
    lines = [json.dumps(damaged(json.loads(line), rng)) for line in data.splitlines()]
    lines += [rng.choice(lines), '{"a":' * 5000]
    return mangled("\n".join(lines).encode(), rng)


def test_damaged_output_still_gives_a_record(read):
    for capture, seed in itertools.product(CAPTURES, range(10 * SCALE)):
        rng = random.Random(f"{capture} {seed}")
        tool, _ = TOOLS[capture.partition("_")[0]]
        stdout = damaged_lines((STREAMS / f"{capture}.jsonl").read_bytes(), rng)
        lines = stdout.decode(errors="replace").split("\n")
        reading = read(capture, lines=lines, edit=partial(damaged_lines, rng=rng))
        for record in filter(None, (reading.usage, reading.fault)):
            assert type(record).model_validate_json(record.model_dump_json()) == record
        assert cost_of(reading.usage, {}).at_least >= 0
        for name, kind in ((tool, "builtin"), ("mine", "script")):
            adapter = adapter_for(name, kind)
            assert all(event.text.encode() for line in lines for event in adapter.events(line))
            steps, _ = steps_of(lines, name, kind)
            assert all(isinstance(step["message"], str) for step in steps)
