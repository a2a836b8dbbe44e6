import base64
import json
import sys

import pytest

from berbench.agents.credentials import find_credentials, model_hosts
from berbench.config.project import Project
from berbench.config.settings import Settings
from berbench.doctor.checks import examine
from berbench.engine.accounts import account_namer
from berbench.errors import UserError
from berbench.models.gateway.upstream import Upstream
from tests.agents.bench import CODEX, step_of

MODELS = {"claude-code": "opus-5", "codex": "gpt-5.6-sol"}
CHATGPT = {"tokens": {"access_token": "access", "refresh_token": "refresh"}}


@pytest.fixture
def find(bench, monkeypatch):
    def find(tool, prefer=None, model=None, function=find_credentials, **env):
        settings = Settings.model_validate({"credentials": {tool: prefer} if prefer else {}})
        with monkeypatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, str(value))
            return function(step_of(bench, tool, model=model or MODELS.get(tool, "")), settings)

    return find


def test_the_error_names_every_route(find, monkeypatch):
    with pytest.raises(UserError, match=r"OPENAI_API_KEY.*\.codex/auth\.json"):
        find("codex", OPENAI_API_KEY=" ")
    with pytest.raises(UserError, match=r"AWS_BEARER.*AWS_ACCESS_KEY_ID with AWS_SECRET"):
        find("claude-code", model="bedrock/opus-5", ANTHROPIC_API_KEY="k", AWS_ACCESS_KEY_ID="a")
    monkeypatch.setattr(sys, "platform", "darwin")
    routes = r"(?s)ANTHROPIC_API_KEY.*OAUTH_TOKEN.*credentials\.json.*Keychain.*claude setup-token"
    with pytest.raises(UserError, match=routes):
        find("claude-code")


def test_a_step_gets_one_route_and_never_shows_it(find):
    env = {
        "ANTHROPIC_API_KEY": "key-1\n",
        "CLAUDE_CODE_OAUTH_TOKEN": "oauth",
        "OPENAI_API_KEY": "o",
    }
    found = find("claude-code", **env)
    assert (found.env, found.hosts, found.secrets) == ({}, (), {"key-1"})
    assert found.api == Upstream("https://api.anthropic.com", "key-1")
    assert found.placeholders == ("ANTHROPIC_API_KEY",)
    assert "key-1" not in repr(found)
    found = find("codex", **env)
    assert found.api == Upstream("https://api.openai.com", "o")
    assert found.placeholders == ("CODEX_API_KEY",)


def test_the_users_choice_wins_and_has_no_fallback(find, tmp_path):
    oauth = {"env": "CLAUDE_CODE_OAUTH_TOKEN"}
    found = find("claude-code", oauth, ANTHROPIC_API_KEY="key", CLAUDE_CODE_OAUTH_TOKEN="oauth")
    assert found.env == {"CLAUDE_CODE_OAUTH_TOKEN": "oauth"}
    with pytest.raises(UserError, match="change 'credentials'"):
        find("claude-code", oauth, ANTHROPIC_API_KEY="key")
    assert find("codex", {"env": "TEAM_KEY"}, TEAM_KEY="team").api.key == "team"
    (tmp_path / "login.json").write_text(json.dumps(CHATGPT))
    found = find("codex", {"file": str(tmp_path / "login.json")}, OPENAI_API_KEY="key")
    assert (found.env, [file.path for file in found.files]) == ({}, [".codex/auth.json"])


def test_hosts_follow_the_route_and_need_no_credentials(find, tmp_path):
    def hosts(tool, **options):
        return find(tool, function=model_hosts, **options)

    (tmp_path / "auth.json").write_text(json.dumps(CHATGPT))
    assert hosts("codex") == ("api.openai.com",)
    assert hosts("codex", CODEX_HOME=tmp_path) == ("chatgpt.com",)
    for region, expected in (("eu-west-1", "eu-west-1"), ("x.example.com/", "us-east-1")):
        runtime, _ = hosts("claude-code", model="bedrock/opus-5", AWS_REGION=region)
        assert runtime == f"bedrock-runtime.{expected}.amazonaws.com"
    assert hosts("gold") == ()


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b'{"claudeAiOauth": 1}', b"{}"])
def test_a_file_without_a_login_is_no_route(find, tmp_path, content):
    (tmp_path / ".credentials.json").write_bytes(content)
    with pytest.raises(UserError, match="has no credentials"):
        find("claude-code", CLAUDE_CONFIG_DIR=tmp_path)


def test_an_expired_login_is_refused(find, tmp_path):
    login = {"claudeAiOauth": {"accessToken": "old", "expiresAt": 1_600_000_000_000}}
    (tmp_path / ".credentials.json").write_text(json.dumps(login))
    with pytest.raises(UserError, match="has expired"):
        find("claude-code", CLAUDE_CONFIG_DIR=tmp_path)
    assert find("claude-code", function=model_hosts, CLAUDE_CONFIG_DIR=tmp_path)


def test_a_script_needs_all_that_it_names(find, bench):
    needs = {"auth": {"env": "A"}, "require_env": {"B": "From the wiki."}}
    bench.add_script("mine", "true", models={"m": {"key_env": "C"}}, **needs)
    with pytest.raises(UserError, match=r"(?s)needs B and C.*From the wiki.*export C="):
        find("mine", A="a")
    found = find("mine", A="a", B="b", C="c", D="d")
    assert (found.env, found.secrets) == ({"A": "a", "B": "b", "C": "c"}, {"a", "b", "c"})


