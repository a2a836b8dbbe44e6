"""From a red square to its reason, in the terminal: one cell, or one challenge's, in full."""

from collections.abc import Sequence
from contextlib import suppress

from berbench.config.challenge import challenge_id, load_challenges
from berbench.config.project import Project
from berbench.errors import UserError, suggest
from berbench.models.ledger import Ledger
from berbench.plan.exam import Exam, exam_of
from berbench.quality.stored import terms_of
from berbench.records.base import digest
from berbench.records.grade import Grade
from berbench.records.recipe import Solver
from berbench.records.take import Take
from berbench.report import evidence, quality, squares
from berbench.report.assertion import LOG_BYTES, failing_assertion
from berbench.report.blocks import Table
from berbench.report.model import CellResult, MissingCell, Report
from berbench.report.page import BOLD, CYAN, DIM, GREEN, RED, YELLOW, Page
from berbench.report.results import Prices, spend_on, spend_on_account, steps_of
from berbench.report.sections import STEP_HEADER, step_row
from berbench.report.squares import Attempt
from berbench.report.text_grid import cell_command
from berbench.report.wording import labelled, listing, spent
from berbench.store import Store, layout
from berbench.store.store import counting_take

_PATCH_BYTES = 40_000
_PROMPT_BYTES = 8_000
_TRANSCRIPT_LENGTH = 8_000
_LOG_LINES = 20
_DIFF_STYLES = {"+": GREEN, "-": RED, "@": CYAN}
_EVENT_STYLES = {"tool": CYAN, "error": RED, "thinking": DIM, "result": DIM}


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
            "Name a cell by its challenge instead: berbench report cell NAME CHALLENGE [CONFIG]",
        )
    return keys[0]


def add_by_key(page: Page, key: str, project: Project, *, store: Store, rates: Prices) -> None:
    """Adds the take of a cell that counts, with its latest grade."""
    takes = store.takes(key)
    if not takes:
        raise UserError(f"Cell {key} has no take.", "Measure it with: berbench run NAME")
    take = counting_take(takes) or takes[-1]
    exam = _todays_exam(project, take)
    grader = None
    reference = None
    if exam:
        grader = exam.grader.key
        reference = exam.reference_patch
    grade = _grade(store, take, grader)
    remark = ""
    if grade and grader and grade.grader != grader:
        remark = "This grade is not by the challenge's tests as they are now."
        then = store.grader(grade.grader)
        if not then or then.reference_patch != digest(reference or b""):
            reference = None
    merits = []
    read_assessment = quality.assessment_reader(store, terms_of(project.settings))
    if grade and (found := read_assessment(grade.grader, take.id)):
        merits = [*quality.of_cell(found.quality), *found.notes]
    _add_take(
        page,
        take,
        grade,
        store=store,
        rates=rates,
        reference=reference,
        merits=merits,
        remark=remark,
    )


def add_by_challenge(
    page: Page,
    report: Report,
    challenge: str,
    *,
    config: str | None,
    attempt: int | None,
    store: Store,
    rates: Prices,
) -> None:
    """Adds a config's first failed attempt at a challenge, or else its first.

    Without a config, it lists how each one did, and goes on with the best ranked that failed.
    """
    challenge = _challenge_named(report, challenge)
    by_square = squares.attempts_by_square(report)
    configs = squares.columns(report)
    if config is not None:
        configs = [_config_named(report, config)]
    attempts = [cell for name in configs for cell in by_square[challenge, name]]
    chosen = [cell for cell in attempts if attempt in (None, cell.attempt)]
    if not chosen:
        which = "attempt" if attempt is None else f"attempt {attempt}"
        numbers = listing(dict.fromkeys(str(cell.attempt) for cell in attempts))
        raise UserError(
            f"This report has no {which} of {listing(configs)} at challenge {challenge}.",
            f"Its attempts are: {numbers}." if numbers else "The run did not include that cell.",
        )
    rivals = [cell for cell in chosen if report.configs[cell.config] != "control"]
    cell = min(rivals or chosen, key=_dullness)

    page.prose(f"Challenge {challenge}: {squares.caption(report, challenge)}", BOLD)
    if len(attempts) > 1:
        page.table(_overview(report, [by_square[challenge, name] for name in configs]))
        other = "CONFIG" if config is None else cell.config
        flag = " --attempt N" if len(attempts) > len(configs) else ""
        page.commands([("To see another", cell_command(report, challenge, other) + flag)])
    page.line()
    reference = report.references.get(challenge)
    if isinstance(cell, CellResult) and cell.record:
        grade, _ = evidence.grade_of(cell, store)
        merits = [*quality.of_cell(cell.quality), *cell.quality_notes] if cell.quality else []
        _add_take(
            page,
            cell.record,
            grade,
            store=store,
            rates=rates,
            reference=reference,
            merits=merits,
            of=cell,
        )
    elif isinstance(cell, MissingCell):
        _add_gap(page, cell, report, store=store, rates=rates)


