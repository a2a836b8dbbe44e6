"""Figures and names in words, the same in every view."""

import math
import re
from collections.abc import Iterable

from berbench.report.model import Gap, Kind, RaceFigures, Row, Spend, StepFigures, StepMeans
from berbench.text import printable

UNKNOWN = "?"


def one_line(text: str, limit: int = 300) -> str:
    line = " ".join(printable(text[: 4 * limit]).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def without_colour(text: str) -> str:
    """Takes out a terminal's colour codes, also where a log has spelled them out."""
    if "\x1b" not in text and "\\x1b" not in text:
        return text
    return re.sub(r"(?:\x1b|\\x1b)\[[\d;]*m", "", text)


def labelled(config: str, kind: Kind) -> str:
    """Names a config so that a script or a control is never taken for a real model."""
    return config if kind in ("agent", "workflow") else f"{config} ({kind})"


def listing(names: Iterable[str], most: int = 6) -> str:
    every = list(names)
    if len(every) > most:
        every[most - 1 :] = [f"{len(every) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(every[:-1]), *every[-1:])))


def percent(rate: float) -> str:
    """Rounds a rate, so that only all is 100%, and only none is 0%."""
    points = int(100 * rate + 0.5 + 1e-9)
    if 0 < rate < 1:
        points = min(max(points, 1), 99)
    return f"{points}%"


def outwards(interval: tuple[float, float]) -> tuple[int, int]:
    """Rounds an interval to points, which never narrows it."""
    return math.floor(100 * interval[0] + 1e-6), math.ceil(100 * interval[1] - 1e-6)


def percent_range(interval: tuple[float, float]) -> str:
    return "{}–{}%".format(*outwards(interval))


def signed(points: int) -> str:
    return f"{points:+}".replace("-", "−") if points else "0"


def points(count: float) -> str:
    return "1 point" if count == 1 else f"{count:g} points"


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    if 0 < amount < 0.00005:
        return "<$0.0001"
    if 0 < amount < 0.01:
        return f"${amount:.4f}"
    return f"${amount:,.2f}"


def at_least(amount: float | None, known: float, unknown: str = UNKNOWN) -> str:
    """An exact amount, else the part of it that is known, else `unknown`."""
    if amount is not None:
        return dollars(amount)
    return f"at least {dollars(known)}" if known else unknown


def cost(of: Row | StepMeans | StepFigures) -> str:
    return at_least(of.cost_usd, of.cost_at_least_usd)


def per_solved(row: Row) -> str:
    if not row.pass_rate:
        return "–"
    return at_least(row.cost_per_solved_usd, row.cost_at_least_usd / row.pass_rate)


def spent(spend: Spend) -> str:
    return at_least(spend.cost_usd, spend.at_least_usd, "an unknown sum")


def cost_range(row: Row) -> str:
    if not row.cost_interval or not row.cost_usd:
        return "–"
    low, high = map(dollars, row.cost_interval)
    return f"{low}–{high.removeprefix('$')}"


def race_spend(race: RaceFigures) -> str:
    """Sets a race against the full matrix, in money where that is known and else in cells."""
    if race.cells == race.full_cells:
        return "took every attempt"
    if not race.full_cost_usd:
        return f"took {race.cells:,} of {race.full_cells:,} attempts"
    used = at_least(race.cost_usd, race.cost_at_least_usd)
    return f"cost {used}, where a full run would cost about {dollars(race.full_cost_usd)}"


def quantity(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    if amount >= 999_500:
        return f"{amount / 1e6:.1f}M"
    if amount >= 100_000:
        return f"{amount / 1e3:.0f}k"
    return f"{amount:,.0f}"


def times(ratio: float) -> str:
    return f"{ratio:.0f}×" if ratio >= 10 else f"{ratio:.2g}×"


def gap_range(gap: Gap) -> str:
    return " to ".join(map(signed, outwards(gap.interval)))


def ratio_range(gap: Gap) -> str:
    """As in `1.8× to 2.5×`. Empty if it is unknown, or its ends read the same."""
    ends = dict.fromkeys(map(times, gap.cost_ratio_interval or ()))
    return " to ".join(ends) if len(ends) > 1 else ""


def ratio_text(gap: Gap) -> str:
    """As in `2.1× the cost, 1.8× to 2.5×`. Empty if a cost is unknown."""
    if gap.cost_ratio is None:
        return ""
    return ", ".join(filter(None, [f"{times(gap.cost_ratio)} the cost", ratio_range(gap)]))


def gap_text(gap: Gap) -> str:
    """As in `+4 points, −9 to +17 (could be chance), 2.1× the cost, 1.8× to 2.5×`."""
    chance = "" if gap.significant else " (could be chance)"
    passes = f"{signed(round(100 * gap.difference))} points, {gap_range(gap)}{chance}"
    return ", ".join(filter(None, [passes, ratio_text(gap)]))
