"""What one machine paid for, no other pays for; and a bad cache costs no result."""

import json
import shutil
import socket
import subprocess
import sys
import time

import pytest

from tests.cache.team import Machine
from tests.support import s3 as server
from tests.support.sandboxes import require_docker
from tests.support.shop import Shop, wait_for

NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}


def ranking(machine):
    report = machine.report()
    return report["leaderboard"], [(c["key"], c["take"], c["verdict"]) for c in report["cells"]]


def test_a_shallow_clone_runs_from_s3_with_no_docker_and_no_key(team, s3, tmp_path):
    require_docker()
    team.url = s3
    team.start("1", "2", others=["noop"], sandbox="docker").use_docker()
    first = team.machine("first")
    assert first.run("--concurrency", "2") == {"run": 4}

    team.shop.git("add", "-f", ".ber", "Dockerfile.berbench")
    team.shop.commit("Add the benchmark")
    team.shop.git("clone", "-q", "--depth=1", f"file://{team.shop.path}", tmp_path / "clone")
    clone = Shop(tmp_path / "clone")
    clone.git("remote", "remove", "origin")
    second = Machine(clone, tmp_path / "second", {"BERBENCH_CACHE": s3, **NO_ENGINE})
    assert {row[1:] for row in second.plan()} == {("fetch", "in the cache")}
    assert not second.store.exists()
    assert second.run() == {"fetch": 4}
    assert ranking(second) == ranking(first) and team.bell.starts == {"1-1": 1, "2-1": 1}

    clone.edit("challenges/2/issue.md", "quickly", "slowly")
    rerun = [("2", "run", "prompt changed")] * 2
    assert second.plan() == [("1", "reused")] * 2 + rerun
    third = Machine(
        clone, tmp_path / "third", second.env | {"BERBENCH_RESULTS": str(tmp_path / "r")}
    )
    assert third.plan() == [("1", "fetch", "in the cache")] * 2 + rerun
    assert "about $0.25" in third.ber("run", "e", "--dry-run").out


def test_report_validate_and_doit_work_through_the_cache(team):
    team.start("1")
    first = team.machine("first")
    first.ber("challenge", "validate")
    assert len(team.cached("manifests/validations/*/*")) == 1
    team.machine("second").ber("doit", "run:e")
    assert len(team.cached("manifests/validations/*/*")) == 1
    assert len(team.cached("manifests/cells/*/*/*")) == 2 and not team.cached("claims/*/*/*")

    keyless = team.machine("third", key="")
    assert "fetch: in the cache" in keyless.ber("doit", "info", "cell:e/1/agent/1", code=1).out
    keyless.ber("doit", "run:e")
    assert ranking(keyless) == ranking(first) and ranking(first)[0][0]["passed"] == 1

    team.shop.edit("challenges/1/tests.patch", "grep -qx", "grep -q")
    regrader = team.machine("fourth", key="")
    assert regrader.plan() == [("1", "regrade", "hidden tests changed")]
    assert regrader.run() == {"regrade": 1} and first.run() == {"fetch": 1}
    assert team.bell.starts == {"1-1": 1}


def test_the_earliest_take_of_the_highest_generation_counts_everywhere(team):
    team.start("1")
    early, late = team.machine("early", key="gloomy-key"), team.machine("late")
    early.run(env={"BERBENCH_CACHE": "off"})
    late.run()
    assert early.run() == {"reused": 1}
    assert late.plan() == [("1", "fetch", "in the cache")] and late.run() == {"fetch": 1}
    assert ranking(late) == ranking(early) and ranking(late)[1][0][2] == "no_changes"

    for generation in (1, 2):
        newcomer = team.machine(f"fresh-{generation}")
        assert newcomer.run("--fresh") == {"run": 1}
        assert newcomer.takes()[-1]["generation"] == generation
    assert ranking(early) == ranking(newcomer) and ranking(early)[1][0][2] == "passed"


def test_a_second_machine_works_around_a_claim_and_reuses_its_result(team):
    team.start("1", "2")
    team.bell.held = {"2-1"}
    first, second = (team.machine(name, BERBENCH_CLAIM_LEASE="20s") for name in "ab")
    with first.started("run", "e") as holder:
        wait_for(lambda: team.bell.rings)
        with second.started("run", "e") as waiter:
            wait_for(lambda: "1 agent #1: passed" in waiter.output())
            team.bell.let_go.set()
            assert (holder.wait(90), waiter.wait(90)) == (0, 0), holder.output() + waiter.output()
    assert "2 agent #1: waiting for another machine" in waiter.output()
    assert team.bell.starts == {"1-1": 1, "2-1": 1} and first.takes() == second.takes()


def test_a_short_outage_does_not_end_the_wait_for_a_claim(team):
    team.start("1")
    team.bell.held = {"1-1"}
    with team.machine("a").started("run", "e") as holder:
        wait_for(lambda: team.bell.rings)
        with team.machine("b", BERBENCH_CLAIM_LEASE="9s").started("run", "e") as waiter:
            wait_for(lambda: "waiting for another machine" in waiter.output())
            moved = team.cache.rename(team.folder / "away")
            team.cache.write_text("not a folder")
            time.sleep(1.5)
            team.cache.unlink()
            moved.rename(team.cache)
            team.bell.let_go.set()
            assert (holder.wait(90), waiter.wait(90)) == (0, 0), holder.output() + waiter.output()
    assert team.bell.starts == {"1-1": 1}


