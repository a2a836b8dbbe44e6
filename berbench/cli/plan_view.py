"""A plan as `berbench run` prints it, in words and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property

from berbench.config.pricing import Rates
from berbench.config.project import Project
from berbench.plan.plan import Plan
from berbench.records.run import Run
from berbench.report.estimate import Estimate, Estimator, detectable_gap
from berbench.store import Store
from berbench.text import plural
from berbench.units import format_duration

_MAX_ROWS = 60
_DONE = ("reused", "fetch")
_STATUS_WORDS = {"reused": "reused", "fetch": "to fetch", "regrade": "to regrade", "run": "to run"}


@dataclass(frozen=True)
class PlanView:
    project: Project
    store: Store
    plan: Plan
    rates: Mapping[str, Rates]
    extra_hosts: tuple[str, ...]
    concurrency: int

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator(self.store, self.rates)

    @cached_property
    def _expected(self) -> list[Estimate]:
        return [self.estimator.expected(cell) for cell in self.plan.having("run")]

    @cached_property
    def estimate(self) -> Estimate:
        """For the cells to run. It is unknown if any of theirs is."""
        costs = [each.cost_usd for each in self._expected if each.cost_usd is not None]
        times = [each.seconds for each in self._expected if each.seconds is not None]
        seconds = max([sum(times) / self.concurrency, *times])
        return Estimate(
            round(sum(costs), 6) if len(costs) == len(self._expected) else None,
            round(seconds, 1) if len(times) == len(self._expected) else None,
        )

    def _estimate_in_words(self) -> str:
        usd, seconds = self.estimate.cost_usd, self.estimate.seconds
        time = f"agents work for about {format_duration(seconds)}" if seconds is not None else ""
        if usd is not None:
            return f"about ${usd:,.2f}, and {time}, going by stored takes of the same configs"
        costs = [each.cost_usd for each in self._expected]
        known = sum(cost or 0 for cost in costs)
        rest = f"about ${known:,.2f} for the rest" if known else ""
        cost = f"cost unknown for {plural(costs.count(None), 'cell')}, with no priced take to go by"
        return "; ".join(filter(None, [cost, rest, time]))

    @cached_property
    def detectable_gap(self) -> float | None:
        matrix = self.plan.matrix
        return detectable_gap(len(matrix.exams), matrix.attempts, self._rivals)

    @property
    def _rivals(self) -> int:
        return sum(config.paid for config in self.plan.matrix.configs)

    @cached_property
    def hosts(self) -> list[str]:
        from berbench.agents.credentials import model_hosts

        hosts = set(self.extra_hosts)
        for config in self.plan.matrix.configs:
            hosts.update(config.solver.allow_hosts)
            for step in config.steps:
                hosts.update(model_hosts(step, self.project.settings))
        return sorted(hosts)

    def warnings(self) -> Iterator[str]:
        yield from self.plan.matrix.warnings
        by_reason = defaultdict(list)
        for skipped in self.plan.matrix.skipped:
            by_reason[skipped.reason].append(skipped.challenge)
        for reason, names in by_reason.items():
            yield f"Skipping {plural(len(names), 'challenge')}, {reason}: {', '.join(names)}"
        takes = (planned.summary.take for planned in self.plan.cells if planned.summary)
        for hosts, count in Counter(take.extra_hosts for take in takes if take.extra_hosts).items():
            yield f"{plural(count, 'reused take')} could reach extra hosts: {', '.join(hosts)}"

    def summary(self) -> Iterator[str]:
        matrix, counts = self.plan.matrix, self.plan.counts
        shape = [plural(len(matrix.exams), "challenge"), plural(len(matrix.configs), "config")]
        shape.append(plural(matrix.attempts, "attempt"))
        total = len(matrix.exams) * len(matrix.configs) * matrix.attempts
        yield f"{matrix.name}: {' × '.join(shape)} = {plural(total, 'cell')}"
        if matrix.shard:
            yield f"Shard {matrix.shard}: {plural(len(matrix.cells), 'cell')}"
        fetched = any(each.summary for each in self.plan.cells if each.status == "fetch")
        parts = [
            f"{counts[status]} {'fetched' if fetched and status == 'fetch' else words}"
            for status, words in _STATUS_WORDS.items()
            if counts[status] or status in ("reused", "run")
        ]
        yield f"Plan: {', '.join(parts)}"
        if counts["run"]:
            yield f"Agents can reach: {', '.join(self.hosts) or 'no host'}"
        if any(cell.config.paid for cell in self.plan.having("run")):
            yield f"Estimate: {self._estimate_in_words()}"

    def details(self) -> Iterator[str]:
        """A row for each challenge and config, with what there is to do before what is done."""
        attempts = defaultdict(list)
        for planned in sorted(self.plan.cells, key=lambda each: each.status in _DONE):
            cell, why = planned.cell, planned.why_in_full
            attempts[planned.status, cell.exam.id, cell.config.name, why].append(cell.attempt)
        rows = [
            (status, challenge, config, _numbers(numbers), why)
            for (status, challenge, config, why), numbers in list(attempts.items())[:_MAX_ROWS]
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            yield "  ".join(map(str.ljust, row, widths)).rstrip()
        if len(attempts) > _MAX_ROWS:
            yield f"... and {len(attempts) - _MAX_ROWS} more rows; --json lists every cell."
        yield ""
        yield from self.summary()
        if gap := self.detectable_gap:
            yield f"This matrix can detect a gap of about {gap * 100:.0f} points between configs."
        elif self._rivals > 1:
            yield "This matrix has too few challenges to detect any gap between configs."

    def as_json(self, run: Run | None = None) -> dict[str, object]:
        statuses = [cell.status for cell in (run.cells if run else self.plan.cells)]
        cells: list[dict[str, object]] = [
            {
                "key": planned.cell.key,
                "challenge": planned.cell.exam.id,
                "config": planned.cell.config.name,
                "attempt": planned.cell.attempt,
                "status": status,
                "why": planned.why,
                "changes": [
                    {"input": c.input, "old": c.old, "new": c.new} for c in planned.changes
                ],
                "extra_hosts": planned.summary.take.extra_hosts if planned.summary else [],
            }
            for planned, status in zip(self.plan.cells, statuses, strict=True)
        ]
        for entry, cell in zip(cells, run.cells if run else (), strict=False):
            entry |= {"error": cell.error, "message": cell.message} if cell.error else {}
        counted = Counter[str](statuses)
        return {
            **({"run": run.id} if run else {}),
            "counts": {"total": len(cells)} | {status: counted[status] for status in _STATUS_WORDS},
            "cells": cells,
            "skipped": [each.model_dump() for each in (run or self.plan.matrix).skipped],
            "allow_hosts": self.hosts,
            "estimate": asdict(self.estimate),
            **({} if run else {"detectable_gap": self.detectable_gap}),
        }

    def causes(self, run: Run) -> Iterator[str]:
        errors = ((c.error, c.message.partition("\n")[0]) for c in run.cells if not c.take)
        for (error, message), count in Counter(errors).most_common(5):
            yield f"  {count} × {error}: {message}"


def _numbers(attempts: list[int]) -> str:
    if len(attempts) > 2 and attempts[-1] - attempts[0] == len(attempts) - 1:
        return f"#{attempts[0]}-{attempts[-1]}"
    return "#" + ",".join(map(str, attempts))
