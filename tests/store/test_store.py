import json
import shutil

import pytest

from tests.support.shop import FIX, statuses


@pytest.fixture
def measured(shop):
    shop.start("1")
    shop.add_script("right", FIX)
    shop.add_experiment("e", "right")
    shop.run("e")
    return shop


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("runs/old/cell.json", "{}", "rm -rf {}"),
        ("store.json", '{"format": 2}', "upgrade berbench"),
        ("store.json", "", "store.json is damaged"),
    ],
)
def test_another_layout_is_refused_and_left_alone(shop, tmp_path, name, content, message):
    shop.start("1").add_experiment("e", "gold")
    path = tmp_path / "results" / name
    path.parent.mkdir(parents=True)
    path.write_text(content)
    for command in (["run", "e"], ["report", "e"], ["challenge", "validate"]):
        error = shop.ber(*command, code=2, env={"BERBENCH_RESULTS": str(tmp_path / "results")}).err
        assert message.format(tmp_path / "results") in error
    assert [each for each in (tmp_path / "results").rglob("*") if each.is_file()] == [path]


def test_results_outlast_the_first_remote(shop):
    shop.git("remote", "remove", "origin")
    shop.start("1").add_experiment("e", "noop")
    shop.run("e")
    shop.git("remote", "add", "origin", "git@forge.example:team/shop.git")
    assert statuses(shop.plan("e")) == {"reused": 1}


def test_results_stay_outside_the_repository(shop):
    shop.start("1", results=str(shop.path / "results")).add_experiment("e", "gold")
    assert "inside the repository" in shop.ber("run", "e", code=2).err


@pytest.mark.parametrize(
    "damaged",
    [
        ["cells/*/verdict-*.json"],
        ["cells/*/verdict-*.json", "cells/*/grades/*/grade.json", "validations/*/*/proof.json"],
        ["cells/*/takes/*/take.json", "cells/*/cell.json"],
    ],
    ids=["verdict", "grade", "take"],
)
def test_a_damaged_record_is_named_and_rebuilt_without_an_agent(measured, damaged):
    takes = measured.takes()
    for pattern in damaged:
        (path,) = measured.store.glob(pattern)
        path.write_bytes(path.read_bytes()[:40])
    if "take.json" in damaged[0]:  # it is not read until it has to be graded again
        measured.edit("challenges/1/challenge.yaml", "verify:", "verify:\n  timeout: 9m")
    assert "is damaged" in measured.ber("run", "e").err
    assert measured.takes() == takes and measured.verdicts("e") == {"right": "passed"}
    assert list((measured.store / "damaged").iterdir())


def test_a_damaged_grade_that_a_report_finds_is_made_again(measured):
    next(measured.store.glob("cells/*/grades/*/grade.json")).write_text("{")
    assert "is damaged" in measured.ber("report", "latest").err
    assert statuses(measured.run("e")) == {"regrade": 1}
    assert measured.verdicts("latest") == {"right": "passed"}


def test_a_damaged_patch_is_never_graded(measured):
    (take,) = measured.takes()
    (take["path"] / "agent.patch").write_bytes(b"")
    measured.edit("challenges/1/challenge.yaml", "verify:", "verify:\n  timeout: 9m")
    assert "agent.patch is damaged" in measured.ber("run", "e", code=1).err
    assert statuses(measured.run("e")) == {"run": 1}


def test_merged_stores_count_the_earliest_take_and_not_the_best(shop, tmp_path):
    shop.start("1")
    shop.add_script("moody", f'[ "$MOOD" = cheerful ] && {FIX}', auth={"env": ["MOOD"]})
    shop.add_experiment("e", "moody")
    shop.run("e", env={"MOOD": "gloomy", "BERBENCH_RESULTS": str(tmp_path / "other")})
    shop.run("e", env={"MOOD": "cheerful"})
    assert shop.verdicts("e") == {"moody": "passed"}
    derived = shutil.ignore_patterns("verdict-*")
    shutil.copytree(tmp_path / "other", shop.store, dirs_exist_ok=True, ignore=derived)
    assert shop.verdicts("e") == {"moody": "no_changes"}


def test_a_stray_file_or_a_field_from_a_later_release_does_no_harm(measured):
    for path in [*measured.store.glob("cells/*/*/*/*.json"), *measured.store.glob("runs/*/*.json")]:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"later": 1}))
    next(measured.store.glob("cells/*/verdict-*.json")).unlink()
    for folder in (next(measured.store.glob("cells/*/takes")), measured.store / "runs"):
        (folder / "desktop.ini").touch()
    assert measured.verdicts("e") == measured.verdicts("latest") == {"right": "passed"}
