"""`--scheduler`, with a real Dask scheduler and workers on loopback, over TLS."""

import re
import signal

from tests.agents.bench import CLAUDE, Bench
from tests.support.agent_clis import use_real_clis
from tests.support.mock_model_api import ANTHROPIC_KEY, MockModelApi
from tests.support.s3 import free_ports
from tests.support.shop import wait_for


def verdicts(machine):
    return [(cell["key"], cell["verdict"], cell["cost_usd"]) for cell in machine.report()["cells"]]


def test_two_workers_give_one_machines_results_though_one_is_killed(team, cluster):
    team.start("1", "2", others=["noop"])
    cluster.join("one", "two", MY_KEY="made-up-key", BERBENCH_CLAIM_LEASE="3s")
    team.bell.held = {"2-1"}
    client = cluster.client(team, "client")
    with client.started("run", "e", "--scheduler", cluster.address) as run:
        wait_for(lambda: "2-1" in team.bell.rings and "[3/4]" in run.output())
        busy = (w for w in cluster.workers.values() if any(w.home.glob(".local/**/tmp/*/steps")))
        next(busy).kill()
        team.bell.let_go.set()
        assert run.wait(120) == 0, run.output()
    assert "2 workers, 2 cells at a time" in run.output()
    warnings = [line for line in run.output().splitlines() if "warning" in line]
    assert len(warnings) == 1 and "does not exist" in warnings[0]  # the cache is new
    assert team.bell.starts == {"1-1": 1, "2-1": 2}
    assert team.machine("reader", key="").run() == {"fetch": 4}

    alone = team.machine("alone", BERBENCH_CACHE="off")
    alone.run()
    assert verdicts(client) == verdicts(alone)


def test_without_a_cache_ctrl_c_stops_agents_and_a_killed_client_loses_no_take(team, cluster):
    team.url = "off"
    team.start("1")
    cluster.join("one", MY_KEY="made-up-key")
    team.bell.held = {"1-1"}
    client, command = cluster.client(team, "client"), ["run", "e", "--scheduler", cluster.address]
    with client.started(*command) as run:
        wait_for(lambda: team.bell.rings)
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130, run.output()
    assert [take["fault"]["kind"] for take in client.takes()] == ["interrupted"]

    with client.started(*command):
        wait_for(lambda: len(team.bell.rings) == 2)
    team.bell.let_go.set()
    wait_for(lambda: any(cluster.workers["one"].home.glob(".local/**/grade.json")))
    client.ber(*command)
    assert team.bell.starts == {"1-1": 2} and verdicts(client)[0][1] == "passed"

    team.shop.edit("challenges/1/issue.md", "quickly", "slowly")
    team.bell.let_go.clear()
    client.env["BERBENCH_CLUSTER_TIMEOUT"] = "3s"
    with client.started(*command) as run:
        wait_for(lambda: len(team.bell.rings) == 3)
        cluster.workers["one"].kill()
        assert run.wait(60) == 1 and "no worker left" in run.output(), run.output()


def test_a_worker_runs_a_real_cli_with_its_own_key_and_the_clients_prices(cluster, tmp_path, home):
    use_real_clis()
    bench = Bench(tmp_path / "repo")
    with MockModelApi(tmp_path) as bench.api:
        bench.prepare()
        rates = dict.fromkeys(("input", "cache_read", "cache_write", "output"), 1.0)
        bench.write({".ber/bench/pricing.yaml": {"models": {"own-model": rates}}})
        bench.overlay("claude-code", models={"own": {"id": "own-model", "effort": ["high"]}})
        cluster.join("one", **bench.api.env, XDG_CACHE_HOME=str(home / ".cache"))
        bench.add_experiment("e", CLAUDE | {"model": "own", "max_cost": 5})
        bench.ber(
            "run", "e", "--include-unvalidated", "--scheduler", cluster.address, env=cluster.tls
        )
        assert bench.api.answered("anthropic")[0].headers["x-api-key"] == ANTHROPIC_KEY
    assert list(bench.verdicts("e").values()) == ["passed"]
    assert "claude-code" in (bench.bench / "tools.lock").read_text()  # the first paid cell pins it


def test_a_cluster_that_cannot_do_the_work_is_refused(team, cluster, tmp_path):
    team.start("1")
    client = cluster.client(team, "client", BERBENCH_CLUSTER_TIMEOUT="2s")

    def refusal(address=cluster.address, **env):
        return client.ber("run", "e", "--scheduler", address, code=2, env=env).err

    assert "No Dask scheduler answers" in refusal(f"tls://127.0.0.1:{free_ports(1)[0]}")
    wait_for(lambda: "Scheduler at" in cluster.scheduler.log())
    assert "has no worker" in refusal()

    del client.env["BERBENCH_CLUSTER_TIMEOUT"]
    cluster.join("keyless")
    assert re.search("On the worker .* needs MY_KEY", refusal(MY_KEY="stays-on-the-client"))

    (info := tmp_path / "old" / "berbench-0.0.1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: berbench\nVersion: 0.0.1\n")
    cluster.join("old", PYTHONPATH=str(info.parent))
    assert "has berbench 0.0.1" in refusal() and not team.bell.rings


def test_a_restarted_client_waits_for_the_job_of_the_one_that_was_killed(team, cluster):
    team.url = "off"
    team.start("1")
    cluster.join("one", "two", threads=2, MY_KEY="made-up-key")
    team.bell.held = {"1-1"}
    client, command = cluster.client(team, "client"), ["run", "e", "--scheduler", cluster.address]
    with client.started(*command):
        wait_for(lambda: team.bell.rings)
    with client.started(*command) as again:
        wait_for(lambda: "waiting for the job that an earlier run began" in again.output())
        team.bell.let_go.set()
        assert again.wait(90) == 0, again.output()
    assert team.bell.starts == {"1-1": 1}
    assert client.report()["spend"] == {
        "counted": {"takes": 1, "cost_usd": 0.25, "at_least_usd": 0.25}
    }
