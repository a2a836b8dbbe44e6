"""Whatever befalls a take, its spend is kept and no finished step is paid for again.

The agents are scripts, which ask the mock model API through the gateway. They name each request,
so that a test can count them and choose each one's answer.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from berbench.sandbox.docker import engine
from tests.agents.bench import Bench, StoredTake
from tests.cache.test_faults import fill, small_disk
from tests.support.mock_model_api import TOKENS_PER_REPLY, MockModelApi
from tests.support.repo import BERBENCH
from tests.support.shop import Shop, wait_for

__all__ = ["small_disk"]

FIX = "echo fixed > hello.txt"
REPLY_USD = 0.0014
QUICKLY = {"BERBENCH_BACKOFF": "0.01s", "BERBENCH_DRAIN": "0.1s"}
ASK = """
import json, os, sys, urllib.request
body = {"model": sys.argv[2], "messages": [], "metadata": sys.argv[1]}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
key = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), key)).read()
"""
PLAN = "echo plan > plan.txt; echo fixed > $BERBENCH_HANDOVER/word"
BUILD = "test -f plan.txt && cp $BERBENCH_HANDOVER/word hello.txt"


def ask(name, model="claude-sonnet-5"):
    return f"python3 -c {shlex.quote(ASK)} {name} {model}"


class Workshop(Bench):
    started = Shop.started

    def add_agent(self, name, run, **settings):
        models = {"sonnet": {"id": "claude-sonnet-5"}}
        self.add_script(name, run, gateway="anthropic", models=models, **settings)

    def add_flow(self, plan=PLAN, build=BUILD, **planner):
        self.add_agent("planner", f"{ask('plan')}; {plan}", **planner)
        self.add_agent("builder", f"{ask('build')} && {build}")
        steps = [{"name": "plan", "tool": "planner"}, {"name": "build", "tool": "builder"}]
        self.write({".ber/bench/tools/flow.yaml": {"type": "workflow", "steps": steps}})

    def fail(self, name, error):
        self.api.error = lambda request: error if request.body["metadata"] == name else None

    def has_asked(self, name):
        return any(request.body["metadata"] == name for request in self.api.requests)

    def in_background(self, tool, *args, env=None, **options):
        self.add_experiment("e", tool)
        env = self.api.env | QUICKLY | (env or {})
        return self.started("run", "e", "--include-unvalidated", *args, env=env, **options)

    def stop_at_build(self):
        """Leaves a take whose first step is finished."""
        self.fail("build", "401")
        [take] = self.run("flow", code=1)
        self.api.error = None
        return take

    @property
    def paid(self):
        return [request.body["metadata"] for request in self.api.answered()]

    @property
    def passed(self):
        return list(self.verdicts("e").values()) == ["passed"]


@pytest.fixture
def shop(tmp_path, home):
    shop = Workshop(tmp_path / "repo")
    with MockModelApi(tmp_path) as shop.api:
        yield shop


def containers_of(process):
    owned = f"label={engine.OWNER}={engine._machine()}/{process.pid}"
    return subprocess.check_output(["docker", "ps", "-q", "--filter", owned], text=True).split()


def payers(take):
    return [step["paid_by"] for step in take["steps"]]


def test_a_workflow_goes_on_from_the_step_that_met_a_rate_limit(shop):
    def limited(request):
        is_build = request.body["metadata"] == "build"
        return "429" if is_build and len(list(shop.store.glob("cells/*/takes/*"))) < 2 else None

    shop.prepare().add_flow()
    shop.api.error = limited
    first, second, last = shop.run("flow", env=QUICKLY)

    assert shop.paid == ["plan", "build"] and shop.passed
    assert first["fault"]["kind"] == second["fault"]["kind"] == "rate_limit"
    assert payers(last) == [first["id"], ""]
    assert "fresh sandbox" in last["steps"][0]["notes"][0]
    assert last.file("steps/0-plan/handover/word") == "fixed\n"
    assert "plan.txt" in last.file("agent.patch")
    assert "plan.txt" not in last.file("steps/1-build/step.patch")
    assert shop.report("e")["cells"][0]["cost_usd"] == pytest.approx(2 * REPLY_USD)


def test_the_next_step_finds_the_tree_and_the_handover_files_as_they_were(shop):
    plan = """
        rm old.txt; echo more >> stamp; printf '\\0\\377' > 'bin é'; ln -s stamp link
        cd $BERBENCH_HANDOVER; rm from-pre; mkdir a; echo true > 'a/b?*'; chmod +x 'a/b?*'
        ln -s a link; touch "$(printf '\\377')"; cd - >/dev/null
    """
    look = """
        find . $BERBENCH_HANDOVER -name .git -prune -o ! -type d -printf '%p %y %l ' \\
            '(' -executable -printf x -o -true ')' -print0 | sort -z | cksum; cat stamp bin* | cksum
    """
    pre = "date +%N > stamp; touch $BERBENCH_HANDOVER/from-pre"
    shop.prepare(files={"old.txt": "old\n"}).add_flow(plan + look, build=look.strip(), pre=pre)
    first = shop.stop_at_build()
    [last] = shop.run("flow")
    assert payers(last) == [first["id"], ""]
    assert last.file("steps/1-build/stdout.log") == first.file("steps/0-plan/stdout.log") != ""
    assert last.file("pre.patch") == first.file("pre.patch")


@pytest.mark.parametrize("name", ["checkpoint.jsonl", "pre.patch"])
def test_damaged_work_is_not_used(shop, name):
    shop.prepare().add_flow(pre="echo 1 > stamp")
    path = shop.stop_at_build().folder / name
    path.write_bytes(path.read_bytes().replace(b"1", b"2", 1))
    [last] = shop.run("flow")
    assert payers(last) == ["", ""] and shop.passed
    assert "is damaged" in shop.result.err


def test_a_fresh_run_takes_over_nothing_from_the_generation_before(shop):
    shop.prepare().add_flow()
    shop.stop_at_build()
    shop.run("flow")
    [fresh] = shop.run("flow", args=["--fresh"])
    assert payers(fresh) == ["", ""]


def test_a_step_that_was_taken_over_counts_towards_max_cost(shop):
    shop.prepare().add_flow(build=f"{ask('more')} && {ask('more')}")
    capped = {"tool": "flow", "max_cost": 2 * REPLY_USD}
    shop.fail("build", "401")
    shop.run(capped, code=1)
    shop.api.error = None
    [last] = shop.run(capped)
    assert (last.step["ending"], shop.paid) == ("max_cost", ["plan", "build"])


def test_a_step_that_was_taken_over_counts_towards_the_time_limit(shop):
    shop.prepare(timeout="8s").add_flow(plan="sleep 4", build="sleep 5")
    shop.stop_at_build()
    [last] = shop.run("flow")
    assert [step["ending"] for step in last["steps"]] == ["finished", "timeout"]


def test_a_spent_budget_keeps_the_finished_step(shop):
    shop.prepare().add_flow()
    [first] = shop.run("flow", args=["--budget", str(REPLY_USD)], code=1)
    [last] = shop.run("flow")
    assert first["fault"]["kind"] == "budget" and payers(last) == [first["id"], ""]
    assert shop.paid == ["plan", "build"] and shop.passed


def test_a_kill_keeps_the_spend_and_the_finished_step(shop):
    shop.prepare().add_flow(build=f"{ask('more')} && {BUILD}")
    shop.fail("more", "hang")
    with shop.in_background("flow"):
        wait_for(lambda: shop.has_asked("more"))
    shop.api.error = None
    killed, last = shop.run("flow")

    assert killed["fault"]["kind"] == "interrupted"
    assert [step["usage"]["complete"] for step in killed["steps"]] == [True, False]
    assert killed.tokens == TOKENS_PER_REPLY
    assert payers(last) == [killed["id"], ""]
    assert shop.paid == ["plan", "build", "build", "more"] and shop.passed


def test_a_kill_just_before_the_take_is_published_costs_nothing(shop, tmp_path):
    (tmp_path / "dies.py").write_text(
        "import os, runpy\n"
        "from berbench.store import disk\n"
        "publish = disk.publish\n"
        "disk.publish = lambda a, b: os._exit(9) if b.parent.name == 'takes' else publish(a, b)\n"
        "runpy.run_module('berbench', run_name='__main__')\n"
    )
    shop.prepare().add_agent("mine", f"{ask('fix')}; {FIX}")
    with shop.in_background("mine", command=[sys.executable, tmp_path / "dies.py"]) as run:
        assert run.wait(90) == 9, run.output()
    killed, last = shop.run("mine")
    assert payers(last) == [killed["id"]] and last.step["notes"] == []
    assert shop.paid == ["fix"] and shop.passed


def test_a_dead_container_keeps_the_spend_and_the_finished_step(shop):
    shop.prepare("docker").add_flow(build=f"{ask('more')} && {BUILD}")
    shop.fail("more", "hang")
    with shop.in_background("flow") as run:
        wait_for(lambda: shop.has_asked("more") or run.poll() is not None)
        subprocess.run(["docker", "kill", *containers_of(run)], check=True)
        assert run.wait(90) == 1, run.output()
    [dead] = [StoredTake(path) for path in shop.store.glob("cells/*/takes/*")]
    assert (dead["fault"]["kind"], dead.tokens) == ("infrastructure", TOKENS_PER_REPLY)

    shop.api.error = None
    [last] = shop.run("flow")
    assert payers(last) == [dead["id"], ""] and shop.passed


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_agents_work_outlives_an_interrupted_post_command(shop, tmp_path, how):
    (tmp_path / "shown").mkdir()
    shop.prepare(settings={"sandbox_mounts": [str(tmp_path / "shown")]})
    post = [f"echo once >> post.txt; echo began; test -f {tmp_path}/shown/go || sleep 90"]
    shop.add_agent("mine", f"{ask('fix')}; {FIX}; touch junk", post=[*post, "rm junk"])
    with shop.in_background("mine") as run:
        wait_for(lambda: any(log.read_text() for log in shop.store.glob("tmp/*/steps/*/post.log")))
        run.send_signal(how)
        run.wait(90)
    (tmp_path / "shown/go").touch()
    last = shop.run("mine")[-1]

    assert shop.paid == ["fix"] and shop.passed
    patch = last.file("agent.patch")
    assert patch.count("+once") == 1 and "junk" not in patch
    assert last.file("steps/*/step.patch") == patch


def test_an_overload_in_mid_task_is_ridden_out_and_its_time_given_back(shop):
    began = []

    def overloaded(request):
        if request.body["metadata"] == "second":
            began.append(time.monotonic())
            return "529" if time.monotonic() < began[0] + 6 else None
        return None

    shop.api.error = overloaded
    shop.prepare(timeout="5s").add_agent("mine", f"{ask('first')} && {ask('second')} && {FIX}")
    [take] = shop.run("mine", env={"BERBENCH_BACKOFF": "1.5s"})

    assert take.step["ending"] == "finished" and shop.passed
    assert take.step["seconds"] < 5 < take.step["waited_seconds"]
    assert len(take.file("steps/*/requests.jsonl").splitlines()) == len(shop.api.requests)


def test_an_overload_before_any_spend_ends_the_take_at_once(shop):
    shop.api.error = lambda request: None if shop.api.requests else "529"
    shop.prepare().add_agent("mine", f"{ask('fix')} && {FIX}")
    first = shop.run("mine", env=QUICKLY, code=None)[0]
    assert (first["fault"]["kind"], first["fault"]["overloaded"]) == ("outage", True)
    assert first.step["waited_seconds"] == 0


def test_under_a_cap_a_model_with_no_price_is_refused_by_name(shop):
    shop.prepare().add_agent("mine", f"{ask('first')}; {ask('second', 'in-house-7')}; {FIX}")
    [take] = shop.run({"tool": "mine", "max_cost": 1}, code=1)
    assert take["fault"]["kind"] == "unknown_model" and shop.paid == ["first"]
    assert "in-house-7" in take["fault"]["message"] and "pricing.yaml" in take["fault"]["message"]


def test_a_script_that_paid_is_graded_though_its_last_command_is_missing(shop):
    shop.prepare().add_agent("fixes", f"{ask('fix')}; {FIX}; no-such-command")
    shop.add_agent("thinks", f"{ask('think')}; no-such-command")
    shop.run("fixes", "thinks")
    assert shop.verdicts("e") == {"fixes/sonnet": "passed", "thinks/sonnet": "no_changes"}


def test_a_terminal_that_goes_away_costs_no_take(shop):
    shop.prepare().add_agent("mine", f"echo first; {ask('fix')}; seq 1000; {FIX}")
    shop.add_experiment("e", "mine")
    command = [*BERBENCH, "run", "e", "--include-unvalidated", "--follow"]
    env = os.environ | shop.api.env
    with subprocess.Popen(command, cwd=shop.path, env=env, stderr=subprocess.PIPE) as run:
        shop.api.error = lambda request: run.stderr.close()
        run.wait(90)
    shop.api.error = None
    assert shop.run("mine") == []
    assert shop.paid == ["fix"] and shop.passed


def test_a_full_disk_costs_the_transcript_and_not_the_take(shop, small_disk, tmp_path):
    disk = Path(f"/proc/{small_disk}/root{tmp_path}/disk")

    def fill_the_disk(request):
        fill(disk / "ballast")
        wait_for(lambda: not list(disk.glob("results/tmp/*/reserve")))

    shop.api.error = fill_the_disk
    shop.prepare().add_agent("mine", f"{ask('fix')}; yes words | head -c 18000000; {FIX}")
    enter = ["nsenter", f"--target={small_disk}", "--user", "--mount", "--preserve-credentials"]
    command = [*enter, "env", f"--chdir={shop.path}", *BERBENCH]
    env = {"BERBENCH_RESULTS": str(tmp_path / "disk/results")}
    with shop.in_background("mine", command=command, env=env) as run:
        assert run.wait(90) == 0, run.output()

    [take] = map(StoredTake, disk.glob("results/cells/*/takes/*"))
    assert "+fixed" in take.file("agent.patch") and take.tokens == TOKENS_PER_REPLY
    assert "logs were not kept" in take.step["notes"][0]
    [grade] = disk.glob("results/cells/*/grades/*/grade.json")
    assert json.loads(grade.read_text())["verdict"] == "passed"
