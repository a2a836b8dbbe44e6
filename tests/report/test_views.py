"""The terminal, `report cell`, Markdown and CSV, above all with hostile text in them."""

import csv
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from markdown_it import MarkdownIt

from berbench.plan.plan import make_plan
from berbench.records.take import Fault
from berbench.report import evidence, terminal
from berbench.report.build import report_of_plan
from berbench.report.html import forked
from tests.report.bench import HOSTILE, Bench
from tests.support.shop import wait_for


@pytest.fixture
def hostile(repo):
    bench = Bench(repo, "a", "b", challenges=3)
    event = {"at": "2026-01-01T00:00:00Z", "host": HOSTILE, "port": 443, "allowed": False}
    (bench.take,) = bench.fill(
        "a",
        "F",
        denied_hosts=[HOSTILE],
        step={"notes": [HOSTILE], "model": HOSTILE},
        grade={"not_passed": ["test_total", HOSTILE], "reason": HOSTILE},
        files={
            "agent.patch": b"+added \xff\n+" + HOSTILE.encode(),
            "tests.log": f"AssertionError\n{HOSTILE}",
            "egress.jsonl": (json.dumps(event) + "\n") * 2 + "not json\n",
        },
    )
    bench.fill("b", "P")
    bench.fill("b", "- E", fault=Fault(kind="tool", message=HOSTILE))
    return bench


def written(repo, kind):
    return Path(repo.ber("report", "exp", f"--{kind}").out.strip()).read_text(encoding="utf-8")


def test_a_terminal_gets_no_escape_code_but_our_own_colours(hostile):
    report = report_of_plan(make_plan(hostile.matrix, hostile.store), hostile.store, {})
    plain, coloured = (terminal.render(report, colour=colour) for colour in (False, True))
    assert r"\x1b]0;title\x07" in plain and not re.search("[\x00-\x09\x0b-\x1f\u202e]", plain)
    assert coloured != plain == re.sub(r"\x1b\[[\d;]+m", "", coloured)


def test_the_leaderboard_that_ends_a_run_loads_no_other_view(hostile, repo):
    script = """
        import sys, berbench
        from berbench import api
        print(api.reports.render(api.reports.build(berbench.open(), "exp", brief=True)))
        print(*sys.modules)"""
    out = subprocess.check_output([sys.executable, "-c", dedent(script)], cwd=repo.path, text=True)
    others = ("head_to_head", "strengths", "details", "text_grid", "html")
    assert "Too few challenges" in out and "berbench.report.terminal" in out.split()
    assert not {f"berbench.report.{name}" for name in others} & set(out.split())


def test_long_names_fit_80_columns_uncut(repo):
    names = ["agent-" + "long-" * 10 + end for end in ("one", "two")]
    bench = Bench(repo, *names, "gold", challenges=8, attempts=2)
    for name in names:
        bench.fill(name, "PF PP FF TE PP PF FF PP", cost=1234.5)
    bench.fill("gold", "PP PP PP PE PP PP PP PP", cost=1234.5)
    lines = repo.ber("report", "exp").out.splitlines()
    assert max(map(len, lines)) <= 80
    assert lines[2].startswith("Use agent-long")
    assert sum(line.endswith(f"{names[1]} (script)") and line[0].isdigit() for line in lines) == 1


def test_report_cell(hostile, repo):
    hostile.fill("a", "E", cost=0.25)
    out = repo.ber("report", "cell", hostile.take.key[:6]).out
    assert out.startswith("failed: a (script) on challenge 1, attempt 1\n- Cost: $1.00.")
    for part in (
        "- test_total",
        "AssertionError",
        "+added \ufffd",
        "1,234",
        "adapter_error, $0.25",
    ):
        assert part in out
    assert re.search(r"- denied .*:443, 2\s+times", out, re.DOTALL)
    assert "\x1b" not in out and "\x07" not in out
    assert Path(out.splitlines()[-1], "take.json").is_file()
    assert "3 cells have a key that starts" in repo.ber("report", "cell", "", code=2).err


def test_markdown_keeps_agent_text_as_text(hostile, repo):
    text = written(repo, "markdown")
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)
    ours = "h2 h3 p strong ul li code table thead tbody tr th td details summary"
    assert set(re.findall(r"<(\w+)", page)) == set(ours.split())
    assert page.count("<strong>") == 1 and "&lt;img src=x onerror=" in page
    assert not re.search(r"@team|#12|https://|\x1b", text)
    assert page.index("Too few challenges") < page.index("<table>")
    assert "<code>berbench run exp --challenge 2</code>" in page


def test_csv_has_every_cell_and_no_formula(hostile, repo):
    lines = list(csv.DictReader(written(repo, "csv").splitlines()))
    by_cell = {(line["config"], line["challenge"]): line for line in lines}
    assert len(by_cell) == len(lines) == 6
    first, errored = by_cell["a", "1"], by_cell["b", "2"]
    assert (first["verdict"], first["cost_usd"], first["kind"]) == ("failed", "1.0", "script")
    assert (errored["verdict"], errored["cost_usd"], errored["error"]) == ("", "", "adapter_error")
    assert errored["message"].startswith("'=1+1;'@SUM(1)")
    assert first["denied_hosts"].startswith("'=1+1")


@pytest.mark.parametrize("count", [3, 300, 30_000])
def test_a_long_transcript_keeps_its_ends_and_says_what_it_lost(tmp_path, count):
    (tmp_path / "stdout.log").write_text("".join(f"line {n}\n" for n in range(count)))
    texts = [event.text for event in evidence.transcript(tmp_path, "a", "script", 2000)]
    assert (texts[0], texts[-1]) == ("line 0", f"line {count - 1}")
    assert sum("left out" in text for text in texts) == (count > 3)
    assert sum(map(len, texts)) < 2000


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_what_a_forked_reader_leaves_undone_is_done_in_order(monkeypatch, tmp_path):
    monkeypatch.setattr(forked, "_spare_processors", lambda: 2)
    parent = os.getpid()

    def work(item):
        is_child = os.getpid() != parent
        if is_child:
            (tmp_path / item).touch()
        if is_child and item == "a":
            raise MemoryError
        return f"{item} {is_child} ".encode() * 10_000  # more than a pipe holds

    with forked.mapping(work, "abcd", in_parallel=True) as finish:
        wait_for((tmp_path / "d").exists)
        assert [line[:6] for line in finish()] == [b"a Fals", b"b True", b"c True", b"d True"]


def test_a_link_in_the_store_is_not_followed(tmp_path):
    (tmp_path / "private").write_text("not for the report")
    (tmp_path / "agent.patch").symlink_to(tmp_path / "private")
    assert evidence.excerpt(tmp_path / "private", 100) == "not for the report"
    assert evidence.excerpt(tmp_path / "agent.patch", 100) == ""
