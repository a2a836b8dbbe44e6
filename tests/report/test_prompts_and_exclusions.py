"""What the views say of the prompts, and of challenges that were excluded late."""

import shutil
from pathlib import Path

import pytest

import berbench
from berbench import api
from tests.harvest.shop import Shop
from tests.report.bench import PATCH
from tests.report.test_repositories import pooled, repository
from tests.support.sandboxes import require_bubblewrap

COUNTS = "Prompts: 1 from commit messages, 1 written or edited by hand; 1 thin prompt may"


def fix(name):
    return {f"{name}.txt": "mended\n", f"tests/test_{name}.sh": f"grep -q mended {name}.txt\n"}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Gives the folder, and what `setup` printed."""
    require_bubblewrap()
    folder = tmp_path_factory.mktemp("measured")
    shop = Shop(folder / "shop", remote=None)
    shop.commit("Start", {"a.txt": "broken\n", "b.txt": "broken\n"})
    shop.commit("Fix bug (#1)", fix("a"))
    shop.commit("Mend the bananas (#2)", fix("b"))
    shop.configure(harvest={"test_command": "sh {tests}"})
    shop.add_experiment("e", "gold", "noop")
    env = {"BERBENCH_RESULTS": str(folder / "results")}
    setup = shop.ber("setup", "--no-api", env=env)
    shop.file(2, "issue.md").write_text("Make b.txt say mended when it is read. It is broken.\n")
    shop.ber("run", "e", "--yes", env=env)
    return folder, setup


@pytest.fixture
def shop(measured, tmp_path, monkeypatch):
    shutil.copytree(measured[0], tmp_path / "copy")
    monkeypatch.setenv("BERBENCH_RESULTS", str(tmp_path / "copy" / "results"))
    return Shop(tmp_path / "copy" / "shop")


def flat(text):
    return " ".join(text.split())


def test_setup_offers_to_write_the_prompts_with_the_price(measured):
    _, setup = measured
    offer = setup.err.partition("2 prompts may be too weak")[2]
    assert "$" in offer and "berbench challenge write --model opus-5" in offer


def test_the_quick_leaderboard_does_not_count_prompts(shop):
    shop.ber("report", "e", "--json")
    run = shop.ber("run", "e")
    assert "What was measured" in run.out and "Prompts:" not in run.out


@pytest.mark.parametrize("flags", [[], ["--markdown"], ["--html"], ["--html", "--summary"]])
def test_every_form_of_report_counts_the_prompts(shop, flags):
    text = shop.ber("report", "e", *flags).out
    if "\n" not in text.strip():
        text = Path(text.strip()).read_text()
    assert COUNTS in flat(text)


def test_a_run_is_reported_with_the_prompts_that_it_had(shop):
    shop.file(1, "issue.md").write_text("Make a.txt say mended when it is read. It is broken.\n")
    bench = berbench.open(shop.path)
    assert COUNTS in flat(api.reports.render(bench.report("latest")))
    assert bench.report("e").thin_prompts == {}
    assert list(shop.report("latest")["thin_prompts"]) == ["1"]


def test_history_and_compare_name_a_late_exclusion(shop):
    shop.ber("challenge", "exclude", 1, "--reason", "Unfair")
    for command in (["history", "e"], ["compare", "e", "gold", "noop"]):
        assert "Excluded after results existed: 1 (Unfair)." in flat(shop.ber(*command).out)
    assert shop.ber("history", "e", "--json").json["late_exclusions"] == {"1": "Unfair"}


def test_a_report_over_repositories_counts_a_shared_prompt_once(tmp_path):
    web = repository(tmp_path, "web", count=2, a=2)
    fork = repository(tmp_path, "fork", count=2, a=2)
    fork.add_challenge(2, reference=PATCH.format("web(2)"))
    for bench in (web, fork):
        for prompt in bench.repo.bench.rglob("issue.md"):
            prompt.write_text("Fix bug\n")
        bench.fill("a", "P")
    text = flat(api.reports.render(pooled(web, fork)))
    assert "Prompts: 3 written or edited by hand; 3 thin prompts" in text
