"""Works out the quality of earlier takes, in a run that has no cell to measure."""

import logging
import threading
from contextlib import closing

from berbench.api.plans import RunPlan
from berbench.engine.events import OnEvent
from berbench.errors import BerbenchError
from berbench.quality.stored import unassessed

__all__: list[str] = []  # `Bench.run` calls this module

log = logging.getLogger(__name__)


def catch_up(
    plan: RunPlan, *, scheduler: str, on_event: OnEvent | None, stop: threading.Event | None
) -> None:
    """Loads the engine only if some take's quality is not stored. A failure is a warning."""
    results = ((planned.cell.exam, planned.summary) for planned in plan.wanted.cells)
    takes = unassessed(plan.store, plan.project.settings, results)
    if not takes:
        return
    from berbench.engine.engine import Engine
    from berbench.engine.graph import Graph
    from berbench.engine.runner import run_tasks

    try:
        engine = Engine(
            plan.project, plan.store, plan.cache, scheduler=scheduler, on_event=on_event, stop=stop
        )
        with closing(engine):
            graph = Graph(engine)
            run_tasks(graph, graph.assessments(plan.matrix.name, takes))
    except BerbenchError as error:
        log.warning("The quality of the patches was not worked out. %s", error.message)