def test_a_models_own_key_replaces_the_tools(find, bench):
    bench.overlay("codex", models={"m": {"key_env": "MY_KEY"}})
    assert find("codex", model="m", MY_KEY="my", OPENAI_API_KEY="o").api.key == "my"
    with pytest.raises(UserError, match="MY_KEY"):
        find("codex", model="m", OPENAI_API_KEY="o")


def test_the_providers_key_goes_to_no_other_server(find, bench):
    bench.overlay("codex", models={"m": {"endpoint": "http://localhost:8000"}})
    found = find("codex", model="m", OPENAI_API_KEY="o")
    assert (found.env, found.api.url, found.api.key) == ({}, "http://localhost:8000", "")


def test_a_scripts_key_is_a_placeholder_under_every_name(find, bench):
    bench.add_script("mine", "true", gateway="openai", auth={"env": ["SAME", "OTHER"]})
    found = find("mine", OPENAI_API_KEY="key", SAME="key", OTHER="other")
    assert found.env == {"OTHER": "other"} and {"SAME", "OPENAI_API_KEY"} <= {*found.placeholders}


def test_an_overlay_cannot_lead_a_cli_past_the_gateway(find, bench):
    bench.overlay("claude-code", env={"ANTHROPIC_BASE_URL": "https://llm.example"})
    with pytest.raises(UserError, match="endpoint"):
        find("claude-code", ANTHROPIC_API_KEY="key")


KEYS = {"ANTHROPIC_API_KEY": "key", "OPENAI_API_KEY": "key"}


@pytest.mark.parametrize(
    ("tool", "name", "value"),
    [
        ("claude-code", "ANTHROPIC_BASE_URL", "https://user:password@llm.example"),
        ("claude-code", "ANTHROPIC_AUTH_TOKEN", "password"),
        ("claude-code", "CLAUDE_CODE_USE_BEDROCK", "1"),
        ("codex", "OPENAI_BASE_URL", "llm.example"),
        ("mine", "OPENAI_API_BASE", "https://api.openai.com.example/v1"),
    ],
)
def test_a_key_for_another_server_is_not_sent_to_the_provider(find, bench, tool, name, value):
    bench.add_script("mine", "true", gateway="openai")
    with pytest.raises(UserError, match=rf"(?s){name} is set.*`endpoint`") as refused:
        find(tool, **KEYS, **{name: value})
    assert "password" not in str(refused.value)


def test_settings_that_mean_the_provider_itself_are_no_obstacle(find):
    env = {"ANTHROPIC_BASE_URL": "https://api.anthropic.com/", "CLAUDE_CODE_USE_BEDROCK": "0"}
    assert find("claude-code", **KEYS, **env, OPENAI_BASE_URL="https://llm.example").api


@pytest.mark.parametrize(
    ("tool", "path", "text"),
    [
        ("claude-code", ".claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "http://h"}}'),
        ("codex", ".codex/config.toml", 'model_provider = "company"'),
    ],
)
def test_the_clis_own_settings_count_until_a_credential_is_chosen(find, home, tool, path, text):
    (home / path).parent.mkdir()
    (home / path).write_text(text)
    with pytest.raises(UserError, match=f"{path} sets"):
        find(tool, **KEYS)
    assert find(tool, {"env": "OWN"}, OWN="own").api.key == "own"


@pytest.mark.parametrize(("profile", "region"), [("", "eu-west-1"), ("work", "ap-south-1")])
def test_bedrocks_region_may_stand_only_in_the_aws_settings(find, home, profile, region):
    (home / ".aws").mkdir()
    settings = "\ufeff[default]\r\nregion = eu-west-1\r\n[profile work]\r\nregion=ap-south-1\r\n"
    (home / ".aws/config").write_text(settings)
    env = {"AWS_BEARER_TOKEN_BEDROCK": "t", "AWS_PROFILE": profile, "CLAUDE_CODE_USE_BEDROCK": 1}
    found = find("claude-code", model="bedrock/opus-5", **env)
    assert found.hosts[0] == f"bedrock-runtime.{region}.amazonaws.com"


def test_a_region_that_is_none_is_refused(find):
    with pytest.raises(UserError, match="'Ireland' is not an AWS region"):
        find("claude-code", model="bedrock/opus-5", AWS_REGION="Ireland")


@pytest.mark.parametrize(("expiry", "status"), [(1_600_000_000, "failed"), (2**33, "ok")])
def test_doctor_names_an_expired_codex_login(bench, home, expiry, status):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode().rstrip("=")
    (home / ".codex").mkdir()
    (home / ".codex/auth.json").write_text(
        json.dumps({"tokens": {"access_token": f"e.{claims}.s"}})
    )
    bench.prepare().add_experiment("e", CODEX)
    [found] = [
        each for each in examine(Project.load(bench.path)) if each.name == "codex credentials"
    ]
    assert (found.status, "has expired" in found.detail) == (status, status == "failed")


def test_tools_share_an_account_when_they_share_a_server_and_a_key(bench, monkeypatch):
    for name, key in {"ANTHROPIC_API_KEY": "one", "SAME": "one", "OTHER": "two"}.items():
        monkeypatch.setenv(name, key)
    models = {name: {"key_env": name} for name in ("SAME", "OTHER")}
    bench.add_script("mine", "true", gateway="anthropic", models=models)
    account_of = account_namer(Settings())
    steps = [("claude-code", "opus-5"), ("mine", "SAME"), ("mine", "OTHER")]
    assert [account_of(step_of(bench, tool, model=model)) for tool, model in steps] == [
        "api.anthropic.com (ANTHROPIC_API_KEY)",
        "api.anthropic.com (ANTHROPIC_API_KEY)",
        "api.anthropic.com (OTHER)",
    ]
