"""Stores and caches pass between the first release and this one, and nothing is paid for twice.

The agents are scripted, and the model API is the mock.
"""

import shlex

import pytest

from tests.support.mock_model_api import MockModelApi
from tests.support.shop import FIX, wait_for

ASK = """
import json, os, urllib.request
body = json.dumps({"model": os.environ["BERBENCH_MODEL"], "messages": []}).encode()
key = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
urllib.request.urlopen(urllib.request.Request(url, body, key)).read()
"""
MOODY = """echo '{"cost_usd": 0.5}' > "$BERBENCH_USAGE"; [ "$MOOD" != foul-mood ] || exit 75"""
CELLS = 6


@pytest.fixture
def api(tmp_path):
    with MockModelApi(tmp_path) as mock:
        yield mock


@pytest.fixture
def machine(team, request):
    """Makes a machine that has the `old` release or the `new` one."""

    def make(name, release, **env):
        code = request.getfixturevalue("released") if release == "old" else {}
        return team.machine(name, MOOD="fair-mood", **code, **env)

    return make


def fill(team, api, writer):
    """Every sort of take: a script's, a gateway's, a workflow's, the controls', and a fault."""
    team.start("1", others=["metered", "both", "moody", "gold", "noop"])
    model = {"id": "claude-sonnet-5", "endpoint": api.url, "key_env": "MY_KEY"}
    run = f"python3 -c {shlex.quote(ASK)} && {FIX}"
    team.shop.add_script("metered", run, gateway="anthropic", models={"sonnet": model})
    team.shop.add_script("moody", MOODY, auth={"env": ["MOOD"]})
    steps = [{"name": "first", "tool": "metered"}, {"name": "second", "tool": "agent"}]
    team.shop.write({".ber/bench/tools/both.yaml": {"type": "workflow", "steps": steps}})
    writer.run(env={"MOOD": "foul-mood"}, code=1)
    assert writer.run() == {"reused": CELLS - 1, "run": 1}
    assert [bool(take.get("fault")) for take in writer.takes()].count(True) == 1
    assert len(api.answered()) == 2


def results(machine):
    report = machine.report()
    fields = ("config", "key", "take", "verdict", "cost_usd")
    cells = [[cell[field] for field in fields] for cell in report["cells"]]
    return cells, {kind: spend["cost_usd"] for kind, spend in report["spend"].items()}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("writes", "reads"), [("old", "new"), ("new", "old")])
def test_what_one_release_stored_and_cached_the_other_uses(team, api, machine, writes, reads):
    writer = machine("writer", writes)
    fill(team, api, writer)
    expected = results(writer)
    starts = team.bell.starts
    cached = files_in(team.cache)
    assert sum(expected[1].values()) == pytest.approx(2 * 0.25 + 2 * 0.0014 + 2 * 0.5)

    same_store = machine("writer", reads, BERBENCH_CACHE="off")
    assert same_store.run() == {"reused": CELLS}
    assert results(same_store) == expected
    listed = same_store.ber("report", "list").out
    assert [run.name in listed for run in writer.store.glob("runs/*")] == [True] * 3

    teammate = machine("teammate", reads)
    assert {row[1] for row in teammate.plan()} == {"fetch"}
    assert teammate.run() == {"fetch": CELLS}
    assert results(teammate) == expected
    assert teammate.takes() == writer.takes()

    known = 14 + CELLS * (reads == "new")  # the new release adds each patch's quality
    assert f"{known} of {known} folders" in teammate.ber("cache", "verify").out
    assert "nothing to delete" in teammate.ber("cache", "gc", "--damaged", "--yes").out
    assert cached.items() <= files_in(team.cache).items()
    assert not (writer.store / "damaged").exists() and not (teammate.store / "damaged").exists()
    assert (team.bell.starts, len(api.answered())) == (starts, 2)


@pytest.mark.parametrize(("holds", "waits"), [("old", "new"), ("new", "old")])
def test_one_release_waits_for_the_others_claim(team, machine, holds, waits):
    team.start("1")
    team.bell.held = {"1-1"}
    with machine("holder", holds).started("run", "e") as holder:
        wait_for(lambda: team.bell.rings)
        with machine("waiter", waits, BERBENCH_CLAIM_LEASE="5s").started("run", "e") as waiter:
            wait_for(lambda: "waiting for another machine" in waiter.output())
            team.bell.let_go.set()
            assert (holder.wait(90), waiter.wait(90)) == (0, 0), holder.output() + waiter.output()
    assert team.bell.starts == {"1-1": 1}


@pytest.mark.parametrize(("begins", "resumes"), [("old", "new"), ("new", "old")])
def test_one_release_resumes_the_others_fresh_run(team, machine, begins, resumes):
    team.start("1", others=["moody"])
    team.shop.add_script("moody", MOODY, auth={"env": ["MOOD"]})
    first = machine("first", begins)
    first.run("--fresh", env={"MOOD": "foul-mood"}, code=1)
    assert machine("second", resumes).run("--fresh") == {"fetch": 1, "run": 1}
    assert not team.cached("fresh/*/*")


@pytest.mark.parametrize("change", ["origin", "folder"])
def test_an_old_store_is_found_after_the_repository_was_renamed(shop, released, change):
    shop.start("1").add_experiment("e", "gold")
    if change == "folder":
        shop.git("remote", "remove", "origin")
    shop.run("e", env=released)
    if change == "folder":
        shop = type(shop)(shop.path.rename(shop.path.with_name("renamed")))
    else:
        shop.git("remote", "set-url", "origin", "https://github.com/example/renamed.git")
    assert shop.run("e")["counts"]["reused"] == 1
    assert len({take["id"] for take in shop.takes()}) == 1


def test_a_script_that_the_old_release_measured_with_crlf_is_not_paid_for_again(shop, released):
    shop.start("1").add_script("agent", "python3 {tooldir}/agent.py", files=["agent.py"])
    shop.add_experiment("e", "agent")
    script = shop.bench / "tools" / "agent.py"
    script.write_bytes(b"open('1.txt', 'w').write('fixed')\n")
    shop.git("add", "-f", script)
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    shop.run("e", env=released)
    done = shop.ber("run", "e", "--json")
    assert done.json["counts"]["reused"] == 1
    assert "CRLF" in done.err
