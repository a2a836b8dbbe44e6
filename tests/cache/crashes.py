"""Kills runs at seeded random moments, and checks after each what must still hold."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tests.support.shop import wait_for


@dataclass
class Tally:
    kills: int = 0
    cells: int = 0
    cut_short: int = 0  # agents that had started, and whose takes were not yet stored


def processes_of(machine, word):
    """Those that the machine's runs started: on the host by their home, in a sandbox by `word`."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            command = (folder / "cmdline").read_bytes()
            home = f"HOME={machine.env['HOME']}".encode()
            if word.encode() in command or home in (folder / "environ").read_bytes():
                found.append(command.replace(b"\0", b" ")[:200])
    return found


def crash(team, sandbox, kills, seed):
    draw, tally = random.Random(seed), Tally()
    nap = f"9999.{os.getpid()}{seed}"
    team.bell.script += f"sleep {nap} &\nsleep 0.3\n"
    team.start("1", "2", sandbox=sandbox)
    if sandbox == "docker":
        team.use_docker()
    machine, finished, starts = team.machine("crashing"), {}, {}

    def extend():
        """So that there are always cells to measure."""
        team.shop.add_experiment("e", "agent", attempts=len(finished) // 2 + 2, concurrency=2)

    def check():
        takes = [take for take in machine.takes() if not take["fault"]]
        now = {take["key"]: take for take in takes}
        assert len(now) == len(takes), "a cell was measured twice"
        assert all(now.get(key) == take for key, take in finished.items()), "a take was lost"
        assert {cell: team.bell.starts[cell] for cell in starts} == starts, "an agent ran again"
        plan = machine.ber("run", "e", "--dry-run", "--json")
        warnings = [line for line in plan.err.splitlines() if line.startswith("warning")]
        # A kill may come before the cache's first use.
        assert all(f"The cache {team.url} " in line and not now for line in warnings), plan.err
        for cell in plan.json["cells"]:
            assert (cell["status"] != "run") == (cell["key"] in now), cell
            if cell["key"] in now:
                name = f"{cell['challenge']}-{cell['attempt']}"
                starts[name] = team.bell.starts[name]
        finished.update(now)

    # The moments scale with the machine: a kill that comes too late halves the span.
    began = time.monotonic()
    machine.ber("run", "e", "--dry-run")
    span = (time.monotonic() - began) * (20 if sandbox == "docker" else 8)
    while tally.kills < kills:
        extend()
        rings, from_an_agent = len(team.bell.rings), tally.kills % 2
        with machine.started("run", "e") as run:
            if from_an_agent:  # every other kill is near to where money is at stake
                wait_for(lambda: len(team.bell.rings) > rings or run.poll() is not None, 300)  # noqa: B023
            try:
                assert run.wait(draw.uniform(0, span / 2 if from_an_agent else span)) == 0, (
                    run.output()
                )
                span /= 2
            except subprocess.TimeoutExpired:
                draw.choice([os.kill, os.killpg])(run.pid, signal.SIGKILL)
                tally.kills, span = tally.kills + 1, span * 1.1
        check()

    extend()
    machine.run()
    check()
    report = machine.report()
    assert {cell["verdict"] for cell in report["cells"]} == {"passed"} and not report["missing"]
    assert team.machine("reader", key="").run() == {"fetch": len(finished)}
    assert not list(machine.store.glob("tmp/*/")) and not (machine.store / "damaged").exists()
    assert not (left := processes_of(machine, nap)), left
    assert sandbox != "docker" or not team.docker("ps", "-aq")
    tally.cells, tally.cut_short = len(finished), len(team.bell.rings) - len(finished)
    return tally
