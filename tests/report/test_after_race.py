"""The report after a race: what it says, and what it must not claim."""

import csv
from pathlib import Path

import pytest

from berbench.stats.race import Race, seeded_order
from tests.report.bench import Bench, rows

ORDER = seeded_order(map(str, range(1, 41)))  # its rungs: 10, 15, 20, 29 and 40
# Each config's cost, and the places in that order at which it fails.
CONFIGS = {
    "dear": (3.0, {4, 14, 24, 34}),
    "cheap": (1.0, {3, 14, 22, 24, 34}),
    "poor": (0.5, set(range(40)) - {0, 10, 20, 30}),
}


def measure(bench, config, challenge, attempt=1):
    cost, failures = CONFIGS[config]
    letter = "F" if ORDER.index(challenge) in failures else "P"
    bench.add(bench.cells[config, challenge, attempt], letter, cost=cost)
    return letter == "P", cost


def raced(repo, rungs=5, attempts=1, controls=(), record=True):
    """A store as a race leaves it, after so many of its rungs."""
    bench = Bench(repo, *CONFIGS, *controls, challenges=40, attempts=attempts)
    bench.load()
    race = Race(CONFIGS, ORDER)
    for _ in range(rungs):
        for pair in race.wanted():
            race.record(*pair, *measure(bench, *pair))
    if record:
        bench.end_run(racers=tuple(CONFIGS), challenges=tuple(ORDER))
    return bench


def fill_in(bench, challenges=ORDER[10:]):
    for challenge in challenges:
        measure(bench, "poor", challenge)


def figures(report):
    return report["recommendation"], report["leaderboard"], report["race"]


@pytest.mark.parametrize("name", ["exp", "latest"])
def test_it_names_the_pick_and_its_cost_against_the_full_matrix(repo, name):
    text = raced(repo).text(name)
    report = repo.report(name)
    assert report["recommendation"]["headline"].startswith("Use cheap (script): it is the cheapest")
    assert "The race cost $165.00, where a full run would cost about $180.00." in text
    assert report["race"]["stopped"] == {"poor": 10}
    assert (report["race"]["cells"], report["race"]["full_cells"]) == (90, 120)


def test_an_early_stop_shrinks_nobodys_leaderboard(repo):
    raced(repo)
    report = repo.report("exp")
    found = {name: (row["standing"], row["challenges"]) for name, row in rows(report).items()}
    assert found == {"dear": ("leader", 40), "cheap": ("tied", 40), "poor": ("stopped", 10)}
    assert len(report["ranked_challenges"]) == 40
    gap = rows(report)["poor"]["versus_leader"]
    assert (gap["challenges"], gap["difference"]) == (10, -0.8)
    assert not any(row["frontier"] for row in report["leaderboard"])


@pytest.mark.parametrize("flags", [[], ["--markdown"], ["--html"]])
def test_every_view_lists_the_stopped_apart_and_says_how_to_fill_them_in(repo, flags):
    raced(repo)
    text = repo.ber("report", "exp", *flags).out
    if flags:
        text = Path(text.strip()).read_text()
    text = " ".join(text.replace("\\", "").split())
    assert "10 of 40" in text[text.index("Stopped by the race") :]
    assert "no need of 30 attempts. To measure those too, for about $15.00" in text
    assert "berbench run exp" in text and "planned attempts measured" not in text


def test_stopped_cells_are_no_error(repo):
    raced(repo)
    report = repo.report("exp")
    assert [(cell["stopped"], cell["error"]) for cell in report["missing"]] == [(True, None)] * 30
    assert rows(report)["poor"]["planned"] == 10
    lines = Path(repo.ber("report", "exp", "--csv").out.strip()).read_text().splitlines()
    assert sum(line["stopped"] == "true" for line in csv.DictReader(lines)) == 30


def test_intervals_and_tests_allow_for_every_rung(repo):
    bench = raced(repo)
    after = rows(repo.report("exp"))
    assert "p=0.039" in repo.ber("compare", "exp", "dear", "poor").out  # 5 × 2 / 2**8
    fill_in(bench)
    plain = rows(repo.report("exp", "--no-race"))
    assert after["cheap"]["interval"][0] < plain["cheap"]["interval"][0] - 0.03
    assert after["poor"]["versus_leader"]["p_value"] == pytest.approx(3 * 5 * 2 / 2**8)


def test_a_race_cut_short_is_provisional(repo):
    bench = raced(repo, rungs=2)
    assert repo.report("exp")["race"]["provisional"]
    text = bench.text()
    assert "Best bet so far: cheap (script)." in text and "The run is not over" in text
    assert "To finish the race berbench run exp --race" in text


def test_a_warm_cache_gives_the_same_advice_and_says_that_there_is_more(repo):
    bench = raced(repo)
    cold = repo.report("exp")
    fill_in(bench)
    warm = repo.report("exp")
    assert (warm["recommendation"], warm["race"]) == (cold["recommendation"], cold["race"])
    assert "Every cell is stored" in bench.text()


def test_a_full_run_ends_the_race_even_where_the_experiment_asks_for_one(repo):
    bench = raced(repo)
    repo.add_experiment("exp", *CONFIGS, race=True)
    assert "berbench run exp --no-race" in bench.text()
    fill_in(bench)
    bench.end_run()
    report = repo.report("exp")
    assert report["race"] is None and rows(report)["poor"]["standing"] == "behind"


def test_filling_a_part_in_shrinks_nobodys_leaderboard(repo):
    bench = raced(repo)
    fill_in(bench, ORDER[10:12])
    bench.end_run()
    assert rows(repo.report("exp"))["cheap"]["challenges"] == 40


def test_a_machine_with_only_the_results_finds_the_race(repo):
    bench = raced(repo, record=False)
    without_record = figures(repo.report("exp"))
    bench.end_run(racers=tuple(CONFIGS), challenges=tuple(ORDER))
    assert without_record == figures(repo.report("exp"))


def test_a_full_run_with_gaps_is_not_taken_for_a_race(repo):
    raced(repo, record=False).end_run()
    assert repo.report("exp")["race"] is None


def test_another_tolerance_gives_another_pick(repo):
    raced(repo)
    assert repo.report("exp", "--tolerance", "0")["recommendation"]["pick"] == "dear"


def test_a_tolerance_that_needs_stopped_cells_says_so(repo):
    bench = raced(repo)
    text = bench.text("exp", "--tolerance", "80")
    assert "The race stopped configs at a tolerance of 5 points" in text
    assert "berbench run exp --race --tolerance 80" in text


def test_later_attempts_count_for_those_that_were_not_stopped(repo):
    bench = raced(repo, attempts=2)
    for challenge in ORDER:
        measure(bench, "dear", challenge, attempt=2)
        bench.add(bench.cells["cheap", challenge, 2], "F")
    report = repo.report("exp")
    assert (report["race"]["pick"], report["recommendation"]["pick"]) == ("cheap", "dear")
    assert report["k"] == 2 and rows(report)["poor"]["pass_at_k"] is None


def test_a_control_that_ran_less_narrows_nothing(repo):
    bench = raced(repo, controls=["gold"])
    bench.add(bench.cells["gold", ORDER[0], 1], "P", cost=0)
    board = rows(repo.report("exp"))
    assert (board["gold"]["challenges"], board["dear"]["challenges"]) == (1, 40)


def test_everybody_solved_only_what_everybody_ran(repo):
    raced(repo)
    notes = {note["kind"]: note["text"] for note in repo.report("exp")["notes"]}
    assert notes["always_solved"].startswith(f"Everybody solved challenge {ORDER[0]},")
    assert "unsolved" not in notes
