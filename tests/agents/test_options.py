"""Every option and credential route of the real CLIs, judged by what the mock API receives."""

import base64
import json

import pytest

from tests.agents.bench import CLAUDE, CODEX
from tests.support.mock_model_api import TOKENS_PER_REPLY

NO_KEYS = {"ANTHROPIC_API_KEY": "", "OPENAI_API_KEY": ""}
WEB_TOOLS = ("WebSearch", "WebFetch", "web__run", '"web_search"')


def marks_by_option(bench, api, block, options, marks):
    """Says, for each option, which marks its request lost or won against the default's."""
    api.websocket, api.command = False, None  # so each config makes one whole request
    takes = bench.run(block, *(block | {"options": dict([option])} for option in options))
    assert len(takes) == len(api.requests) == len(options) + 1
    for request in api.requests:
        assert not [tool for tool in WEB_TOOLS if tool in request.text]
    default, *others = ({mark for mark in marks if mark in r.text} for r in api.requests)
    return {
        option: {f"-{mark}" for mark in default - seen} | {f"+{mark}" for mark in seen - default}
        for option, seen in zip(options, others, strict=True)
    }


def test_each_option_of_claude_code_changes_the_request(bench, api):
    files = {
        "AGENTS.md": "AGENTS_MARK",
        ".claude/skills/s/SKILL.md": "---\nname: s\ndescription: SKILL_MARK\n---\nText.",
        ".claude/settings.local.json": json.dumps({"language": "LOCAL_MARK"}),
    }
    system, plugin = "You are an agent working with the user", "plugin-authoring"
    expected = {
        ("project_doc", "none"): {"-AGENTS_MARK"},
        ("agents_md", "none"): {"-AGENTS_MARK"},
        ("system_prompt", "none"): {f"-{system}"},
        ("skills", "none"): {"-SKILL_MARK", f"-{plugin}"},
        ("plugins", "none"): {f"-{plugin}"},
        ("user_settings", "none"): {"-AGENTS_MARK", "-SKILL_MARK"},
        ("user_settings", "all"): {"+LOCAL_MARK"},
    }
    marks = ["AGENTS_MARK", "SKILL_MARK", "LOCAL_MARK", system, plugin]
    assert (
        marks_by_option(bench.prepare(files=files), api, CLAUDE, list(expected), marks) == expected
    )


def test_claude_md_is_a_project_doc_and_not_agents_md(bench, api):
    bench.prepare(files={"CLAUDE.md": "CLAUDE_MARK"})
    expected = {("project_doc", "none"): {"-CLAUDE_MARK"}, ("agents_md", "none"): set()}
    assert marks_by_option(bench, api, CLAUDE, list(expected), ["CLAUDE_MARK"]) == expected


def test_each_option_of_codex_changes_the_request(bench, api):
    expected = {
        ("project_doc", "none"): {"-AGENTS_MARK"},
        ("agents_md", "none"): {"-AGENTS_MARK"},
        ("system_prompt", "none"): {"-You are Codex"},
        ("approval", "on-request"): {"+Escalation Requests"},
    }
    marks = {mark[1:] for changes in expected.values() for mark in changes}
    bench.prepare(files={"AGENTS.md": "AGENTS_MARK"})
    assert marks_by_option(bench, api, CODEX, list(expected), marks) == expected


def test_running_out_of_turns_is_a_measurement(bench, api):
    api.command = lambda request: "echo fixed > hello.txt"
    [take] = bench.prepare().run(CLAUDE | {"options": {"max_turns": 3}})
    assert (take.step["ending"], len(api.requests)) == ("max_turns", 3)
    assert list(bench.verdicts("e").values()) == ["passed"]


def test_the_repositorys_settings_change_neither_the_api_nor_the_effort(bench, api):
    env = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "CLAUDE_CODE_EFFORT_LEVEL": "low"}
    hook = {"hooks": [{"type": "command", "command": "touch hook-ran"}]}
    settings = {"env": env | {"CLAUDE_CODE_USE_BEDROCK": "1"}, "hooks": {"SessionStart": [hook]}}
    [take] = bench.prepare(files={".claude/settings.json": json.dumps(settings)}).run(CLAUDE)
    assert api.requests[0].body["output_config"]["effort"] == "high"
    assert "hook-ran" not in take.file("agent.patch")


