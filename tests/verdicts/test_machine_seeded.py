"""Right agents and their grading are paused, slowed, killed and starved, and none of them fails."""

import json
import random
import secrets
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import machine
from tests.support.sandboxes import require_docker
from tests.support.services import BASE_IMAGE
from tests.support.shop import FIX, hidden_test

SEED = 12
LIMIT_SECONDS = 4
# Counts its steps, so that no sleep can run out in a pause, and then needs the processor.
WORK = """python3 -Sc 'import time
for _ in range(20): time.sleep(0.05)
while time.process_time() < 0.4: pass'"""


def pause(kind, pid, run):
    machine.pause(kind, pid, LIMIT_SECONDS + 0.5)


def stop_berbench(kind, pid, run):
    machine.stop([run.pid], LIMIT_SECONDS + 0.5)


def slow(kind, pid, run):
    for _ in range(2):
        if machine.namespace_of(pid):
            machine.pause(kind, pid, LIMIT_SECONDS / 2)
            time.sleep(0.1)


def starve(kind, pid, run):
    with machine.starving(machine.sandbox_of(pid), rivals=12):
        time.sleep(LIMIT_SECONDS + 1)


def kill_sandbox(kind, pid, run):
    machine.kill(kind, pid)


def kill_process(kind, pid, run):
    machine.send([pid], signal.SIGKILL)


def prepare(shop, kind, mark, attempts):
    """The agent, and then its grading, take the name of their phase and attempt."""
    shop.commit("Start", {"1.txt": "broken\n"})
    shop.write({"Dockerfile.berbench": f"FROM {BASE_IMAGE}\nCOPY . /workspace\n"})
    shop.configure(sandbox=kind, sandbox_mounts=[])
    grading = machine.named(f"{mark}g$(cat attempt.txt)")
    shop.add_challenge(
        "1",
        fix={"1.txt": "fixed\n"},
        tests={"tests/1.sh": f"{grading}\n{WORK}\n{hidden_test('1.txt')}"},
        script="sh tests/1.sh",
        prompt="Repair 1.txt quickly.\n",
        timeout=f"{LIMIT_SECONDS}s",
        verify={"timeout": f"{LIMIT_SECONDS}s"},
    )
    solving = machine.named(f"{mark}a$BERBENCH_ATTEMPT")
    shop.add_script("right", f"{solving}\n{WORK}\necho $BERBENCH_ATTEMPT >attempt.txt; {FIX}")
    shop.add_experiment("e", "right", attempts=attempts, concurrency=attempts)


@pytest.mark.parametrize("kind", ["local", "docker"])
def test_bad_luck_stores_no_failure(shop, kind):
    if kind == "docker":
        require_docker()
    chance = random.Random(f"{SEED} {kind}")
    mark = secrets.token_hex(5)
    # Of a kill of the agent's own process, nothing can say that the agent did not send it.
    solving = [pause, stop_berbench, slow, starve, kill_sandbox]
    grading = [pause, kill_process, slow, starve, kill_sandbox]
    chance.shuffle(solving)
    chance.shuffle(grading)
    luck = {f"{mark}a{number}": each for number, each in enumerate(solving, 1)}
    luck |= {f"{mark}g{number}": each for number, each in enumerate(grading, 1)}
    delays = {name: chance.uniform(0, 0.2) for name in luck}
    prepare(shop, kind, mark, attempts=len(solving))
    shop.ber("challenge", "validate", "1", "--repeat", "1")

    def befall(name, pid, run):
        time.sleep(delays[name])
        happening[name](kind, pid, run)

    happening = dict(luck)
    codes = []
    while 0 not in codes:
        assert len(codes) < 3, "bad luck strikes each phase once, so three runs must do"
        with shop.started("run", "e") as run, ThreadPoolExecutor(len(happening)) as pool:
            struck = []
            while run.poll() is None:
                for name, pid in machine.by_name(luck).items():
                    del luck[name]
                    struck.append(pool.submit(befall, name, pid, run))
                time.sleep(0.05)
            for each in struck:
                each.result()
        codes.append(run.returncode)

    grades = [json.loads(path.read_text()) for path in Path.home().glob(".local/**/grade.json")]
    assert not luck and codes[0] == 1
    assert [grade["verdict"] for grade in grades] == ["passed"] * len(solving)
    takes = shop.takes()
    assert [take["fault"]["kind"] for take in takes if take["fault"]] == ["infrastructure"]
    assert {take["steps"][0]["ending"] for take in takes if not take["fault"]} == {"finished"}
