"""Where each config wins: by size of change, area, language and repository."""

from collections.abc import Mapping, Sequence

from berbench import stats
from berbench.report.blocks import Section, Table
from berbench.report.changes import sort_by_change
from berbench.report.model import Claim, Group, Report
from berbench.report.sample import Sample, by_config, differences
from berbench.report.wording import labelled, listing, percent

TITLE = "Where each config wins"
BY_REPOSITORY = "By repository"
_LONGEST_NAME = 22
_MOST_COLUMNS = 2
_LEAD_IN_WORDS: Mapping[Claim, str] = {
    "wins": "shown",
    "beats_pick": "over pick",
    "chance": "unproven",
    "too_few": "too few",
    "none": "",
}
_LEAD_LEGEND = (
    "A lead is shown if it holds over every other config with 95% confidence, allowing for the "
    "number of groups. One that is unproven, or on too few challenges, could be chance."
)


def groups_of(report: Report) -> tuple[Group, ...]:
    """Groups the ranked challenges, and counts what each config that ran them all solved."""
    rivals = [
        row.config for row in report.leaderboard if row.standing not in ("control", "stopped")
    ]
    if not rivals:
        return ()
    measured = by_config(report.cells)
    ranked = [c for c in report.ranked_challenges if all(c in measured[name] for name in rivals)]
    homes = {name: each.name for each in report.repositories for name in each.challenges}
    references = {name: report.references[name] for name in ranked if name in report.references}
    sorts = sort_by_change(references, homes)
    sorts["repository"] = {
        each.name: [name for name in ranked if homes.get(name) == each.name]
        for each in report.repositories
    }
    sorts = {by: {name: ids for name, ids in each.items() if ids} for by, each in sorts.items()}
    # Two claims can be made of each group. A sort with one group is the leaderboard again.
    tests = 2 * report.looks * sum(len(each) for each in sorts.values() if len(each) > 1)
    groups = []
    for by, sort in sorts.items():
        for name, challenges in sort.items():
            samples = {config: Sample.of(measured[config], challenges) for config in rivals}
            rates = {config: round(stats.mean(s.scores), 12) for config, s in samples.items()}
            top = max(rates.values())
            best = tuple(config for config, rate in rates.items() if top and rate == top)
            claim: Claim = "none"
            if len(sort) > 1:
                claim = _claim(best, samples, report.recommendation.pick, tests=tests)
            group = Group(
                by=by,
                name=name,
                challenges=tuple(challenges),
                passed={config: sum(map(sum, s.outcomes)) for config, s in samples.items()},
                cells={config: sum(map(len, s.outcomes)) for config, s in samples.items()},
                pass_rates=rates,
                best=best,
                claim=claim,
            )
            groups.append(group)
    return tuple(groups)


def _claim(
    best: Sequence[str], samples: Mapping[str, Sample], pick: str | None, *, tests: int
) -> Claim:
    if not best or len(best) == len(samples):
        return "none"
    first = samples[best[0]].outcomes

    def beats(rival: str, comparisons: int) -> bool:
        paired = differences(first, samples[rival].outcomes)
        return stats.mean(paired) > 0 and stats.sign_flip_p(paired) * comparisons <= stats.ALPHA

    if all(beats(rival, tests) for rival in samples if rival != best[0]):
        return "wins"
    # The data chose both the best and the pick, so they might have been any pair.
    if pick and beats(pick, tests * stats.pairs_among(len(samples))):
        return "beats_pick"
    if len(best) > 1:
        return "none"
    return "too_few" if len(first) < stats.fewest_challenges(tests) else "chance"


def telling(report: Report) -> list[Group]:
    """Lists the groups of each sort that has more than one."""
    sorts = [group.by for group in report.groups]
    return [group for group in report.groups if sorts.count(group.by) > 1]


def best_of(group: Group, report: Report) -> str:
    """Names the group's best config, or gives the numbers of several."""
    if not group.best:
        return "none solved any"
    if len(group.best) == 1:
        return labelled(group.best[0], report.configs[group.best[0]])
    if len(group.best) == len(group.passed):
        return "all alike"
    numbers = (f"#{n}" for n, config in enumerate(group.passed, 1) if config in group.best)
    return f"{listing(numbers, 3)} alike"


def count_of(group: Group, config: str) -> str:
    return f"{group.passed[config]}/{group.cells[config]}"


def claims(groups: Sequence[Group], report: Report) -> list[str]:
    """Says what the data supports about these groups."""
    pick = report.recommendation.pick
    said = []
    for config in dict.fromkeys(group.best[0] for group in groups if group.claim == "wins"):
        won = [_place(each) for each in groups if each.claim == "wins" and each.best[0] == config]
        said.append(f"{config} beats every other config {listing(won)}.")
    for group in groups:
        if group.claim == "beats_pick" and pick:
            rates = [percent(group.pass_rates[config]) for config in (group.best[0], pick)]
            said.append(f"{group.best[0]} beats {pick} {_place(group)}: {' against '.join(rates)}.")
    return said


def _place(group: Group) -> str:
    if group.by == "size":
        return f"on changes of {group.name}"
    return group.name if group.name == "elsewhere" else f"in {group.name}"


def _short(name: str) -> str:
    """A path's end says more than its start."""
    return name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"


def section(report: Report) -> Section:
    groups = [group for group in telling(report) if group.by != "repository"]
    if not groups or len(groups[0].passed) < 2:
        return Section(TITLE)
    configs = list(groups[0].passed)
    pick = report.recommendation.pick
    # Of two configs, each has a column. Of more, the best of each group and the pick have one.
    named = {f"#{number}": config for number, config in enumerate(configs, 1)}
    has_all = len(configs) <= _MOST_COLUMNS
    if not has_all:
        named = {"pick": pick} if pick else {}
    rows = []
    for group in groups:
        row = [_short(group.name), str(len(group.challenges)), best_of(group, report)]
        if not has_all:
            row.append(count_of(group, group.best[0] if group.best else configs[0]))
        counts = (count_of(group, config) for config in named.values())
        rows.append([*row, *counts, _LEAD_IN_WORDS[group.claim]])
    figures = [*named] if has_all else ["best", *named]
    header = ["kind of change", "tasks", "best here", *figures, "lead"]
    sentences = claims(groups, report) or ["No config is shown to win on any one kind of change."]
    legend = (
        "A challenge counts once each by the size, the area and the language of its real fix. "
        f"Fractions are attempts that passed. {_LEAD_LEGEND}"
    )
    return Section(TITLE, sentences, Table(header, rows, 2), legend, in_summary=True)
