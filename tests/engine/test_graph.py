"""`berbench run` and doit's own commands are one graph, and the way through it is short."""

import json
import subprocess
import sys

import pytest

from tests.support.shop import FIX

# Runs the CLI, and notes what doit's runner executes and how the agent's command is reached.
SPY = """
import atexit, json, sys, threading, traceback
from doit.runner import Runner
from berbench.cli import main
from berbench.sandbox.local.sandbox import LocalSandbox

seen = {"tasks": {}, "order": [], "frames": []}
execute, run = Runner.execute_task, LocalSandbox.run

def execute_task(self, task):
    edges = {*task.task_dep, *task.setup_tasks, *task.calc_dep}
    seen["tasks"][task.name] = [sorted(each) for each in (edges, task.file_dep, task.targets)]
    seen["order"].append(task.name)
    return execute(self, task)

def run_command(self, command):
    if "echo fixed" in " ".join(command.argv):
        waiting = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])
        frames = [*waiting, *traceback.extract_stack()]
        ours = [(f.filename, f.name) for f in frames if "/berbench/" in f.filename]
        seen["frames"] = [name for file, name in ours if not file.endswith("cli/__init__.py")]
    return run(self, command)

Runner.execute_task, LocalSandbox.run = execute_task, run_command
atexit.register(lambda: json.dump(seen, open("../seen.json", "w")))
main()
"""


@pytest.fixture
def spied(shop, tmp_path, monkeypatch):
    shop.start("1", "2")
    shop.add_script("right", FIX)
    shop.add_experiment("e", "right", "noop")

    def spied(*args, store="store"):
        monkeypatch.setenv("BERBENCH_RESULTS", str(tmp_path / store))
        done = subprocess.run(
            [sys.executable, "-c", SPY, *args], cwd=shop.path, capture_output=True
        )
        assert done.returncode == 0, done.stderr.decode()
        text = (tmp_path / "seen.json").read_text()
        return json.loads(text.replace(str(tmp_path / store), "STORE"))

    return spied


def test_run_and_doit_execute_the_same_tasks_with_the_same_edges(spied):
    tasks = spied("run", "e")["tasks"]
    assert tasks == spied("doit", "run:e", store="other")["tasks"]

    cells = [f"cell:e/{id}/{config}/1" for id in "12" for config in ("noop", "right")]
    visible = {name for name in tasks if not name.startswith("_")}
    assert visible == {"validate:1", "validate:2", *cells, "report:e", "run:e"}
    assert tasks["validate:1"][0] == ["challenge:1"] and tasks["report:e"][0] == cells
    edges, files, (target,) = tasks["cell:e/2/right/1"]
    assert edges == ["validate:2"] and target.startswith("STORE/cells/") and "/verdict-" in target
    assert {"issue.md", "e.yaml", "right.yaml"} <= {path.rpartition("/")[2] for path in files}


@pytest.mark.parametrize("command", [["run", "e"], ["doit", "run", "-n", "8", "run:e"]])
def test_every_challenge_is_validated_before_any_cell_starts(spied, command):
    kinds = [name.partition(":")[0] for name in spied(*command)["order"] if name[0] != "_"]
    assert kinds == ["validate"] * 2 + ["cell"] * 4 + ["report", "run"]


def test_under_run_a_finished_cell_is_no_task(spied):
    spied("run", "e", "--challenge", "1")
    assert not [name for name in spied("run", "e")["tasks"] if "/1/" in name and "cell" in name]


def test_the_way_from_the_cli_to_an_agent_is_at_most_eight_frames(spied):
    frames = spied("run", "e")["frames"]
    assert frames[0] == "run" and "solve" in frames and len(frames) <= 8, frames


def test_doit_checks_every_credential_before_it_spends(shop):
    shop.start("1")
    shop.add_script("right", FIX)
    shop.add_script("keyed", FIX, auth={"env": ["MY_KEY"]})
    shop.add_experiment("e", "right", "keyed")
    assert "MY_KEY" in shop.ber("doit", "run:e", code=2).text and not shop.takes()


def test_a_broken_experiment_stops_no_other_task(shop):
    shop.start("1")
    shop.add_experiment("good", "gold")
    shop.add_experiment("broken", "glod")
    assert "The experiment broken cannot be used" in shop.ber("doit", "run:good").err
    assert shop.verdicts("good") == {"gold": "passed"}
    assert "no tool called 'glod'" in shop.ber("doit", "run:broken", code=2).out


def test_a_selection_may_ask_for_more_once_it_has_seen_results(shop):
    import berbench
    from berbench.engine.engine import Engine
    from berbench.engine.experiment import ExperimentRun
    from berbench.engine.graph import Graph
    from berbench.engine.runner import run_tasks

    shop.start("1", "2", "3")
    shop.add_experiment("e", "gold", "noop")
    bench = berbench.open(shop.path)
    plan = bench.plan("e")

    def winners_go_on(plan, result):
        first = [each for each in plan.cells if each.cell.exam.id == "1"]
        yield first
        winners = [each.cell.config for each in first if result(each.cell).verdict == "passed"]
        yield [p for p in plan.cells if p.cell.exam.id == "2" and p.cell.config in winners]

    engine = Engine(plan.project, plan.store, plan.cache)
    graph = Graph(engine)
    for challenge, exam in zip(berbench.api.challenges.load(bench), plan.matrix.exams, strict=True):
        graph.add_challenge(challenge, exam)
    run = ExperimentRun(engine, plan.plan, selection=winners_go_on)
    graph.add_experiment(run, plan.plan.cells)
    run_tasks(graph, [run.task])
    engine.close()
    measured = sorted((take["challenge"], take["config"]) for take in shop.takes())
    assert measured == [("1", "gold"), ("1", "noop"), ("2", "gold")]
    assert sorted(engine.validations) == ["1", "2"]