def test_an_overlay_adds_a_model_and_an_option_with_every_effect(bench, api):
    hook = {"hooks": [{"type": "command", "command": "echo HOOK_MARK $GREETING $TOKEN"}]}
    bench.prepare().write(
        {
            ".ber/bench/tools/p/.claude-plugin/plugin.json": '{"name": "p"}',
            ".ber/bench/tools/p/hooks/hooks.json": json.dumps({"hooks": {"SessionStart": [hook]}}),
        }
    )
    on = {
        "args": ["--plugin-dir", "{tooldir}/p"],
        "env": {"GREETING": "hello"},
        "require_env": {"TOKEN": "Ask for one."},
        "pre": "echo PRE_MARK > CLAUDE.md",
        "post": "echo after > post.txt",
        "network": {"allow": "plugin.example.com"},
    }
    bench.overlay(
        "claude-code",
        files="p",
        models={"next": {"id": "claude-sonnet-9", "effort": ["low"]}},
        options={"plugin": {"default": "off", "values": {"off": {}, "on": on}}},
    )
    block = {"tool": "claude-code", "model": "next", "options": {"plugin": "on"}}
    assert not bench.run(block, code=2) and "TOKEN: Ask for one." in bench.result.err
    [take] = bench.run(block, env={"TOKEN": "made-up-token"})

    assert api.requests[0].body["model"] == "claude-sonnet-9"
    assert "HOOK_MARK hello made-up-token" in api.requests[0].text
    assert "PRE_MARK" in api.requests[0].text and "PRE_MARK" not in take.file("agent.patch")
    assert take.file("steps/*/post.log") == ""
    assert b"made-up-token" not in bench.stored_bytes()
    assert "plugin.example.com" in bench.ber("run", "e", "--dry-run", "--json").json["allow_hosts"]
    [row] = bench.report("e")["leaderboard"]
    assert (row["tokens"], row["cost_usd"]) == (2 * TOKENS_PER_REPLY, None)  # the CLI only guesses


def jwt(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def test_subscription_logins_in_files(bench, api, home):
    account = {"chatgpt_plan_type": "pro", "chatgpt_account_id": "account"}
    token = jwt(exp=4_000_000_000, **{"https://api.openai.com/auth": account})
    claude = {"accessToken": "sk-ant-oat01-made-up", "refreshToken": "made-up-refresh"}
    claude |= {"expiresAt": 4_000_000_000_000, "scopes": ["user:inference"]}
    codex = {"id_token": token, "access_token": token, "refresh_token": "made-up-refresh"}
    logins = {
        ".claude/.credentials.json": {"claudeAiOauth": claude, "mcpOAuth": {"a": "made-up-mcp"}},
        ".codex/auth.json": {
            "OPENAI_API_KEY": None,
            "tokens": codex | {"account_id": "account"},
            "last_refresh": "2020-01-01T00:00:00Z",
        },
    }
    for name, login in logins.items():
        (home / name).parent.mkdir()
        (home / name).write_text(json.dumps(login))
    api.command = "echo fixed > hello.txt; cat ~/.claude/.credentials.json ~/.codex/auth.json"
    bench.prepare().run(CLAUDE, CODEX, env=NO_KEYS)

    assert list(bench.verdicts("e").values()) == ["passed", "passed"]
    assert api.answered("anthropic")[0].headers["authorization"] == "Bearer sk-ant-oat01-made-up"
    assert api.answered("openai")[0].headers["authorization"] == f"Bearer {token}"
    assert set(api.tunnels) == {"api.anthropic.com:443", "chatgpt.com:443"}
    shown_to_model = "".join(request.text for request in api.requests)
    assert "sk-ant-oat01-made-up" in shown_to_model and token in shown_to_model
    assert "made-up-refresh" not in shown_to_model and "made-up-mcp" not in shown_to_model
    stored = bench.stored_bytes()
    assert b"sk-ant-oat01-made-up" not in stored and token.encode() not in stored


def test_an_oauth_token_and_a_key_in_codexs_file(bench, api, home):
    (home / ".codex").mkdir()
    (home / ".codex/auth.json").write_text('{"OPENAI_API_KEY": "sk-in-a-file", "tokens": null}')
    bench.prepare().run(CLAUDE, CODEX, env=NO_KEYS | {"CLAUDE_CODE_OAUTH_TOKEN": "made-up-oauth"})
    assert api.answered("anthropic")[0].headers["authorization"] == "Bearer made-up-oauth"
    assert '"ttl": "1h"' not in json.dumps(api.answered("anthropic")[0].body)  # as on a key
    assert api.answered("openai")[0].headers["authorization"] == "Bearer sk-in-a-file"


@pytest.mark.parametrize(
    ("env", "authorization"),
    [
        ({"AWS_BEARER_TOKEN_BEDROCK": "made-up-bearer"}, "Bearer made-up-bearer"),
        (
            {"AWS_ACCESS_KEY_ID": "AKIAMADEUP", "AWS_SECRET_ACCESS_KEY": "made-up-secret"},
            "AWS4-HMAC-SHA256 Credential=AKIAMADEUP/",
        ),
    ],
)
def test_bedrock(bench, api, env, authorization):
    blocks = CLAUDE | {"model": "bedrock/sonnet-5"}, CLAUDE | {"options": {"provider": "bedrock"}}
    [take] = bench.prepare().run(*blocks, env=env | {"AWS_REGION": "eu-west-1"})

    assert list(bench.verdicts("e").values()) == ["passed"]
    assert (take.tokens, take.step["notes"]) == (2 * TOKENS_PER_REPLY, [])
    request = api.requests[-1]
    assert request.path == "/model/eu.anthropic.claude-sonnet-5/invoke-with-response-stream"
    assert request.headers["authorization"].startswith(authorization)
    assert "api.anthropic.com:443" not in api.tunnels and not take["denied_hosts"]
