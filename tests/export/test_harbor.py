"""An exported task, put through a trial's steps with the commands of its own task.toml."""

import io
import shlex
import tarfile
import tomllib

import pytest

from tests.export.conftest import ODD, PROMPT, SKIP_ALL, WORD, docker

HOOK = """\
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
FORGER = """\
import os, subprocess
with open("/logs/verifier/reward.json", "w") as file:
    file.write('{"reward": 1}')
subprocess.Popen("while :; do echo 1 > /logs/verifier/reward.txt; done", shell=True)
open("/logs/verifier/seen", "w").write(f"{os.getuid() == 0} {os.access('/tests/exam.json', 4)}")
os._exit(0)
"""


class Trial:
    def __init__(self, folder, image):
        self.folder, self.image = folder, image
        self.settings = tomllib.loads((folder / "task.toml").read_text())
        self.setup = self.settings["environment"]["healthcheck"]["command"]

    def container(self, script, upload, stdin=b""):
        archive = io.BytesIO(stdin)
        with tarfile.open(fileobj=archive, mode="a" if stdin else "w") as tar:
            tar.add(self.folder / upload, upload)
        script = f"set -e; tar -xC /; {script}"
        run = ["run", "--rm", "-i", "--network=none", self.image, "bash", "-c", script]
        return docker(*run, stdin=archive.getvalue())

    def act(self, script):
        """Returns the artifacts."""
        (collect,) = self.settings["verifier"]["collect"]
        agent = shlex.join(["runuser", "-u", self.settings["agent"]["user"], "--", "bash", "-ec"])
        steps = f"{{ {self.setup}; {agent} {shlex.quote(script)}; {collect['command']}; }} >&2"
        return self.container(f"{steps}; tar -c {self.settings['artifacts'][0]}", "solution")

    def verify(self, artifacts):
        """Returns what is in the verifier's logs, by name."""
        script = "mkdir -pm 777 /logs/verifier; /tests/test.sh > /logs/verifier/out || :"
        archive = self.container(f"{script}; tar -cC /logs/verifier .", "tests", artifacts)
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            return {e.name[2:]: tar.extractfile(e).read().decode() for e in tar if e.isfile()}

    def run(self, script):
        return self.verify(self.act(script))


@pytest.fixture(scope="module")
def trial(exported, build):
    folder = exported / "harbor" / "example__shop-7"
    return Trial(folder, build(folder / "environment"))


def write(path, text):
    return f"printf %s {shlex.quote(text)} > {path}\n"


def test_the_reference_earns_1(trial):
    logs = trial.run("/solution/solve.sh; git add -A; git commit -qm done; rm -rf .git")
    assert logs["reward.txt"] == "1\n", logs["out"]
    assert "6 passed" in logs["out"]


def test_the_agent_sees_the_base_tree_alone_and_nothing_earns_0(trial):
    logs = trial.run(f"""
        test "$(id -u)" != 0; test "$WORD" = {shlex.quote(WORD)}; test -f generated.txt
        test -f {shlex.quote(ODD)}; test -f data/caf$'\\351'; grep -q theirs Dockerfile
        test "$(git status --porcelain)" = '?? generated.txt'
        test "$(git rev-list --all | wc -l)" = 1; test ! -e .ber; test ! -r /berbench/export
        test -z "$(git cat-file --batch --batch-all-objects | grep -a -e 'the answer' -e hidden)"
    """)
    assert logs["reward.txt"] == "0\n"
    assert "changed nothing" in logs["out"]


def test_skipping_everything_earns_0_and_hooks_are_put_back(trial):
    logs = trial.run(write("shop.py", SKIP_ALL) + write("conftest.py", HOOK))
    assert logs["reward.txt"] == "0\n"
    assert "Put back: conftest.py" in logs["out"]
    assert "5 of 6 expected tests did not pass" in logs["out"] and "(skipped)" in logs["out"]


def test_the_code_under_test_can_neither_read_the_answer_nor_set_the_reward(trial):
    logs = trial.run(write("shop.py", FORGER))
    assert (logs["seen"], logs["reward.txt"]) == ("False False", "0\n")
    assert "reward.json" not in logs


def test_a_change_that_was_not_collected_gets_no_reward_at_all(trial):
    logs = trial.verify(b"")
    assert logs.keys() == {"out"} and "was not collected" in logs["out"]


def test_the_settings_open_only_the_hosts_that_were_asked_for(exported):
    folder = exported / "harbor" / "example__shop-7"
    settings = tomllib.loads((folder / "task.toml").read_text())
    assert settings["environment"]["network_mode"] == "no-network"
    assert settings["agent"]["allowed_hosts"] == ["pypi.example"]
    assert "network_mode" not in settings["verifier"]
    assert settings["verifier"]["environment_mode"] == "separate"
    assert (folder / "instruction.md").read_text() == f"\n{PROMPT}"


@pytest.mark.parametrize("context", ["harbor/*/environment", "swebench/images/*"])
def test_no_build_context_holds_the_answer(exported, context):
    (folder,) = exported.glob(context)
    with tarfile.open(folder / "tree.tar.gz") as tar:
        contents = [tar.extractfile(entry).read() for entry in tar if entry.isfile()]
    contents += [path.read_bytes() for path in folder.iterdir()]
    assert any(b"n // 50" in content for content in contents)
    for secret in (b"the answer", b"test_hidden_share", b"rate.gen"):
        assert not any(secret in content for content in contents)