def _challenge_named(report: Report, text: str) -> str:
    challenges = (*report.ranked_challenges, *report.unranked_challenges)
    name = text if text in challenges else challenge_id(text)
    if name not in challenges:
        hint = suggest(name, challenges) or f"It has {listing(challenges) or 'none'}."
        raise UserError(f"{report.run or report.experiment} has no challenge '{name}'.", hint)
    return name


def _config_named(report: Report, text: str) -> str:
    """Finds a config by its name, its number in the report, or a part of its name."""
    configs = squares.columns(report)
    numbered = {str(number): name for number, name in enumerate(configs, 1)}
    labels = {labelled(name, report.configs[name]): name for name in configs}
    if known := (numbered | labels | {name: name for name in configs}).get(text):
        return known
    matching = [name for name in configs if text in name and not text.isdigit()]
    if len(matching) > 1:
        raise UserError(f"{len(matching)} configs match '{text}'.", f"Name {listing(matching)}.")
    if not matching:
        hint = suggest(text, configs) or f"It has {listing(configs)}."
        raise UserError(f"{report.run or report.experiment} has no config '{text}'.", hint)
    return matching[0]


def _dullness(cell: Attempt) -> int:
    """A failure has most to tell, then an error, a pass, and a cell that was never tried."""
    if isinstance(cell, MissingCell):
        return 1 if cell.error else 3
    return 2 if cell.verdict == "passed" else 0


def _overview(report: Report, by_config: Sequence[Sequence[Attempt]]) -> Table:
    columns = squares.columns(report)
    rows = []
    for attempts in filter(None, by_config):
        config = attempts[0].config
        outcomes: dict[str, list[str]] = {}
        for cell in attempts:
            outcome = cell.verdict if isinstance(cell, CellResult) else cell.error or "not measured"
            outcomes.setdefault(outcome, []).append(str(cell.attempt))
        texts = list(outcomes)
        if len(texts) > 1:
            texts = [f"{outcome} {','.join(numbers)}" for outcome, numbers in outcomes.items()]
        name = labelled(config, report.configs[config])
        rows.append([str(columns.index(config) + 1), name, "; ".join(texts)])
    return Table(["#", "config", "attempts"], rows)


def _add_gap(page: Page, cell: MissingCell, report: Report, *, store: Store, rates: Prices) -> None:
    take = store.take(cell.key, cell.take) if cell.take else None
    if not take:
        state = cell.error or "not measured"
        page.prose(f"{state}: {cell.config} on challenge {cell.challenge}", f"{BOLD};{YELLOW}")
    if cell.message and not (take and take.fault):
        page.prose(cell.message)
    page.commands([("To measure it", cell.command)])
    if take:
        page.line()
        reference = report.references.get(cell.challenge)
        _add_take(page, take, None, store=store, rates=rates, reference=reference, of=cell)


