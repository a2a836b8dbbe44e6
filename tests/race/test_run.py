"""`run --race`, with scripted agents on the local sandbox. The rungs hold 10 and 14."""

import os
import signal
from collections import Counter

import pytest

from berbench.stats.race import seeded_order
from tests.cache.team import Machine
from tests.support.shop import FIX, statuses, wait_for

IDS = [str(number) for number in range(1, 15)]
ORDER = seeded_order(IDS)


def costing(usd, then=FIX):
    return f"""echo '{{"cost_usd": {usd}}}' > "$BERBENCH_USAGE"; {then}"""


@pytest.fixture
def field(shop):
    """`cheap` is as good as `dear`, and `idle` changes nothing."""
    shop.start(*IDS)
    shop.add_script("dear", costing(0.3), auth={"env": ["MY_KEY"]})
    shop.add_script("cheap", costing(0.1))
    shop.add_script("idle", costing(0.01, then="true"))
    return shop


@pytest.fixture
def machine(field, tmp_path):
    def make(name, cache="off"):
        return Machine(field, tmp_path / name, {"BERBENCH_CACHE": cache, "MY_KEY": "made-up-key"})

    return make


def race(machine, *args, **options):
    return machine.ber("run", "e", "--race", "--json", *args, **options).json


def decisions(done):
    return sorted(cell["key"] for cell in done["cells"]), done["race"]


def paid(machine):
    return Counter(take["config"] for take in machine.takes() if not take.get("fault"))


def test_a_race_is_the_same_at_any_concurrency_after_kills_and_with_a_warm_cache(
    field, machine, tmp_path
):
    field.add_experiment("e", "dear", "cheap", "idle", tolerance=0)
    cache = str(tmp_path / "cache")
    calm = machine("calm", cache)
    first = race(calm, "--concurrency", "1")
    assert (first["race"]["pick"], first["race"]["stopped"]) == ("cheap", {"idle": 10})
    assert paid(calm) == {"dear": 14, "cheap": 14, "idle": 10}
    started = sorted(calm.takes(), key=lambda take: take["started_at"])
    assert [take["challenge"] for take in started if take["config"] == "dear"] == ORDER

    killed = machine("killed")
    for takes in (5, 32):
        with killed.started("run", "e", "--race", "--concurrency", "3") as run:
            wait_for(lambda: len(killed.takes()) >= takes)  # noqa: B023
            os.killpg(run.pid, signal.SIGKILL)
    assert decisions(race(killed, "--concurrency", "8")) == decisions(first)
    assert paid(killed) == paid(calm)

    assert calm.run() == {"reused": 38, "run": 4}  # a full run pays only for what is missing
    warm = race(machine("warm", cache))
    assert decisions(warm) == decisions(first) and statuses(warm) == {"fetch": 38}


def test_a_finished_race_is_no_error_and_needs_no_key_or_sandbox_again(field, machine):
    field.add_experiment("e", "dear", "idle", "noop", attempts=2, concurrency=4)
    own = machine("own")
    race(own)
    # The race is over after one rung. Only its winner repeats, and the rest get no proof.
    assert paid(own) == {"dear": 20, "idle": 10, "noop": 20}
    assert len(list(own.store.glob("validations/*"))) == 10
    assert own.ber("report", "list").out.splitlines()[1].split()[2:5] == ["50", "50", "0"]
    again = race(own, env={"MY_KEY": "", "PATH": ""})
    assert statuses(again) == {"reused": 50} and again["race"]["pick"] == "dear"


def test_a_spent_budget_leaves_the_pick_provisional_and_plain_doit_goes_on(field, machine):
    field.add_experiment("e", "dear", "cheap", "idle", race=True, concurrency=4)
    own = machine("own")
    done = race(own, "--budget", "4.5", code=1)["race"]
    assert (done["pick"], done["provisional"]) == ("cheap", True)
    own.ber("doit", "run", "-n", "4", "run:e")
    assert paid(own) == {"dear": 14, "cheap": 14, "idle": 10}


def test_a_key_that_only_a_later_rung_needs_is_checked_before_any_spend(field, machine):
    field.add_experiment("first", "dear", race=True, concurrency=4)
    field.add_experiment("e", "dear", "cheap", race=True)
    own = machine("own")
    own.ber("run", "first")
    for command in (["run", "e"], ["doit", "run:e"]):
        assert "MY_KEY" in own.ber(*command, env={"MY_KEY": ""}, code=2).text
    assert paid(own) == {"dear": 10}


def test_a_fresh_race_measures_again_and_ends_its_generation(field, machine):
    field.add_experiment("e", "cheap", "idle", concurrency=4)
    own = machine("own")
    race(own)
    assert statuses(race(own, "--fresh")) == {"run": 20}
    assert statuses(race(own, "--fresh", "--dry-run")) == {"run": 28}
    assert statuses(race(own)) == {"reused": 20}


def test_a_challenge_that_does_not_validate_leaves_for_every_config(field, machine):
    bad = ORDER[3]
    field.edit(f"challenges/{bad}/gold.patch", "+fixed", "+wrong")
    field.add_experiment("e", "cheap", "idle", concurrency=4)
    own = machine("own")
    done = race(own)
    assert (done["race"]["dropped"], done["race"]["pick"]) == ([bad], "cheap")
    assert paid(own) == {"cheap": 13, "idle": 13}  # nine challenges were too few to decide on
    for _ in range(2):
        again = own.ber("run", "e", "--race", "--json", env={"PATH": ""})
        assert decisions(again.json) == decisions(done) and "Validating" not in again.err


def test_a_race_on_a_cluster(field, machine, cluster):
    field.add_experiment("e", "cheap", "idle")
    cluster.join("one", threads=4)
    done = race(machine("own"), "--scheduler", cluster.address, env=cluster.tls)
    assert statuses(done) == {"run": 20} and done["race"]["stopped"] == {"idle": 10}


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--race", "--shard", "1/2"], "A shard cannot race"),
        (["--race", "--regrade"], "Give one of the two"),
        (["--tolerance", "nan"], "from 0 to 100"),
        (["--seed", "-1"], "cannot be a seed"),
    ],
)
def test_what_cannot_race_is_refused(shop, args, words):
    shop.start("1").add_experiment("e", "gold")
    assert words in shop.ber("run", "e", *args, code=2).err
