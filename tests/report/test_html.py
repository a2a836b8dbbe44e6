"""The page, in a real browser that can reach no network."""

import json
import re
import shutil
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import pytest

from berbench.plan.plan import make_plan
from berbench.records.base import now
from berbench.records.grade import Proof
from berbench.records.take import Fault
from berbench.report import artifacts
from berbench.report.build import report_of_plan
from tests.report.bench import HOSTILE, Bench
from tests.support.services import require

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
]
BOXES = """all => all.map(text => text.getBoundingClientRect())
    .map(box => [box.x, box.y, box.right, box.bottom])"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens a page. The test fails if that page asks for anything, or logs any error."""
    context, trouble = browser.new_context(offline=True), []

    def visit(path, fragment=""):
        page, url = context.new_page(), Path(path).as_uri()
        page.on(
            "request", lambda request: request.url.startswith(url) or trouble.append(request.url)
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(str(what)))
        page.goto(url + fragment)
        return page

    yield visit
    context.close()
    assert not trouble


def html_of(repo, name="exp"):
    return repo.ber("report", name, "--html").out.strip()


def opened(page):
    page.wait_for_selector("dialog[open]")
    return page.inner_text("dialog")


def test_the_page_by_keyboard_in_light_and_dark(repo, visit):
    claude = {"tool": "claude-code", "model": "opus-5", "effort": "high"}
    bench = Bench(repo, claude, "a", "gold", challenges=8, attempts=2)
    said = {"type": "assistant", "message": {"content": [{"type": "text", "text": "I see it."}]}}
    files = {"steps/0-agent/stdout.log": json.dumps(said) + "\n", "tests.log": "2 tests ran"}
    bench.fill("claude-code/opus-5/high", "PP PF PP PP PP PP PP PP", cost=2, files=files)
    bench.fill("a", "PP FF FF FF FF FF FF FF", cost=0.01)
    bench.fill("gold", "PP " * 8, cost=0)
    page = visit(html_of(repo))

    assert page.inner_text("#advice h2").startswith("Use claude-code/opus-5/high")
    pick = page.locator("#leaderboard .pick").bounding_box()
    assert pick["y"] + pick["height"] < page.viewport_size["height"]
    dear, cheap = (page.locator(f"#chart .{of} circle").bounding_box() for of in ("pick", "behind"))
    assert dear["x"] > cheap["x"] and dear["y"] < cheap["y"]
    assert page.locator("#chart circle").count() == 2

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    def is_dark():
        return (
            page.evaluate("getComputedStyle(document.body).backgroundColor") != "rgb(255, 255, 255)"
        )

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    press("Tab", "Enter")
    assert not is_dark()

    press(*["Tab"] * 5, "ArrowDown", "Enter")
    text = opened(page)
    assert "claude-code/opus-5/high on challenge 2" in text and "2 tests ran" in text
    assert "I see it." in text and "assistant" not in text
    ours, reference = (
        page.get_by_text(f"+total = {of}").bounding_box() for of in ("attempted", "reference(2)")
    )
    assert ours["y"] == reference["y"] and ours["x"] < reference["x"]
    assert page.inner_text("[aria-pressed=true]") == "Attempt 2: failed"
    press("Shift+Tab", "Enter")
    assert page.inner_text("[aria-pressed=true]") == "Attempt 1: passed"
    press("Escape")
    assert page.evaluate("document.activeElement.textContent") == "1/2"

    press("Shift+Tab", "ArrowDown", "Tab")  # challenge 1 tells no configs apart
    press("ArrowRight", "Enter")
    assert "a (script) on challenge 2" in opened(page)
    press("Escape")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_agent_text_stays_text(repo, visit):
    bench = Bench(repo, "a", challenges=2)
    names = ("agent.patch", "tests.log", "steps/0-agent/stdout.log", "steps/0-agent/stderr.log")
    bench.fill(
        "a",
        "F",
        files=dict.fromkeys(names, HOSTILE),
        denied_hosts=[HOSTILE],
        step={"notes": [HOSTILE]},
        grade={"not_passed": [HOSTILE]},
    )
    bench.fill("a", "- E", fault=Fault(kind="tool", message=HOSTILE))
    page = visit(html_of(repo))
    assert page.inner_text("main").count("<img src=x") == 3
    page.click("td.none")
    assert opened(page).count("<img src=x") == 6
    assert (
        page.locator("img, a:not(#link)").count() == 0
        and page.locator("script:not(.packed)").count() == 1
    )
    page.click("#close")
    page.click("td.error")
    assert "berbench run exp --challenge 2" in opened(page)


