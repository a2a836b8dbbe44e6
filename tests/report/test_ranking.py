import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from berbench.records.usage import ModelUsage, Tokens, Usage
from berbench.report.model import json_schema
from tests.report.bench import Bench, rows


def notes(report):
    return {note["kind"]: note["text"] for note in report["notes"]}


def test_report_json_has_the_published_shape(repo):
    bench = Bench(repo, "a", "b", "gold", challenges=2, attempts=3)
    take, *_ = bench.fill("a", "PFT PPP", cost=0.41)
    bench.fill("b", "FFN --E", cost=None)
    bench.fill("gold", "PPP PPP", cost=0)
    report = repo.report("exp")

    schema = json_schema()
    jsonschema.validate(report, schema)
    assert set(report) == set(schema["properties"])
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(report | {"leaderboard": [{"rank": 1}]}, schema)
    assert (report["schema"], report["experiment"]) == (1, "exp")
    assert (report["ranked_challenges"], report["unranked_challenges"]) == (["1"], ["2"])
    a = rows(report)["a"]
    assert (a["rank"], a["kind"], a["passed"], a["cells"]) == (2, "script", 1, 3)
    assert (a["cost_usd"], a["tokens"], a["lines_changed"], a["seconds"]) == (0.41, 1234, 2, 60)
    assert (a["pass_rate"], a["cost_per_solved_usd"]) == pytest.approx((1 / 3, 1.23))
    assert (a["pass_at_k"], a["pass_all_k"]) == (1, 0)
    assert (a["planned"], a["measured"], a["timeouts"], a["errors"]) == (6, 6, 1, 0)
    b = rows(report)["b"]
    assert (b["cost_usd"], b["measured"], b["errors"]) == (None, 3, 1)
    cell = next(cell for cell in report["cells"] if cell["key"] == take.key)
    assert (cell["verdict"], cell["timed_out"], cell["steps"][0]["cost_usd"]) == (
        "passed",
        False,
        0.41,
    )
    assert json.loads(Path(cell["path"], "take.json").read_text())["id"] == take.id
    assert [(m["attempt"], m["error"], m["message"]) for m in report["missing"]] == [
        (1, None, None),
        (2, None, None),
        (3, "adapter_error", "429 from the API"),
    ]
    assert {m["command"] for m in report["missing"]} == {"berbench run exp --challenge 2"}

    text = bench.text()
    assert "a (script) 33%" in text and "the real fix (gold) passes 6/6" in text
    assert "3 of 6 planned attempts measured, 1 error" in text
    assert "b: adapter_error in 1 cell. 429 from the API" in text
    assert "Challenge 2: 3 cells of b berbench run exp --challenge 2" in text


def test_uneven_attempts_tilt_neither_the_rate_nor_the_cost(repo):
    bench = Bench(repo, "a", "b", challenges=3, attempts=4)
    bench.fill("a", "PPPP - -", cost=1)  # 4 of 6 attempts, but 1 of 3 challenges
    bench.fill("a", "- F F", cost=4)
    bench.fill("b", "P P FFFF")  # 2 of 6 attempts, but 2 of 3 challenges
    report = repo.report("exp")
    assert list(rows(report)) == ["b", "a"]
    assert (rows(report)["a"]["pass_rate"], rows(report)["a"]["cost_usd"]) == pytest.approx(
        (1 / 3, 3)
    )
    assert report["k"] == 1 and "uneven" in notes(report)


def test_ties_go_to_cost_then_tokens_lines_and_time_and_never_to_the_unknown(repo):
    order = ["cheap", "terse", "small", "quick", "plain", "dear", "unknown"]
    bench = Bench(repo, *reversed(order), challenges=1)
    few = (ModelUsage(model="m", tokens=Tokens(output=5)),)
    bench.fill("cheap", "P", cost=0.5, lines_changed=99)
    bench.fill("terse", "P", usage=Usage(models=few, tool_cost_usd=1), lines_changed=99)
    bench.fill("small", "P", lines_changed=1, step={"seconds": 999})
    bench.fill("quick", "P", step={"seconds": 1})
    bench.fill("plain", "P")
    bench.fill("dear", "P", cost=900)
    bench.fill("unknown", "P", usage=Usage(), lines_changed=0)
    board = rows(repo.report("exp"))
    assert list(board) == order
    assert (board["unknown"]["cost_usd"], board["unknown"]["tokens"]) == (None, None)
    assert [name for name, row in board.items() if row["frontier"]] == ["cheap"]


def test_an_unmeasured_config_does_not_empty_the_table(repo):
    bench = Bench(repo, "a", "b", "never")
    assert "Nothing is measured yet" in bench.text()
    bench.fill("a", "P -")
    bench.fill("b", "- P")
    assert "no measured challenge in common" in bench.text()
    bench.fill("b", "F -")
    report = repo.report("exp")
    assert list(rows(report)) == ["a", "b"]
    assert sum(cell["config"] == "never" for cell in report["missing"]) == 2
    assert "leaves out never (script)" in report["recommendation"]["reasons"][-1]


