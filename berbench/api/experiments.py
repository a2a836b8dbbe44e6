"""`berbench experiment`: writing experiments, and seeing what their files resolve to."""

import logging
from collections.abc import Iterable
from pathlib import Path

from berbench.agents.credentials import model_hosts
from berbench.api.arguments import require_positive
from berbench.api.bench import Bench, as_names
from berbench.config.experiment import experiment_paths, load_experiment
from berbench.config.pricing import load_rates
from berbench.plan.cells import Matrix, attempts_of, warnings_of
from berbench.plan.configs import Config, configs_of
from berbench.plan.matrix import price_warnings
from berbench.plan.scaffold import create_experiment

__all__ = ["Config", "Matrix", "create", "hosts", "load", "paths", "validate"]

log = logging.getLogger(__name__)


def paths(bench: Bench) -> dict[str, Path]:
    """Gives each experiment's file by its name, without reading it."""
    return experiment_paths(bench.project)


def create(
    bench: Bench, name: str, specs: Iterable[str] = (), *, attempts: int | None = None
) -> Path:
    """Writes a new experiment's file, and gives its path. It replaces none.

    Each spec is TOOL, TOOL/MODEL or TOOL/MODEL/EFFORT. Without any, the file lists them all.
    """
    require_positive(attempts=attempts)
    return create_experiment(bench.project, name, as_names(specs), attempts=attempts)


def load(bench: Bench, name: str) -> Matrix:
    """Gives an experiment's configs and attempts, and reads no challenge.

    Raises `UserError` for a mistake in its file or its tools' files.
    """
    project = bench.project
    file = load_experiment(project, name)
    return Matrix(file, configs_of(project, file), attempts=attempts_of(project, file))


def validate(bench: Bench, name: str) -> Matrix:
    """Reads an experiment as `load` does, and logs the warnings that a run of it would give."""
    experiment = load(bench, name)
    for warning in warnings_of(bench.project, experiment.configs):
        log.warning(warning)
    steps = (step for config in experiment.configs for step in config.steps)
    for warning in price_warnings(steps, load_rates(bench.project)):
        log.warning(warning)
    return experiment


def hosts(bench: Bench, config: Config) -> list[str]:
    """Lists the hosts that a config's agents can reach."""
    settings = bench.project.settings
    found = set(config.solver.allow_hosts)
    for step in config.steps:
        found.update(model_hosts(step, settings))
    return sorted(found)
