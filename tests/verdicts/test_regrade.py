"""`run --regrade`, and the grade that counts. The agents are scripted."""

import json
import shutil

import pytest

from tests.cache.conftest import team
from tests.compatibility.conftest import released

__all__ = ["released", "team"]


def spoil(machine, reason="The tests timed out after 10m.", **fields):
    """Turns the machine's one grade into a failure, as the first release would have stored it."""
    (path,) = machine.store.glob("cells/*/grades/*/grade.json")
    grade = json.loads(path.read_text()) | {"verdict": "failed", "reason": reason, "rules": 0}
    path.write_text(json.dumps(grade | fields))
    for verdict in machine.store.glob("cells/*/verdict-*.json"):
        verdict.unlink()


def verdicts(machine):
    return [cell["verdict"] for cell in machine.report()["cells"]]


def test_a_new_grade_supersedes_the_old_one_for_the_whole_team(team):
    team.start("1")
    first = team.machine("first")
    first.run(env={"BERBENCH_CACHE": "off"})
    spoil(first)
    assert "berbench run e --regrade" in first.ber("run", "e").err
    keyless = team.machine("keyless", key="")
    assert keyless.run() == {"fetch": 1}
    assert keyless.run("--regrade") == {"regrade": 1}
    assert verdicts(keyless) == ["passed"]

    assert first.plan() == [("1", "fetch", "in the cache")]
    assert "--regrade" not in first.ber("run", "e").err
    assert verdicts(first) == ["passed"]
    assert first.run() == {"reused": 1}
    assert team.bell.starts == {"1-1": 1}


def test_cells_without_a_patch_are_left_out(team):
    team.start("1")
    done = team.machine("one").ber("run", "e", "--regrade")
    assert "leaves out 1 cell with no stored patch" in done.err
    assert team.bell.starts == {}


def spoilt(team, name, **env):
    """A machine with one wrong grade, which is also in the cache unless `env` turns that off."""
    machine = team.machine(name, **env)
    machine.run(env={"BERBENCH_CACHE": "off"})
    spoil(machine)
    return machine


def test_the_report_of_a_run_keeps_the_grade_that_it_saw(team):
    machine = spoilt(team.start("1"), "one")
    before = machine.ber("run", "e", "--json").json["run"]
    after = machine.ber("run", "e", "--regrade", "--json").json["run"]
    seen = [team.shop.report(run, env=machine.env)["cells"][0] for run in (before, after)]
    assert [cell["verdict"] for cell in seen] == ["failed", "passed"]
    assert machine.ber("report", "cell", seen[0]["key"]).out.startswith("passed")


def test_two_machines_that_regraded_apart_agree(team):
    first = spoilt(team.start("1"), "first")
    first.run()
    second = team.machine("second")
    second.run()
    offline = {"BERBENCH_CACHE": "off"}
    first.run("--regrade", env=offline)
    first.run("--regrade", env=offline)
    second.run("--regrade", env=offline)  # later by the clock
    for machine in (first, second, first):
        machine.run()
    (counting,) = {machine.report()["cells"][0]["grade"] for machine in (first, second)}
    assert counting.startswith("000002-")


def test_a_grade_that_is_copied_into_a_store_outdates_the_verdict_file(team):
    first = spoilt(team.start("1"), "first", BERBENCH_CACHE="off")
    assert verdicts(first) == ["failed"]
    second = team.machine("second", BERBENCH_CACHE="off")
    shutil.copytree(first.store, second.store)
    second.run("--regrade")
    (regrades,) = second.store.glob("cells/*/regrades")
    shutil.copytree(regrades, first.store / regrades.relative_to(second.store))
    assert verdicts(first) == ["passed"]


@pytest.mark.parametrize(
    ("tests", "due"), [({}, True), ({"says": "failed"}, False)], ids=["not run", "failed"]
)
def test_a_regrade_is_due_for_a_test_that_did_not_run(team, tests, due):
    machine = team.start("1").machine("one", BERBENCH_CACHE="off")
    machine.run()
    spoil(machine, "1 of 1 expected test did not pass: says.", not_passed=["says"], tests=tests)
    assert ("--regrade" in machine.ber("run", "e", "--dry-run").err) == due


def test_the_first_release_goes_on_with_the_same_store_and_cache(team, released):
    machine = spoilt(team.start("1"), "one")
    assert machine.run(env=released) == {"reused": 1}
    assert "--regrade" in machine.ber("run", "e", "--dry-run").err
    machine.run("--regrade")
    for old in (team.machine("one", **released), team.machine("two", **released)):
        assert "warning" not in old.ber("run", "e").err
        assert not (old.store / "damaged").exists()
    machine.ber("cache", "verify", env=released)
    assert verdicts(team.machine("two")) == ["passed"]
    assert team.bell.starts == {"1-1": 1}


def test_a_cluster_regrades_without_a_key(team, cluster):
    team.url = "off"
    team.start("1")
    client = cluster.client(team, "client")
    client.run(env={"MY_KEY": "made-up-key"})
    spoil(client)
    cluster.join("one")
    for _ in range(2):
        assert client.run("--regrade", "--scheduler", cluster.address) == {"regrade": 1}
    assert verdicts(client) == ["passed"]
    assert len(list(client.store.glob("cells/*/regrades/*"))) == 2
    assert team.bell.starts == {"1-1": 1}