def test_a_narrowed_report_has_files_of_its_own(repo):
    bench = Bench(repo, "a")
    bench.fill("a", "P F")
    whole = Path(repo.ber("report", "exp", "--json").out.strip())
    assert rows(repo.report("exp", "--task", "#2"))["a"]["pass_rate"] == 0
    assert rows(json.loads(whole.read_text()))["a"]["pass_rate"] == 0.5


def test_a_run_is_reported_as_it_ended_and_other_spend_is_listed_apart(repo):
    bench = Bench(repo, "a", challenges=3)
    bench.fill("a", "F E U", cost=2)
    first = bench.end_run()
    bench.fill("a", "P P", cost=5, generation=1)
    second = bench.end_run()

    def spend(report):
        return {kind: each["cost_usd"] for kind, each in report["spend"].items()}

    now = repo.report("exp")
    assert spend(now) == {"counted": 10, "superseded": 2, "errored": 2, "ungraded": 2}
    assert [(cell["challenge"], cell["regrade"]) for cell in now["missing"]] == [("3", True)]

    repo.write({".ber/bench/experiments/exp.yaml": None})
    then = repo.report(first)
    assert (then["run"], [cell["verdict"] for cell in then["cells"]]) == (first, ["failed"])
    assert spend(then) == {"counted": 2, "errored": 2, "ungraded": 2}
    assert then["missing"][0]["error"] == "adapter_error"
    latest = repo.report("latest", "--challenge", "#2")
    assert (latest["run"], latest["ranked_challenges"]) == (second, ["2"])
    assert [line.split()[0] for line in repo.ber("report", "list").out.splitlines()[1:]] == [
        second,
        first,
    ]


def test_results_under_an_earlier_recipe_are_called_out(repo):
    bench = Bench(repo, "a", "b", challenges=3, attempts=2)
    repo.configure(sandbox="docker", sandbox_mounts=[])
    repo.write({"Dockerfile.berbench": "FROM one\n"})
    bench.fill("a", "PP PP PP")
    bench.fill("b", "PP PP PP")
    repo.write({".ber/bench/challenges/1/tests.patch": "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n"})
    assert "4 cells of a and b, to be graded for free" in bench.text()
    repo.write({"Dockerfile.berbench": "FROM two\n"})
    assert "12 results predate a Dockerfile change." in bench.text()


def test_prices_are_applied_when_reporting(repo):
    bench = Bench(repo, "a", challenges=1)
    bench.fill("a", "P", cost=None)
    repo.write(
        {
            ".ber/bench/pricing.yaml": {
                "models": {"m": {"input": 1000, "cache_read": 0, "output": 1000}}
            }
        }
    )
    assert rows(repo.report("exp"))["a"]["cost_usd"] == pytest.approx(0.334)


def test_what_weakens_a_result_is_called_out(repo):
    bench = Bench(repo, "a", "b", "gold", "noop", challenges=3)
    bench.fill("a", "P F -", isolated=False, extra_hosts=["pypi.example"])
    bench.fill("a", "- - P", denied_hosts=["forge.example"], step={"notes": ["Searched the web."]})
    bench.fill("b", "P F -")
    bench.fill("b", "- - F", grade={"weak": True, "hooks": ["conftest.py"]})
    bench.fill("gold", "P P P")
    bench.fill("noop", "N N N")
    found = notes(repo.report("exp"))
    assert found["not_isolated"].endswith("2 results of a.")
    assert "pypi.example" in found["extra_hosts"] and "forge.example" in found["denied_hosts"]
    assert found["weak_grading"].endswith(": 3.") and "1 result of b" in found["restored"]
    assert found["step_note"] == "In 1 result of a: Searched the web."
    assert found["unsolved"].startswith("Nobody solved challenge 2:")  # though gold did
    assert found["always_solved"].startswith("Everybody solved challenge 1,")  # though noop did not


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["epx"], "Did you mean 'exp'?"),
        (["latest"], "There are no runs yet"),
        (["20260101-000000"], "berbench report list"),
        (["exp", "--json", "--csv"], "mutually exclusive"),
        (["cell"], "report cell KEY"),
        (["exp", "--summary"], "--html --summary"),
        (["exp", "--repo", ".", "--challenge", "1"], "takes no --challenge"),
        (["cell", "abc"], "No stored cell"),
    ],
)
def test_bad_usage_is_named(repo, args, complaint):
    bench = Bench(repo, "a")
    assert complaint in repo.ber("report", *args, code=2).err
    assert not bench.project.results.exists()


def test_the_terminal_report_loads_no_heavy_library(repo):
    Bench(repo, "a", "b").fill("a", "P F")
    command = [sys.executable, "-X", "importtime", "-m", "berbench", "report", "exp"]
    log = subprocess.run(command, cwd=repo.path, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "pydantic" in loaded
    assert not loaded & {"rich", "jinja2", "numpy", "scipy", "genai_prices", "docker"}
