"""The graph under doit's own commands."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support.shop import FIX, agents_at_work, statuses, wait_for

DOIT = [sys.executable, "-m", "doit"]
OWN_TASK = """
from berbench.dodo import *

def task_publish():
    return {"actions": ["cp %(dependencies)s published.json"], "file_dep": [report_path("e")]}
"""


@pytest.fixture
def graph(shop):
    shop.start("1", "2")
    shop.add_script("right", FIX)
    shop.add_experiment("e", "right", "noop")
    shop.add_experiment("shares", "right")
    shop.write({"dodo.py": OWN_TASK})
    return shop


@pytest.fixture(
    params=[DOIT, [sys.executable, "-m", "berbench", "doit"]], ids=["plain", "berbench"]
)
def doit(request, graph):
    return lambda *args, code=0: run(graph, [*request.param, *args], code)


def run(shop, command, code=0):
    done = subprocess.run(command, cwd=shop.path, capture_output=True, text=True, timeout=120)
    text = done.stdout + done.stderr
    assert "Traceback" not in text and code in (None, done.returncode), text
    return text


def test_tasks_are_listed_explained_and_selected(graph, doit):
    listing = doit("list", "--all", "--quiet").split()
    wanted = {"challenge:1", "validate:2", "cell:e/1/right/1", "run:e", "report:shares"}
    assert wanted <= set(listing)
    doit()
    doit("-a")
    doit("run", "cell:effort=high", code=None)
    doit("run:e", "challenge=1", code=None)
    assert not graph.takes()

    doit("run", "-n", "2", "cell:e/*/right/*")
    assert len(graph.takes()) == 2 and graph.report("latest")["experiment"] == "e"
    assert "noop" in doit("run:e", "run:shares")
    takes = graph.takes()
    assert len(takes) == 4 and statuses(graph.plan("e")) == {"reused": 4}

    doit("forget", "--all")
    doit("clean", "--clean-all")
    info = doit("info", "cell:e/1/right/1")
    assert "up-to-date" in info and "issue.md" in info and "/verdict-" in info
    doit("-a", "run:e")
    assert graph.takes() == takes

    graph.edit("challenges/1/issue.md", "quickly", "slowly")
    assert "prompt changed: 'quickly.' → 'slowly.'" in doit("info", "cell:e/1/right/1", code=1)


def test_berbench_doit_refuses_what_it_cannot_do(graph):
    assert "Did you mean 'run:e'?" in graph.ber("doit", "info", "run:f", code=2).err
    assert "keeps none" in graph.ber("doit", "ignore", "cell", code=2).err  # it would not last


def test_a_missing_file_is_bad_usage_and_says_where_the_results_are(graph):
    graph.run("e", "--challenge", "1")
    graph.write({".ber/bench/challenges/1/issue.md": None})
    for command in (["doit"], ["report", "e"]):
        error = graph.ber(*command, code=2).err
        assert "1/issue.md: no such file" in error and "berbench report list" in error
    assert graph.verdicts("latest") == {"right": "passed", "noop": "no_changes"}


def test_a_task_of_the_users_own_depends_on_a_report(graph):
    assert ".  publish" in run(graph, [*DOIT, "publish"])
    assert "-- publish" in run(graph, [*DOIT, "publish"])
    assert not graph.takes()
    assert ".  publish" in run(graph, [*DOIT, "run:e", "publish"])
    assert '"passed"' in (graph.path / "published.json").read_text()


def test_bare_doit_spends_nothing_when_the_user_replaces_its_config(graph):
    graph.write({"dodo.py": OWN_TASK + "DOIT_CONFIG = {'continue': True}\n"})
    assert "no task was named" in run(graph, DOIT, code=None)
    assert not graph.takes()


@pytest.mark.parametrize("flags", [[], ["-n", "2"]])
def test_a_signal_ends_the_agents_and_keeps_their_takes(graph, flags, home):
    graph.add_script("right", "echo started; sleep 300")
    with graph.started("run", *flags, "run:shares", command=DOIT) as process:
        wait_for(lambda: agents_at_work(home) == (2 if flags else 1))
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == 130, process.output()
    assert "Traceback" not in process.output()
    assert {take["fault"]["kind"] for take in graph.takes()} == {"interrupted"}
