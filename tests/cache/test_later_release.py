"""What a later release wrote is left alone, and its cell is not paid for again."""

import json
import os
import shutil
import threading

import pytest

from berbench import upkeep
from berbench.records.base import Record
from berbench.store import Store, folders, kinds
from berbench.store.shared_cache import SharedCache
from berbench.store.store import Claimed
from cache_backends import Mirror, open_backend

OFF = {"BERBENCH_CACHE": "off"}


def rewrite(machine, pattern, old, new):
    paths = [*machine.store.glob(pattern), *machine.store.glob("cells/*/verdict-*.json")]
    assert old in paths[0].read_text()
    for path in paths:
        path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def later(team):
    """A machine whose one take has an ending that this release does not know."""
    machine = team.start("1").machine("later")
    machine.run(env=OFF)
    rewrite(machine, "cells/*/takes/*/take.json", '"finished"', '"from_the_future"')
    return machine


def test_a_stored_take_asks_for_an_upgrade_and_stays(team, later):
    for options in (["--dry-run"], []):
        assert "upgrade berbench" in later.ber("run", "e", *options, env=OFF, code=2).err
    assert len(later.takes()) == 1 and not (later.store / "damaged").exists()
    assert team.bell.starts == {"1-1": 1}


def test_a_cached_take_asks_for_an_upgrade_and_stays(team, later):
    later.ber("cache", "push")
    teammate = team.machine("teammate")
    for options in (["--dry-run"], []):
        assert "upgrade berbench" in teammate.ber("run", "e", *options, code=2).err
    assert "4 of 4 folders" in teammate.ber("cache", "verify").out
    assert team.bell.starts == {"1-1": 1}


def test_it_stops_no_other_experiment_and_is_no_garbage(team, later):
    team.shop.add_experiment("e", "noop")
    assert later.run() == {"run": 1}
    later.ber("cache", "push")
    everything = ["--damaged", "--unused-takes", "store", "--unused-takes", "cache", "--yes"]
    assert "nothing to delete" in later.ber("cache", "gc", *everything).out


def test_an_unknown_verdict_asks_for_an_upgrade(team):
    machine = team.start("1").machine("later", **OFF)
    machine.run()
    rewrite(machine, "cells/*/grades/*/grade.json", '"verdict":"passed"', '"verdict":"sublime"')
    assert "upgrade berbench" in machine.ber("run", "e", code=2).err
    assert not (machine.store / "damaged").exists()


def test_an_unknown_fault_does_not_hide_the_take_that_counts(team):
    machine = team.start("1").machine("later", **OFF)
    machine.run()
    (folder,) = machine.store.glob("cells/*/takes/*")
    fault = {"id": "earlier", "fault": {"kind": "eclipse", "message": ""}}
    record = json.dumps(machine.takes()[0] | fault)
    (shutil.copytree(folder, folder.with_name("earlier")) / "take.json").write_text(record)
    done = machine.ber("run", "e", "--json")
    assert done.json["counts"]["reused"] == 1 and "upgrade berbench" in done.err
    assert len(machine.takes()) == 2


def test_a_folder_of_an_unknown_kind_is_neither_damage_nor_garbage(team, tmp_path):
    machine = team.start("1").machine("now")
    (tmp_path / "file").write_text("{}")
    name = f"essays/{'a' * 32}/first"
    Mirror(open_backend(team.url, 1)).upload(name, {"essay.json": tmp_path / "file"})
    for path in team.cached("**/*"):
        os.utime(path, (0, 0))
    machine.ber("cache", "verify")
    everything = ["--damaged", "--unused-takes", "cache", "--yes"]
    assert "nothing to delete" in machine.ber("cache", "gc", *everything).out


class Essay(Record):
    id: str
    text: str


def test_declaring_a_kind_is_enough_to_store_share_verify_and_claim_it(tmp_path, request):
    kind = kinds.Kind("essay", "essays", Essay, "essay.json", paid=True)
    kinds.KINDS.append(kind)
    request.addfinalizer(lambda: kinds.KINDS.remove(kind))
    url = str(tmp_path / "cache")
    ours, theirs = (SharedCache(Store(tmp_path / n), open_backend(url, 1), url) for n in "ab")
    key = "a" * 32
    essay = Essay(id="first", text="Fix it.")

    with ours.claimed(kind.subject(key)), ours.store.staging() as staged:
        with pytest.raises(Claimed), theirs.claimed(kind.subject(key)):
            pass
        ours.store.add(kind, key, essay, staged)
    theirs.wait(kind.subject(key), threading.Event())
    with theirs.claimed(kind.subject(key)):
        assert theirs.store.records(kind, key) == [essay]
    assert (upkeep.verify(theirs), theirs.damaged) == (1, set())
    assert folders.counted(theirs.fetched).endswith("and 1 essay")
