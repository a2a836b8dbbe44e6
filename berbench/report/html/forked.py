"""Spreads the reading of a large store over the processors."""

import os
import sys
import threading
from collections.abc import Callable, Sequence

_MOST_WORKERS = 8
_work: list[Callable[[str], str]] = []  # in a worker, which inherits it and so needs no pickling


def map_forked(work: Callable[[str], str], items: Sequence[str]) -> list[str]:
    """Maps `work` over the items. It forks only where that is safe: on Linux, with one thread."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return list(map(work, items))
    workers = min(len(os.sched_getaffinity(0)), len(items), _MOST_WORKERS)
    if workers < 2:
        return list(map(work, items))
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import get_context

    try:
        with ProcessPoolExecutor(workers, get_context("fork"), _work.append, (work,)) as pool:
            return list(pool.map(_do, items, chunksize=1 + len(items) // (8 * workers)))
    except (OSError, NotImplementedError, AssertionError, BrokenExecutor):
        # No semaphores or memory to be had, or this is a daemon, which may have no children.
        return list(map(work, items))


def _do(item: str) -> str:
    return _work[0](item)
