"""The recommendation that a report opens with."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from berbench import stats
from berbench.report.model import Kind, Recommendation, Row
from berbench.report.sample import Sample, differences
from berbench.report.wording import cost, labelled, listing, outwards, percent, percent_range
from berbench.stats import planning
from berbench.text import plural

_SMALLEST_GAP_WORTH_CHASING = 0.10
_LARGE_GAP = 0.30  # to plan by, while the sample is too small to suggest one
# A small sample ties almost anything with the leader. A config that measured this much lower
# is more likely worse than not, and being cheap does not make it the best bet.
_LARGEST_GAP_WORTH_RISKING = 0.20


def recommend(
    rows: Sequence[Row],
    samples: Mapping[str, Sample],
    unmeasured: Mapping[str, Kind],
    *,
    disjoint: bool,
    disagreement: float = planning.USUAL_DISAGREEMENT,
) -> Recommendation:
    """`disjoint`: there are measurements, but no challenge that every measured config has."""
    rivals = [row for row in rows if row.kind != "control"]
    if disjoint:
        headline = "No ranking yet: the configs have no measured challenge in common."
        return Recommendation("no_comparison", headline)
    if not rows:
        return Recommendation("no_comparison", "Nothing is measured yet.")
    if not rivals:
        reason = "Controls check the challenges, and are never recommended."
        headline = "No recommendation: only controls are measured."
        return Recommendation("no_comparison", headline, (reason,))
    advice = _among(rivals, samples, disagreement)
    if absent := [labelled(name, kind) for name, kind in unmeasured.items() if kind != "control"]:
        caveat = f"This leaves out {listing(absent)}: not measured yet."
        return replace(advice, reasons=(*advice.reasons, caveat))
    return advice


def _among(
    rivals: Sequence[Row], samples: Mapping[str, Sample], disagreement: float
) -> Recommendation:
    leader = rivals[0]
    tied = [row for row in rivals if row.standing == "tied"]
    count = len(samples[leader.config].scores)
    challenges = plural(count, "challenge")
    rate = f"{percent(leader.pass_rate)} (95% interval {percent_range(leader.interval)})"
    if len(rivals) == 1:
        headline = f"Nothing to compare {_name(leader)} with."
        reason = f"It passes {rate} on {challenges}."
        return Recommendation("no_comparison", headline, (reason,), leader=leader.config)
    if not tied:
        return _winner(leader, rivals[1], f"It passes {rate} on {challenges}")

    comparisons = stats.pairs_among(len(rivals))
    paired = differences(samples[leader.config].outcomes, samples[tied[0].config].outcomes)
    missing = stats.fewest_challenges(comparisons) - count
    gap = _LARGE_GAP if missing > 0 else max(stats.mean(paired), _SMALLEST_GAP_WORTH_CHASING)
    attempts = min(map(len, samples[leader.config].attempts))
    needed_in_all = planning.challenges_needed(
        gap, attempts, len(rivals), disagreement=disagreement
    )
    more = _roughly(max(1, missing, needed_in_all - count))
    purpose = f"to show a gap of {round(100 * gap)} points between the leader and {tied[0].config}"
    level = ", on a tie-break," if leader.pass_rate == rivals[1].pass_rate else ""
    leads = f"{_name(leader)} leads{level} at {rate}."
    if not leader.pass_rate:
        leads = "No config solved any challenge. Look in the transcripts for a common cause."
    advice = Recommendation("tied", "", leader=leader.config, tied=tuple(r.config for r in tied))
    if missing > 0:
        needed = f"about {missing} more {'are' if missing > 1 else 'is'} needed"
        return replace(
            advice,
            outcome="too_few",
            headline=f"Too few challenges: {needed} before a lead can count.",
            reasons=(
                leads,
                f"On {challenges}, any lead could be chance. On {count + missing}, a config must "
                f"do better on every one. It takes about {more} more {purpose}.",
            ),
            more_challenges=missing,
        )
    if not leader.pass_rate:
        return replace(advice, headline="No recommendation.", reasons=(leads,))
    group = [leader, *tied]
    close = [r for r in group if leader.pass_rate - r.pass_rate < _LARGEST_GAP_WORTH_RISKING + 1e-9]
    cheapest = _cheapest(group)
    pick = _cheapest([row for row in close if row.pass_rate]) or leader
    why = "the leader" if pick is leader else "which is close to the leader and cheaper"
    costs = {row.ranking_cost_usd for row in group}
    if pick is cheapest and len(costs) > 1 and None not in costs:
        why = f"{'the leader and ' if pick is leader else ''}the cheapest of those tied"
    reasons = (
        f"{leads} Tied with it: {listing(map(_name, tied))}.",
        f"Tied does not mean equal, only that {challenges} cannot tell them apart.",
        *_risks(leader, tied, pick, cheapest),
        f"It takes about {plural(more, 'more challenge')} {purpose}.",
    )
    return replace(
        advice,
        headline=f"No clear winner. Best bet: {_name(pick)}, {why}.",
        reasons=reasons,
        pick=pick.config,
        cheapest=cheapest.config if cheapest else None,
        more_challenges=more,
    )


def _winner(leader: Row, second: Row, passes: str) -> Recommendation:
    low, high = _points_behind(second)
    reasons = [f"{passes}, which is {low} to {high} points ahead of {_name(second)}, the next."]
    if None not in (leader.ranking_cost_usd, second.ranking_cost_usd):
        reasons += [f"It costs {_costs(leader, second)}."]
    headline = f"Pick {_name(leader)}: it beats every other config measured, with 95% confidence."
    return Recommendation(
        "winner", headline, tuple(reasons), pick=leader.config, leader=leader.config
    )


def _cheapest(ranked: Sequence[Row]) -> Row | None:
    """Nothing can be called cheaper than a leader whose cost is unknown."""
    if ranked[0].ranking_cost_usd is None:
        return None
    priced = [row for row in ranked if row.ranking_cost_usd is not None]
    return min(priced, key=attrgetter("ranking_cost_usd"))


def _risks(leader: Row, tied: Sequence[Row], pick: Row, cheapest: Row | None) -> Iterator[str]:
    if pick is leader:
        rival = min(tied, key=_points_behind)
        worse = -_points_behind(rival)[0]
        yield f"{pick.config} could still be up to {worse} points worse than {rival.config}."
    else:
        yield (
            f"{pick.config} costs {_costs(pick, leader)}, and could be up to "
            f"{_points_behind(pick)[1]} points worse than the leader."
        )
    if cheapest and cheapest is not pick:
        yield (
            f"The cheapest of those tied is {cheapest.config}, at {_costs(cheapest, leader)}. "
            f"But it passes {percent(cheapest.pass_rate)}, and could be up to "
            f"{_points_behind(cheapest)[1]} points worse than the leader."
        )
    if unpriced := [row.config for row in (leader, *tied) if row.ranking_cost_usd is None]:
        yield f"The cost of {listing(unpriced)} is unknown, so the cheapest is not known."


def _points_behind(row: Row) -> tuple[int, int]:
    """At least and at most."""
    assert row.versus_leader
    low, high = outwards(row.versus_leader.interval)
    return -high, -low


def _costs(row: Row, other: Row) -> str:
    return f"{cost(row)} a cell against {cost(other)}"


def _name(row: Row) -> str:
    return labelled(row.config, row.kind)


def _roughly(count: int) -> int:
    if count < 20:
        return count
    unit = 5 if count < 100 else 50
    return math.ceil(count / unit) * unit
