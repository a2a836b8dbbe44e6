"""Nothing is paid for twice, and whatever is redone is explained."""

import json
import os
import shutil
import signal

import pytest

from berbench.stats.race import seeded_order
from tests.support.shop import FIX, Shop, statuses, wait_for


def test_controls_and_scripts_are_measured_once(shop):
    shop.start("1", "2")
    shop.add_script("right", FIX)
    shop.add_script("wrong", "echo other > 1.txt")
    shop.add_experiment("e", "gold", "noop", "right", "wrong")
    first = shop.ber("run", "e")
    assert "gold" in first.out and "Measuring 8 cells" in first.err
    report = shop.report("e")
    assert {row["config"]: row["passed"] for row in report["leaderboard"]} == {
        "gold": 2,
        "right": 2,
        "wrong": 0,
        "noop": 0,
    }
    assert {cell["verdict"] for cell in report["cells"] if cell["config"] == "noop"} == {
        "no_changes"
    }

    takes = shop.takes()
    for path in shop.bench.rglob("*"):
        path.touch()
    assert statuses(shop.run("e")) == {"reused": 8}
    assert shop.takes() == takes


def test_a_shallow_clone_elsewhere_and_another_experiment_share_results(shop, tmp_path):
    shop.start("1")
    shop.add_script("right", FIX)
    shop.add_experiment("e", "right")
    shop.run("e")
    shop.commit("Later")
    shop.git("clone", "-q", "--depth=1", f"file://{shop.path}", tmp_path / "é clone")
    clone = Shop(tmp_path / "é clone")
    clone.git("remote", "set-url", "origin", "git@GitHub.com:example/shop")
    shutil.copytree(shop.bench, clone.bench)
    (clone.bench / "challenges" / "1").rename(clone.bench / "challenges" / "renamed")
    clone.add_experiment("other", "right")
    assert statuses(clone.run("other", cwd=clone.bench)) == {"reused": 1}


@pytest.mark.parametrize("seed", [0, 1])
def test_cells_start_attempt_by_attempt_in_the_seeded_order_and_are_listed_by_number(shop, seed):
    ids = ["1", "2", "10"]
    shop.start(*ids)
    shop.add_experiment("e", "gold", "noop", attempts=2)
    cells = shop.run("e", "--seed", seed)["cells"]
    order = [(take["challenge"], take["config"]) for take in shop.takes()]
    assert order == [(id, name) for id in seeded_order(ids, seed) for name in ("gold", "noop")] * 2
    assert [cell["challenge"] for cell in cells[::2]] == ids * 2


def test_an_edited_prompt_reruns_its_challenge_alone_and_says_why(shop):
    shop.start("1", "2")
    shop.add_script("right", FIX, env={"MODE": "a"})
    shop.add_experiment("e", "right")
    shop.run("e")
    shop.edit("challenges/2/issue.md", "quickly", "slowly")
    cells = shop.plan("e")["cells"]
    assert [(cell["status"], cell["why"]) for cell in cells] == [
        ("reused", []),
        ("run", ["prompt changed"]),
    ]
    assert "prompt changed: 'quickly.' → 'slowly.'" in shop.ber("run", "e", "--dry-run").out
    shop.edit("tools/right.yaml", "MODE: a", "MODE: b")
    assert shop.plan("e")["cells"][0]["why"] == ["env MODE changed: a → b"]
    assert len(shop.takes()) == 2


def test_edited_hidden_tests_regrade_and_an_old_run_keeps_what_it_saw(shop):
    shop.start("1")
    shop.add_script("loose", "printf 'fixed\\nmore\\n' > 1.txt", auth={"env": ["MY_KEY"]})
    shop.add_experiment("e", "loose")
    first = shop.run("e", env={"MY_KEY": "made-up-key"})["run"]
    shop.edit("challenges/1/tests.patch", "grep -qx fixed 1.txt", '[ "$(cat 1.txt)" = fixed ]')
    (cell,) = shop.plan("e")["cells"]
    assert (cell["status"], cell["why"]) == ("regrade", ["hidden tests changed"])
    assert statuses(shop.run("e")) == {"regrade": 1}  # with no key: no agent starts
    assert len(shop.takes()) == 1
    assert shop.verdicts("e") == shop.verdicts("latest") == {"loose": "failed"}
    assert shop.verdicts(first) == {"loose": "passed"}


