"""The three sentences that a report opens with: what to use, what it costs, how sure that is.

They are for a reader who has never used berbench, so they use none of its words unexplained.
"""

from collections.abc import Sequence

from berbench.report.model import RaceFigures, Row
from berbench.report.wording import (
    labelled,
    outwards,
    per_solved,
    percent,
    percent_range,
    points,
)
from berbench.text import plural

_BET = "This is a best bet, not a proof"


def name(row: Row) -> str:
    return labelled(row.config, row.kind)


def points_behind(row: Row) -> tuple[int, int]:
    """Gives how far a config is behind the leader, at least and at most."""
    assert row.versus_leader
    low, high = outwards(row.versus_leader.interval)
    return -high, -low


def nothing_solved(first: Row) -> tuple[str, ...]:
    return (
        f"No recommendation: no agent solved anything, on {_challenges(first)}.",
        "Look in the transcripts for a common cause.",
    )


def alone(row: Row) -> tuple[str, ...]:
    return (
        f"Nothing to compare {name(row)} with.",
        f"It {_solved(row)}.",
        f"On more work like this, expect {percent_range(row.interval)}, with 95% confidence.",
    )


def too_few(leader: Row, missing: int, unfinished: int) -> tuple[str, ...]:
    """`missing` more challenges are needed, and `unfinished` only wait to be measured."""
    needed = plural(missing, "more challenge")
    sure = f"Any lead could be chance: even the largest takes {needed} to count."
    if unfinished >= missing:
        waiting = plural(unfinished, "more challenge")
        sure = f"Any lead could be chance: first finish the run, which has {waiting} to go."
    return (
        "Too few challenges to recommend anything yet.",
        f"So far, {name(leader)} {_solved(leader)}, and none did better.",
        sure,
    )


def picked(
    pick: Row, why: str, rivals: Sequence[Row], *, unbeaten: Sequence[Row], race: RaceFigures | None
) -> tuple[str, ...]:
    """`unbeaten` are those that the leader, who is the first of `rivals`, is not shown to beat."""
    solved = f"It {_solved(pick)}."
    if race and race.rates and race.provisional:
        return f"Best bet so far: {name(pick)}.", solved, "The run is not over, so this may change."
    if pick is rivals[0] and not unbeaten:
        sure = "It beats every alternative that was measured, with 95% confidence."
        return f"Use {name(pick)}.", solved, sure
    return f"Use {name(pick)}: {why}.", solved, _doubt(pick, rivals[0], unbeaten)


def _doubt(pick: Row, leader: Row, unbeaten: Sequence[Row]) -> str:
    if pick is not leader:
        most = points(points_behind(pick)[1])
        if not unbeaten:
            return f"{leader.config} is shown to solve more, by up to {most}."
        return f"{_BET}: it could be up to {most} worse than {leader.config}."
    running = [row for row in unbeaten if row.standing != "stopped"]
    if not running:
        return f"{_BET}: an alternative that was stopped early could still be the best."
    rival = min(running, key=points_behind)
    if (worse := -points_behind(rival)[0]) > 0:
        return f"{_BET}: it could be up to {points(worse)} worse than {rival.config}."
    return f"{_BET}: its lead over {rival.config} could be chance."


def _challenges(row: Row) -> str:
    meaning = "a past pull request" if row.challenges == 1 else "past pull requests"
    return f"{plural(row.challenges, 'challenge')} ({meaning})"


def _solved(row: Row) -> str:
    price = f"for {per_solved(row)} per solved task"
    if row.cost_per_solved_usd is None and not row.cost_at_least_usd:
        price = "at an unknown cost"
    return f"solved {percent(row.pass_rate)} of {_challenges(row)}, {price}"
