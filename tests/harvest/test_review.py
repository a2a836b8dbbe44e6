"""A challenge's state, its exclusion, and `challenge review` on a real terminal."""

import os
import pty
import shutil
import subprocess
import sys
import termios
from pathlib import Path

import pytest

import berbench
from tests.compatibility.conftest import released
from tests.harvest.shop import Shop
from tests.support.repo import BERBENCH, Repo

__all__ = ["released"]

REASON = "Pins <b>exact</b> wording"


def fix(name, value=1):
    check = f"import runpy; assert runpy.run_path('{name}.py')['VALUE'] == {value}\n"
    return {f"{name}.py": "VALUE = 1\n", f"tests/test_{name}.py": check}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """1 and 2 are valid and measured, 3 is refused, and 4 is untried."""
    folder = tmp_path_factory.mktemp("measured")
    shop = Shop(folder / "shop")
    shop.commit("Start", {f"{name}.py": "VALUE = 0\n" for name in "abcd"})
    for number, name in enumerate("abcd", 1):
        shop.commit(f"Make {name} one (#{number})", fix(name, value=2 if name == "c" else 1))
    shop.configure(harvest={"test_command": f"{sys.executable} {{tests}}"})
    shop.add_experiment("smoke", "gold")
    env = {"BERBENCH_RESULTS": str(folder / "results")}
    shop.ber("challenge", "scan", "--no-api", "--create", env=env)
    shop.ber("challenge", "validate", 1, 2, 3, "--repeat", 1, code=1, env=env)
    shop.ber("run", "smoke", "--yes", env=env)
    return folder


@pytest.fixture
def shop(measured, tmp_path, monkeypatch):
    shutil.copytree(measured, tmp_path / "copy")
    monkeypatch.setenv("BERBENCH_RESULTS", str(tmp_path / "copy" / "results"))
    return Shop(tmp_path / "copy" / "shop")


def listed(shop):
    return {each["id"]: each for each in shop.ber("challenge", "list", "--json").json["challenges"]}


def states(shop):
    return [each["state"] for each in listed(shop).values()]


def exclude(shop, id, reason=REASON, **options):
    return shop.ber("challenge", "exclude", id, "--reason", reason, **options)


def late_notes(report):
    return " ".join(note.text for note in report.notes if note.kind == "late_exclusion")


def test_the_list_tells_refused_from_untried_and_why(shop):
    found = listed(shop)
    assert [(each["state"], each["cause"]) for each in found.values()] == [
        ("valid", None),
        ("valid", None),
        ("refused", "reference_fails"),
        ("untried", None),
    ]
    assert "AssertionError" in found["3"]["message"] and Path(found["3"]["log"]).name
    assert (found["4"]["date"], found["4"]["prompt"]) == ("2020-09-13", "commit_messages")
    shown = shop.ber("challenge", "list")
    assert "refused  reference_fails" in shown.out and "2 valid, 1 refused" in shown.err


def test_a_refused_challenge_whose_tests_change_is_untried_again(shop):
    tests = shop.file(3, "tests.patch")
    tests.write_text(tests.read_text().replace("== 2", "== 1"))
    assert states(shop)[2] == "untried"


@pytest.mark.parametrize(
    ("stamp", "state", "cause"),
    [
        ("{at: '2999-01-01T00:00:00Z'}", "valid", None),
        ("{at: '2001-01-01T00:00:00Z'}", "refused", "reference_fails"),
    ],
)
def test_a_teammates_proof_outweighs_only_an_earlier_refusal(shop, stamp, state, cause):
    file = shop.file(3, "challenge.yaml")
    file.write_text(f"{file.read_text()}validated: {stamp}\n")
    assert (listed(shop)["3"]["state"], listed(shop)["3"]["cause"]) == (state, cause)


def test_a_teammates_refusal_shows_from_the_challenges_file(shop):
    file = shop.file(4, "challenge.yaml")
    file.write_text(f"{file.read_text()}validated: {{base_fail: false}}\n")
    assert listed(shop)["4"]["cause"] == "base_passes"


def test_an_excluded_challenge_is_in_no_plan_even_by_name(shop):
    exclude(shop, "#2")
    plan = shop.ber("run", "smoke", "--dry-run", "--json", "--include-unvalidated").json
    assert {cell["challenge"] for cell in plan["cells"]} == {"1", "3", "4"}
    assert plan["skipped"] == [{"challenge": "2", "reason": f"excluded: {REASON}"}]
    assert "include" in shop.ber("run", "smoke", "--yes", "--challenge", 2, code=1).err
    assert (listed(shop)["2"]["state"], listed(shop)["2"]["message"]) == ("excluded", REASON)


def test_including_it_again_pays_for_nothing(shop):
    before = shop.ber("run", "smoke", "--dry-run", "--json").json
    exclude(shop, 2)
    shop.ber("challenge", "include", 2)
    assert shop.ber("run", "smoke", "--dry-run", "--json").json == before
    assert before["counts"]["reused"] == 2