def test_fresh_counts_the_new_take_even_when_it_is_worse(shop):
    shop.start("1")
    shop.add_script("moody", f'[ "$MOOD" = cheerful ] && {FIX}', auth={"env": ["MOOD"]})
    shop.add_experiment("e", "moody")
    first = shop.run("e", env={"MOOD": "cheerful"})["run"]
    shop.run("e", "--fresh", env={"MOOD": "gloomy"})
    assert shop.verdicts("e") == {"moody": "no_changes"}
    assert shop.verdicts(first) == {"moody": "passed"}
    assert [take["generation"] for take in shop.takes()] == [0, 1]
    assert statuses(shop.plan("e")) == {"reused": 1}
    assert statuses(shop.plan("e", "--fresh")) == {"run": 1}


def test_ctrl_c_saves_finished_work_and_the_same_command_resumes(shop):
    shop.start("1")
    wait = '[ "$BERBENCH_ATTEMPT$PACE" = 2slowly ] && echo asleep && sleep 300'
    shop.add_script("agent", f"{wait}; {FIX}", auth={"env": ["PACE"]})
    shop.add_experiment("e", "agent", attempts=3)
    for generation, flags in enumerate([[], ["--fresh"]]):
        with shop.started("run", "e", "--follow", *flags, env={"PACE": "slowly"}) as process:
            wait_for(lambda: "1 agent #2 | asleep" in process.output())
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(30) == 130, process.output()
        assert "Traceback" not in process.output()
        assert statuses(shop.run("e", *flags, env={"PACE": "swiftly"})) == {"reused": 1, "run": 2}
        takes = [take for take in shop.takes() if take["generation"] == generation]
        kinds = [take["fault"] and take["fault"]["kind"] for take in takes]
        assert kinds == [None, "interrupted", None, None]


def test_two_runs_at_once_measure_each_cell_once(shop):
    shop.start("1")
    shop.add_script("agent", f"sleep 1; {FIX}")
    shop.add_experiment("e", "agent", attempts=4, concurrency=2)
    with shop.started("run", "e") as first, shop.started("run", "e") as second:
        assert (first.wait(90), second.wait(90)) == (0, 0), first.output() + second.output()
    assert len(shop.takes()) == 4


def test_an_error_is_measured_again_and_a_failure_never(shop):
    shop.start("1")
    shop.add_script("flaky", f'[ "$API" = broken ] && exit 75; {FIX}', auth={"env": ["API"]})
    shop.add_script("crash", f"{FIX}; exit 3")
    shop.add_script("slow", f"{FIX}; sleep 300")
    shop.edit("challenges/1/challenge.yaml", "verify:", "timeout: 2s\nverify:")
    shop.add_experiment("e", "flaky", "crash", "slow")
    result = shop.ber("run", "e", code=1, env={"API": "broken"})
    assert "1 cell could not be measured" in result.err
    report = shop.report("e")
    assert [(m["config"], m["error"]) for m in report["missing"]] == [("flaky", "adapter_error")]
    seen = {cell["config"]: (cell["verdict"], cell["timed_out"]) for cell in report["cells"]}
    assert seen == {"crash": ("passed", False), "slow": ("passed", True)}
    assert statuses(shop.run("e", env={"API": "working"})) == {"reused": 2, "run": 1}


def test_only_validated_challenges_run_and_a_proof_that_fails_stores_nothing(shop):
    shop.start("1", "2")
    shop.edit("challenges/2/challenge.yaml", "base_fail: true", "base_fail: false")
    shop.add_experiment("e", "gold")
    done = shop.run("e")
    assert done["skipped"] == [{"challenge": "2", "reason": "not validated"}]
    assert "No validated challenge" in shop.ber("run", "e", "--task", "#2", code=1).err
    assert statuses(shop.run("e", "--include-unvalidated")) == {"reused": 1, "run": 1}
    assert statuses(shop.plan("e")) == {"reused": 2}

    before = sorted(shop.store.glob("*/*/*/*.json"))
    shop.edit("challenges/1/gold.patch", "+fixed", "+still broken")
    done = shop.run("e", code=1)
    assert [each["challenge"] for each in done["skipped"]] == ["1"]
    assert sorted(shop.store.glob("*/*/*/*.json")) == before and len(shop.takes()) == 2


def test_a_flag_changes_no_key_and_is_named_wherever_the_take_is_used(shop):
    shop.start("1")
    shop.add_script("right", FIX)
    shop.add_experiment("e", "right")
    done = shop.run("e", "--allow-host", "Docs.Example.com.", "--concurrency", "3")
    assert done["allow_hosts"] == ["docs.example.com"]
    again = shop.ber("run", "e", "--dry-run", "--json")
    assert statuses(again.json) == {"reused": 1} and "docs.example.com" in again.err
    assert "docs.example.com" in shop.ber("report", "e").out
    assert "docs.example.com" in json.dumps(shop.report("e"))
