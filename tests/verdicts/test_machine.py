"""The machine's fault is never stored as the agent's, and the agent's own is never tried again."""

import os
import secrets
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cache.test_faults import fill
from tests.support import machine
from tests.support.repo import BERBENCH
from tests.support.services import require
from tests.support.shop import FIX, statuses, wait_for

TICKS = "for tick in $(seq 12); do sleep 0.1; done"


@pytest.fixture
def mark():
    return secrets.token_hex(7)


def prepare(shop, script, timeout="20s", **defaults):
    shop.start("1", defaults={"cell_timeout": timeout, **defaults})
    shop.add_script("agent", script)
    shop.add_experiment("e", "agent")


def step_of(shop):
    [take] = shop.takes()
    return take["steps"][0]


def notes(shop):
    return "\n".join(note["text"] for note in shop.report("e")["notes"])


# Time


def test_the_time_for_which_berbench_is_stopped_is_given_back(shop, mark):
    # It prints more than a pipe holds, so it stands still with berbench.
    prepare(shop, f"{machine.named(mark)}; {TICKS}; seq 200000; {FIX}", timeout="3s")
    with shop.started("run", "e") as run:
        machine.find(mark)
        machine.stop([run.pid], 4)
        assert run.wait(60) == 0, run.output()
    step = step_of(shop)
    assert shop.verdicts("e") == {"agent": "passed"}
    assert step["ending"] == "finished" and step["seconds"] < 3 < step["frozen_seconds"]


def test_an_agent_whose_own_timer_runs_out_in_a_pause_is_not_measured(shop, mark):
    in_time = "[ $(($(date +%s) - began)) -lt 3 ]"
    prepare(shop, f"began=$(date +%s); {machine.named(mark)}; {TICKS}; {in_time} && {FIX}")
    with shop.started("run", "e") as run:
        machine.pause("local", machine.find(mark), 3.5)
        assert run.wait(60) == 1
    assert "infrastructure_error: berbench or the sandbox stood still for" in run.output()


def test_following_into_a_pipe_that_nobody_reads_holds_nothing_up(shop):
    prepare(shop, f"yes $(printf %0200d 0) | head -n 3000; {FIX}")
    shop.add_experiment("e", "agent", attempts=2)
    command = [*BERBENCH, "run", "e", "--follow"]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=shop.path, stdin=subprocess.DEVNULL, **pipes) as run:
        try:
            wait_for(lambda: len(list(Path.home().glob(".local/**/grade.json"))) == 2, 60)
        finally:
            said = run.stderr.read()
    assert run.returncode == 0 and said.count(b"0" * 200) == 6000
    assert [cell["verdict"] for cell in shop.report("e")["cells"]] == ["passed"] * 2


@pytest.mark.parametrize(
    ("script", "ending"),
    [
        ("sleep 60", "timeout"),
        ("kill -STOP 1 -1 $$", "timeout"),
        ("for each in 1 2 3 4; do while :; do :; done & done; wait", "timeout"),
        ("kill -KILL 1 -1 $$", "failed"),
    ],
)
def test_an_agent_earns_no_other_try_by_its_own_doing(shop, script, ending):
    prepare(shop, f"{script}; {FIX}", timeout="1s")
    shop.ber("run", "e")
    assert (step_of(shop)["ending"], shop.verdicts("e")) == (ending, {"agent": "no_changes"})
    assert statuses(shop.plan("e")) == {"reused": 1}


# Kills


def test_a_kill_that_nothing_explains_is_named(shop):
    prepare(shop, "kill -KILL $$")
    shop.ber("run", "e")
    assert "killed by SIGKILL" in notes(shop)


def test_a_child_that_is_killed_for_memory_is_named_and_the_fix_counts(shop):
    hog = """python3 -c "import time; data = b'x' * 200 * 2**20; time.sleep(15)" """
    prepare(shop, f"{hog}; {FIX}", resources={"memory": "100MiB"})
    shop.ber("run", "e")
    assert shop.verdicts("e") == {"agent": "passed"}
    assert "killed at the limit of 100MiB of memory" in notes(shop)


def test_a_run_that_may_use_more_memory_than_there_is_warns(shop):
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    prepare(shop, FIX, resources={"memory": f"{memory * 2 // 3 // 2**20}MiB"})
    shop.add_experiment("e", "agent", attempts=2)
    assert "at a time may use" not in shop.ber("run", "e").err
    assert (
        "warning: 2 cells at a time may use"
        in shop.ber("run", "e", "--fresh", "--concurrency", "4").err
    )


# The disk


