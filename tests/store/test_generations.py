"""An unfinished `--fresh` run resumes, however its experiment was edited meanwhile."""

import pytest

from tests.support.shop import FIX, statuses

# Fails on challenge 2, by a fault that is not its own, unless it is in the mood.
MOODY = f"""grep -q 2.txt "$BERBENCH_PROMPT_FILE" && [ "$MOOD" = foul-mood ] && exit 75; {FIX}"""
FAIR = {"MOOD": "fair-mood"}


@pytest.fixture
def unfinished(shop):
    shop.start("1", "2").add_script("agent", MOODY, auth={"env": ["MOOD"]})
    shop.add_experiment("e", "agent", "gold")
    shop.run("e", "--fresh", env={"MOOD": "foul-mood"}, code=1)
    return shop


def test_it_resumes_with_a_config_added_and_then_is_finished(unfinished):
    unfinished.add_experiment("e", "agent", "gold", "noop")
    assert statuses(unfinished.run("e", "--fresh", env=FAIR)) == {"reused": 3, "run": 3}
    assert statuses(unfinished.plan("e", "--fresh")) == {"run": 6}


def test_it_resumes_with_a_config_removed_and_then_is_finished(unfinished):
    unfinished.add_experiment("e", "agent")
    assert statuses(unfinished.run("e", "--fresh", env=FAIR)) == {"reused": 1, "run": 1}
    unfinished.add_experiment("e", "agent", "gold")
    assert statuses(unfinished.plan("e", "--fresh")) == {"run": 4}


def test_finishing_one_challenge_leaves_the_rest_to_resume(unfinished):
    assert statuses(unfinished.run("e", "--fresh", "--challenge", "1", env=FAIR)) == {"reused": 2}
    assert statuses(unfinished.plan("e", "--fresh")) == {"reused": 3, "run": 1}


def test_another_experiment_with_the_same_cells_does_not_resume_it(unfinished):
    unfinished.add_experiment("other", "gold")
    assert statuses(unfinished.plan("other", "--fresh")) == {"run": 2}


def test_it_resumes_on_another_machine_with_a_config_added(shop, tmp_path):
    shop.start("1", "2", cache={"url": str(tmp_path / "cache")})
    shop.add_script("agent", MOODY, auth={"env": ["MOOD"]})
    shop.add_experiment("e", "agent")
    shop.run("e", "--fresh", env={"MOOD": "foul-mood"}, code=1)
    shop.add_experiment("e", "agent", "noop")
    elsewhere = {"BERBENCH_RESULTS": str(tmp_path / "results")}
    assert statuses(shop.plan("e", "--fresh", env=elsewhere)) == {"fetch": 1, "run": 3}
