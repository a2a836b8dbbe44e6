"""Builds each challenge's image once, and opens fresh workspaces in it."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from berbench.egress.hosts import Forges, HostRule
from berbench.errors import BerbenchError, Interrupted
from berbench.git import Git
from berbench.grading.snapshot import Snapshot, take_snapshot
from berbench.grading.trees import Trees
from berbench.grading.workspace import Workspace
from berbench.paths import cache_dir
from berbench.records.recipe import Environment
from berbench.records.take import EgressEvent
from berbench.sandbox.protocol import Image, Provider, Sandbox, Service, Sink
from berbench.sandbox.source import Source
from berbench.store import disk

PROXY_PORT = 47831
_LOOPBACK = ("localhost", "127.0.0.1")


@dataclass
class _Prepared:
    """An image, built once. Its own tree is read once too, in the first sandbox."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    image: Image | BerbenchError | None = None
    snapshot: tuple[Git, Snapshot] | None = None


class SandboxFactory:
    def __init__(
        self,
        provider: Provider,
        source_of: Callable[[str], Source],
        forges: Forges,
        stop: threading.Event,
        build_log: Sink = lambda _: None,
    ) -> None:
        self.provider = provider
        self.forges = forges
        self.stop = stop
        self._source_of = source_of
        self._build_log = build_log
        self._prepared: dict[str, _Prepared] = defaultdict(_Prepared)
        self._lock = threading.Lock()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        disk.sweep(cache_dir() / "work")
        self._folder = self._cleanup.enter_context(disk.staging(cache_dir() / "work"))
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _entry(self, environment: Environment) -> _Prepared:
        with self._lock:
            return self._prepared[environment.key]

    def image(self, environment: Environment) -> Image:
        entry = self._entry(environment)
        with entry.lock:
            if entry.image is None:
                try:
                    source = self._source_of(environment.base_commit)
                    entry.image = self.provider.build(
                        environment, source, self._build_log, self.stop
                    )
                except BerbenchError as error:
                    entry.image = error
            if isinstance(entry.image, BerbenchError):
                raise entry.image
            return entry.image

    @contextmanager
    def workspace(
        self,
        environment: Environment,
        hosts: Sequence[str] = (),
        on_egress: Callable[[EgressEvent], None] = lambda _: None,
        mounts: Mapping[str, Path] | None = None,
        services: Mapping[int, Service] | None = None,
    ) -> Iterator[Workspace]:
        if self.stop.is_set():
            raise Interrupted
        image, services = self.image(environment), dict(services or {})
        with ExitStack() as stack:
            if hosts or services:  # with no host allowed, it still logs what is denied
                from berbench.egress.proxy import Proxy

                proxy = Proxy([HostRule.parse(host) for host in hosts], self.forges, on_egress)
                stack.callback(proxy.close)
                services[PROXY_PORT] = proxy.serve
            sandbox = stack.enter_context(self.provider.open(image, mounts, services))
            objects, snapshot = self._image_snapshot(image, sandbox)
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=self._folder))
            trees = Trees(Git.create(Path(folder), objects))
            proxy_env = _proxy_env(hosts) if services else {}
            workspace = Workspace(sandbox, image, trees, snapshot, proxy_env, self.stop)
            if environment.setup:
                workspace.set_up()
                workspace.snapshot()
            yield workspace

    def _image_snapshot(self, image: Image, untouched: Sandbox) -> tuple[Git, Snapshot]:
        entry = self._entry(image.environment)
        with entry.lock:
            if entry.snapshot is None:
                folder = Path(tempfile.mkdtemp(dir=self._folder))
                trees = Trees(Git.create(folder, image.source.git))
                source = Snapshot(image.source.tree, trees.blobs(image.source.tree))
                entry.snapshot = trees.git, take_snapshot(untouched, trees, source)
            return entry.snapshot


def _proxy_env(hosts: Sequence[str]) -> dict[str, str]:
    # The sandbox's own loopback stays direct, unless the host's is what was allowed.
    direct = [name for name in _LOOPBACK if not any(h.split(":")[0] == name for h in hosts)]
    env = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), f"http://127.0.0.1:{PROXY_PORT}")
    env["NO_PROXY"] = ",".join(direct)
    return env | {name.lower(): value for name, value in env.items()}
