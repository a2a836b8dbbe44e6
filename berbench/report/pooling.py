"""One report over several repositories, made from each one's own.

The challenge stays the unit, so the intervals hold for more work in these repositories, in this
mix. They say nothing of another repository. docs/reference/statistics.md gives the reasons.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from berbench import stats
from berbench.config.pricing import load_rates
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.plan.exam import Exam
from berbench.records.recipe import Solver
from berbench.records.run import ConfigLabel, Skipped
from berbench.report import audit, details, ranking, recall, strengths
from berbench.report.blocks import Section, Table
from berbench.report.build import report_of_cells
from berbench.report.history import History
from berbench.report.model import Note, Report, Repository, Spend, SpendKind
from berbench.report.sample import Sample, by_config
from berbench.report.sections import in_folder
from berbench.report.wording import listing, per_solved, percent, percent_range
from berbench.store import Store

MOST_REPOSITORIES = 100

_Parts = Mapping[str, Report]  # by the repository's name
_Value = TypeVar("_Value")


def pooled(sources: Sequence[tuple[Project, Report]]) -> Report:
    """Ranks the configs that every repository has measured, over all their challenges."""
    names = _names(sources)
    projects = dict(zip(names, (project for project, _ in sources), strict=True))
    renamed = {
        name: _renamed(report, name, projects[name])
        for name, (_, report) in zip(names, sources, strict=True)
    }
    parts = _without_copies(renamed)
    reports = list(parts.values())
    definitions: dict[str, tuple[ConfigLabel, Solver | None]] = {}
    for label, solver in (each for report in reports for each in report.definitions):
        definitions.setdefault(label.name, (label, solver))
    measured = list(filter(None, map(_measured_rivals, reports)))
    contenders = set.intersection(*measured) if measured else set()
    if measured and not contenders:
        raise UserError(
            f"No config of {reports[0].experiment} is measured in all of {listing(parts)}.",
            "Give each repository the same experiment, and run it there.",
        )
    report = report_of_cells(
        reports[0].experiment,
        [cell for report in reports for cell in report.cells],
        [cell for report in reports for cell in report.missing],
        configs=list(definitions.values()),
        challenges=[name for report in reports for name in _challenges(report)],
        skipped=[each for report in reports for each in report.skipped],
        spend=_spend(reports),
        tolerance=reports[0].tolerance,
        contenders=contenders,
        # Each race may have ended its part of the common challenges at any of its rungs.
        looks=max(1, sum(report.looks for report in reports if report.race)),
    )
    left_out = [name for each in measured for name in sorted(each - contenders)]
    report = replace(
        report,
        repository=listing(parts),
        repositories=tuple(
            _repository(name, projects[name], parts[name], report) for name in parts
        ),
        late_exclusions=_joined([each.late_exclusions for each in reports]),
        titles=_joined([each.titles for each in reports]),
        references=_joined([each.references for each in reports]),
        hidden_tests=_joined([each.hidden_tests for each in reports]),
        prompt_origins=_joined([each.prompt_origins for each in reports]),
        thin_prompts=_joined([each.thin_prompts for each in reports]),
        prompts=_joined([each.prompts for each in reports]),
        notes=(*_regressions(parts), *_notes(parts, left_out), *report.notes),
    )
    failures: list[audit.CommonFailure] = []
    signs: list[recall.Recall] = []
    for name, part in parts.items():  # anew, since a copy of a challenge must not count here either
        project = projects[name]
        store = Store(project.results)
        failures += audit.common_failures(part, store, part.hidden_tests)
        signs += recall.signs(part, project, store, load_rates(project))
    report = details.with_analyses(
        report, common_failures=tuple(failures), recall=recall.across_repositories(signs)
    )
    return replace(report, findings=(_section(report), *report.findings))


def _names(sources: Sequence[tuple[Project, Report]]) -> list[str]:
    """Names each repository as briefly as tells them apart."""
    full = [report.repository for _, report in sources]
    short = [name.rpartition("/")[2] for name in full]
    for names in (short, full, [project.root.name for project, _ in sources]):
        if len(set(names)) == len(names):
            return names
    return [f"{name}-{number}" for number, name in enumerate(short, 1)]


def _challenges(report: Report) -> tuple[str, ...]:
    return *report.ranked_challenges, *report.unranked_challenges


def _measured_rivals(report: Report) -> set[str]:
    return {cell.config for cell in report.cells if report.configs[cell.config] != "control"}


def _joined(mappings: Sequence[Mapping[str, _Value]]) -> dict[str, _Value]:
    return {name: value for each in mappings for name, value in each.items()}


def _renamed(report: Report, name: str, project: Project) -> Report:
    """Puts the repository's name in front of each challenge, as ids repeat across repositories."""

    def keys(mapping: Mapping[str, _Value]) -> dict[str, _Value]:
        return {f"{name}#{challenge}": value for challenge, value in mapping.items()}

    return replace(
        report,
        ranked_challenges=tuple(f"{name}#{each}" for each in report.ranked_challenges),
        unranked_challenges=tuple(f"{name}#{each}" for each in report.unranked_challenges),
        cells=tuple(replace(cell, challenge=f"{name}#{cell.challenge}") for cell in report.cells),
        missing=tuple(
            replace(
                cell,
                challenge=f"{name}#{cell.challenge}",
                command=in_folder(str(project.root), cell.command),
            )
            for cell in report.missing
        ),
        skipped=tuple(
            Skipped(challenge=f"{name}#{each.challenge}", reason=each.reason)
            for each in report.skipped
        ),
        broken=keys(report.broken),
        late_exclusions=keys(report.late_exclusions),
        titles=keys(report.titles),
        references=keys(report.references),
        hidden_tests=keys(report.hidden_tests),
        prompt_origins=keys(report.prompt_origins),
        thin_prompts=keys(report.thin_prompts),
        prompts=keys(report.prompts),
    )


