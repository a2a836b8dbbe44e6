"""`berbench challenge write`: having a model write the prompts. `write` is what spends money."""

import logging
import os
import shlex
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property

from berbench.api.bench import Bench, as_names
from berbench.api.plans import check_budget
from berbench.challenges.rewrite import Assignment, Outcome, assign, rewrite
from berbench.challenges.standing import Standing, standings
from berbench.config.challenge import load_challenges
from berbench.config.experiment import experiment_paths
from berbench.config.pricing import Rates, load_rates
from berbench.config.project import Project
from berbench.engine import writing
from berbench.engine.ensure import Results
from berbench.errors import BerbenchError, UserError
from berbench.jobs.write import Writer, find_writer
from berbench.models.ledger import Ledger, Total
from berbench.models.prices import require_price
from berbench.plan.cells import load_matrix
from berbench.plan.plan import with_cache
from berbench.store import Store
from berbench.store.address import open_cache
from berbench.store.cache import Cache
from berbench.store.kinds import PROMPT
from berbench.text import listed, plural

__all__ = ["Outcome", "WritePlan", "offer", "plan", "write"]

log = logging.getLogger(__name__)

_AT_A_TIME = 4
_USUAL_MODELS = {"ANTHROPIC_API_KEY": "opus-5", "OPENAI_API_KEY": "gpt-5.6-sol"}


@dataclass(frozen=True, repr=False)
class WritePlan:
    """What `write` would do. Get one from `plan`, and print it to read it."""

    project: Project
    writer: Writer
    store: Store
    cache: Cache
    rates: Mapping[str, Rates]
    assignments: tuple[Assignment, ...]
    skipped: Mapping[str, str]
    """By challenge, why its prompt stays."""

    @cached_property
    def to_buy(self) -> list[Assignment]:
        """Those for which neither the store nor the cache has a reply."""
        return [each for each in self.assignments if not each.is_paid_for]

    @cached_property
    def by_agent(self) -> bool:
        """Whether a built-in agent would be asked, since there is a login and no API key."""
        with suppress(UserError):  # a plan needs no credentials
            return not self.writer.upstream(self.project)
        return False

    @cached_property
    def price(self) -> tuple[float, float] | None:
        """The low and the high end of a guess, in USD. None if the model has no price."""
        low = 0.0
        high = 0.0
        for each in self.to_buy:
            price = writing.price_of(self.writer, each.parts, self.rates, self.by_agent)
            if not price:
                return None
            low += price[0]
            high += price[1]
        return round(low, 6), round(high, 6)

    @cached_property
    def paid_cells(self) -> dict[str, int]:
        """By challenge, the experiments' paid results that a new prompt would leave behind."""
        ids = [each.challenge.id for each in self.assignments]
        keys: dict[str, set[str]] = {}
        for name in experiment_paths(self.project) if ids else ():
            with suppress(UserError):  # `run` says what is wrong with an experiment
                matrix = load_matrix(self.project, name, ids, include_unvalidated=True)
                history = with_cache(matrix, self.store, self.cache, pull=False)
                for cell in (cell for cell in matrix.cells if cell.config.paid):
                    if any(take.measured for take in history.readable_takes(cell.key)):
                        keys.setdefault(cell.exam.id, set()).add(cell.key)
        return {id: len(found) for id, found in keys.items()}

    @property
    def warning(self) -> str:
        """Tells of the paid results that would stop counting. Empty if there are none."""
        if not self.paid_cells:
            return ""
        return (
            f"New prompts would invalidate {plural(sum(self.paid_cells.values()), 'paid cell')}, "
            f"of {listed(list(self.paid_cells), 8)}: the next run would pay again. "
            "The results stay stored, and count again if the old prompts are put back."
        )

    @property
    def price_in_words(self) -> str:
        if not self.price:
            return f"an unknown amount, since {self.writer.model.id} has no price"
        low, high = (f"${max(usd, 0.01):,.2f}" for usd in self.price)
        amount = f"about {high}" if low == high else f"{low} to {high}"
        if self.by_agent and self.writer.agent:
            return f"{amount} at list prices, through the login of {self.writer.agent.tool.name}"
        return amount

    def check(self, budget: float | None = None) -> None:
        """Raises UserError if the writing could not keep to a budget."""
        if budget is not None:
            check_budget(budget)
            if self.to_buy:
                require_price(self.writer.model.id, self.rates, "--budget")

    def summary(self) -> Iterator[str]:
        """A few lines on the whole plan."""
        reused = len(self.assignments) - len(self.to_buy)
        yield (
            f"Plan: {plural(len(self.to_buy), 'prompt')} to write with {self.writer.model.id}, "
            f"{reused} paid for already, {len(self.skipped)} skipped"
        )
        if self.to_buy:
            yield f"Estimate: {self.price_in_words}. A draft that leaks the fix is asked for twice."

    def _rows(self) -> list[tuple[str, str, str]]:
        bought = {each.key for each in self.to_buy}
        rows = [
            ("write" if each.key in bought else "reuse", each.challenge.id, each.why)
            for each in self.assignments
        ]
        return rows + [("skip", id, why) for id, why in self.skipped.items()]

    def __str__(self) -> str:
        rows = self._rows()
        width = max((len(id) for _, id, _ in rows), default=0)
        lines = [f"{status:5}  {id:{width}}  {why}" for status, id, why in rows]
        return "\n".join([*lines, "", *self.summary()]).lstrip("\n")

    def as_json(self) -> dict[str, object]:
        """What `challenge write --dry-run --json` prints."""
        low, high = self.price or (None, None)
        return {
            "model": self.writer.model.id,
            "challenges": [
                {"id": id, "status": status, "why": why, "paid_cells": self.paid_cells.get(id, 0)}
                for status, id, why in self._rows()
            ],
            "price": {"low_usd": low, "high_usd": high},
        }


