"""What one process measures with: a kind of sandbox, its images, and fresh workspaces in them."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from berbench.egress.hosts import Forges, HostRule
from berbench.errors import BerbenchError, InfrastructureError, Interrupted
from berbench.git import Git
from berbench.measure.snapshot import Guard, Snapshot, take_snapshot
from berbench.measure.trees import Trees
from berbench.paths import cache_dir
from berbench.records.recipe import Environment
from berbench.records.take import EgressEvent
from berbench.sandbox.protocol import Command, Image, Provider, Sandbox, Service, Sink
from berbench.sandbox.source import Source
from berbench.store import disk
from berbench.text import keep_tail, last_lines

PROXY_PORT = 47831
SETUP_TIMEOUT_SECONDS = 1800
_LOOPBACK = ("localhost", "127.0.0.1")


class SetupError(InfrastructureError):
    """One of the challenge's setup commands failed."""


@dataclass
class Workspace:
    """A fresh sandbox after setup. `current` is its tree as last seen or put."""

    sandbox: Sandbox
    image: Image
    trees: Trees
    current: Snapshot
    proxy_env: Mapping[str, str]  # empty when there is no way out
    stop: threading.Event

    def snapshot(self, guard: Guard | None = None) -> Snapshot:
        self.current = take_snapshot(self.sandbox, self.trees, self.current, guard)
        return self.current

    def put(self, tree: str) -> None:
        """Makes the workdir hold `tree`, by writing what differs from `current`."""
        changes = self.trees.changes(self.current.tree, tree)
        if changes:
            files = self.trees.files({path: blob for path, blob in changes.items() if blob})
            gone = [path for path, blob in changes.items() if not blob]
            self.sandbox.write(self.sandbox.workdir, files, gone)

    def set_up(self) -> None:
        for command in self.image.environment.setup:
            if failure := self.prepare("setup", command, {}, lambda _: None, as_root=True):
                hint = "Correct environment.setup. It has no network, so install in the Dockerfile."
                raise SetupError(failure, hint)

    def prepare(
        self, what: str, command: str, env: Mapping[str, str], log: Sink, as_root: bool = False
    ) -> str:
        """Runs a shell command that the user gave. Returns "" or what went wrong."""
        tail = bytearray()

        def sink(data: bytes) -> None:
            log(data)
            keep_tail(tail, data)

        exit = self.sandbox.run(
            Command(
                ["sh", "-c", command],
                SETUP_TIMEOUT_SECONDS,
                sink,
                sink,
                env,
                as_root=as_root,
                stop=self.stop,
                keep_children=True,
            )
        )
        if exit.stopped:
            raise Interrupted
        if not exit.code and not exit.timed_out:
            return ""
        outcome = "timed out" if exit.timed_out else f"exited with {exit.code}"
        return f"The {what} command `{command}` {outcome}.\n{last_lines(bytes(tail), 10)}".strip()


@dataclass
class _Prepared:
    """An image, built once. Its own tree is read once too, in the first sandbox."""

    lock: threading.RLock = field(default_factory=threading.RLock)
    image: Image | BerbenchError | None = None
    snapshot: tuple[Git, Snapshot] | None = None


class Lab:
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
