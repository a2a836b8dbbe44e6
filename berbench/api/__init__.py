"""The Python API. The CLI, the demo and dodo.py call nothing below it.

Besides `Bench`, there is a module for each group of commands, whose functions take a `Bench`:
`berbench cache push` is `api.cache.push(bench)`. Each module is imported on its first use.

Nothing here prints. Warnings and notes go to the logger `berbench`.
"""

import logging
from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "cache",
    "challenges",
    "experiments",
    "export",
    "graphs",
    "history",
    "paths",
    "plans",
    "prompts",
    "quality",
    "reports",
    "repository",
    "review",
    "runs",
    "setup",
    "skill",
    "tools",
]

logging.getLogger("berbench").addHandler(logging.NullHandler())

if TYPE_CHECKING:
    from berbench.api import (
        cache,
        challenges,
        experiments,
        export,
        graphs,
        history,
        paths,
        plans,
        prompts,
        quality,
        reports,
        repository,
        review,
        runs,
        setup,
        skill,
        tools,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'berbench.api' has no attribute '{name}'")
        return import_module(f"berbench.api.{name}")

    def __dir__() -> list[str]:
        return __all__