def plan(bench: Bench, model: str, ids: Iterable[str] = (), *, every: bool = False) -> WritePlan:
    """Works out which prompts the model would write, and at what price. It needs no key.

    Without `ids` it takes the raw commit messages and those that lint warns of, or with `every`
    all that nobody has edited or written.
    """
    project = bench.project
    writer = find_writer(project, model)
    store = Store(project.results)
    cache = open_cache(project, store).load()
    names = as_names(ids)
    found = standings(project, load_challenges(project, names))
    any_is_valid = any(standing.state == "valid" for standing in found)
    skipped = {}
    wanted = []
    for standing in found:
        if names or standing.state == "valid" or (standing.state == "untried" and not any_is_valid):
            wanted.append(standing)
        else:
            skipped[standing.challenge.id] = standing.state.replace("untried", "not validated")

    def assigned_or_why_not(standing: Standing) -> Assignment | str:
        try:
            return assign(
                project, standing, writer, store=store, cache=cache, named=bool(names), every=every
            )
        except UserError as error:
            if names:
                raise
            return " ".join(str(error).split())

    with ThreadPoolExecutor(_AT_A_TIME) as threads:
        assigned = list(threads.map(assigned_or_why_not, wanted))
    assignments = []
    for standing, each in zip(wanted, assigned, strict=True):
        if isinstance(each, str):
            skipped[standing.challenge.id] = each
        else:
            assignments.append(each)
    return WritePlan(
        project,
        writer,
        store,
        cache=cache,
        rates=load_rates(project),
        assignments=tuple(assignments),
        skipped=skipped,
    )


def offer(bench: Bench, model: str = "") -> tuple[str, str] | None:
    """Gives a sentence with the price of writing the weak prompts, and the command that does it.

    None if no prompt needs it. Without a `model`, it picks one that the user has a key for.
    """
    at_hand = (name for variable, name in _USUAL_MODELS.items() if os.environ.get(variable))
    model = model or next(at_hand, "opus-5")
    made = plan(bench, model)
    if not made.assignments:
        return None
    price = made.price_in_words if made.to_buy else "nothing, since that is paid for"
    sentence = (
        f"{plural(len(made.assignments), 'prompt')} may be too weak for a fair ranking, counting "
        "both raw commit messages and those that lint warns of. "
        f"{made.writer.model.id} can write proper issues for {price}."
    )
    return sentence, shlex.join(["berbench", "challenge", "write", "--model", model])


def write(
    plan: WritePlan,
    *,
    budget: float | None = None,
    confirm: Callable[[WritePlan], object] | None = None,
    on_outcome: Callable[[Outcome], object] | None = None,
    stop: threading.Event | None = None,
) -> tuple[list[Outcome], Total]:
    """Writes the plan's prompts, and gives each one's outcome, and the spend.

    `confirm` is called once all checks have passed, and cancels by raising. A challenge that fails
    raises nothing: its outcome says why, and its files stay as they were.
    """
    plan.check(budget)
    if plan.to_buy:
        plan.writer.upstream(plan.project)  # raises if there are no credentials
    if plan.warning:
        log.warning("%s", plan.warning)
    if blind := [each.challenge.id for each in plan.to_buy if not each.has_failure]:
        log.warning(
            "The writer will not see how the tests fail on %s, which `berbench challenge validate` "
            "has not proved here.",
            listed(blind, 8),
        )
    if confirm:
        confirm(plan)
    ledger = Ledger(plan.store.paths, plan.rates, budget)
    results = Results(plan.store, plan.cache, ledger, stop or threading.Event())

    def work(assignment: Assignment) -> Outcome:
        try:
            return rewrite(plan.project, assignment, writer.reply)
        except (BerbenchError, OSError) as error:
            return Outcome(assignment.challenge.id, "failed", str(error))

    outcomes = []
    with (
        closing(writing.PromptWriter(plan.project, plan.writer, results)) as writer,
        ThreadPoolExecutor(_AT_A_TIME) as threads,
    ):
        try:
            # The first goes alone, so that a wrong key or model costs one request.
            for part in (plan.assignments[:1], plan.assignments[1:]):
                for outcome in threads.map(work, part):
                    outcomes.append(outcome)
                    if on_outcome:
                        on_outcome(outcome)
        except BaseException:
            results.stop.set()
            raise
    plan.cache.flush(PROMPT.subject(key) for each in plan.assignments for key in each.keys)
    return outcomes, ledger.total
