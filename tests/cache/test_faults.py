"""Kills and full disks. benchmarks/crashes.py makes many more kills."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from berbench.sandbox import provider
from tests.cache.crashes import crash, processes_of
from tests.support.repo import BERBENCH
from tests.support.sandboxes import require_docker
from tests.support.services import require
from tests.support.shop import wait_for

HALF_A_BUILD = """
import subprocess
from berbench.sandbox.docker.engine import own_tag

command = ["docker", "build", "-qt", own_tag("berbench:unfinished"), "-"]
print(subprocess.check_output(command, stdin=open("Dockerfile.berbench")), flush=True)
input()
"""
KILLED_WHILE_STARTING = """
import os, random, time
from pathlib import Path
from berbench.records.recipe import Resources
from berbench.sandbox.local import bubblewrap
from berbench.sandbox.local.view import HostView
from berbench.sandbox.protocol import Command

command = Command(["/bin/sh", "-c", f"/bin/sleep {input()} &"], 60, len, len)
view, limits = HostView.of((), ()).arguments(), Resources(cpus=1, memory_bytes=2**30, pids=99)
draw = random.Random(0)
for _ in range(40):
    if not (child := os.fork()):
        while True:
            bubblewrap.run(command, view, root=Path("."), services={}, resources=limits)
    time.sleep(draw.uniform(0.02, 0.06))
    os.kill(child, 9)
    assert os.wait()[1] == 9, "it ended before it was killed"
"""


@pytest.mark.parametrize(("sandbox", "kills"), [("local", 4), ("docker", 2)])
def test_a_killed_run_loses_and_repeats_no_finished_take(team, sandbox, kills):
    if sandbox == "docker":
        require_docker()
    assert crash(team, sandbox, kills, seed=1).cells >= 4


def test_a_sandbox_whose_run_died_as_it_started_is_swept(team):
    nap = f"8888.{os.getpid()}"
    subprocess.run([sys.executable, "-c", KILLED_WHILE_STARTING], input=nap.encode(), check=True)
    provider("local").sweep()
    wait_for(lambda: not processes_of(team.machine("none"), nap), 10)


def test_the_image_of_a_run_that_died_in_mid_build_is_swept(team):
    require_docker()
    team.use_docker()
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-c", HALF_A_BUILD], cwd=team.shop.path, **pipes
    ) as builder:
        builder.stdout.readline()
        provider("docker").sweep()
        assert team.docker("images", "-q")
        builder.kill()
    provider("docker").sweep()
    assert not team.docker("images", "-q")


@pytest.fixture
def small_disk(tmp_path):
    """The id of a process in whose mount namespace `disk` is a small tmpfs."""
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=72m tmpfs disk && echo mounted && exec cat"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as holder:
        require(holder.stdout.readline(), "user namespaces that may mount a tmpfs")
        yield holder.pid


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(b"x" * 2**20)


def test_a_disk_that_fills_under_an_agent_keeps_its_take_and_starts_no_other(team, small_disk):
    team.url = "off"
    team.start("1", "2")
    team.bell.held = {"2-1"}
    machine = team.machine("m", BERBENCH_RESULTS=str(team.folder / "disk" / "results"))
    disk = Path(f"/proc/{small_disk}/root{team.folder}/disk")
    enter = ["nsenter", f"--target={small_disk}", "--user", "--mount", "--preserve-credentials"]
    command = [*enter, "env", f"--chdir={team.shop.path}", *BERBENCH]
    started = partial(team.shop.started, "run", "e", command=command, env=machine.env)
    with started() as run:
        wait_for(lambda: team.bell.rings or run.poll() is not None)
        assert processes_of(machine, "a word of no command"), run.output()
        fill(disk / "ballast")
        wait_for(lambda: not list(disk.glob("results/tmp/*/reserve")))
        fill(disk / "ballast")  # whatever filled the disk takes the reserve too
        team.bell.let_go.set()
        assert run.wait(90) == 1 and "is nearly full" in run.output(), run.output()

    fill(disk / "ballast")
    with started() as run:
        assert run.wait(90) == 1 and "No space left" in run.output(), run.output()
    assert team.bell.starts == {"2-1": 1}
    (disk / "ballast").unlink()
    with started() as run:
        assert run.wait(90) == 0 and "1 reused, 1 to run" in run.output(), run.output()
    assert team.bell.starts == {"1-1": 1, "2-1": 1}
