"""What only a full report has. The leaderboard that ends a run does without all of it."""

from contextlib import suppress
from dataclasses import replace

from berbench.config.challenge import Challenge, challenge_paths
from berbench.config.challenge_file import ChallengeFile
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.git import Remote
from berbench.records.base import digest
from berbench.report import strengths
from berbench.report.model import Report
from berbench.report.wording import one_line
from berbench.store import Store


def complete(report: Report, project: Project, store: Store) -> Report:
    """Adds what is read from the repository, and the sections that take time to work out."""
    challenges = _challenges(report, project)
    titles = {name: one_line(each.file.harvest.title) for name, each in challenges.items()}
    report = replace(
        report,
        repository=name_of(project),
        titles={name: title for name, title in titles.items() if title},
        is_complete=True,
    )
    if report.run:
        report = _with_patches(report, challenges, store)
    return replace(report, groups=strengths.groups_of(report))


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
