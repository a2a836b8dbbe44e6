"""Builds each challenge's image once, and opens fresh workspaces in it."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Self

from berbench.config.project import Project
from berbench.egress.hosts import HostRule
from berbench.errors import BerbenchError, Interrupted, UserError
from berbench.git import Git
from berbench.grading.causes import CAUSES
from berbench.grading.snapshot import Snapshot, take_snapshot
from berbench.grading.trees import Trees
from berbench.grading.workspace import Workspace
from berbench.paths import cache_dir, data_dir, user_config_dir
from berbench.records.recipe import Environment
from berbench.records.take import EgressEvent
from berbench.sandbox import provider
from berbench.sandbox.protocol import Image, Provider, Sandbox, Service, Sink
from berbench.sandbox.source import Source
from berbench.store import disk
from berbench.store.address import cache_address

PROXY_PORT = 47831
_LOOPBACK = ("localhost", "127.0.0.1")


class SandboxFactory:
    """Use it in a `with` block. Its methods may be called from any thread."""

    def __init__(
        self,
        provider: Provider,
        source_of: Callable[[str, Sequence[str]], Source],
        own_hosts: Collection[str],
        stop: threading.Event,
        build_log: Sink = lambda _: None,
    ) -> None:
        self.provider = provider
        self.stop = stop
        self._own_hosts = own_hosts  # which serve the repository, and so are never allowed
        self._source_of = source_of
        self._build_log = build_log
        # All three are by the environment's key.
        self._images: dict[str, Image | BerbenchError] = {}
        self._snapshots: dict[str, tuple[Git, Snapshot]] = {}
        self._locks: dict[str, threading.RLock] = defaultdict(threading.RLock)
        self._lock = threading.Lock()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        disk.sweep(cache_dir() / "work")
        self._folder = self._cleanup.enter_context(disk.staging(cache_dir() / "work"))
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _lock_of(self, environment: Environment) -> threading.RLock:
        with self._lock:
            return self._locks[environment.key]

    def image(self, environment: Environment) -> Image:
        """Finds or builds the image. A build that failed raises again, and is not repeated."""
        with self._lock_of(environment):
            if environment.key not in self._images:
                self._images[environment.key] = self._build(environment)
            image = self._images[environment.key]
        if isinstance(image, BerbenchError):
            raise image
        return image

    def _build(self, environment: Environment) -> Image | BerbenchError:
        try:
            if environment.services and not getattr(self.provider, "runs_servers", False):
                raise UserError(
                    "environment.services: this sandbox cannot run servers.",
                    "Use `sandbox: docker`, or `sandbox: local` with bubblewrap.",
                )
            source = self._source_of(environment.base_commit, environment.skip_submodules)
        except BerbenchError as error:
            return error
        try:
            return self.provider.build(environment, source, self._build_log, self.stop)
        except BerbenchError as error:
            if error.cause == "build_failed" and (needed := source.left_out_in(error.message)):
                error.message += f"\nLikely cause: the submodule {needed} is left out."
                error.cause = "missing_submodule"
                error.hint = CAUSES[error.cause]
            return error

    @contextmanager
    def workspace(
        self,
        environment: Environment,
        hosts: Sequence[str] = (),
        on_egress: Callable[[EgressEvent], None] = lambda _: None,
        mounts: Mapping[str, Path] | None = None,
        services: Mapping[int, Service] | None = None,
    ) -> Iterator[Workspace]:
        """Opens a fresh sandbox, whose only way out is to `hosts`, and runs the setup in it."""
        if self.stop.is_set():
            raise Interrupted
        image = self.image(environment)
        services = dict(services or {})
        with ExitStack() as stack:
            if hosts or services:  # with no host allowed, it still logs what is denied
                from berbench.egress.proxy import Proxy

                proxy = Proxy([HostRule.parse(host) for host in hosts], self._own_hosts, on_egress)
                stack.callback(proxy.close)
                services[PROXY_PORT] = proxy.serve
            sandbox = stack.enter_context(self.provider.open(image, mounts, services))
            objects, snapshot = self._image_snapshot(image, sandbox)
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=self._folder))
            trees = Trees(Git.create(Path(folder), objects))
            workspace = Workspace(
                sandbox,
                trees,
                snapshot,
                base_tree=image.source.tree,
                setup=environment.setup,
                proxy_env=_proxy_env(hosts) if services else {},
                stop=self.stop,
                opened_from=image,
                open_another=partial(self.workspace, environment),
            )
            if environment.setup:
                workspace.set_up()
                workspace.snapshot()
            yield workspace

    def _image_snapshot(self, image: Image, untouched: Sandbox) -> tuple[Git, Snapshot]:
        """The image's own tree and the repository that holds it, read in its first sandbox."""
        key = image.environment.key
        with self._lock_of(image.environment):
            if key not in self._snapshots:
                folder = Path(tempfile.mkdtemp(dir=self._folder))
                trees = Trees(Git.create(folder, image.source.git))
                source = Snapshot(image.source.tree, trees.blobs(image.source.tree))
                self._snapshots[key] = trees.git, take_snapshot(untouched, trees, source)
            return self._snapshots[key]


def provider_of(project: Project) -> Provider:
    """The project's kind of sandbox, which shows no folder that holds an answer or a secret."""
    settings = project.settings
    hidden = [project.root, project.results, data_dir(), cache_dir(), user_config_dir()]
    if (cache := cache_address(project)) and "://" not in cache.url:
        hidden.append(Path(cache.url))  # it holds the patches of `gold`
    secrets = settings.environment.secrets.values()
    hidden += [Path(secret.file) for secret in secrets if secret.file]
    mounts = [Path(mount) for mount in settings.sandbox_mounts]
    return provider(settings.sandbox, mounts=mounts, hidden=hidden, builds=settings.environment)


def _proxy_env(hosts: Sequence[str]) -> dict[str, str]:
    # The sandbox's own loopback stays direct, unless the host's is what was allowed.
    direct = [name for name in _LOOPBACK if not any(h.split(":")[0] == name for h in hosts)]
    env = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), f"http://127.0.0.1:{PROXY_PORT}")
    env["NO_PROXY"] = ",".join(direct)
    return env | {name.lower(): value for name, value in env.items()}