def test_a_run_shows_only_the_reference_that_it_was_graded_with(repo, visit):
    bench = Bench(repo, "a")
    assert visit(html_of(repo)).inner_text("#advice h2") == "Nothing is measured yet."
    bench.fill("a", "P P")
    bench.end_run()
    for exam in bench.matrix.exams:
        where = {"image": "", "architecture": "", "repeats": 1}
        proof = Proof(id="p", grader=exam.grader.key, created_at=now(), **where)
        with bench.store.staging() as staged:
            bench.store.add_proof(exam.grader, proof, staged)
    repo.write({".ber/bench/challenges/2/gold.patch": "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n"})
    page = visit(html_of(repo, "latest"))
    page.click("td.all >> nth=0")
    assert "reference(1)" in opened(page)
    page.click("#close")
    page.click("td.all >> nth=1")
    assert "no longer in the repository" in opened(page)


def test_ten_thousand_squares(repo, visit):
    bench = Bench(repo, *(f"agent-{number}" for number in range(20)), challenges=1)
    for config in range(20):
        bench.fill(f"agent-{config}", "PF"[config % 2])
    small = report_of_plan(make_plan(bench.matrix, bench.store), bench.store, {})
    challenges = tuple(f"c{number}" for number in range(500))
    cells = tuple(replace(cell, challenge=name) for name in challenges for cell in small.cells)
    path = artifacts.write(
        replace(small, ranked_challenges=challenges, cells=cells), bench.store, "html"
    )
    assert path.stat().st_size < 3_000_000
    page = visit(path)
    assert page.locator("#grid td").count() == 10_000
    page.focus("#grid [tabindex]")
    page.keyboard.press("Control+End")
    assert page.evaluate("document.activeElement.getBoundingClientRect().bottom <= innerHeight")
    page.keyboard.press("Enter")
    assert "agent-9 (script) on challenge c499" in opened(page)


@pytest.fixture
def mixed(repo):
    bench = Bench(repo, "careful", "hasty", challenges=3, attempts=2)
    bench.add_challenge(2, title=HOSTILE)
    log = {"tests.log": ">   assert total([]) == 0\nE   assert None == 0\n"}
    for take in bench.fill("careful", "PP PP FF", files={"agent.patch": "+careful\n"}):
        bench.assess(take, skipped_tests=2, notes=["A check did not end."])
    bench.fill("hasty", "PP PF FF", files={"agent.patch": "+hasty\n", **log})
    return bench


def test_a_link_opens_two_configs_side_by_side_with_the_hidden_tests(mixed, visit):
    path = html_of(mixed.repo)
    page = visit(path)
    page.click("td.some")
    assert "assert None == 0" in opened(page)
    page.select_option("#versus", "careful")
    page.wait_for_selector(".pane >> nth=1")
    link = page.get_attribute("#link", "href")
    assert page.url.endswith(link)

    page = visit(path, link)
    assert "hasty (script) on challenge 2: =1+1" in opened(page)
    left, right = (page.get_by_text(f"+{of}").bounding_box() for of in ("hasty", "careful"))
    assert left["x"] + left["width"] <= right["x"]
    assert page.inner_text("[aria-pressed=true] >> nth=0") == "Attempt 2: failed"
    assert "It skips tests in 2 places.\nA check did not end." in opened(page)
    page.click("text=Hidden tests")
    assert "+total = tested" in opened(page) and page.locator("img").count() == 0


