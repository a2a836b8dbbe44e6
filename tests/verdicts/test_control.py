"""Blame needs a control. The agents are scripted, and the troubles come from outside."""

import json

import pytest

from tests.support.shop import statuses
from tests.support.troubles import troubles

__all__ = ["troubles"]

KILL = "kill -9 $$"
HANG = "sleep 60"
FINE = ":"
TEST = """\
. ./lib.sh
[ "$answer" = right ] && result= || result='<failure/>'
cases="<testcase name='answer[$year]'>$result</testcase>"
cases="$cases<testcase name='other'>$other</testcase>"
echo "<testsuite>$cases</testsuite>" > "$BERBENCH_JUNIT"
[ -z "$result$other" ]
"""
RIGHT = "echo answer=right > lib.sh"


@pytest.fixture
def start(shop, troubles):
    """Validates a challenge whose tests ask for trouble, and adds an agent that runs `script`."""

    def start(script=RIGHT, tool="agent", timeout="1m", tests=TEST):
        shop.commit("Start", {"lib.sh": "answer=wrong\n"})
        shop.configure(sandbox_mounts=[])
        shop.add_challenge(
            "1",
            fix={"lib.sh": "answer=right\n"},
            tests={"tests/all.sh": "year=y2026\n" + troubles.ask + tests},
            script="sh tests/all.sh",
            verify={"timeout": timeout, **troubles.access},
        )
        shop.add_script("agent", script)
        shop.add_experiment("e", tool, attempts=1)
        shop.ber("challenge", "validate", "--repeat", "1")
        troubles.deal()

    return start


def grades(shop):
    return [json.loads(path.read_text()) for path in shop.store.glob("cells/*/*/*/grade.json")]


def verdict(shop):
    shop.run("e")
    (only,) = shop.verdicts("e").values()
    return only


@pytest.mark.parametrize("trouble", [KILL, HANG, "exit 2"])
def test_lasting_trouble_gives_no_verdict_and_the_next_run_grades(shop, start, troubles, trouble):
    start(timeout="2s")
    troubles.deal(lasting=trouble)
    assert "The reference patch fails too" in shop.ber("run", "e", code=1).err
    assert grades(shop) == []
    troubles.deal()
    assert statuses(shop.run("e")) == {"regrade": 1}
    assert shop.verdicts("e") == {"agent": "passed"}
    assert len(shop.takes()) == 1


@pytest.mark.parametrize("trouble", [KILL, "other='<failure/>'; echo 'signal: killed'"])
def test_passing_trouble_fails_no_patch(shop, start, troubles, trouble):
    start()
    troubles.deal(trouble)
    assert verdict(shop) == "passed"
    assert troubles.runs == 3


@pytest.mark.parametrize("harm", [KILL, HANG, "exit 0"])
def test_a_patch_that_ends_or_stalls_its_own_tests_fails(shop, start, harm):
    start(f"{RIGHT}; echo '{harm}' >> lib.sh", timeout="2s")
    assert verdict(shop) == "failed"
    assert [grade["controlled"] for grade in grades(shop)] == [True]
    assert "--regrade" not in shop.ber("run", "e", "--dry-run").err


def test_an_ordinary_failure_costs_one_run(shop, start, troubles):
    start("echo answer=other > lib.sh")
    assert verdict(shop) == "failed"
    assert troubles.runs == 1


def test_gold_that_is_killed_twice_is_not_stored(shop, start, troubles):
    start(tool="gold")
    troubles.deal(KILL, FINE, KILL)
    assert "There is no verdict" in shop.ber("run", "e", code=1).err
    assert grades(shop) == []


def test_gold_that_fails_a_test_once_is_tried_again(shop, start, troubles):
    start(tool="gold")
    troubles.deal("other='<failure/>'")
    assert verdict(shop) == "passed"


@pytest.mark.parametrize(("answer", "wanted"), [("right", "passed"), ("other", "failed")])
def test_the_control_follows_an_id_whose_year_has_turned(shop, start, troubles, answer, wanted):
    start(f"echo answer={answer} > lib.sh")
    troubles.deal(lasting="year=y2027")
    assert verdict(shop) == wanted


def test_a_grade_that_a_flaky_test_decided_is_made_again(shop, start, troubles):
    start()
    fail = "other='<failure/>'"
    troubles.deal(fail)
    assert verdict(shop) == "failed"
    troubles.deal(FINE, FINE, fail)
    shop.ber("challenge", "validate", "--repeat", "2")
    (cell,) = shop.plan("e")["cells"]
    assert (cell["status"], cell["why"]) == ("regrade", ["set aside as flaky: other"])
    troubles.deal(lasting=fail)
    assert verdict(shop) == "passed"
    assert statuses(shop.run("e")) == {"reused": 1}


MANY = """\
. ./lib.sh
[ "$answer" = right ] && result= || result='<failure/>'
{ echo '<testsuite>'; seq 3000 | sed "s|.*|<testcase name='test number &'>$result</testcase>|"
echo '</testsuite>'; } > "$BERBENCH_JUNIT"
[ -z "$result" ]
"""


@pytest.mark.parametrize(("answer", "stored"), [("right", 0), ("other", 1000)])
def test_a_grade_of_very_many_tests_stays_small(shop, start, answer, stored):
    start(f"echo answer={answer} > lib.sh", tests=MANY)
    shop.run("e")
    (grade,) = grades(shop)
    assert grade["tests_run"] == 3000
    assert len(grade["tests"]) == len(grade["not_passed"]) == stored
