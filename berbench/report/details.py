"""What only a full report has. The leaderboard that ends a run does without all of it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from berbench.challenges.origin import notes_of
from berbench.challenges.wording import thinness
from berbench.config.challenge import Challenge, challenge_paths
from berbench.config.challenge_file import ChallengeFile
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.git import Remote
from berbench.quality.stored import terms_of
from berbench.records.base import digest
from berbench.records.quality import Quality
from berbench.report import (
    audit,
    findings,
    history,
    leaderboard,
    quality,
    ranking,
    recall,
    strengths,
)
from berbench.report.model import CellResult, Report
from berbench.report.results import Prices
from berbench.report.sample import Sample
from berbench.report.wording import one_line
from berbench.store import Store


def complete(report: Report, project: Project, store: Store) -> Report:
    """Adds what is read from the repository, and the sections that take time to work out."""
    if report.is_complete:
        return report
    challenges = _challenges(report, project)
    titles = {name: one_line(each.file.harvest.title) for name, each in challenges.items()}
    quality_adder(project, store)(report.cells)
    report = replace(
        report,
        repository=name_of(project),
        titles={name: title for name, title in titles.items() if title},
    )
    if report.run:
        report = _with_patches(report, challenges, store)
    report = _with_prompts(report, challenges, store)
    rates = load_rates(project)
    return with_analyses(
        report,
        history=_history(report, store, rates),
        common_failures=audit.common_failures(report, store, report.hidden_tests),
        recall=recall.signs(report, project, store, rates),
    )


def quality_adder(project: Project, store: Store) -> Callable[[Iterable[CellResult]], None]:
    """Gives a function that sets the stored quality of the cells that have none yet."""
    read_assessment = quality.assessment_reader(store, terms_of(project.settings))

    def add(cells: Iterable[CellResult]) -> None:
        for cell in cells:  # in place, since copying them would take as long as the reading
            if not cell.quality and (found := read_assessment(cell.grader, cell.take)):
                cell.quality = found.quality
                cell.quality_notes = found.notes

    return add


def with_analyses(report: Report, **analyses: object) -> Report:
    """Completes a report with these analyses, and with those that need only its cells."""
    ranked = set(report.ranked_challenges)
    passing: dict[str, list[Quality | None]] = {
        row.config: [] for row in leaderboard.running(report)
    }
    for cell in report.cells:
        if cell.verdict == "passed" and cell.config in passing and cell.challenge in ranked:
            passing[cell.config].append(cell.quality)
    every = {"quality": quality.of_configs(passing), **analyses}
    samples = {name: Sample(attempts) for name, attempts in report.ranked_cells.items()}
    report = replace(
        report,
        leaderboard=ranking.with_cost_ranges(report.leaderboard, samples, report.looks),
        groups=strengths.groups_of(report),
        analyses={name: data for name, data in every.items() if data},
        is_complete=True,
    )
    return replace(report, findings=findings.sections_of(report))


def _history(report: Report, store: Store, rates: Prices) -> history.History | None:
    """None unless some config has been measured more than once."""
    if not report.plan:
        return None
    # With no other take or cell in the store, there is no need to go through them all.
    if len(report.spend) == 1 and len(store.keys()) <= len({cell.key for cell in report.cells}):
        return None
    past = history.history_of(report.plan, store, rates)
    return past if any(len(each.generations) > 1 for each in past.configs) else None


def name_of(project: Project) -> str:
    """Names a repository as its forge does, or else by its folder."""
    remote = Remote.parse(project.remote_url)
    return remote.path if remote and remote.path else project.root.name


def _challenges(report: Report, project: Project) -> dict[str, Challenge]:
    """Loads those of the report's challenges that can be read: a run outlives their files."""
    paths = {}
    with suppress(UserError):
        paths = challenge_paths(project)
    found = {}
    for name in (*report.ranked_challenges, *report.unranked_challenges):
        with suppress(UserError, KeyError):
            found[name] = Challenge(name, ChallengeFile.read(paths[name]), project.root)
    return found


def _with_prompts(report: Report, challenges: dict[str, Challenge], store: Store) -> Report:
    """Says where each prompt comes from, and which are thin. A run's are those of its time."""
    prompts = dict(report.prompts)
    for name, key in {cell.challenge: cell.key for cell in report.cells}.items():
        if name not in prompts and (recipe := store.recipe(key)):
            prompts[name] = recipe.problem.prompt
    origins = {}
    thin = {}
    for name, text in prompts.items():
        if challenge := challenges.get(name):
            with suppress(UserError):
                origins[name] = notes_of(challenge).origin_of(text)
        if why := thinness(text, report.references.get(name, b"")):
            thin[name] = why
    return replace(report, prompt_origins=origins, thin_prompts=thin)


def _with_patches(report: Report, challenges: dict[str, Challenge], store: Store) -> Report:
    """Gives a run's report those of today's patches that the run was graded with."""
    references = {}
    hidden_tests = {}
    for name, key in {cell.challenge: cell.grader for cell in report.cells}.items():
        grader = store.grader(key)
        if not grader or name not in challenges:
            continue
        with suppress(UserError):
            if grader.reference_patch == digest(challenges[name].reference_patch):
                references[name] = challenges[name].reference_patch
            if grader.tests_patch == digest(challenges[name].tests_patch):
                hidden_tests[name] = challenges[name].tests_patch
    return replace(report, references=references, hidden_tests=hidden_tests)
