"""Which config to pick, and the reasons behind the sentences that a report opens with."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from berbench import stats
from berbench.report import decision
from berbench.report.decision import name, points_behind
from berbench.report.model import Kind, RaceFigures, Recommendation, Row
from berbench.report.ranking import looks_of
from berbench.report.sample import Sample, cost_ratio_range, differences
from berbench.report.wording import cost, labelled, listing, percent, percent_range, points
from berbench.stats import planning
from berbench.text import plural

_SMALLEST_GAP_WORTH_CHASING = 0.10
_LARGE_GAP = 0.30  # to plan by, while the sample is too small to suggest one
_SLACK = 1e-9


def no_comparison(*sentences: str) -> Recommendation:
    return _saying(Recommendation("no_comparison", ""), sentences)


def _saying(advice: Recommendation, sentences: Sequence[str], *reasons: str) -> Recommendation:
    return replace(advice, headline=sentences[0], decision=tuple(sentences), reasons=reasons)


def recommend(
    rows: Sequence[Row],
    samples: Mapping[str, Sample],
    unmeasured: Mapping[str, Kind],
    *,
    tolerance: float,
    disagreement: float = planning.USUAL_DISAGREEMENT,
    race: RaceFigures | None = None,
    looks: int | None = None,
    unfinished: int = 0,
) -> Recommendation:
    """Says which of the ranked configs to pick.

    `tolerance` is in points. `unfinished` counts the challenges that not every config has yet.
    """
    rivals = [row for row in rows if row.kind != "control"]
    if not rows:
        return no_comparison("Nothing is measured yet.")
    if not rivals:
        return no_comparison(
            "No recommendation: no agent is measured.",
            f"All that ran is {listing(map(name, rows))}, to check the challenges.",
        )
    advice = _among(
        rivals,
        samples,
        tolerance,
        disagreement=disagreement,
        race=race,
        looks=looks or looks_of(race),
        unfinished=unfinished,
    )
    if absent := [labelled(each, kind) for each, kind in unmeasured.items() if kind != "control"]:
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
    looks: int,
    unfinished: int,
) -> Recommendation:
    leader = rivals[0]
    count = leader.challenges
    if len(rivals) == 1 and not leader.pass_rate:
        return no_comparison(*decision.nothing_solved(leader))
    if len(rivals) == 1:
        return replace(no_comparison(*decision.alone(leader)), leader=leader.config)

    attempts = min(map(len, samples[leader.config].attempts))
    unbeaten = [row for row in rivals[1:] if not _beats(leader, row, samples, looks=looks)]
    tied = [row for row in rivals if row.standing == "tied"]
    advice = Recommendation(
        "tied" if unbeaten else "winner",
        "",
        leader=leader.config if leader.pass_rate else None,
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
        advice = replace(advice, outcome="too_few", more_challenges=missing)
    if not leader.pass_rate:
        return _saying(advice, decision.nothing_solved(leader))
    if missing > 0:
        return _saying(
            advice,
            decision.too_few(leader, missing, unfinished),
            f"Aim for about {more_to_show(_LARGE_GAP)} more challenges, "
            f"{_to_show(_LARGE_GAP, rivals)}. With only {count + missing} in all, a config would "
            "have to do better on every one.",
        )

    running = [row for row in rivals if row.standing != "stopped"]
    close = [row for row in running if _is_close(row, leader, tolerance)]
    pick = _cheapest(close) or leader
    # Later attempts, or another tolerance, can overturn what the race made of first attempts.
    if race and race.tolerance == tolerance and all(r.cells == r.challenges for r in running):
        pick = next((row for row in close if row.config == race.pick), pick)
    cheapest = _cheapest([leader, *tied])
    advice = replace(advice, pick=pick.config, cheapest=cheapest.config if cheapest else None)

    reasons = [*_on_cheapest(pick, cheapest), *_unknown_costs(pick, close)]
    if pick is not leader:
        reasons.insert(0, _on_saving(pick, leader, samples, looks=looks))
    if not unbeaten:
        reasons = [*_on_winner(rivals, pick), *reasons]
    elif race and race.rates:
        reasons += _on_ties(leader, tied)
    else:
        assert unbeaten[0].versus_leader
        gap = max(round(-unbeaten[0].versus_leader.difference, 2), _SMALLEST_GAP_WORTH_CHASING)
        more = more_to_show(gap)
        advice = replace(advice, more_challenges=more)
        needed = f"It takes about {plural(more, 'more challenge')} {_to_show(gap, rivals)}."
        reasons = [*_on_ties(leader, tied), *reasons, needed]
    why = _why(pick, close, tolerance)
    sentences = decision.picked(pick, why, rivals, unbeaten=unbeaten, race=race)
    return _saying(advice, sentences, *reasons)


def _beats(leader: Row, rival: Row, samples: Mapping[str, Sample], *, looks: int) -> bool:
    """Tests one lead. A winner must beat every rival, so their number needs no correction."""
    if rival.standing == "behind":
        return True
    ours = samples[leader.config].outcomes[: rival.challenges]
    paired = differences(ours, samples[rival.config].outcomes)
    return stats.mean(paired) > 0 and stats.sign_flip_p(paired) * looks <= stats.ALPHA


def _is_close(row: Row, leader: Row, tolerance: float) -> bool:
    return row.pass_rate > 0 and leader.pass_rate - row.pass_rate <= tolerance / 100 + _SLACK


def _cheapest(ranked: Sequence[Row]) -> Row | None:
    """Finds the cheapest. Nothing can be called cheaper than a leader whose cost is unknown."""
    if ranked[0].ranking_cost_usd is None:
        return None
    return min(ranked, key=_cost_or_infinity)


def _cost_or_infinity(row: Row) -> float:
    return math.inf if row.ranking_cost_usd is None else row.ranking_cost_usd


def _why(pick: Row, close: Sequence[Row], tolerance: float) -> str:
    """Describes the pick as it was measured: it may be further from the config that is best."""
    leader = close[0]
    within = f"within {points(tolerance)} of the best pass rate"
    costs = [_cost_or_infinity(row) for row in close]
    is_cheapest = _cost_or_infinity(pick) == min(costs) < max(costs) < math.inf
    is_level = sum(row.pass_rate == leader.pass_rate for row in close) > 1
    if pick.pass_rate < leader.pass_rate and is_cheapest:
        return f"it is the cheapest {within}"
    if pick.pass_rate < leader.pass_rate:
        return f"it is {within}, and costs less"
    if is_level and is_cheapest:
        return "it is the cheapest of those that solved the most"
    if is_level:
        return "it is among those that solved the most"
    return "it solved the most"


def _on_ties(leader: Row, tied: Sequence[Row]) -> Iterator[str]:
    if tied:
        yield (
            f"No clear winner: {plural(leader.challenges, 'challenge')} cannot tell "
            f"{leader.config} from {listing((row.config for row in tied), 3)}. "
            "Tied does not mean equal."
        )


def _on_winner(rivals: Sequence[Row], pick: Row) -> Iterator[str]:
    leader = rivals[0]
    second = rivals[1]
    if pick is not leader:
        yield f"{name(leader)} beats every other config measured, with 95% confidence."
    passes = f"It passes {percent(leader.pass_rate)} (95% range {percent_range(leader.interval)})"
    low, high = points_behind(second)
    if second.standing == "behind":
        ahead = f"{low} to {high}" if low else f"up to {high}"
        yield f"{passes}, which is {ahead} points ahead of {name(second)}, the next."
    elif second.standing == "stopped":
        yield f"{passes}. Each other config is compared with it on the challenges that both ran."
    else:
        yield f"{passes}, against {percent(second.pass_rate)} for {name(second)}, the next."
    if None not in (leader.ranking_cost_usd, second.ranking_cost_usd):
        yield f"It costs {_costs(leader, second)} for {second.config}."
    if tied := [row.config for row in rivals if row.standing == "tied"]:
        yield (
            f"The table still shows {listing(tied)} as tied: calling one config behind takes a "
            "stricter test, which allows for every pair."
        )


def _on_saving(pick: Row, leader: Row, samples: Mapping[str, Sample], *, looks: int) -> str:
    pair = samples[pick.config], samples[leader.config].first(pick.challenges)
    ratios = cost_ratio_range([pair], looks)
    saving = f"{pick.config} costs {_costs(pick, leader)} for the leader"
    if ratios and ratios[0] < 1 < ratios[1]:
        return f"{saving} (the saving could be chance)."
    return f"{saving}."


def _on_cheapest(pick: Row, cheapest: Row | None) -> Iterator[str]:
    if cheapest and _cost_or_infinity(cheapest) < _cost_or_infinity(pick):
        yield (
            f"The cheapest of those tied is {cheapest.config}, at {cost(cheapest)} an attempt. "
            f"But it passes {percent(cheapest.pass_rate)}, and could be up to "
            f"{points(points_behind(cheapest)[1])} worse than the leader."
        )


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


def _costs(row: Row, other: Row) -> str:
    return f"{cost(row)} an attempt, against {cost(other)}"


def _roughly(count: int) -> int:
    if count < 20:
        return count
    unit = 5 if count < 100 else 50
    return math.ceil(count / unit) * unit