@contextmanager
def run_on_a_small_disk(shop, folder):
    """Yields a run whose sandboxes are on a small tmpfs, and the way to that from here."""
    folder.mkdir()
    mount = f"mount -t tmpfs -o size=32m,nr_inodes=4000 tmpfs {folder}"
    enter = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    require(not subprocess.run([*enter, mount]).returncode, "user namespaces that may mount")
    command = [*enter, f'{mount} && exec "$@"', "sh", *BERBENCH]
    with shop.started("run", "e", command=command, env={"TMPDIR": str(folder)}) as run:
        yield run, Path(f"/proc/{run.pid}/root{folder}")


def use_up_inodes(path):
    with pytest.raises(OSError, match="No space"):
        for number in range(5000):
            Path(f"{path}{number}").touch()


@pytest.mark.parametrize(
    ("exhaust", "passes"), [(fill, False), (fill, True), (use_up_inodes, False)]
)
def test_a_disk_that_a_neighbour_fills_is_an_error(shop, mark, tmp_path, exhaust, passes):
    until_it_is_full = "while echo >/tmp/$((n += 1)); do rm /tmp/$n; sleep 0.1; done"
    prepare(shop, f"{machine.named(mark)}; {until_it_is_full}; {TICKS}; {TICKS}")
    with run_on_a_small_disk(shop, tmp_path / "disk") as (run, disk):
        machine.find(mark)
        for _ in range(3):  # the agent's own file comes and goes
            exhaust(disk / "log")
            time.sleep(0.5)
        if passes:
            (disk / "log").unlink()
        assert run.wait(60) == 1
    assert "infrastructure_error: The sandbox's disk ran out" in run.output()


@pytest.mark.parametrize(
    "script",
    [
        "cat /dev/zero >/tmp/big",
        "exec 3>/tmp/big; rm /tmp/big; cat /dev/zero >&3; sleep 1.2",
        "mkdir /tmp/shut; cat /dev/zero >/tmp/shut/big; chmod 0 /tmp/shut",
        "seq 5000 | (cd /tmp; xargs touch)",
    ],
)
def test_an_agent_that_fills_the_disk_is_measured(shop, tmp_path, script):
    prepare(shop, script)
    with run_on_a_small_disk(shop, tmp_path / "disk") as (run, _):
        assert run.wait(60) == 0, run.output()
    assert statuses(shop.plan("e")) == {"reused": 1}
    assert "The agent filled the sandbox's disk." in step_of(shop)["notes"]


# The provider


def prepare_buyer(shop, provider, timeout, *mishaps):
    """An agent that wants two replies. Each mishap is a request's delay, and its answer."""
    shop.start("1", defaults={"cell_timeout": timeout})
    provider.add_agent(shop, "agent", 2)
    shop.add_experiment("e", "agent")
    left = list(mishaps)

    def mishap(cell, step):
        seconds, answer = left.pop(0) if len(left) > 1 else left[0]
        time.sleep(seconds)
        return answer

    provider.mishap = mishap


@pytest.mark.parametrize("failure", ["429", "cut"])
def test_the_time_of_failures_that_the_agent_retries_is_given_back(shop, provider, failure):
    prepare_buyer(shop, provider, "3s", (1, failure), (1, failure), (0, None), (1.5, None))
    shop.ber("run", "e")
    step = step_of(shop)
    assert (step["ending"], shop.verdicts("e")) == ("finished", {"agent/m": "passed"})
    assert 2 <= step["waited_seconds"] < 3.5


def test_a_slow_model_is_a_measurement(shop, provider):
    prepare_buyer(shop, provider, "2s", (0, None), (4, None))
    shop.ber("run", "e")
    assert (step_of(shop)["ending"], step_of(shop)["waited_seconds"]) == ("timeout", 0)


def test_a_proxy_that_refuses_a_large_request_is_an_outage(shop, provider):
    prepare_buyer(shop, provider, "20s", (0, None), (0, "413"))
    shop.ber("run", "e", code=1)
    [take] = shop.takes()
    assert take["fault"]["kind"] == "outage" and "HTTP 413" in take["fault"]["message"]


# The patch


def test_a_key_that_stays_in_the_gateway_alters_no_patch(shop, provider):
    shop.start("1")
    provider.add_agent(shop, "agent", 1, then=f"{FIX}; echo ollama >uses.txt")
    shop.edit("tools/agent.yaml", "id: own-model", "id: own-model\n    key_env: OWN_KEY")
    shop.add_experiment("e", "agent")
    shop.ber("run", "e", env={"OWN_KEY": "ollama"})
    [take] = shop.takes()
    assert "+ollama" in next(take["path"].glob("*.patch")).read_text()


def test_an_agents_own_tests_are_not_source_lines(shop):
    tests = "mkdir tests; seq 5 >tests/mine.sh; seq 3 >'tést_test.go'; echo '++ b' >notes.txt"
    prepare(shop, f"{FIX}; {tests}")
    shop.ber("run", "e")
    [take] = shop.takes()
    assert (take["lines_changed"], take["source_lines_changed"]) == (11, 3)
