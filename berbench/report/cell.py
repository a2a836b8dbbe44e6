"""One cell in full, for the terminal."""

from contextlib import suppress

from berbench.config.challenge import load_challenges
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.models.ledger import Ledger
from berbench.plan.exam import exam_of
from berbench.records.grade import Grade
from berbench.records.take import Take
from berbench.report import evidence
from berbench.report.results import Prices, spend_on, spend_on_account, steps_of
from berbench.report.sections import step_table
from berbench.report.terminal import BOLD, CYAN, DIM, GREEN, RED, YELLOW, Page
from berbench.report.wording import listing, spent
from berbench.store import Store, layout
from berbench.store.store import counting_take

_PATCH_BYTES = 40_000
_LOG_LINES = 20
_DIFF_STYLES = {"+": GREEN, "-": RED, "@": CYAN}


def find_key(store: Store, prefix: str) -> str:
    keys = [key for key in store.keys() if key.startswith(prefix.lower())]  # noqa: SIM118
    if len(keys) > 1:
        raise UserError(
            f"{len(keys)} cells have a key that starts with '{prefix}'.",
            f"Give more of it: {listing(key[: len(prefix) + 6] for key in keys)}.",
        )
    if not keys:
        raise UserError(
            f"No stored cell has a key that starts with '{prefix}'.",
            "Keys are in: berbench report NAME --json, --csv or --html",
        )
    return keys[0]


def render(project: Project, store: Store, rates: Prices, key: str, page: Page) -> str:
    takes = store.takes(key)
    recipe = store.recipe(key)
    if not takes:
        raise UserError(f"Cell {key} has no take.", "Measure it with: berbench run NAME")
    take = counting_take(takes) or takes[-1]
    folder = store.paths.take(key, take.id)
    grader = _todays_grader(project, take)
    grade = _grade(store, take, grader)
    verdict, style = _verdict(take, grade)
    attempt = f", attempt {recipe.attempt}" if recipe else ""
    kinds = sorted({step.kind for step in recipe.solver.steps} - {"builtin"}) if recipe else []
    config = f"{take.config} ({', '.join(kinds)})" if kinds else take.config
    page.prose(f"{verdict}: {config} on challenge {take.challenge}{attempt}", f"{BOLD};{style}")
    steps = steps_of(take, rates)
    page.bullet(f"Cost: {spent(spend_on(take, rates))}.")
    if missing := dict.fromkeys(item for step in steps for item in step.cost_missing):
        page.bullet(f"Missing from the cost: {listing(missing)}.")
    for remark in evidence.remarks(take, grade):
        page.bullet(remark)
    if grade and grader and grade.grader != grader:
        page.bullet("This grade is not by the challenge's tests as they are now.")
    if take.steps:
        page.line()
        page.table(step_table(steps))
    if grade and grade.verdict != "passed":
        page.bullets("Tests that did not pass", evidence.capped(evidence.failing_tests(grade), 30))
        log = evidence.log_of(grade, key, store)
        if lines := evidence.excerpt(log, 16_000).rstrip().splitlines():
            page.heading("End of the test log")
            for line in lines[-_LOG_LINES:]:
                page.line(f"  {line[:400]}")
    page.bullets("Egress", evidence.connections(folder) or ["No connection was tried."])
    page.bullets("Other takes, which do not count", _others(take, takes, store, rates=rates))
    page.heading("Patch")
    for line in (evidence.excerpt(folder / layout.PATCH, _PATCH_BYTES) or "(none)").splitlines():
        page.line(line, _DIFF_STYLES.get(line[:1], ""))
    page.line()
    page.line("All its files, with the agent's output:", DIM)
    page.line(str(folder))
    return str(page)


def _verdict(take: Take, grade: Grade | None) -> tuple[str, str]:
    """In words, and the style to show it in."""
    if take.fault:
        return take.fault.verdict, YELLOW
    if not grade:
        return "not graded yet", YELLOW
    return grade.verdict, GREEN if grade.verdict == "passed" else RED


def _others(shown: Take, takes: list[Take], store: Store, *, rates: Prices) -> list[str]:
    """A line for each of the cell's other takes, and for work that has no take yet."""
    lines = []
    for take in takes:
        if take is not shown:
            state = take.fault.verdict if take.fault else "superseded"
            lines.append(f"{take.id}: {state}, {spent(spend_on(take, rates))}")
    stored = {take.id for take in takes}
    for account in Ledger(store.paths, rates).unfinished([shown.key]):
        if account.steps and account.id not in stored:
            lines.append(f"{account.id}: unfinished, {spent(spend_on_account(account, rates))}")
    return lines


def _todays_grader(project: Project, take: Take) -> str | None:
    with suppress(UserError):  # a take outlives its challenge's files
        return exam_of(project, load_challenges(project, [take.challenge])[0]).grader.key
    return None


def _grade(store: Store, take: Take, preferred: str | None) -> Grade | None:
    grades = filter(None, (store.grade(take.key, take.id, key) for key in store.graders_of(take)))
    return max(grades, key=lambda g: (g.grader == preferred, g.created_at), default=None)
