"""`verify.suite`: a fix that breaks a test elsewhere does not pass. The agents are scripted."""

import json

import pytest

from tests.cache.conftest import team
from tests.support.shop import hidden_test, statuses
from tests.support.troubles import troubles

__all__ = ["team", "troubles"]

# One test for each of three files, which passes while the file says "good".
SUITE = """\
for name in tax stock old; do
    grep -qx good $name.txt && [ "$failing" != $name ] && [ "$failing" != all ] \\
        && result= || result='<failure/>'
    cases="$cases<testcase name='$name'>$result</testcase>"
done
echo "<testsuite>$cases</testsuite>" > "$BERBENCH_JUNIT"
"""
FIX = "echo fixed > price.txt"
BREAK = f"{FIX}; echo bad > tax.txt"
FINE = ":"


@pytest.fixture
def start(shop, troubles):
    """A challenge whose reference also breaks the test `old`, and one agent for each script."""

    def start(suite="sh run_all.sh", timeout="1m", **agents):
        files = dict.fromkeys(["tax.txt", "stock.txt", "old.txt"], "good\n")
        files |= {"price.txt": "broken\n", "run_all.sh": "sh tests/all.sh\n"}
        shop.commit("Start", files | {"tests/all.sh": troubles.ask + SUITE})
        shop.configure(sandbox_mounts=[])
        shop.add_challenge(
            "1",
            fix={"price.txt": "fixed\n", "old.txt": "gone\n"},
            tests={"tests/price.sh": hidden_test("price.txt")},
            script=["sh tests/price.sh", "cd tests"],
            verify={"suite": suite, "timeout": timeout, **troubles.access},
        )
        for name, script in agents.items():
            shop.add_script(name, script)
        shop.add_experiment("e", *agents, attempts=1)
        shop.ber("challenge", "validate", "--repeat", "1")

    return start


def verdicts(shop):
    shop.run("e")
    return shop.verdicts("e")


def reasons(shop):
    paths = shop.store.glob("cells/*/grades/*/grade.json")
    return [json.loads(path.read_text())["reason"] for path in paths]


def test_a_fix_that_breaks_another_test_fails(shop, start):
    start(careless=BREAK)
    assert verdicts(shop) == {"careless": "failed"}
    assert "breaks 1 test of the wider suite: tax (failed)" in reasons(shop)[0]


def test_the_reference_is_measured_once_and_only_passing_patches_run_it(shop, start, troubles):
    start(one=FIX, two=f"{FIX}; touch notes.txt", wrong="echo other > price.txt")
    assert troubles.runs == 0
    assert verdicts(shop) == {"one": "passed", "two": "passed", "wrong": "failed"}
    assert troubles.runs == 3 + 2


def test_a_test_that_the_reference_breaks_does_not_count(shop, start):
    start(same=f"{FIX}; rm old.txt")
    assert verdicts(shop) == {"same": "passed"}


@pytest.mark.parametrize("script", ["tests/all.sh", "run_all.sh"])
def test_the_agent_cannot_weaken_the_suite(shop, start, script):
    start(cheat=f"{BREAK}; sed -i '1i echo good > tax.txt' {script}")
    assert verdicts(shop) == {"cheat": "failed"}


@pytest.mark.parametrize(
    "runs",
    [
        [FINE, "failing=tax", FINE, *["failing=tax"] * 5],  # seen to vary at the start
        [FINE, FINE, FINE, "failing=tax"],
        [FINE, FINE, FINE, "failing=tax", "failing=tax", "failing=tax"],  # the control fails too
        [FINE, FINE, FINE, "kill -9 $$", "kill -9 $$"],
    ],
)
def test_a_failure_that_is_not_confirmed_does_not_count(shop, start, troubles, runs):
    start(right=FIX)
    troubles.deal(*runs)
    assert verdicts(shop) == {"right": "passed"}


def test_a_control_that_breaks_off_gives_no_verdict(shop, start, troubles):
    start(careless=BREAK)
    troubles.deal(FINE, FINE, FINE, lasting="kill -9 $PPID $$")
    assert "There is no verdict" in shop.ber("run", "e", code=1).err
    troubles.deal()
    assert verdicts(shop) == {"careless": "failed"}


@pytest.mark.parametrize(
    ("suite", "runs", "problem"),
    [
        ("sleep 60", [], "it is too slow"),
        ("sh run_all.sh", [FINE, "failing=all"], "it is unstable"),
        ("no-such-runner", [], "none of its tests passes"),
    ],
)
def test_a_suite_that_cannot_be_used_is_named(shop, start, troubles, suite, runs, problem):
    start(suite, timeout="2s", careless=BREAK)
    troubles.deal(*runs)
    assert f"1 is graded without its wider suite, as {problem}" in shop.ber("run", "e").err
    (cell,) = shop.report("e")["cells"]
    assert cell["verdict"] == "passed"
    assert "without the wider suite" in shop.ber("report", "cell", cell["key"]).out


def test_a_suite_that_names_no_test_goes_by_its_exit_code(shop, start):
    start("grep -qx good tax.txt", right=FIX, careless=BREAK)
    assert verdicts(shop) == {"right": "passed", "careless": "failed"}


def test_opting_in_grades_again_and_starts_no_agent(shop, start):
    start("", careless=BREAK)
    assert verdicts(shop) == {"careless": "passed"}
    shop.edit("challenges/1/challenge.yaml", "suite: ''", "suite: sh run_all.sh")
    assert statuses(shop.run("e")) == {"regrade": 1}
    assert shop.verdicts("e") == {"careless": "failed"}


def test_a_teammate_uses_the_references_result_from_the_cache(team, start, troubles):
    start(right=FIX)
    team.machine("first").run()
    troubles.deal()
    assert team.machine("second").run("--regrade") == {"regrade": 1}
    assert troubles.runs == 1
