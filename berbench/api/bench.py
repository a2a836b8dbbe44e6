"""`berbench.open`, and the `Bench` that it gives.

Every command imports this file, so it reaches the heavy modules through `api`, which is lazy.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from berbench import api
from berbench.config.project import Project
from berbench.errors import BerbenchError, UserError

if TYPE_CHECKING:
    from berbench.api.plans import RunPlan
    from berbench.api.runs import RunResult
    from berbench.engine.events import OnEvent
    from berbench.jobs.validate import Validation
    from berbench.report.model import Report


def open(path: str | os.PathLike[str] = ".") -> Bench:
    """Gives the benchmark of the repository that holds `path`, which is a folder or a file.

    Raises `UserError` if there is no such repository, or if its settings cannot be read.
    """
    start = Path(os.path.expanduser(path))
    if not start.exists():
        raise UserError(f"{start}: no such file or folder.", "Give a path inside a repository.")
    return Bench(Project.find(start).root)


@dataclass(frozen=True)
class Bench:
    """A repository's benchmark. Get one from `berbench.open`.

    It holds only the repository's path. Each call reads the files as they are then, from any
    working directory and any thread.
    """

    root: Path

    @property
    def project(self) -> Project:
        """The repository with its settings, read anew each time."""
        return Project.load(self.root)

    def plan(
        self,
        name: str,
        *,
        challenges: Iterable[str] = (),
        include_unvalidated: bool = False,
        shard: tuple[int, int] | None = None,
        allow_hosts: Iterable[str] = (),
        fresh: bool = False,
        regrade: bool = False,
        race: bool | None = None,
        tolerance: float | None = None,
        seed: int = 0,
        concurrency: int | None = None,
        fetch: bool = False,
    ) -> RunPlan:
        """Works out what a run of the experiment would do. It needs no sandbox and no key.

        The arguments are the flags of `berbench run`. `fetch` downloads the results that the cache
        has, where a plan otherwise only looks at them. `tolerance` is in points. Where it or `race`
        is None, the experiment's file decides.
        """
        return api.plans.make(
            self.project,
            name,
            challenges=as_names(challenges),
            include_unvalidated=include_unvalidated,
            shard=shard,
            allow_hosts=as_names(allow_hosts),
            fresh=fresh,
            regrade=regrade,
            race=race,
            tolerance=tolerance,
            seed=seed,
            concurrency=concurrency,
            fetch=fetch,
        )

    def run(
        self,
        experiment: str | RunPlan,
        *,
        budget: float | None = None,
        concurrency: int | None = None,
        scheduler: str = "",
        follow: bool = False,
        on_event: OnEvent | None = None,
        confirm: Callable[[RunPlan], object] | None = None,
        stop: threading.Event | None = None,
        trust_scripts: bool = False,
    ) -> RunResult:
        """Measures the cells that have no result yet. This is what spends money.

        `experiment` is a name, or a plan for a part of one. `budget` is in USD. `scheduler` is a
        Dask cluster's address. `on_event` gets each `Event`, and with `follow` those of the agents.
        `confirm` is called once all checks have passed, and cancels the run by raising. Setting
        `stop` ends the run as Ctrl-C would. `trust_scripts` runs scripts even where the local
        sandbox cannot confine them.

        A cell that is left unmeasured raises nothing, nor does a challenge that a control shows to
        be broken: see the result's `unmeasured` and `broken`.
        """
        plan = api.runs.to_run(self, experiment, budget)
        api.runs.announce(plan, on_event)
        if all(planned.summary for planned in plan.wanted.cells):
            reused = api.runs.reuse_all(plan, budget)
            api.quality.catch_up(plan, scheduler=scheduler, on_event=on_event, stop=stop)
            return reused

        from berbench.engine.engine import Engine
        from berbench.engine.runner import run_tasks

        engine = Engine(
            plan.project,
            plan.store,
            plan.cache,
            history=plan.history,
            concurrency=concurrency or plan.concurrency or (None if scheduler else 1),
            budget_usd=budget,
            scheduler=scheduler,
            follow=follow,
            trust_scripts=trust_scripts,
            on_event=on_event,
            stop=stop,
        )
        with api.graphs.for_run(plan, engine, confirm) as (graph, run):
            run_tasks(graph, [run.task])
        return api.runs.result(plan, run, graph.engine.ledger)

    def validate(
        self,
        challenges: Iterable[str] = (),
        *,
        repeat: int | None = None,
        concurrency: int | None = None,
        on_event: OnEvent | None = None,
        stop: threading.Event | None = None,
    ) -> dict[str, Validation | BerbenchError]:
        """Proves these challenges, or all, and notes in their files which may take part in runs.

        It is free. By id, it gives each one's validation, whose `proof` is None if it is not valid,
        or the error that kept its tests from being tried.
        """
        return api.graphs.validate(
            self.project,
            as_names(challenges),
            repeat=repeat,
            concurrency=concurrency,
            on_event=on_event,
            stop=stop or threading.Event(),
        )

    def report(
        self,
        name: str,
        challenges: Iterable[str] = (),
        *,
        tolerance: float | None = None,
        race: bool | None = None,
        seed: int | None = None,
    ) -> Report:
        """Builds the model behind report.json from the stored results. It runs nothing.

        `name` is an experiment, a run's id or the start of one, or "latest" for the last run.
        `challenges` narrows the report to those ids. The pick is the cheapest config within
        `tolerance` points of the leader. `race` says whether to replay an experiment's race, with
        `seed`; left out, that follows the experiment and its latest run.
        """
        return api.reports.build(self, name, challenges, tolerance=tolerance, race=race, seed=seed)


def as_names(names: Iterable[str]) -> tuple[str, ...]:
    """Reads an argument that lists names. One string is one name, not a list of letters."""
    if isinstance(names, str):
        return (names,)
    return tuple(map(str, names))
