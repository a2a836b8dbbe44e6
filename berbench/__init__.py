"""Find out which coding agent, model and effort works best on your own repository.

    import berbench

    bench = berbench.open("path/in/a/repository")
    bench.run("smoke", budget=50, on_event=print)
    report = bench.report("smoke")

Each name is imported on its first use. That keeps `berbench --help` quick, and lets an export
ship this file to a Python that has none of our dependencies.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# A public name stands three times: with its module, in `__all__`, and for type checkers.
_MODULES = {
    "Bench": "berbench.api.bench",
    "BerbenchError": "berbench.errors",
    "Event": "berbench.engine.events",
    "InfrastructureError": "berbench.errors",
    "Interrupted": "berbench.errors",
    "Project": "berbench.config.project",
    "Race": "berbench.stats.race",
    "Report": "berbench.report.model",
    "RunPlan": "berbench.api.plans",
    "RunResult": "berbench.api.runs",
    "Total": "berbench.models.ledger",
    "UserError": "berbench.errors",
    "Validation": "berbench.jobs.validate",
    "open": "berbench.api.bench",
}
__all__ = [
    "Bench",
    "BerbenchError",
    "Event",
    "InfrastructureError",
    "Interrupted",
    "Project",
    "Race",
    "Report",
    "RunPlan",
    "RunResult",
    "Total",
    "UserError",
    "Validation",
    "api",
    "open",
]

if TYPE_CHECKING:
    from berbench import api
    from berbench.api.bench import Bench, open
    from berbench.api.plans import RunPlan
    from berbench.api.runs import RunResult
    from berbench.config.project import Project
    from berbench.engine.events import Event
    from berbench.errors import BerbenchError, InfrastructureError, Interrupted, UserError
    from berbench.jobs.validate import Validation
    from berbench.models.ledger import Total
    from berbench.report.model import Report
    from berbench.stats.race import Race
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> object:
        if name == "api":
            return import_module("berbench.api")
        if name not in _MODULES:
            raise AttributeError(f"module 'berbench' has no attribute '{name}'")
        return getattr(import_module(_MODULES[name]), name)

    def __dir__() -> "list[str]":
        return [*__all__, "__version__"]
