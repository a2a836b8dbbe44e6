"""Seeded bad luck under each driver: the bill, the cap and finished steps hold through all of it.

The agents are a scripted workflow of two steps, in Docker. The provider deals the faults, each at
the moment of a request. Set FAULT_SEED for other luck.
"""

import os
import random
import re
import secrets
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import pytest

from tests.support.provider import REQUEST_USD, reported_spend
from tests.support.repo import BERBENCH
from tests.support.sandboxes import require_docker
from tests.support.services import BASE_IMAGE
from tests.support.shop import FIX, wait_for

FAULTS = ["kill", "dead container", "cut", "429", "529"]
REQUESTS = {"cheap": 1, "dear": 4}  # in each step
MOST_RUNS = 12


def has_open_accounts(home):
    # os.walk, unlike rglob, passes over a folder that is removed meanwhile.
    return any(path.endswith("/ledger") and any(inside) for path, *inside in os.walk(home))


class Luck:
    """Deals every kind of fault in a shuffled order, with a few good requests in between."""

    def __init__(self, seed, rounds):
        draw = random.Random(seed)
        self.deck = []
        for _ in range(rounds):
            for fault in draw.sample(FAULTS, len(FAULTS)):
                repeats = draw.randint(1, 4) if fault.isdigit() else 1
                self.deck += [None] * draw.randint(1, 4) + [fault] * repeats
        self.kills = 0
        self._lock = threading.Lock()

    def next(self):
        with self._lock:
            fault = self.deck.pop(0) if self.deck else None
            self.kills += fault == "kill"
            return fault


class Driver:
    """Starts runs of the experiment `e`, and kills them."""

    def __init__(self, name, shop, concurrency, request):
        self.name, self.shop, self.concurrency = name, shop, concurrency
        self.label = f"test={secrets.token_hex(8)}"
        self.env = {"BERBENCH_BACKOFF": "0.3s"}
        self.process = None
        self.kills = 0
        if name == "dask":
            self.cluster = request.getfixturevalue("cluster")
            self.env |= self.cluster.tls
            self.join()

    def join(self):
        self.worker = f"worker-{len(self.cluster.workers)}"
        self.cluster.join(self.worker, threads=self.concurrency, BERBENCH_BACKOFF="0.3s")

    def run(self, budget=None):
        """Gives the exit code and the output."""
        at_a_time = str(self.concurrency)
        command = [*BERBENCH, "run", "e", "--concurrency", at_a_time]
        if self.name == "doit":
            command = [sys.executable, "-m", "doit", "run", "-n", at_a_time, "run:e"]
        elif self.name == "dask":
            command += ["--scheduler", self.cluster.address]
        env = self.env | ({"BERBENCH_BUDGET": str(budget)} if budget else {})
        with self.shop.started(command=command, env=env) as self.process:
            code = self.process.wait(300)
        if self.name == "dask" and code == -signal.SIGKILL:  # its jobs go on, under its cap
            wait_for(lambda: not has_open_accounts(self.cluster.workers[self.worker].home))
        assert "Traceback" not in self.process.output(), self.process.output()
        return code, self.process.output()

    def kill(self):
        self.kills += 1
        if self.name == "dask" and self.kills % 2:
            self.cluster.workers[self.worker].kill()
            self.join()
            return
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)

    def docker(self, *args):
        command = ["docker", *args, "--filter", f"label={self.label}"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()

    def kill_containers(self):
        subprocess.run(["docker", "kill", *self.docker("ps", "-q")], capture_output=True)

    def clear_up(self):
        subprocess.run(["docker", "rm", "-f", *self.docker("ps", "-aq")], capture_output=True)
        subprocess.run(["docker", "rmi", *self.docker("images", "-aq")], capture_output=True)


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("name", ["run", "doit", "dask"])
def test_the_bill_the_cap_and_finished_steps_hold(shop, provider, request, name, concurrency):
    require_docker()
    driver = Driver(name, shop, concurrency, request)
    request.addfinalizer(driver.clear_up)
    shop.start("cheap", "dear", sandbox="docker")
    dockerfile = f"FROM {BASE_IMAGE}\nLABEL {driver.label}\n"
    shop.write({"Dockerfile.berbench": dockerfile, "dodo.py": "from berbench.dodo import *\n"})
    provider.add_agent(shop, "plan", REQUESTS, then="touch plan.txt")
    provider.add_agent(shop, "build", REQUESTS, then=f"test -f plan.txt && {FIX}")
    steps = [{"name": step, "tool": step} for step in ("plan", "build")]
    shop.write({".ber/bench/tools/flow.yaml": {"type": "workflow", "steps": steps}})
    attempts = max(3, concurrency)
    shop.add_experiment("e", "flow", attempts=attempts)

    # A cheap past lets dear cells start side by side, so that the cap has to cut them off.
    shop.edit("challenges/dear/challenge.yaml", "base_fail: true", "base_fail: false")
    code, output = driver.run()
    assert code == 0 and f"Spent ${provider.billed_usd:.2f}." in output, output
    shop.edit("challenges/dear/challenge.yaml", "base_fail: false", "base_fail: true")

    luck = Luck(f"{os.environ.get('FAULT_SEED', 0)} {name} {concurrency}", rounds=1)

    def mishap(cell, step):
        fault = luck.next()
        if fault == "kill":
            driver.kill()
        elif fault == "dead container":
            driver.kill_containers()
        return fault

    provider.mishap = mishap
    budgets = iter([0.2 * attempts, None, 1.5, None, 3])
    for _ in range(MOST_RUNS):
        budget, before = next(budgets, None), provider.billed_usd
        code, output = driver.run(budget)
        wait_for(lambda: not provider.unanswered)
        billed = round(provider.billed_usd - before, 6)
        if budget:
            assert billed <= budget + concurrency * REQUEST_USD + 1e-9, output
        if said := re.search(r"Spent (at least )?\$(\d+\.\d\d)(?! on)", output):
            spent = float(said[2])
            assert spent <= billed if said[1] else spent == billed, f"${billed}\n{output}"
        else:
            assert code == -signal.SIGKILL or not billed, output
        exact, at_least = reported_spend(shop.report("e"))
        assert exact in (None, provider.billed_usd) and at_least <= provider.billed_usd, output
        if code == 0:
            break
    assert code == 0, output

    assert not set(luck.deck) & set(FAULTS), "some faults were never dealt"
    whole = sum(purchase.whole for purchase in provider.purchases)
    assert at_least >= (whole - luck.kills * concurrency) * REQUEST_USD - 1e-9
    assert [cell["verdict"] for cell in shop.report("e")["cells"]] == ["passed"] * 2 * attempts
    assert sum(not take["fault"] for take in shop.takes()) == 2 * attempts
    for cell in {purchase.cell for purchase in provider.purchases}:
        bought = [purchase.step for purchase in provider.purchases if purchase.cell == cell]
        assert "plan" not in bought[bought.index("build") :], f"{cell} planned again: {bought}"
