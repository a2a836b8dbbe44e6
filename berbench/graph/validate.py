"""The `validate` tasks, for several challenges at a time."""

import os
from collections.abc import Sequence
from functools import partial

from berbench.errors import BerbenchError, Interrupted
from berbench.graph.embedded import run_nodes
from berbench.graph.session import Session
from berbench.graph.tasks import validate_node
from berbench.jobs.validate import Validation
from berbench.plan.exam import Exam
from berbench.text import plural


def validate_all(
    session: Session, exams: Sequence[Exam], repeats: int | None = None, threads: int | None = None
) -> dict[str, Validation | BerbenchError]:
    """By challenge. An error means that the tests could not be tried."""
    results: dict[str, Validation | BerbenchError] = {}

    def validate(exam: Exam) -> None:
        try:
            if session.stop.is_set():
                raise Interrupted
            results[exam.id] = validation = session.worker.validate(exam, repeats)
            text = "valid" if validation.proof else "not valid"
        except BerbenchError as error:
            results[exam.id], text = error, "" if session.stop.is_set() else "could not be tried"
        session.progress.done(text and f"{exam.id}: {text}", "green" if text == "valid" else "red")

    # Validation is free, so it uses the machine whatever the agents' concurrency is.
    threads = threads or max(2, min(8, (os.cpu_count() or 2) // 2))
    with session.progress.phase(f"Validating {plural(len(exams), 'challenge')}", len(exams)):
        nodes = [validate_node(exam, session.store, partial(validate, exam)) for exam in exams]
        run_nodes(nodes, threads, session.stop)
    return results