def _without_copies(parts: _Parts) -> _Parts:
    """Counts a challenge once that two clones or forks have: twice would narrow the intervals."""
    first_with: dict[tuple[str, str, str], str] = {}
    kept = {}
    for name, report in parts.items():
        exams = report.plan.matrix.exams if report.plan else ()
        patches = {f"{name}#{exam.id}": _identity(exam) for exam in exams}
        copies = {c: first_with[each] for c, each in patches.items() if each in first_with}
        first_with |= {each: c for c, each in patches.items() if c not in copies}
        if copies and len(copies) == len(patches):
            original = next(iter(copies.values())).rpartition("#")[0]
            raise UserError(
                f"{name} has the same challenges as {original}, and they must not count twice.",
                "Leave one of the two out.",
            )
        skipped = (Skipped(challenge=c, reason="another repository has it too") for c in copies)
        kept[name] = replace(
            report,
            ranked_challenges=tuple(c for c in report.ranked_challenges if c not in copies),
            unranked_challenges=tuple(c for c in report.unranked_challenges if c not in copies),
            cells=tuple(cell for cell in report.cells if cell.challenge not in copies),
            missing=tuple(cell for cell in report.missing if cell.challenge not in copies),
            skipped=(*report.skipped, *skipped),
        )
    return kept


def _identity(exam: Exam) -> tuple[str, str, str]:
    return exam.environment.base_commit, exam.grader.reference_patch, exam.grader.tests_patch


def _spend(reports: Sequence[Report]) -> dict[SpendKind, Spend]:
    spend = {}
    for kind in dict.fromkeys(kind for report in reports for kind in report.spend):
        parts = [report.spend[kind] for report in reports if kind in report.spend]
        is_exact = all(part.cost_usd is not None for part in parts)
        known = round(sum(part.at_least_usd for part in parts), 9)
        spend[kind] = Spend(sum(part.takes for part in parts), known if is_exact else None, known)
    return spend


def _repository(name: str, project: Project, part: Report, whole: Report) -> Repository:
    ranked = set(whole.ranked_challenges)
    own = [challenge for challenge in _challenges(part) if challenge in ranked]
    measured = by_config(part.cells)
    rivals = [row.config for row in whole.leaderboard if row.kind != "control"]
    samples = {config: Sample.of(measured[config], own) for config in rivals if own}
    rows = ranking.leaderboard(
        samples, whole.configs, cells=part.cells, missing=part.missing, looks=part.looks
    )
    return Repository(
        name=name,
        path=str(project.root),
        results=str(project.results),
        challenges=_challenges(part),
        leaderboard=ranking.with_cost_ranges(rows, samples, part.looks),
    )


def _regressions(parts: _Parts) -> Iterator[Note]:
    """Names the configs that have got worse in a repository, allowing for the number of those."""
    histories: dict[str, History] = {
        name: part.analyses["history"] for name, part in parts.items() if "history" in part.analyses
    }
    for name, history in histories.items():
        worse = []
        for config in (each for each in history.configs if each.worse):
            gap = config.generations[-1].versus_previous
            if gap and gap.p_value * len(histories) <= stats.ALPHA:
                worse.append(config.config)
        if worse:
            text = f"Worse in {name} than the time before, with 95% confidence: {listing(worse)}."
            yield Note("worse", text)


def _notes(parts: _Parts, left_out: Sequence[str]) -> Iterator[Note]:
    if left_out:
        configs = listing(dict.fromkeys(left_out))
        yield Note("left_out", f"Not ranked, as not every repository has measured it: {configs}.")
    if raced := [name for name, part in parts.items() if part.race and part.race.stopped]:
        text = f"A race stopped configs in {listing(raced)}, so only what all ran counts there."
        yield Note("repositories", f"{text} `berbench run --no-race` measures the rest.")
    for name, part in parts.items():
        late = (note for note in part.notes if note.kind == "late_exclusion")
        yield from (replace(note, text=f"In {name}: {note.text}") for note in late)
    solvers: dict[str, set[str]] = {}
    for part in parts.values():
        for label, solver in part.definitions:
            solvers.setdefault(label.name, set()).add(solver.key if solver else "")
    if differing := [name for name, keys in solvers.items() if len(keys) > 1]:
        yield Note(
            "differs",
            "Ranked as one config, but with another version, script or setting in some "
            f"repositories: {listing(differing)}.",
        )


def _section(report: Report) -> Section:
    """Gives a row for each repository: how the pick did there, and which config did best."""
    advice = report.recommendation
    config = advice.pick or advice.leader
    groups = {group.name: group for group in report.groups if group.by == "repository"}
    rows = []
    for repository in report.repositories:
        row = next((row for row in repository.leaderboard if row.config == config), None)
        group = groups.get(repository.name)
        line = [repository.name, str(len(group.challenges) if group else 0), *[""] * 5]
        if row:
            line[2:5] = percent(row.pass_rate), percent_range(row.interval), per_solved(row)
        if group:
            line[5] = strengths.best_of(group, report)
            line[6] = percent(max(group.pass_rates.values()))
        rows.append(line)
    header = ["repository", "tasks", "pass", "95% range", "$/solved", "best here", "best"]
    sentences = [
        *strengths.claims(list(groups.values()), report),
        "Every challenge weighs the same, so the ranges hold for this mix of these "
        f"{len(rows)} repositories, and not for any other.",
    ]
    table = Table(header, rows, 5)
    legend = "A lead in one repository could be chance, unless the text above says otherwise."
    if config:
        legend = f"Pass, range and cost are those of {config}. {legend}"
    return Section(strengths.BY_REPOSITORY, sentences, table, legend, in_summary=True)
