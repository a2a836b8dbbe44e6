"""The recommendation that a report opens with."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from berbench.report import stats
from berbench.report.model import Kind, Recommendation, Row
from berbench.report.sample import Sample, differences
from berbench.report.wording import dollars, labelled, listing, outwards, percent, percent_range
from berbench.text import plural

_SMALLEST_GAP_WORTH_CHASING = 0.10


def recommend(
    rows: Sequence[Row],
    samples: Mapping[str, Sample],
    unmeasured: Mapping[str, Kind],
    disjoint: bool,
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
    advice = _among(rivals, samples)
    if absent := [labelled(name, kind) for name, kind in unmeasured.items() if kind != "control"]:
        caveat = f"This leaves out {listing(absent)}: not measured yet."
        return replace(advice, reasons=(*advice.reasons, caveat))
    return advice


def _among(rivals: Sequence[Row], samples: Mapping[str, Sample]) -> Recommendation:
    leader = rivals[0]
    count = len(samples[leader.config].scores)
    challenges = plural(count, "challenge")
    rate = f"{percent(leader.pass_rate)} (95% interval {percent_range(leader.interval)})"
    if len(rivals) == 1:
        headline = f"Nothing to compare {_name(leader)} with."
        reason = f"It passes {rate} on {challenges}."
        return Recommendation("no_comparison", headline, (reason,), leader=leader.config)
    tied = [row for row in rivals if row.standing == "tied"]
    if not tied:
        return _winner(leader, rivals[1], f"It passes {rate} on {challenges}")

    comparisons = stats.pairs_among(len(rivals))
    paired = differences(samples[leader.config].outcomes, samples[tied[0].config].outcomes)
    gap = max(stats.mean(paired), _SMALLEST_GAP_WORTH_CHASING)
    more = _roughly(max(1, stats.challenges_needed(paired, gap, comparisons) - count))
    purpose = (
        f"to show a gap of {round(100 * gap)} points between {leader.config} and {tied[0].config}"
    )
    advice = Recommendation(
        "too_few",
        f"Too few challenges: about {more} more {'is' if more == 1 else 'are'} needed.",
        (
            f"{_name(leader)} leads so far at {rate}, but on {challenges} any lead "
            "could be chance.",
            f"That many more would be likely {purpose}.",
        ),
        leader=leader.config,
        tied=tuple(row.config for row in tied),
        more_challenges=more,
    )
    if count < stats.fewest_challenges(comparisons):
        return advice
    if not leader.pass_rate:
        reason = "Look at the transcripts for a common cause, or add easier challenges."
        headline = "No recommendation: no config solved any challenge."
        return replace(
            advice, outcome="tied", headline=headline, reasons=(reason,), more_challenges=None
        )
    pick, headline, risk = _cheapest(leader, tied)
    reasons = (
        f"{_name(leader)} leads at {rate}. Tied with it: {listing(map(_name, tied))}. "
        f"Tied does not mean equal, only that {challenges} cannot tell them apart.",
        *risk,
        f"It would take about {plural(more, 'more challenge')} {purpose}.",
    )
    return replace(advice, outcome="tied", headline=headline, reasons=reasons, pick=pick.config)


def _winner(leader: Row, second: Row, passes: str) -> Recommendation:
    assert second.versus_leader
    low, high = outwards(second.versus_leader.interval)
    reasons = [
        f"{passes}, and is {-high} to {-low} points ahead of the next, {_name(second)}.",
    ]
    if leader.cost_usd is not None and second.cost_usd is not None:
        reasons += [
            f"It costs {dollars(leader.cost_usd)} a cell, against {dollars(second.cost_usd)}."
        ]
    headline = f"Pick {_name(leader)}: it beats every other config, with 95% confidence."
    return Recommendation("winner", headline, tuple(reasons), leader.config, leader.config)


def _cheapest(leader: Row, tied: Sequence[Row]) -> tuple[Row, str, list[str]]:
    """The pick among configs that cannot be told apart, and what picking it risks."""
    group = [leader, *tied]
    # Solving nothing is cheap, and no bargain.
    priced = [row for row in group if row.cost_usd is not None and row.pass_rate]
    pick = leader
    if leader.cost_usd is not None:
        pick = min(priced, key=lambda row: row.cost_usd or 0)
    others = [row for row in group if row is not pick]
    if pick.versus_leader:
        why = "the cheapest of those tied with the leader"
        risk = [
            f"{pick.config} costs {dollars(pick.cost_usd)} a cell against "
            f"{dollars(leader.cost_usd)}, and could be up to "
            f"{-outwards(pick.versus_leader.interval)[0]} points worse than {leader.config}."
        ]
    else:
        costs = [row.cost_usd for row in others]
        cheapest = pick.cost_usd is not None and all(c and c > pick.cost_usd for c in costs)
        why = "which leads and is the cheapest of those tied" if cheapest else "which leads"
        worse, rival = max(
            (outwards(r.versus_leader.interval)[1], r.config) for r in tied if r.versus_leader
        )
        risk = [f"{pick.config} could still be up to {worse} points worse than {rival}."]
    if unpriced := [row.config for row in group if row.cost_usd is None]:
        risk.append(f"The cost of {listing(unpriced)} is unknown, and played no part.")
    if idle := [row.config for row in tied if not row.pass_rate]:
        risk.append(f"Passed over for solving nothing: {listing(idle)}.")
    return pick, f"No clear winner. Best bet: {_name(pick)}, {why}.", risk


def _name(row: Row) -> str:
    return labelled(row.config, row.kind)


def _roughly(count: int) -> int:
    unit = 1 if count < 20 else 5 if count < 100 else 50
    return math.ceil(count / unit) * unit