def test_filters_narrow_the_grid(mixed, visit):
    page = visit(mixed.write("html"))

    def challenges():
        return page.locator("#grid tbody th b:visible").all_inner_texts()

    for outcome, expected in {"differ": ["2"], "unsolved": ["3"], "": ["1", "2", "3"]}.items():
        page.select_option("#outcome", outcome)
        assert challenges() == expected
    page.fill("#find", "<IMG src")
    page.fill("#find-config", "hast")
    assert challenges() == ["2"] and page.locator("#grid td:visible").all_inner_texts() == ["1/2"]


def test_a_config_that_got_worse_is_drawn_so(repo, visit):
    bench = Bench(repo, "a", challenges=8)
    bench.fill("a", "P " * 8)
    bench.fill("a", "F " * 8, generation=1)
    page = visit(bench.write("html"))
    before, now = (page.locator(f"#trends .{of} circle").bounding_box() for of in ("tied", "worse"))
    assert before["x"] < now["x"] and before["y"] < now["y"]
    assert "a has got worse" in page.inner_text("main")


def test_the_summary_has_no_source_prompt_or_log(repo, visit):
    bench = Bench(repo, "a", "b", challenges=3)
    bench.add_challenge(1, title=HOSTILE)
    names = ("agent.patch", "tests.log", "steps/0-agent/stdout.log", "steps/0-agent/stderr.log")
    private = {
        "files": dict.fromkeys(names, "E   assert PRIVATE"),
        "step": {"notes": ["PRIVATE"]},
        "grade": {"not_passed": ["PRIVATE"], "reason": "PRIVATE"},
        "denied_hosts": ["PRIVATE"],
    }
    bench.fill("a", "P F P", **private)
    bench.fill("b", "F F E", **private, isolated=False)
    bench.fill("b", "- - E", fault=Fault(kind="tool", message="PRIVATE"))
    assert "PRIVATE" in bench.view("terminal")
    path = Path(repo.ber("report", "exp", "--html", "--summary").out.strip())
    assert not re.search("PRIVATE|Fix bug|total =|<script", path.read_text())
    page = visit(path)
    assert "<img src=x" in page.inner_text("#titles") and page.locator("img").count() == 0
    assert "Not isolated" in page.inner_text("main")


@pytest.mark.parametrize("count", [12, 40])
def test_labels_never_collide_and_the_summary_prints_on_two_pages(repo, visit, count):
    """All configs are in two small clusters."""
    names = [f"scripted-agent-with-a-long-name-{number}" for number in range(count)]
    bench = Bench(repo, *names, challenges=9)
    for number in range(1, 10):
        path = f"part{number % 3}/a.{('py', 'rs', 'go')[number % 3]}"
        reference = f"--- a/{path}\n+++ b/{path}\n@@ -0,0 +1,{8 * number} @@\n" + "+\n" * 8 * number
        bench.add_challenge(number, title="A long title " * 9, reference=reference)
    bench.load()
    for (config, challenge, _), cell in bench.cells.items():
        number = names.index(config)
        letter = "F" if int(challenge) <= number % 2 else "P"
        take = bench.add(cell, letter, cost=1 + number / 1000, isolated=False, grade={"weak": True})
        bench.assess(take, own_tests="vacuous", new_dependencies=["left-pad"])
    report = bench.built()
    for kind in ("html", "summary"):
        page = visit(bench.write(kind, report))
        boxes = page.eval_on_selector_all("#chart text", BOXES)
        assert page.locator("#chart .name").count() >= (count if kind == "html" else 12)
        for (left, top, right, bottom), other in combinations(boxes, 2):
            assert right <= other[0] or other[2] <= left or bottom <= other[1] or other[3] <= top
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) <= 2
