"""The commands of the README, the tutorial and the how-tos, with real agents and a mock model."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.manual.reader import ROOT, blocks, follow, page
from tests.support.agent_clis import use_real_clis
from tests.support.mock_model_api import MockModelApi
from tests.support.sandboxes import require_bubblewrap, require_docker
from tests.support.services import BASE_IMAGE

FIX = "sed -i 's/ or None//' shop.py"
TEST = "from shop import total\n\ndef test_total():\n    assert total([]) == 0\n"
NEEDS_THE_SERVERS = (
    '#!/bin/sh\npsql "$DATABASE_URL" -c "select 1" && redis-cli -u "$REDIS_URL" ping\n'
)
BY_HAND = "## Making one challenge by hand"
OWN_REPOSITORY = "in your own repository:"


@pytest.fixture
def repo(repo):
    """A repository with one pull request, 123."""
    instructions = "".join(f"Rule {number}.\n" for number in range(1, 31))
    broken = "def total(prices):\n    return sum(prices) or None\n"
    repo.write({"shop.py": broken, "CLAUDE.md": instructions, "manage.py": NEEDS_THE_SERVERS})
    (repo.path / "manage.py").chmod(0o755)
    repo.commit("Start")
    fix = {"shop.py": broken.replace(" or None", ""), "tests/test_shop.py": TEST}
    repo.commit("An empty basket costs 0 (#123)", fix)
    return repo


@pytest.fixture
def api(tmp_path, home):
    """The mock model. It is also the proxy, and refuses the forge, so prompts come from git."""
    use_real_clis()
    with MockModelApi(tmp_path, command=FIX) as mock:
        settings = {"agent": {"ca_bundle": str(mock.ca)}, "sandbox_mounts": [sys.prefix]}
        path = home / ".config/ber/bench/config.yaml"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(settings))
        yield mock


@pytest.fixture
def local(repo):
    require_bubblewrap()
    repo.configure(source={"provider": "none"})
    return repo


@pytest.fixture
def ready(local):
    """Where each how-to begins: the challenge is valid."""
    local.ber("challenge", "create", 123)
    local.ber("challenge", "validate", "--repeat", 1)
    return local


def how_to(name):
    return page(f"docs/how-to/{name}.md")


def passes(repo, experiment):
    return {row["config"]: row["passed"] for row in repo.report(experiment)["leaderboard"]}


def test_each_how_to_is_followed_here():
    for path in ROOT.glob("docs/how-to/*.md"):
        assert f"test_{path.stem.replace('-', '_')}" in globals()


def test_the_readmes_first_commands_start_the_demo_and_the_tests(tmp_path):
    """Both are only started: test_newcomer.py runs the demo in full, from a built wheel."""
    [(_, block)] = blocks(page("README.md").partition(OWN_REPOSITORY)[0])
    demo, test, install = (shlex.split(line, comments=True) for line in block.splitlines())
    assert install == ["pipx", "install", "."]
    shutil.copy(ROOT / "dodo.py", tmp_path)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for (program, task), usage in ((demo, "berbench demo"), (test, "--numprocesses")):
        assert program == "./dev"  # which makes .venv, and then starts doit
        command = ["doit", task, "--", "--help"]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0 and usage in done.stdout, done.stderr


def test_the_tutorial_and_then_the_readme(repo, api):
    """They measure the same cells, so the second starts no agent."""
    require_docker()
    repo.write({"Dockerfile.berbench": f"FROM {BASE_IMAGE}\n"})
    results = dict(follow(page("docs/tutorial.md").partition(BY_HAND)[0], repo, api.env))

    assert repo.verdicts("controls") == {"gold": "passed", "noop": "no_changes"}
    rows = repo.report("smoke")["leaderboard"]
    assert [(row["passed"], row["tokens"]) for row in rows] == [(1, 2700)] * 2
    assert "2 reused" in results["run smoke --budget 50"].text

    repo.write({".ber/bench/experiments/smoke.yaml": None})
    readme = page("README.md").partition(OWN_REPOSITORY)[2]
    results = dict(follow(readme, repo, api.env))
    assert "2 reused" in results["run smoke --budget 50"].text
    assert Path(results["report smoke --html"].out.strip()).is_file()
    no_engine = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
    assert repo.ber("run", "smoke", "--json", env=no_engine).json["counts"]["reused"] == 2


def test_the_tutorials_challenge_by_hand(local):
    text = page("docs/tutorial.md").partition(BY_HAND)[2]
    results = dict(follow(text, local, {"VISUAL": "true"}))
    assert "base_fail: true\n  gold_pass: true" in results["challenge validate 123"].out


def test_choose_an_agent(ready, api):
    follow(how_to("choose-an-agent"), ready, api.env)
    assert list(passes(ready, "candidates").values()) == [1, 1, 1]


def test_test_your_claude_md(ready, api):
    follow(how_to("test-your-claude-md"), ready, api.env)
    assert list(passes(ready, "instructions").values()) == [1, 1, 1]
    seen = {("Rule 20." in each.text, "Rule 21." in each.text) for each in api.requests}
    assert seen == {(False, False), (True, False), (True, True)}


def test_watch_for_regressions(ready, api):
    with socket.socket() as closed:  # with no registry to ask, the pins stay
        closed.bind(("127.0.0.1", 0))
        registry = f"http://127.0.0.1:{closed.getsockname()[1]}"
        env = api.env | {"npm_config_registry": registry, "npm_config_fetch_retries": "0"}
        follow(how_to("watch-for-regressions"), ready, env)
    [config] = ready.ber("history", "weekly", "--json").json["configs"]
    assert len(config["generations"]) == 2


def test_private_registry_or_database(ready, home):
    """The local sandbox builds no image: test_builds.py shows that secrets reach a build."""
    (home / ".netrc").write_text("machine registry.example password made-up-password\n")
    text = how_to("private-registry-or-database")
    text = text.replace("challenge validate", "challenge validate --repeat 1")  # for speed
    follow(text, ready, {"NPM_TOKEN": "made-up-token"})
    assert len(list(home.rglob("proof.json"))) == 2  # without the servers, and with them


def test_share_a_cache(ready, tmp_path):
    ready.add_script("agent", FIX)
    ready.add_experiment("smoke", "agent")
    ready.ber("run", "smoke")
    text = how_to("share-a-cache").replace("/mnt/bench", str(tmp_path / "cache"))
    mine, _, theirs = text.partition("## On a teammate's machine")
    follow(mine, ready, {})
    results = dict(follow(theirs, ready, {"BERBENCH_RESULTS": str(tmp_path / "their-store")}))
    assert "1 to fetch" in results["run smoke --dry-run"].text


def test_add_an_agent(ready, api):
    """The page's ACP agent runs in tests/agents/test_line_up.py."""
    agent = f"""\
        set -e
        python3 - <<'END'
        import json, os
        from urllib.request import Request, urlopen
        messages = [{{"role": "user", "content": "Fix it."}}]
        body = {{"model": os.environ["BERBENCH_MODEL"], "max_tokens": 9, "messages": messages}}
        url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
        headers = {{"x-api-key": os.environ["ANTHROPIC_API_KEY"]}}
        urlopen(Request(url, json.dumps(body).encode(), headers)).read()
        END
        {FIX}
        """
    ready.write({".ber/bench/tools/agent.sh": agent})
    follow(how_to("add-an-agent"), ready, api.env)
    [row] = ready.report("mine")["leaderboard"]
    assert row["passed"] == 1 and row["cost_usd"] > 0
