"""What this machine gives a step: credentials, an installed CLI, and a sandbox to run it in."""

import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path

from berbench import sandbox
from berbench.agents.credentials import find_credentials
from berbench.agents.install import install
from berbench.agents.protocol import Credentials
from berbench.agents.step import Step
from berbench.config.files import MAX_PATCH_BYTES, read_bytes
from berbench.config.pricing import Rates, load_rates
from berbench.config.project import Project
from berbench.errors import UserError
from berbench.jobs.step import ReadyStep
from berbench.models.prices import require_price
from berbench.paths import cache_dir, data_dir, user_config_dir
from berbench.plan.configs import Config
from berbench.sandbox.protocol import Image, Provider
from berbench.store.address import cache_address


def provider_of(project: Project) -> Provider:
    settings = project.settings
    hidden = [project.root, project.results, data_dir(), cache_dir(), user_config_dir()]
    if (cache := cache_address(project)) and "://" not in cache.url:
        hidden.append(Path(cache.url))  # it holds the patches of `gold`
    return sandbox.provider(
        settings.sandbox, mounts=[Path(mount) for mount in settings.sandbox_mounts], hidden=hidden
    )


class Host:
    """`trust_scripts` lets script tools run where nothing confines them: for the demo's own."""

    def __init__(
        self, project: Project, say: Callable[[str], None], trust_scripts: bool = False
    ) -> None:
        self.project = project
        self.provider = provider_of(project)
        self._say = say
        self._trust_scripts = trust_scripts
        self._installing = threading.Lock()

    def check(self, configs: Iterable[Config]) -> None:
        """Names everything that would stop these configs, before anything is spent."""
        problems: dict[str, UserError] = {}
        for config in configs:
            self._check_confined(config)
            for step in config.steps:
                try:
                    self._check_cap(config, step, self.credentials(step))
                    self._ca_bundle(step)
                except UserError as error:
                    problems[error.message] = error
        if problems:
            *others, last = problems.values()
            raise UserError("\n".join([*map(str, others), last.message]), last.hint)

    def _check_confined(self, config: Config) -> None:
        if (config.paid or config.solver.pre) and not (
            self._trust_scripts or self.provider.isolated
        ):
            raise UserError(
                f"{config.name} cannot run here: without bubblewrap, the local sandbox "
                "does not confine an agent.",
                "Install bubblewrap (apt install bubblewrap), or set `sandbox: docker`.",
            )

    @cached_property
    def _rates(self) -> dict[str, Rates]:
        return load_rates(self.project)

    def _check_cap(self, config: Config, step: Step, credentials: Credentials) -> None:
        if config.solver.max_cost_usd is None or step.tool.kind == "control":
            return
        if not credentials.api:
            raise UserError(
                f"{config.name} has a max_cost, but {step.tool.name} does not use the gateway.",
                "Give it an API key, or for a script `gateway: anthropic` or `gateway: openai`.",
            )
        require_price(step.recipe.model, self._rates, "max_cost")

    def credentials(self, step: Step) -> Credentials:
        if step.tool.kind == "control":
            return Credentials()
        return find_credentials(step, self.project.settings)

    def _ca_bundle(self, step: Step) -> bytes:
        path = self.project.settings.agent.ca_bundle
        return (
            read_bytes(Path(path), MAX_PATCH_BYTES) if path and step.tool.kind != "control" else b""
        )

    def ready(self, config: Config, image: Image) -> list[ReadyStep]:
        """Asked anew for each take, since a login file may have been renewed."""
        self._check_confined(config)
        steps = []
        for step in config.steps:
            installed = None
            if step.tool.kind == "builtin":
                with self._installing:
                    installed = install(
                        step, self.project, image.architecture, image.libc, self._say
                    )
            self._check_cap(config, step, credentials := self.credentials(step))
            steps.append(
                ReadyStep(step, credentials, installed, self._ca_bundle(step), self._rates)
            )
        return steps