@pytest.mark.parametrize("name", ["smoke", "latest"])
def test_a_report_leaves_out_and_names_what_was_excluded_after_results(shop, name):
    assert "1 result" in exclude(shop, 2).err
    exclude(shop, 4, "Never run")
    report = berbench.open(shop.path).report(name)
    assert (report.ranked_challenges, report.late_exclusions) == (("1",), {"2": REASON})
    assert f"2 ({REASON})" in late_notes(report) and "Never run" not in late_notes(report)


@pytest.mark.parametrize("flags", [[], ["--markdown"], ["--html"], ["--json"]])
def test_every_form_of_report_says_so(shop, flags):
    exclude(shop, 2, "Unfair")
    text = shop.ber("report", "smoke", *flags).out
    if flags and "\n" not in text.strip():
        text = Path(text.strip()).read_text()
    assert "after results existed" in " ".join(text.split())


def test_a_new_prompt_does_not_hide_the_results(shop):
    shop.file(2, "issue.md").write_text("Something else\n")
    shutil.rmtree(Path(os.environ["BERBENCH_RESULTS"], "runs"))
    exclude(shop, 2)
    assert REASON in late_notes(berbench.open(shop.path).report("smoke"))


def test_results_that_only_the_cache_has_count(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("BERBENCH_CACHE", (tmp_path / "cache").as_uri())
    (tmp_path / "cache").mkdir()
    shop.ber("cache", "push")
    assert "1 result" in exclude(shop, 2, env={"BERBENCH_RESULTS": str(tmp_path / "empty")}).err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_exclusion_written_by_hand_is_checked_against_the_runs(shop, encoding):
    shop.file(2, "excluded.yaml").write_bytes("reason: Café\r\n".encode(encoding))
    assert "2 (Café)" in late_notes(berbench.open(shop.path).report("smoke"))


@pytest.mark.parametrize(("reason", "said"), [(" ", "needs a reason"), ("x" * 501, "limit of 500")])
def test_an_exclusion_needs_a_short_reason(shop, reason, said):
    assert said in exclude(shop, 1, reason, code=2).err
    assert states(shop)[0] == "valid"


def test_the_first_release_reads_past_exclusions_and_reviews(shop, released):
    exclude(shop, 2)
    berbench.api.review.accept(berbench.open(shop.path), "1")
    old = Repo(shop.path).ber("challenge", "list", "--json", env=released).json
    assert [each["validated"] for each in old["challenges"]] == [True, True, False, False]


def test_a_reason_stays_text_and_mends_a_broken_file(shop):
    shop.file(1, "excluded.yaml").write_text("reason:\n")
    assert "excluded.yaml:1" in shop.ber("challenge", "list", code=2).err
    exclude(shop, 1, "no: #x\x1b[2J \udcff\nmore")
    assert listed(shop)["1"]["message"] == r"no: #x\x1b[2J \udcff more"


def test_validate_passes_over_the_excluded(shop):
    for id in (1, 3, 4):
        exclude(shop, id)
    assert shop.ber("challenge", "validate", "--json").json["valid"] == ["2"]


def review(shop, keys, *args, columns=140):
    """Types the keys into `challenge review` on a terminal, and gives what it showed."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (40, columns))
    env = os.environ | {"VISUAL": "echo Say more. >>", "PAGER": "cat", "NO_COLOR": "1"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = [*BERBENCH, "challenge", "review", *args]
    with subprocess.Popen(command, cwd=shop.path, env=env, **streams) as process:
        os.close(theirs)
        os.write(ours, "".join(f"{key}\n" for key in keys).encode() + b"\x04")
        shown = b""
        try:
            while more := os.read(ours, 65536):
                shown += more
        except OSError:  # how Linux ends a terminal
            pass
    os.close(ours)
    assert process.returncode == 0, shown.decode()
    return shown.decode()


def test_review_takes_accept_exclude_and_edit(shop):
    shown = review(shop, ["what?", "a", "x", "", "exclude", "Too vague", "e", "accept"])
    first_page = shown.partition("Challenge 2")[0]
    assert all(part in first_page for part in ("Make a one", "+import runpy", "+VALUE = 1"))
    assert "2 accepted, 1 excluded, 0 left" in shown and "Challenge 3" not in shown
    found = listed(shop)
    assert [each["reviewed"] for each in found.values()] == [True, False, False, True]
    assert (found["2"]["message"], found["4"]["prompt"]) == ("Too vague", "edited")


def test_review_goes_on_with_what_is_new_and_warns_before_an_edit_that_costs(shop):
    bench = berbench.open(shop.path)
    for id in "124":
        berbench.api.review.accept(bench, id)
    shop.file(2, "issue.md").write_text("Clear \x1b[2J it [red]now\n")
    shown = review(shop, ["v", "e", "n", "q"], columns=60)
    assert "1 of 1" in shown and "Clear \\x1b[2J it [red]now" in shown
    assert "It has 1 result" in shown and "Say more" not in shop.prompt(2)


def test_review_without_a_terminal_names_the_other_way(shop):
    assert "challenge exclude ID" in shop.ber("challenge", "review", code=2).err