def _add_take(
    page: Page,
    take: Take,
    grade: Grade | None,
    *,
    store: Store,
    rates: Prices,
    reference: bytes | None,
    merits: Sequence[str] = (),
    remark: str = "",
    of: Attempt | None = None,
) -> None:
    """Adds all that is known of a take. `merits` say whether its patch would be merged.

    `of` is the cell as a report names it. A take has only the names of the day it was made.
    """
    recipe = store.recipe(take.key)
    folder = str(store.paths.take(take.key, take.id))
    verdict, style = _verdict(take, grade)
    named = of or take
    config = named.config
    attempt = ""
    if recipe:
        attempt = f", attempt {recipe.attempt}"
        if kinds := sorted({step.kind for step in recipe.solver.steps} - {"builtin"}):
            config += f" ({', '.join(kinds)})"
    page.prose(f"{verdict}: {config} on challenge {named.challenge}{attempt}", f"{BOLD};{style}")
    steps = steps_of(take, rates)
    page.bullet(f"Cost: {spent(spend_on(take, rates))}.")
    if missing := dict.fromkeys(item for step in steps for item in step.cost_missing):
        page.bullet(f"Missing from the cost: {listing(missing)}.")
    for text in filter(None, (*evidence.remarks(take, grade), remark)):
        page.bullet(text)
    if recipe:
        prompt = recipe.problem.prompt.encode(errors="backslashreplace")
        page.heading("Prompt")
        page.quote(evidence.shortened(prompt, _PROMPT_BYTES))
    if grade and grade.verdict != "passed":
        _add_failure(page, grade, str(evidence.log_of(grade, take.key, store)))
    _add_patch(page, "Patch", evidence.excerpt(f"{folder}/{layout.PATCH}", _PATCH_BYTES))
    if reference is not None:
        _add_patch(page, "The real fix (reference)", evidence.shortened(reference, _PATCH_BYTES))
    if grade and grade.verdict == "passed":
        page.bullets("Would it be merged?", merits)
    _add_transcripts(page, take, recipe.solver if recipe else None, folder)
    if take.steps:
        page.line()
        page.table(Table(STEP_HEADER, [step_row(step) for step in steps], 0))
    page.bullets("Network", evidence.connections(folder) or ["No connection was tried."])
    page.bullets("Other takes, which do not count", _others(take, store, rates))
    page.line()
    page.line("All its files, with the agent's output:", DIM)
    page.line(folder)


def _add_transcripts(page: Page, take: Take, solver: Solver | None, folder: str) -> None:
    for step, own_folder, kind in evidence.steps_in(take, solver, folder):
        page.heading(f"Transcript of {step.name}" if len(take.steps) > 1 else "Transcript")
        events = evidence.transcript(own_folder, step.tool, kind, _TRANSCRIPT_LENGTH)
        errors = evidence.errors_of(own_folder, _TRANSCRIPT_LENGTH // 8)
        for event in events:
            label = "" if kind != "builtin" or event.kind == "message" else f"{event.kind}: "
            page.quote(label + event.text, _EVENT_STYLES.get(event.kind, ""))
        page.quote(errors if events or errors else "(no output)", DIM)


def _add_failure(page: Page, grade: Grade, log: str) -> None:
    failing = evidence.failing_tests(grade)
    if assertion := failing_assertion(evidence.excerpt(log, LOG_BYTES), failing):
        page.heading("Why it failed")
        page.quote(assertion, RED)
    elif lines := evidence.excerpt(log, 16_000).rstrip().splitlines():
        page.heading("End of the test log")
        page.quote("\n".join(line[:400] for line in lines[-_LOG_LINES:]))
    page.bullets("Tests that did not pass", evidence.capped(failing, 30))


def _add_patch(page: Page, title: str, patch: str) -> None:
    page.heading(title)
    for line in (patch or "(none)").splitlines():
        if not line.startswith("index "):  # two object ids, which tell a reader nothing
            page.line(line, _DIFF_STYLES.get(line[:1], ""))


def _verdict(take: Take, grade: Grade | None) -> tuple[str, str]:
    """In words, and the style to show it in."""
    if take.fault:
        return take.fault.verdict, YELLOW
    if not grade:
        return "not graded yet", YELLOW
    return grade.verdict, GREEN if grade.verdict == "passed" else RED


def _others(shown: Take, store: Store, rates: Prices) -> list[str]:
    """A line for each of the cell's other takes, and for work that has no take yet."""
    takes = store.takes(shown.key)
    lines = []
    for take in takes:
        if take.id != shown.id:
            state = "superseded" if take.started_at < shown.started_at else "later"
            if take.fault:
                state = take.fault.verdict
            lines.append(f"{take.id}: {state}, {spent(spend_on(take, rates))}")
    stored = {take.id for take in takes}
    for account in Ledger(store.paths, rates).unfinished([shown.key]):
        if account.steps and account.id not in stored:
            lines.append(f"{account.id}: unfinished, {spent(spend_on_account(account, rates))}")
    return lines


def _todays_exam(project: Project, take: Take) -> Exam | None:
    with suppress(UserError):  # a take outlives its challenge's files
        return exam_of(project, load_challenges(project, [take.challenge])[0])
    return None


def _grade(store: Store, take: Take, preferred: str | None) -> Grade | None:
    grades = filter(None, (store.grade(take.key, take.id, key) for key in store.graders_of(take)))
    return max(grades, key=lambda g: (g.grader == preferred, g.created_at), default=None)
