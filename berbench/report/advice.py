"""The recommendation that a report opens with."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from berbench import stats
from berbench.report.model import Kind, RaceFigures, Recommendation, Row
from berbench.report.ranking import looks_of
from berbench.report.sample import Sample, differences
from berbench.report.wording import (
    cost,
    labelled,
    listing,
    outwards,
    percent,
    percent_range,
    points,
    race_spend,
)
from berbench.stats import planning
from berbench.text import plural

_SMALLEST_GAP_WORTH_CHASING = 0.10
_LARGE_GAP = 0.30  # to plan by, while the sample is too small to suggest one
_SLACK = 1e-9


def recommend(
    rows: Sequence[Row],
    samples: Mapping[str, Sample],
    unmeasured: Mapping[str, Kind],
    *,
    tolerance: float,
    disagreement: float = planning.USUAL_DISAGREEMENT,
    race: RaceFigures | None = None,
) -> Recommendation:
    """Says which of the ranked configs to pick. `tolerance` is in points."""
    rivals = [row for row in rows if row.kind != "control"]
    if not rows:
        return Recommendation("no_comparison", "Nothing is measured yet.")
    if not rivals:
        reason = "Controls check the challenges, and are never recommended."
        headline = "No recommendation: only controls are measured."
        return Recommendation("no_comparison", headline, (reason,))
    advice = _among(rivals, samples, tolerance, disagreement=disagreement, race=race)
    if absent := [labelled(name, kind) for name, kind in unmeasured.items() if kind != "control"]:
        caveat = f"This leaves out {listing(absent)}: not measured yet."
        return replace(advice, reasons=(*advice.reasons, caveat))
    return advice


def _among(
    rivals: Sequence[Row],
    samples: Mapping[str, Sample],
    tolerance: float,
    *,
    disagreement: float,
    race: RaceFigures | None,
) -> Recommendation:
    leader = rivals[0]
    count = leader.challenges
    challenges = plural(count, "challenge")
    if len(rivals) == 1:
        headline = f"Nothing to compare {_name(leader)} with."
        reason = f"It passes {_rate(leader)} on {challenges}."
        return Recommendation("no_comparison", headline, (reason,), leader=leader.config)

    looks = looks_of(race)
    attempts = min(map(len, samples[leader.config].attempts))
    unbeaten = [row for row in rivals[1:] if not _beats(leader, row, samples, looks=looks)]
    tied = [row for row in rivals if row.standing == "tied"]
    advice = Recommendation(
        "tied" if unbeaten else "winner",
        "",
        leader=leader.config,
        tied=tuple(row.config for row in tied),
        detectable_gap=planning.detectable_gap(
            count, attempts, len(rivals), disagreement=disagreement, looks=looks
        ),
    )

    def more_to_show(gap: float) -> int:
        needed = planning.challenges_needed(
            gap, attempts, len(rivals), disagreement=disagreement, looks=looks
        )
        return _roughly(max(1, needed - count))

    if (missing := stats.fewest_challenges(looks) - count) > 0:
        needed = f"about {missing} more {'are' if missing > 1 else 'is'} needed"
        return replace(
            advice,
            outcome="too_few",
            headline=f"Too few challenges: {needed} before a lead can count.",
            reasons=(
                _lead(rivals),
                f"On {challenges}, any lead could be chance. On {count + missing}, a config must "
                f"do better on every one. It takes about {more_to_show(_LARGE_GAP)} more "
                f"{_to_show(_LARGE_GAP, rivals)}.",
            ),
            more_challenges=missing,
        )
    if not leader.pass_rate:
        return replace(advice, headline="No recommendation.", reasons=(_lead(rivals),))

    running = [row for row in rivals if row.standing != "stopped"]
    close = [row for row in running if _is_close(row, leader, tolerance)]
    pick = _cheapest(close) or leader
    # Later attempts, or another tolerance, can overturn what the race made of first attempts.
    if race and race.tolerance == tolerance and all(r.cells == r.challenges for r in running):
        pick = next((row for row in close if row.config == race.pick), pick)
    cheapest = _cheapest([leader, *tied])
    advice = replace(advice, pick=pick.config, cheapest=cheapest.config if cheapest else None)
    why = _why(pick, close, tolerance)
    caveats = (*_risks(pick, running, cheapest), *_unknown_costs(pick, close))

    if race and race.rates:
        reasons = (*_on_race(pick, rivals, why, is_winner=not unbeaten), *caveats)
        if race.provisional:
            headline = f"Best bet so far: {_name(pick)}. The race is not over."
        else:
            headline = f"Best bet: {_name(pick)}, by racing; {race_spend(race)}."
        return replace(advice, headline=headline, reasons=reasons)
    if not unbeaten and pick is leader:
        headline = f"Pick {_name(pick)}: it beats every other config measured, with 95% confidence."
        reasons = (*_on_winner(rivals), *_unknown_costs(pick, close))
        return replace(advice, headline=headline, reasons=reasons)
    if not unbeaten:
        wins = f"{_name(leader)} beats every other config measured, with 95% confidence."
        reasons = (wins, *_on_winner(rivals), *caveats)
        return replace(advice, headline=f"Best bet: {_name(pick)}, {why}.", reasons=reasons)

    assert unbeaten[0].versus_leader
    gap = max(round(-unbeaten[0].versus_leader.difference, 2), _SMALLEST_GAP_WORTH_CHASING)
    more = more_to_show(gap)
    reasons = (
        f"{_lead(rivals)} Tied with it: {listing(map(_name, tied))}.",
        f"Tied does not mean equal, only that {challenges} cannot tell them apart.",
        *caveats,
        f"It takes about {plural(more, 'more challenge')} {_to_show(gap, rivals)}.",
    )
    headline = f"No clear winner. Best bet: {_name(pick)}, {why}."
    return replace(advice, headline=headline, reasons=reasons, more_challenges=more)


def _beats(leader: Row, rival: Row, samples: Mapping[str, Sample], *, looks: int) -> bool:
    """A winner must pass this test against every rival, so their number needs no correction."""
    if rival.standing == "behind":
        return True
    ours = samples[leader.config].outcomes[: rival.challenges]
    paired = differences(ours, samples[rival.config].outcomes)
    return stats.mean(paired) > 0 and stats.sign_flip_p(paired) * looks <= stats.ALPHA


def _is_close(row: Row, leader: Row, tolerance: float) -> bool:
    return row.pass_rate > 0 and leader.pass_rate - row.pass_rate <= tolerance / 100 + _SLACK


def _cheapest(ranked: Sequence[Row]) -> Row | None:
    """Nothing can be called cheaper than a leader whose cost is unknown."""
    if ranked[0].ranking_cost_usd is None:
        return None
    return min(ranked, key=_cost_or_infinity)


def _cost_or_infinity(row: Row) -> float:
    return math.inf if row.ranking_cost_usd is None else row.ranking_cost_usd


def _why(pick: Row, close: Sequence[Row], tolerance: float) -> str:
    """Describes the pick as it was measured: it may be further from the config that is best."""
    leader = close[0]
    within = f"within {points(tolerance)} of"
    costs = [_cost_or_infinity(row) for row in close]
    is_cheapest = _cost_or_infinity(pick) == min(costs) < max(costs) < math.inf
    if pick is leader and is_cheapest and tolerance:
        return f"the leader, and the cheapest {within} it"
    if pick is leader:
        return "the leader"
    if pick.pass_rate == leader.pass_rate:
        return "level with the leader"
    if is_cheapest:
        return f"the cheapest {within} the leader"
    return f"{within} the leader and cheaper"


def _lead(rivals: Sequence[Row]) -> str:
    leader = rivals[0]
    if not leader.pass_rate:
        return "No config solved any challenge. Look in the transcripts for a common cause."
    if leader.pass_rate == rivals[1].pass_rate and rivals[1].standing != "stopped":
        return f"{_name(leader)} leads, on a tie-break, at {_rate(leader)}."
    return f"{_name(leader)} leads at {_rate(leader)}."


def _on_winner(rivals: Sequence[Row]) -> Iterator[str]:
    leader = rivals[0]
    second = rivals[1]
    passes = f"It passes {_rate(leader)} on {plural(leader.challenges, 'challenge')}"
    low, high = _points_behind(second)
    if second.standing == "behind":
        yield f"{passes}, which is {low} to {high} points ahead of {_name(second)}, the next."
    else:
        yield f"{passes}, against {percent(second.pass_rate)} for {_name(second)}, the next."
    if None not in (leader.ranking_cost_usd, second.ranking_cost_usd):
        yield f"It costs {_costs(leader, second)}."
    yield from _on_stricter_test(rivals)


def _on_stricter_test(rivals: Sequence[Row]) -> Iterator[str]:
    if tied := [row.config for row in rivals if row.standing == "tied"]:
        yield (
            f"The table still shows {listing(tied)} as tied: calling one config behind takes a "
            "stricter test, which allows for every pair."
        )


def _on_race(pick: Row, rivals: Sequence[Row], why: str, *, is_winner: bool) -> Iterator[str]:
    leader = rivals[0]
    challenges = plural(pick.challenges, "challenge")
    has_stopped = any(row.standing == "stopped" for row in rivals)
    passes = f"It passes {_rate(pick)} on {challenges}"
    if not has_stopped:
        yield f"{passes}, and is {why}."
    elif rivals[1].standing == "stopped":
        yield f"{passes}, and is the only config that was not stopped."
    else:
        yield f"{passes}. Of those not stopped, it is {why}."
    if pick is not leader:
        yield _lead(rivals)
    if is_winner:
        yield (
            f"{_name(leader)} beats every other config on the challenges that both ran, with 95% "
            "confidence."
        )
        yield from _on_stricter_test(rivals)
    elif has_stopped:
        yield "This is a bet, not a proof: a config that was stopped could still be the best."
    else:
        yield f"This is a bet, not a proof: {challenges} show no clear winner."


def _risks(pick: Row, running: Sequence[Row], cheapest: Row | None) -> Iterator[str]:
    leader = running[0]
    tied = [row for row in running if row.standing == "tied"]
    if pick is not leader:
        yield (
            f"{pick.config} costs {_costs(pick, leader)}{_doubt_about_saving(pick)}, and could "
            f"be up to {_points_behind(pick)[1]} points worse than the leader."
        )
    elif tied:
        rival = min(tied, key=_points_behind)
        worse = -_points_behind(rival)[0]
        if worse:
            yield f"{pick.config} could still be up to {worse} points worse than {rival.config}."
    if cheapest and _cost_or_infinity(cheapest) < _cost_or_infinity(pick):
        yield (
            f"The cheapest of those tied is {cheapest.config}, at {_costs(cheapest, leader)}. "
            f"But it passes {percent(cheapest.pass_rate)}, and could be up to "
            f"{_points_behind(cheapest)[1]} points worse than the leader."
        )


def _doubt_about_saving(row: Row) -> str:
    assert row.versus_leader
    interval = row.versus_leader.cost_ratio_interval
    if interval and interval[0] < 1 < interval[1]:
        return " (the saving could be chance)"
    return ""


def _unknown_costs(pick: Row, close: Sequence[Row]) -> Iterator[str]:
    """Names the configs that might be cheaper than the pick. A lower bound can rule one out."""
    unpriced = [
        row.config
        for row in close
        if row.ranking_cost_usd is None and row.cost_at_least_usd < _cost_or_infinity(pick)
    ]
    if unpriced and len(close) > 1:
        yield f"The cost of {listing(unpriced)} is unknown, so the cheapest is not known."


def _to_show(gap: float, rivals: Sequence[Row]) -> str:
    others = rivals[1].config if len(rivals) == 2 else "the rest"
    return f"to show a gap of {round(100 * gap)} points between the leader and {others}"


def _points_behind(row: Row) -> tuple[int, int]:
    """Gives how far a config is behind the leader, at least and at most."""
    assert row.versus_leader
    low, high = outwards(row.versus_leader.interval)
    return -high, -low


def _rate(row: Row) -> str:
    return f"{percent(row.pass_rate)} (95% interval {percent_range(row.interval)})"


def _costs(row: Row, other: Row) -> str:
    return f"{cost(row)} a cell against {cost(other)}"


def _name(row: Row) -> str:
    return labelled(row.config, row.kind)


def _roughly(count: int) -> int:
    if count < 20:
        return count
    unit = 5 if count < 100 else 50
    return math.ceil(count / unit) * unit
