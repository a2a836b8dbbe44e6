"""`doctor --live`, against the mock model API and the mock forge."""

import json
import os
import pty
import socket
import subprocess

import pytest

import berbench
from berbench import api
from berbench.doctor import live
from tests.support.mock_forge import MockForge
from tests.support.mock_model_api import ANTHROPIC_KEY, GEMINI_KEY, TOKENS, MockModelApi
from tests.support.repo import BERBENCH, Repo
from tests.support.sandboxes import require_bubblewrap

CLAUDE = {"tool": "claude-code", "model": "opus-5"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with MockModelApi(tmp_path_factory.mktemp("api"), command=None) as made:
        yield made


@pytest.fixture
def mock(server, monkeypatch):
    server.error = None
    server.requests.clear()
    server.tunnels.clear()
    for name, value in (server.env | {"MISTRAL_API_KEY": "mistral-made-up"}).items():
        monkeypatch.setenv(name, value)
    return server


@pytest.fixture
def repo(tmp_path, mock):
    made = Repo(tmp_path / "repo", remote=None)
    made.commit("Start", {"a.txt": "a\n"})
    made.configure(agent={"ca_bundle": str(mock.ca)})
    made.add_experiment("e", CLAUDE, "gold")
    return made


def check(repo, *blocks):
    """Gives the models' diagnoses, without the forge's, and the spend."""
    if blocks:
        repo.add_experiment("e", *blocks)
    bench = berbench.open(repo.path)
    diagnoses, spent = api.repository.check_live(bench, "e")
    return diagnoses[:-1], spent


def own_server(repo, url, **model):
    repo.add_script("own", "true", models={"small": {"id": "small-1", "endpoint": url, **model}})
    return {"tool": "own", "model": "small"}


def test_it_says_the_price_first_and_the_cost_after(repo, mock, home):
    rates = dict.fromkeys(("input", "cache_read", "cache_write", "output"), 100)
    prices = home / ".config/ber/bench/pricing.yaml"
    prices.parent.mkdir(parents=True)
    prices.write_text(json.dumps({"models": {"claude-opus-5": rates}}))
    result = repo.ber("doctor", "--live", "e", "--yes", "--json", code=None)
    billed = sum(TOKENS[name] for name in rates) / 10_000
    assert result.json["cost_usd"] == pytest.approx(billed)
    assert "will cost about $0.0046" in result.err and f"cost ${billed:.4f}" in result.err
    statuses = {each["name"]: each["status"] for each in result.json["checks"]}
    assert statuses["claude-opus-5 at api.anthropic.com with ANTHROPIC_API_KEY"] == "ok"
    [request] = mock.requests
    assert request.body["max_tokens"] == 16 and ANTHROPIC_KEY not in result.text


def test_without_a_terminal_or_yes_nothing_is_sent(repo, mock):
    assert "add --yes" in repo.ber("doctor", "--live", code=2).err
    assert mock.tunnels == []


def test_on_a_terminal_no_means_nothing_is_sent(repo, mock):
    ours, theirs = pty.openpty()
    os.write(ours, b"n\n")
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.DEVNULL}
    done = subprocess.run([*BERBENCH, "doctor", "--live"], cwd=repo.path, timeout=60, **streams)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        assert b"Send 1 request?" in screen.read(4096)
    assert (done.returncode, mock.tunnels) == (1, [])


def test_an_experiment_needs_live(repo):
    assert "berbench doctor --live e" in repo.ber("doctor", "e", code=2).err


