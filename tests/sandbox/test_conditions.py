"""What a sandbox gives back to a command, and what it says of the machine."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from berbench.errors import InfrastructureError
from tests.sandbox.rig import run
from tests.sandbox.test_contract import ISOLATED, image, made, on, sandbox  # noqa: F401
from tests.support import machine

# ruff: noqa: F811
pytestmark = on(ISOLATED)

TICKS = "for tick in 1 2 3 4 5 6 7 8; do sleep 0.1; done"
WORK = "exec python3 -c 'import time\nwhile time.process_time() < 0.8: pass'"


@pytest.fixture
def start(sandbox):
    """Starts a script, and returns its process on the host and its future."""
    with ThreadPoolExecutor() as pool:

        def start(script, **options):
            mark = secrets.token_hex(7)
            script = f"{machine.named(mark)}; {script}"
            future = pool.submit(run, sandbox, "sh", "-c", script, **options)
            return machine.find(mark), future

        yield start


def test_a_pause_is_given_back(kind, start):
    pid, future = start(f"{TICKS}; {TICKS}", timeout_seconds=3)
    machine.pause(kind, pid, 3)
    exit = future.result().exit
    assert (exit.code, exit.timed_out) == (0, False)
    assert exit.frozen_seconds > 2.3 and exit.seconds < 3


def test_a_command_that_stops_itself_gets_nothing_back(sandbox):
    exit = run(sandbox, "sh", "-c", "kill -STOP 1 -1 $$", timeout_seconds=1.5).exit
    assert exit.timed_out and exit.frozen_seconds == 0


def test_time_without_a_processor_is_given_back(start):
    pid, future = start(f"sleep 0.4; {WORK}", timeout_seconds=3)
    with machine.starving([pid]):
        exit = future.result().exit
    assert (exit.code, exit.timed_out) == (0, False)
    assert exit.starved_seconds > 1.5


def test_a_command_is_charged_at_least_the_processor_time_that_it_burns(sandbox):
    spin = (
        "from time import process_time as used\nwhile True:\n  until = used() + 0.01\n"
        "  while used() < until: pass\n  print(flush=True)"
    )
    script = f"for each in 1 2 3 4 5 6 7 8; do python3 -Sc '{spin}' & done; wait"
    ran = run(sandbox, "sh", "-c", script, timeout_seconds=1.5)
    burnt_seconds = ran.stdout.count(b"\n") * 0.01
    assert ran.exit.timed_out
    # Where time was given back, others held processors, so it cannot have had more than one.
    assert ran.exit.starved_seconds < 0.3 or burnt_seconds < 2 * ran.exit.seconds


def test_a_killed_sandbox_is_no_exit_code(kind, start):
    pid, future = start("sleep 30")
    machine.kill(kind, pid)
    with pytest.raises(InfrastructureError):
        future.result()


def test_a_command_that_kills_itself_has_an_exit_code(sandbox):
    for targets in ("$$", "1 -1 $$") * 3:
        assert run(sandbox, "sh", "-c", f"kill -KILL {targets}").exit.code == 137


def test_only_the_child_that_exceeds_the_memory_is_killed(sandbox):
    hog = "python3 -c \"import time; data = b'x' * 400 * 2**20; time.sleep(30)\""
    ran = run(sandbox, "sh", "-c", f"{hog}; echo $?")
    assert (ran.exit.code, ran.stdout) == (0, b"137\n")
    assert ran.exit.over_memory and not ran.exit.machine_out_of_memory
    assert not run(sandbox, "true").exit.over_memory


def test_only_the_child_that_exceeds_the_processes_fails(sandbox):
    crowd = "sh -c 'for i in $(seq 100); do sleep 30 & done; wait'"
    ran = run(sandbox, "sh", "-c", f"{crowd} || echo failed")
    assert (ran.exit.code, ran.stdout) == (0, b"failed\n")
    assert ran.exit.over_processes
