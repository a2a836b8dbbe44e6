"""The docker kind. It shows nothing of the host, so there is nothing to hide."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from berbench.config.settings import EnvironmentSettings
from berbench.records.recipe import Environment, Resources
from berbench.sandbox.common import architecture
from berbench.sandbox.docker import volumes
from berbench.sandbox.docker.engine import Engine
from berbench.sandbox.docker.image import ImageBuild, ImageFacts, facts_of
from berbench.sandbox.docker.sandbox import DockerSandbox
from berbench.sandbox.docker.shell import open_shell
from berbench.sandbox.docker.sidecar import open_relay
from berbench.sandbox.protocol import Image, Sandbox, Service, Sink
from berbench.sandbox.source import Source

_OUR_PIDS = 2  # the root shell and its parent


class DockerProvider:
    isolated = True
    runs_servers = True

    def __init__(self, settings: EnvironmentSettings) -> None:
        self._settings = settings
        self._shared_images: dict[str, str] = {}
        self._listings: dict[str, bytes] = {}
        self._connecting = threading.Lock()
        self._connected: Engine | None = None
        self._facts: dict[str, ImageFacts] = {}

    def _engine(self) -> Engine:
        """Connects on first use."""
        with self._connecting:
            if not self._connected:
                self._connected = Engine()
            return self._connected

    def check(self) -> str:
        engine = self._engine()
        return f"Docker {engine.version} at {engine.endpoint}, {engine.machine}, {engine.cpus} CPUs"

    def memory_bytes(self) -> int | None:
        return self._engine().memory_bytes

    def sweep(self) -> None:
        engine = self._engine()
        with engine.errors("list containers"):
            engine.sweep()

    def build(
        self, environment: Environment, source: Source, log: Sink, stop: threading.Event
    ) -> Image:
        engine = self._engine()
        with engine.errors("build the image"):
            build = ImageBuild(
                engine,
                environment,
                source,
                settings=self._settings,
                shared=self._shared_images,
                listings=self._listings,
                log=log,
                stop=stop,
            )
            found, built = build.find_or_make()
        libc = self._facts.setdefault(found["Id"], facts_of(found))["libc"]
        machine = architecture(found["Architecture"])
        return Image(environment, source, found["Id"], architecture=machine, libc=libc, built=built)

    @contextmanager
    def open(
        self,
        image: Image,
        mounts: Mapping[str, Path] | None = None,
        services: Mapping[int, Service] | None = None,
    ) -> Iterator[Sandbox]:
        engine = self._engine()
        name = image.digest
        mounts = mounts or {}
        resources = image.environment.resources
        with ExitStack() as stack:
            with engine.errors("start a container"):
                facts = self._facts.get(name) or facts_of(engine.api.inspect_image(name))
                host = _limits(engine, resources)
                host["Mounts"] = [volumes.mount(each) for each in mounts]
                host["ExtraHosts"] = ["sandbox:127.0.0.1"]
                shell = stack.enter_context(open_shell(engine, name, **host))
                volumes.fill(shell, name, mounts)
                check_relay = None
                if services:
                    relay = open_relay(
                        engine,
                        shell.container,
                        name,
                        python=facts["python"],
                        services=services,
                        mirrors=self._settings.images,
                    )
                    check_relay = stack.enter_context(relay)
                sandbox = DockerSandbox(shell, facts, resources, check_relay=check_relay)
                if image.environment.services:
                    sandbox.start_servers(image.environment.services)
            yield sandbox


def _limits(engine: Engine, resources: Resources) -> dict[str, Any]:
    return {
        "NanoCpus": int(min(resources.cpus, engine.cpus) * 1e9) if engine.limits_cpus else 0,
        "Memory": resources.memory_bytes,
        "MemorySwap": resources.memory_bytes,
        "PidsLimit": resources.pids + _OUR_PIDS,
    }
