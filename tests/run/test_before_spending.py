"""What is wrong stops the command before anything is spent, and the fix is named."""

import os
import pty
import shutil
import subprocess

import pytest

from tests.support.repo import BERBENCH, berbench
from tests.support.shop import FIX, statuses

NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}


@pytest.fixture
def ready(shop):
    shop.start("1")
    shop.add_script("right", FIX)
    shop.add_experiment("e", "gold", "right")
    return shop


def refused(shop, *args, says, **options):
    result = shop.ber(*args, code=2, **options)
    assert all(words in result.err for words in says), result.err
    assert not shop.takes()


def test_a_missing_dockerfile_or_engine(ready):
    ready.configure(sandbox="docker")
    refused(ready, "run", "e", says=["Dockerfile.berbench", "berbench init"])
    doctor = ready.ber("doctor", "--json", code=1, env=NO_ENGINE).json
    failed = {check["name"] for check in doctor["checks"] if check["status"] == "failed"}
    assert {"Dockerfile", "sandbox"} <= failed and not doctor["ok"]
    ready.write({"Dockerfile.berbench": "FROM scratch\n"})
    refused(ready, "run", "e", env=NO_ENGINE, says=["/nonexistent/docker.sock"])
    assert statuses(ready.plan("e", env=NO_ENGINE)) == {"run": 2}


def test_every_missing_credential_is_named_at_once(ready):
    ready.write({".ber/bench/tools/unused.yaml": {"steps": [{"name": "a", "tool": "rihgt"}]}})
    doctor = ready.ber("doctor").out
    assert "warning claude-code credentials" in doctor and "no tool called 'rihgt'" in doctor
    ready.add_script("keyed", FIX, auth={"env": ["MY_KEY"]})
    ready.add_experiment("e", "right", "keyed", {"tool": "claude-code", "model": "opus-5"})
    refused(ready, "run", "e", says=["MY_KEY", "ANTHROPIC_API_KEY"])
    doctor = ready.ber("doctor", code=1).out
    assert "failed  claude-code credentials" in doctor and "warning codex credentials" in doctor


def test_an_unknown_model_prints_the_overlay_that_adds_it(ready):
    ready.add_experiment("e", {"tool": "codex", "model": "gpt-5.6-tera", "effort": "high"})
    error = ready.ber("run", "e", code=2).err
    assert "experiments/e.yaml:3" in error and "Did you mean 'gpt-5.6-terra'" in error
    ready.write({".ber/bench/tools/codex.yaml": error.split("API id:\n\n")[1]})
    assert statuses(ready.plan("e")) == {"run": 1}


@pytest.mark.parametrize("host", ["GitHub.com.", "*.githubusercontent.com", "git.corp.example:22"])
def test_a_forge_is_refused_wherever_hosts_are_named(ready, host):
    ready.git("remote", "add", "work", "git@git.corp.example:team/shop.git")
    refused(ready, "run", "e", "--allow-host", host, says=["--allow-host", "refused"])
    ready.add_script("right", FIX, network={"allow": [host]})
    refused(ready, "run", "e", says=["tools/right.yaml", "refused"])
    ready.configure(agent={"allow_hosts": host})
    refused(ready, "run", "e", says=["config.yaml:", "refused"])


def test_without_bubblewrap_only_controls_run(ready, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "git").symlink_to(shutil.which("git"))
    bare = {"PATH": str(tmp_path / "bin")}
    refused(ready, "run", "e", env=bare, says=["bubblewrap"])
    ready.add_experiment("e", "gold")
    assert "not isolated" in ready.ber("run", "e", env=bare).err
    assert ready.verdicts("e") == {"gold": "passed"}


def test_outside_a_repository(tmp_path):
    assert "not in a git repository" in berbench("run", "e", cwd=tmp_path, code=2).err


@pytest.mark.parametrize(("answer", "code", "takes"), [(b"n\n", 1, 0), (b"y\n", 0, 2)])
def test_a_terminal_is_asked_before_paid_cells(ready, answer, code, takes):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [*BERBENCH, "run", "e"],
        cwd=ready.path,
        env=os.environ | {"TERM": "xterm"},
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
    )
    os.close(theirs)
    os.write(ours, answer)
    screen = b""
    with pytest.raises(OSError):  # how a terminal ends
        while True:
            screen += os.read(ours, 65536)
    os.close(ours)
    assert b"Start 1 cell that may cost money?" in screen
    assert (process.wait(), len(ready.takes())) == (code, takes)
    assert (b"Measuring 2 cells" in screen) == bool(takes)