def test_a_retried_fresh_job_waits_out_its_claim_and_keeps_what_it_finished(team):
    team.start("1", "2")
    team.bell.held = {"1-1"}
    with team.machine("killed", BERBENCH_CLAIM_LEASE="2s").started("run", "e", "--fresh"):
        wait_for(lambda: "1-1" in team.bell.rings)
    team.bell.let_go.set()
    assert team.cached("claims/cells/*/*")
    assert team.machine("retried").run("--fresh") == {"fetch": 1, "run": 1}
    assert team.bell.starts == {"2-1": 1, "1-1": 2}
    assert not team.cached("claims/*/*/*") and not team.cached("fresh/*/*")


def test_a_claim_is_kept_until_the_take_is_uploaded(team):
    team.start("1")
    team.cache.joinpath("files").mkdir(parents=True)
    (obstacle := team.cache / "files" / "cells").write_text("in the way of every take")
    machine = team.machine("first")
    assert "not in the cache" in machine.ber("run", "e").err
    assert team.cached("claims/cells/*/*") and not team.cached("manifests/cells/*")
    obstacle.unlink()
    assert machine.run() == {"reused": 1} and team.machine("second").run() == {"fetch": 1}


@pytest.mark.parametrize("how", ["mode", "keys"])
def test_a_read_only_run_writes_nothing_and_says_that_it_has_no_claims(team, s3, s3_endpoint, how):
    team.url = s3
    team.start("1")
    owner = team.machine("owner")
    limits = {"BERBENCH_CACHE_MODE": "read-only"}
    limits = limits if how == "mode" else server.environment(s3_endpoint, server.READER)
    said = team.machine("fork", **limits).ber("run", "e").err
    assert said.index("no claims") < said.index("Measuring 1 cell")
    assert "0 of 0 folders" in owner.ber("cache", "verify").out


@pytest.mark.parametrize("fault", ["closed", "silent"])
def test_a_cache_that_is_down_costs_a_warning_and_is_filled_next_time(team, s3, fault):
    team.url = s3
    team.start("1")
    machine = team.machine("first")
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if fault == "silent":
            port.listen()
        down = server.environment(f"http://127.0.0.1:{port.getsockname()[1]}")
        said = machine.ber("run", "e", env=down | {"BERBENCH_CACHE_TIMEOUT": "0.5s"}).err
    assert said.count("is unavailable (") == 1 and server.WRITER[1] not in said
    assert said.index("takes no claims") < said.index("Measuring 1 cell")
    assert machine.run() == {"reused": 1} and team.machine("second").run() == {"fetch": 1}


def test_damage_is_named_is_never_stored_and_blocks_nothing(team):
    team.start("1")
    first = team.machine("first")
    first.run()
    (patch,) = team.cached("files/cells/*/takes/*/*/agent.patch")
    patch.write_bytes(patch.read_bytes().replace(b"fixed", b"faked"))
    assert "agent.patch does not match" in first.ber("cache", "verify", code=1).err

    second = team.machine("second")
    done = second.ber("run", "e", "--json")
    assert f"{first.takes()[0]['id']} in the cache" in done.err and "damaged" in done.err
    assert done.json["cells"][0]["why"] == ["its take in the cache is damaged"]
    assert len(second.takes()) == 1 and team.machine("third").run() == {"fetch": 1}

    assert "nothing to delete" in first.ber("cache", "gc", "--yes").out
    assert "Deleted 1 item, with 1 take" in first.ber("cache", "gc", "--damaged", "--yes").out
    assert "Uploaded 1 take," in first.ber("cache", "push").out
    assert ranking(second) == ranking(first)


def test_a_whole_folder_that_is_not_what_its_name_says_is_refused(team, tmp_path):
    from cache_backends import Mirror, open_backend

    team.start("1")
    first = team.machine("first")
    first.run()
    mirror = Mirror(open_backend(team.url, 1))
    (name,) = (each for each in mirror.names("cells") if "/takes/" in each)
    take = first.takes()[0]
    forgeries = {
        "cell.json does not hash to the key": ("cell.json", "{}"),
        "is not this take's": ("take.json", json.dumps(take | {"key": "0" * 32})),
        "is not the patch that the take recorded": ("agent.patch", ""),
        "a step is a path": ("take.json", json.dumps(take).replace('"name": "', '"name": "/../')),
    }
    for number, (path, content) in enumerate(forgeries.values()):
        (folder := tmp_path / f"forgery-{number}").mkdir()
        mirror.download(name, folder)
        (folder / path).write_text(content)
        record = folder / "take.json"
        record.write_text(record.read_text().replace(take["id"], f"forged-{number}"))
        files = {str(p.relative_to(folder)): p for p in folder.rglob("*") if p.is_file()}
        mirror.upload(name.replace(take["id"], f"forged-{number}"), files)
    second = team.machine("second")
    said = second.ber("cache", "pull", code=1).err
    assert all(cause in said for cause in forgeries) and second.takes() == [take]

    shutil.rmtree(first.store / name)
    assert first.run() == {"reused": 1} and first.takes() == [take]


def test_a_bad_url_is_refused_without_repeating_its_credentials(team):
    team.start("1")
    for url in ("s3://id:SECRET@bucket/x", "az://box/x?sig=SECRET", "nope://me:SECRET@host"):
        said = team.machine("m", BERBENCH_CACHE=url).ber("run", "e", code=2).text
        assert "BERBENCH_CACHE" in said and "SECRET" not in said
    assert f"cache: {team.url}, read-write, 0 cells" in team.machine("m").ber("doctor").out


def test_without_a_cache_none_of_its_code_is_loaded(shop):
    shop.start("1").add_experiment("e", "noop")
    shop.run("e")
    command = [sys.executable, "-X", "importtime", "-m", "berbench", "run", "e"]
    loaded = subprocess.run(command, cwd=shop.path, capture_output=True, text=True).stderr
    assert "berbench.plan.plan" in loaded
    assert not [name for name in ("cache_backends", "obstore", "distributed") if name in loaded]