def test_each_key_and_model_is_asked_once_in_its_own_protocol(repo, mock):
    models = ["opus-5", "gemini-2.5-pro", "mistral-medium-3-5"]
    diagnoses, _ = check(
        repo,
        CLAUDE | {"effort": ["low", "high"]},
        {"tool": "codex", "model": "gpt-5.5"},
        {"tool": "mini-swe-agent", "model": models},
        own_server(repo, mock.url, key_env="MISTRAL_API_KEY"),
    )
    assert [each.status for each in diagnoses] == ["ok"] * 5
    asked = {(r.headers["host"].partition(":")[0], r.api): r for r in mock.requests}
    assert len(mock.requests) == 5 and asked.keys() == {
        ("api.anthropic.com", "anthropic"),
        ("api.openai.com", "openai"),
        ("generativelanguage.googleapis.com", "gemini"),
        ("api.mistral.ai", "chat"),
        ("127.0.0.1", "chat"),
    }
    google = asked["generativelanguage.googleapis.com", "gemini"]
    assert google.headers["x-goog-api-key"] == GEMINI_KEY


@pytest.mark.parametrize("model", ["opus-5", "gpt-5.5", "gemini-2.5-pro", "mistral-medium-3-5"])
def test_faults_are_told_apart(repo, mock, model):
    expected = {
        "401": "credentials",
        "404": "unknown_model",
        "quota": "quota",
        "429": "rate_limit",
        "529": "outage",
    }
    found = {}
    for mock.error in expected:
        [found[mock.error]], spent = check(repo, {"tool": "mini-swe-agent", "model": model})
        assert spent.exact and not spent.usd
    assert {error: each.cause for error, each in found.items()} == expected
    assert len({each.fix for each in found.values()}) == len(expected)
    assert [request.error for request in mock.requests].count("429") == 1


def test_a_server_that_is_not_there(repo):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        [found], spent = check(
            repo, own_server(repo, f"http://127.0.0.1:{unused.getsockname()[1]}")
        )
    assert (found.status, found.cause, spent.exact) == ("failed", "unreachable", True)


def test_a_server_that_hangs_may_have_billed(repo, mock, monkeypatch):
    monkeypatch.setattr(live, "_SECONDS", 0.3)
    mock.error = "hang"
    [found], spent = check(repo)
    assert found.cause == "outage" and "no reply came" in found.detail and not spent.exact


def test_a_server_that_wants_a_key(repo, mock):
    [found], _ = check(repo, own_server(repo, mock.url))
    assert found.cause == "credentials" and "`key_env`" in found.fix


def test_a_redirected_key_is_not_sent(repo, mock, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", mock.url)
    [found], _ = check(repo)
    assert found.status == "failed" and "ANTHROPIC_BASE_URL" in found.detail
    assert mock.tunnels == mock.requests == []


def test_a_key_is_tried_with_the_gateway_off(repo, mock):
    repo.configure(agent={"ca_bundle": str(mock.ca), "gateway": False})
    [found], _ = check(repo)
    assert found.status == "ok" and len(mock.requests) == 1


def test_what_cannot_be_tried_is_not_called_ok(repo, mock, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    for name in ("CLAUDE_CODE_OAUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"):
        monkeypatch.setenv(name, "made-up")
    repo.add_script("own", "true")
    diagnoses, _ = check(repo, CLAUDE, CLAUDE | {"model": "bedrock/opus-5"}, "own")
    assert [(each.status, each.cause) for each in diagnoses] == [("warning", "not_tried")] * 3
    for found, word in zip(diagnoses, ("login", "Bedrock", "`gateway`"), strict=True):
        assert word in found.detail
    assert mock.tunnels == []


@pytest.mark.parametrize(("token", "status"), [("", "ok"), ("private", "failed")])
def test_the_forge_is_asked_once(repo, token, status):
    require_bubblewrap()
    repo.git("remote", "add", "origin", "https://github.com/example/shop.git")
    repo.add_experiment("e", "gold")
    with MockForge(token=token) as forge:
        repo.configure(source={"api_url": forge.api_url})
        result = repo.ber("doctor", "--live", "--json", code=int(status == "failed"))
    last = result.json["checks"][-1]
    assert (last["name"], last["status"], len(forge.requests)) == ("forge", status, 1)
