"""`berbench setup` in the local sandbox, where there is no environment to derive."""

import re
import shutil

import pytest

from tests.harvest.shop import Shop
from tests.support.sandboxes import require_bubblewrap

RUNNER = "for test; do sh $test || exit; done\n"


def fix(name, before="broken"):
    return {f"{name}.txt": "mended\n", f"tests/test_{name}.sh": f"! grep -q {before} {name}.txt\n"}


def files(repo):
    return {path: path.read_bytes() for path in repo.bench.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    require_bubblewrap()
    repo = Shop(tmp_path_factory.mktemp("history") / "shop")
    repo.commit("Start", {"run.sh": RUNNER} | {f"{name}.txt": "broken\n" for name in "abc"})
    repo.commit("Mend the apples (#1)", fix("a"))
    repo.commit("Mend the bananas (#2)", fix("b"))
    repo.commit("Explain the shop (#3)", {"README.md": "A shop.\n"})
    repo.commit("Mend the cherries (#4)", fix("c", before="absent"))
    repo.configure(harvest={"test_command": "sh run.sh {tests}"})
    return repo.path


@pytest.fixture
def shop(history, tmp_path):
    return Shop(shutil.copytree(history, tmp_path / "shop"))


def test_goes_back_until_enough_are_valid_and_shows_the_funnel(shop):
    result = shop.ber("setup", "--no-api", "--want", 1)
    lines = [" ".join(line.split()) for line in result.out.splitlines()]
    assert [line.partition(":")[0] for line in lines if re.match(r"(less )?\d", line)] == [
        "3 pull requests",
        "less 1 no_code",
        "2 candidates",
        "less 1 base_passes",
        "1 valid challenge",
    ]
    assert "Check that the command runs the new tests" in result.out
    assert "too few to detect any gap" in result.out
    assert not shop.file(1, "").exists()


def test_the_funnel_says_whose_details_it_shows(shop):
    shop.commit("Mend the dates (#5)", fix("d", before="absent"))
    assert "For example, 5: The tests pass" in shop.ber("setup", "--no-api", "--want", 1).out


def test_resumes_and_tries_nothing_twice(shop):
    first = shop.ber("setup", "--no-api", "--want", 1, "--json").json
    before = files(shop)
    again = shop.ber("setup", "--no-api", "--json")
    assert sorted(again.json["valid"]) == ["1", "2"]
    assert again.json["refused"] == first["refused"]
    assert "4: refused" not in again.err
    assert before.items() <= files(shop).items()


def test_exits_1_if_none_is_valid_and_says_why_in_json(shop):
    found = shop.ber("setup", 4, 99, "--no-api", "--json", code=1).json
    refused = {each["challenge"]: each for each in found["refused"]}
    assert {id: each["cause"] for id, each in refused.items()} == {
        "4": "base_passes",
        "99": "not_found",
    }
    assert refused["4"].keys() == {"challenge", "cause", "message", "hint", "log"}


def test_passes_over_an_excluded_challenge(shop):
    shop.create(2)
    shop.write({".ber/bench/challenges/2/excluded.yaml": {"reason": "It is unfair."}})
    found = shop.ber("setup", 2, "--no-api", "--json", code=1).json
    assert found["valid"] == found["refused"] == []


def test_refuses_a_period_beside_numbers_before_it_writes(shop):
    before = files(shop)
    assert "--since" in shop.ber("setup", 1, "--since", "2020-01-01", code=2).err
    assert files(shop) == before
