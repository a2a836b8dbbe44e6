"""What this machine gives a step: credentials, an installed CLI, and a sandbox to run it in."""

import logging
import threading
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from berbench.agents.credentials import find_credentials
from berbench.agents.install import install
from berbench.agents.protocol import Credentials
from berbench.agents.step import Step
from berbench.config.files import MAX_PATCH_BYTES, read_bytes
from berbench.config.pricing import Rates
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.jobs.step import ReadyStep
from berbench.models.prices import require_price
from berbench.plan.cells import Cell
from berbench.plan.configs import Config
from berbench.sandbox.protocol import Image, Provider
from berbench.text import plural
from berbench.units import format_size

log = logging.getLogger(__name__)

_installing = threading.Lock()


def require_confinement(provider: Provider, config: Config) -> None:
    """Raises UserError if the config would run commands that the sandbox cannot confine."""
    runs_commands = config.paid or config.solver.pre
    if runs_commands and not provider.isolated:
        raise UserError(
            f"{config.name} cannot run here: without bubblewrap, the local sandbox "
            "does not confine an agent.",
            "Install bubblewrap (apt install bubblewrap), or set `sandbox: docker`.",
        )


def require_credentials(
    project: Project, configs: Iterable[Config], rates: Mapping[str, Rates]
) -> None:
    """Raises one UserError that names every key, price and certificate that the configs lack."""
    problems: dict[str, UserError] = {}
    for config in configs:
        for step in config.steps:
            try:
                _credentials(project, config, step, rates=rates)
                _ca_bundle(project, step)
            except UserError as error:
                problems[error.message] = error
    if problems:
        *others, last = problems.values()
        raise UserError("\n".join([*map(str, others), last.message]), last.hint)


def warn_of_memory(provider: Provider, cells: Collection[Cell], concurrency: int) -> None:
    """Warns if the cells that may run at once are allowed more memory than there is."""
    limits = sorted(cell.exam.environment.resources.memory_bytes for cell in cells)
    at_once = limits[-concurrency:]
    available = provider.memory_bytes()
    if available and sum(at_once) > available:
        log.warning(
            "%s at a time may use %s of memory, but the sandboxes have %s between them. "
            "A cell that the machine kills is not measured, and is paid for again. "
            "Lower --concurrency, or defaults.resources.memory in config.yaml.",
            plural(len(at_once), "cell"),
            format_size(sum(at_once)),
            format_size(available),
        )


def ready_steps(
    project: Project, config: Config, image: Image, *, rates: Mapping[str, Rates]
) -> list[ReadyStep]:
    """Installs the steps' CLIs, and finds their credentials anew: a login may be renewed."""
    steps = []
    for step in config.steps:
        installed = None
        if step.tool.kind != "control":
            with _installing:
                installed = install(step, project, image.architecture, image.libc, log.info)
        ready = ReadyStep(
            step,
            _credentials(project, config, step, rates=rates),
            installed,
            ca_bundle=_ca_bundle(project, step),
            rates=rates,
        )
        steps.append(ready)
    return steps


def _credentials(
    project: Project, config: Config, step: Step, *, rates: Mapping[str, Rates]
) -> Credentials:
    """Finds the step's credentials. With a `max_cost`, they have to lead through the gateway."""
    if step.tool.kind == "control":
        return Credentials()
    credentials = find_credentials(step, project.settings)
    if config.solver.max_cost_usd is None:
        return credentials
    if not credentials.api:
        raise UserError(
            f"{config.name} has a max_cost, but {step.tool.name} does not use the gateway.",
            "Give it an API key, or for a script `gateway: anthropic` or `gateway: openai`.",
        )
    require_price(step.recipe.model, rates, "max_cost")
    return credentials


def _ca_bundle(project: Project, step: Step) -> bytes:
    path = project.settings.agent.ca_bundle
    if not path or step.tool.kind == "control":
        return b""
    return read_bytes(Path(path), MAX_PATCH_BYTES)
