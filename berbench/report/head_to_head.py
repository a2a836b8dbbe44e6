"""Two configs that the user chose, over the challenges that both have."""

from dataclasses import dataclass

from berbench import stats
from berbench.errors import UserError, suggest
from berbench.report import exclusions, sections
from berbench.report.blocks import Table
from berbench.report.model import Gap, Report
from berbench.report.page import BOLD, CYAN, DIM, GREEN, RED, Page
from berbench.report.sample import Sample, by_config, compare, differences
from berbench.report.sections import fill_command
from berbench.report.terminal import add_broken
from berbench.report.wording import (
    at_least,
    gap_text,
    labelled,
    listing,
    outwards,
    percent,
    percent_range,
)
from berbench.text import plural


@dataclass(frozen=True)
class HeadToHead:
    report: Report
    names: tuple[str, str]
    challenges: tuple[str, ...]
    samples: tuple[Sample, Sample]
    gap: Gap  # the first over the second

    @property
    def first_is_worse(self) -> bool:
        return self.gap.significant and self.gap.difference < 0


def head_to_head(report: Report, first: str, second: str) -> HeadToHead:
    """The pair was not chosen by the data, so it is corrected only for a race's rungs."""
    for name in (first, second):
        if name not in report.configs:
            raise UserError(
                f"{report.experiment} has no config '{name}'.", suggest(name, report.configs)
            )
    if first == second:
        raise UserError(f"'{first}' is named twice.", "Name two different configs.")
    measured = by_config(cell for cell in report.cells if cell.challenge not in report.broken)
    ours = measured.get(first, {})
    theirs = measured.get(second, {})
    challenges = tuple(name for name in ours if name in theirs)
    if not challenges and report.broken:
        _, regrade = sections.remedies(report)[0]
        raise UserError(
            f"{first} and {second} have no sound challenge in common. {sections.broken(report)}",
            f"Grade the stored patches again with: {regrade}",
        )
    if not challenges:
        raise UserError(
            f"{first} and {second} have no measured challenge in common.",
            f"Measure them with: {fill_command(report)}",
        )
    samples = Sample.of(ours, challenges), Sample.of(theirs, challenges)
    gap = compare([samples], comparisons=1, looks=report.looks)
    return HeadToHead(report, (first, second), challenges, samples=samples, gap=gap)


def render(result: HeadToHead, width: int = 80, colour: bool = False) -> str:
    page = Page(width, colour)
    gap = result.gap
    report = result.report
    shown = [labelled(name, report.configs[name]) for name in result.names]
    first, second = shown
    count = len(result.challenges)
    looks = report.looks
    low, high = outwards(gap.interval)
    add_broken(page, report)
    if result.first_is_worse:
        page.prose(f"{first} is worse than {second}, with 95% confidence.", f"{BOLD};{RED}")
    elif gap.significant:
        page.prose(f"{first} is better than {second}, with 95% confidence.", f"{BOLD};{GREEN}")
    else:
        page.prose(f"No difference is shown between {first} and {second}.", BOLD)
        risk = f"anything from {-low} points worse to {high} points better"
        page.bullet(f"That does not make them equal: {result.names[0]} could be {risk}.")
    if count < (fewest := stats.fewest_challenges(looks)):
        page.bullet(f"Too few challenges: no result on fewer than {fewest} can show a difference.")
    p_value = "p<0.001" if gap.p_value < 0.001 else f"p={gap.p_value:.2g}"
    page.bullet(f"Over {plural(count, 'challenge')}: {gap_text(gap)}; {p_value}.")
    if looks > 1:
        page.bullet(f"The test and the intervals allow for the race's {looks} looks for losers.")

    rows = [
        [
            name,
            percent(stats.mean(sample.scores)),
            percent_range(stats.rate_interval(sample.scores, stats.ALPHA / looks)),
            f"{sum(map(sum, sample.outcomes))}/{sum(map(len, sample.outcomes))}",
            at_least(sample.cost_usd, sample.cost_at_least_usd),
        ]
        for name, sample in zip(shown, result.samples, strict=True)
    ]
    page.line()
    page.table(Table(["config", "pass", "95% range", "solved", "$/attempt"], rows, 0))
    page.line()
    paired = differences(*(sample.outcomes for sample in result.samples))
    for name, sign in zip(result.names, (1, -1), strict=True):
        won = [c for c, d in zip(result.challenges, paired, strict=True) if d * sign > 0]
        which = f": {listing(won, 12)}" if won else ""
        page.prose(f"{name} did better on {plural(len(won), 'challenge')}{which}.")
    for sentence in exclusions.sentences(report.late_exclusions):
        page.prose(sentence)
    if missing := sum(cell.config in result.names for cell in report.missing):
        page.prose(f"Not measured, and left out: {plural(missing, 'cell')}. Fill in with:", DIM)
        page.line(f"    {fill_command(report)}", CYAN)
    return str(page).rstrip()
