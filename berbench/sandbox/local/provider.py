"""The local kind: an image is a checkout in the cache, and the host's programs."""

import fcntl
import os
import platform
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Literal

from berbench.paths import cache_dir
from berbench.records.base import digest
from berbench.records.recipe import Environment
from berbench.sandbox.common import WORKDIR, architecture, our_fault
from berbench.sandbox.local import bubblewrap, servers
from berbench.sandbox.local.folder import Folder, remove
from berbench.sandbox.local.sandbox import confined, unconfined
from berbench.sandbox.local.view import HostView
from berbench.sandbox.protocol import Image, Sandbox, Service, Sink
from berbench.sandbox.source import Source, made_once

# Unmounting an overlay syncs its whole file system, so a small tree is quicker to copy.
OVERLAY_FROM_FILES = 300

_PREFIX = "berbench-sandbox-"
_PACKAGE_LISTS = ("/var/lib/dpkg/status", "/var/lib/rpm", "/var/lib/pacman/local", "/lib/apk/db")
_INSTALLED = ("bin", "lib", "lib/python*/*-packages", "lib/node_modules", "conda-meta")


class LocalProvider:
    def __init__(self, mounts: Sequence[Path], hidden: Sequence[Path]) -> None:
        self._mounts = [Path(os.path.abspath(mount)) for mount in mounts]
        self._view = cache(partial(HostView.of, self._mounts, [*hidden, cache_dir()]))

    @cached_property
    def _fault(self) -> str | None:
        if sys.platform != "linux":
            return "bubblewrap needs Linux"
        return bubblewrap.fault()

    @cached_property
    def _overlay_works(self) -> bool:
        with _own_folder() as root:
            lower, upper, work = (root / name for name in ("lower", "upper", "work"))
            for folder in (lower / "gone", upper, work):
                folder.mkdir(parents=True)
            try:
                Folder(upper, lower).remove(["gone"])
                Folder(upper, lower).make(["gone"])
            except OSError:
                return False
            overlay = ("--overlay-src", str(lower), "--overlay", str(upper), str(work), WORKDIR)
            return not bubblewrap.fault(*overlay, script=f": >{WORKDIR}/gone/file")

    @property
    def isolated(self) -> bool:
        return self._fault is None

    @property
    def runs_servers(self) -> bool:
        return self.isolated  # else their ports would be the host's own

    def check(self) -> str:
        self._view(False)
        if self.isolated:
            return "local, isolated by bubblewrap"
        fix = "install the package bubblewrap and allow unprivileged user namespaces, or use Docker"
        if sys.platform != "linux":
            fix = "use Docker (sandbox: docker)"
        return f"local, not isolated: {self._fault}. To run agents, {fix}"

    def memory_bytes(self) -> int | None:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def sweep(self) -> None:
        bubblewrap.sweep()
        for marker in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/locked"):
            with suppress(OSError):
                if marker.parent.lstat().st_uid == os.getuid():
                    with _locked(marker.parent, fcntl.LOCK_NB):
                        remove(marker.parent)

    def build(
        self, environment: Environment, source: Source, log: Sink, stop: threading.Event
    ) -> Image:
        with our_fault("check out the base commit"):
            _tree(source)
        return Image(
            environment,
            source,
            digest=f"local:{digest(ascii([source.id, self.isolated, *self._installed()]))}",
            architecture=architecture(platform.machine()),
            libc=_libc(),
        )

    @contextmanager
    def open(
        self,
        image: Image,
        mounts: Mapping[str, Path] | None = None,
        services: Mapping[int, Service] | None = None,
    ) -> Iterator[Sandbox]:
        mounts = mounts or {}
        services = dict(services or {})
        with ExitStack() as stack:
            with our_fault("make a local sandbox"):
                if image.environment.services:
                    services |= stack.enter_context(self._servers(image.environment))
                root = stack.enter_context(_own_folder())
                tree = self._workspace(root / "workspace", _tree(image.source))
                view = self._view(bool(services))
                if self.isolated:
                    sandbox = confined(
                        root,
                        tree,
                        programs=self._mounts,
                        mounts=mounts,
                        services=services,
                        resources=image.environment.resources,
                        view=view,
                        servers=image.environment.services,
                    )
                else:
                    sandbox = unconfined(
                        root, tree, programs=self._mounts, mounts=mounts, services=services
                    )
            yield sandbox

    @contextmanager
    def _servers(self, environment: Environment) -> Iterator[dict[int, Service]]:
        with _own_folder() as root:
            sandbox = confined(
                root,
                Folder(root / "workspace"),
                programs=self._mounts,
                mounts={},
                services={},
                resources=environment.resources,
                view=self._view(False),
            )
            with servers.running(environment.services, sandbox, root / "tmp") as ports:
                yield ports

    def _workspace(self, root: Path, tree: Path) -> Folder:
        """Puts the tree at `root`: a copy of a small one, or an overlay on a large one."""
        with (tree / ".git" / "index").open("rb") as index:
            files = int.from_bytes(index.read(12)[8:])  # the count in the index's header
        if files >= OVERLAY_FROM_FILES and self.isolated and self._overlay_works:
            return Folder(root, lower=tree)
        copy = Folder(root)
        copy.fill(tree)
        return copy

    def _installed(self) -> Iterator[tuple[str, int]]:
        """Paths with their times, one of which changes when any package is changed."""
        prefixes = (*self._mounts, Path("/usr"), Path("/usr/local"), Path("/opt/homebrew"))
        folders = (path for at in prefixes for name in _INSTALLED for path in sorted(at.glob(name)))
        for path in (*map(Path, _PACKAGE_LISTS), *self._mounts, *folders):
            with suppress(OSError):
                yield str(path), path.stat().st_mtime_ns


def _libc() -> Literal["glibc", "musl", "unknown"]:
    if platform.libc_ver()[0] == "glibc":
        return "glibc"
    if any(Path("/lib").glob("ld-musl-*")):
        return "musl"
    return "unknown"


def _tree(source: Source) -> Path:
    def check_out(staging: Path) -> Path:
        (staging / "tree").mkdir()
        source.checkout(staging / "tree")
        return staging / "tree"

    return made_once(cache_dir() / "checkouts" / source.id, check_out)


@contextmanager
def _own_folder() -> Iterator[Path]:
    """A temporary folder, locked for as long as this process lives to use it."""
    root = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
    with _locked(root):
        try:
            (root / "locked").touch()
            yield root
        finally:
            with suppress(OSError):  # left for a later sweep
                remove(root)


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)
