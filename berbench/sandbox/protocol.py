"""What every kind of sandbox offers. tests/sandbox/test_contract.py holds each to it."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:  # an exported grader imports this module, and has neither
    from berbench.records.recipe import Environment
    from berbench.sandbox.source import Source

Sink = Callable[[bytes], None]
Service = Callable[[socket.socket], None]
"""Serves one connection from inside the sandbox, on a thread of its own, and closes it."""
MAX_PATH_BYTES = 2048  # a scan may pass over longer paths, which could not be opened by name
FileKind = Literal["file", "executable", "symlink"]


@dataclass(frozen=True)
class File:
    path: str  # relative, with "/"; bytes that are not UTF-8 as os.fsdecode gives them
    content: bytes  # for a symlink, its target
    kind: FileKind = "file"


@dataclass(frozen=True, slots=True)
class Stat:
    """Differs between two scans whenever the file was changed, even with its mtime put back."""

    kind: FileKind
    size: int
    stamp: str


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]  # run in the workdir
    timeout_seconds: float  # of the time that it gets: see `Exit.seconds`
    stdout: Sink
    stderr: Sink
    env: Mapping[str, str] = field(default_factory=dict)  # may hold secrets
    stdin: bytes = b""  # always followed by the end of input
    as_root: bool = False
    stop: threading.Event | None = None  # when set, ends the command as a timeout would
    grace_seconds: float = 0  # between SIGINT and SIGKILL, for a CLI to report its usage
    keep_children: bool = False  # leave what it started in the background, where that is possible
    waited_seconds: Callable[[], float] = float  # so far, for what the caller serves; given back


@dataclass(frozen=True)
class Exit:
    """How a command ended, and what the sandbox knows of the conditions in which it ran.

    A kill of the whole sandbox raises InfrastructureError. A signal that reached only the
    command's own processes shows in `code` alone, since nothing says who sent it.
    """

    code: int  # 128 + N after signal N
    timed_out: bool = False
    stopped: bool = False
    seconds: float = field(default=0, compare=False)
    """The time that it got, which its limit counts: without the frozen, starved and waited."""

    # The machine's doing, which a command cannot bring about
    frozen_seconds: float = field(default=0, compare=False)
    """berbench was stopped, the machine suspended, or the sandbox paused. The command's own
    timers may have run on."""
    starved_seconds: float = field(default=0, compare=False)
    """An estimate of how long it waited for a processor that others held. Linux only."""
    disk_full: bool = field(default=False, compare=False)
    """The sandbox's disk had no space or no inodes at some point, through others' files."""
    machine_out_of_memory: bool = field(default=False, compare=False)
    """The kernel killed one of its processes, though the sandbox was within its own limit."""

    # The command's own doing
    over_memory: bool = field(default=False, compare=False)
    """One of its processes was killed at the sandbox's memory limit. The others went on."""
    over_processes: bool = field(default=False, compare=False)
    """It reached the sandbox's limit on processes, so some were refused or killed."""
    filled_disk: bool = field(default=False, compare=False)
    """The disk was full, and the sandbox's own files had taken most of the room."""


@dataclass(frozen=True)
class Image:
    """A built environment. It holds the source at the workdir, as a repository with no history."""

    environment: "Environment"
    source: "Source"
    digest: str  # changes whenever what is installed may have changed
    architecture: Literal["x86_64", "aarch64"]
    libc: Literal["glibc", "musl", "unknown"]
    built: bool = field(default=False, compare=False)  # on an engine, just now, rather than found


class Sandbox(Protocol):
    """A failure of the sandbox itself raises InfrastructureError and is never an exit code."""

    @property
    def workdir(self) -> str:
        """The tree: /workspace, wherever the sandbox can choose."""

    @property
    def home(self) -> str:
        """The agent's, outside the tree and outside /tmp."""

    @property
    def scratch(self) -> str:
        """An empty folder outside the tree and outside /tmp, which the agent may write."""

    @property
    def fixed(self) -> str:
        """An empty folder that the agent can read and only `write` can change."""

    def mounted(self, name: str) -> str:
        """Where the folder that `open` was given under this name is."""

    def run(self, command: Command) -> Exit:
        """Waits for the main process, not for its pipes, then ends all that it started."""

    def scan(self, folder: str) -> dict[str, Stat]:
        """Files and symlinks below `folder`, less any `.git`. Follows no link. Empty if absent."""

    def read(self, folder: str, paths: Sequence[str]) -> Iterator[File]:
        """The files, from those that `scan` gave, whatever their permissions. Follows no link."""

    def write(self, folder: str, files: Iterable[File], remove: Sequence[str] = ()) -> None:
        """Removes `remove`, then writes `files` with the time of now, for the agent to own.
        Whatever is in the way, be it a folder or a parent that is a link, is replaced."""


class Provider(Protocol):
    """One kind of sandbox. Making one costs nothing; its methods may be called from any thread.

    One whose sandboxes start `environment.services` says so with `runs_servers = True`.
    """

    @property
    def isolated(self) -> bool:
        """False when commands would run unconfined on the host."""

    def check(self) -> str:
        """Describes the engine in a line, or raises UserError with the fix."""

    def memory_bytes(self) -> int | None:
        """The memory that all of its sandboxes share. None if that is unknown."""

    def sweep(self) -> None:
        """Removes what dead berbench processes left behind, and nothing of living ones."""

    def build(
        self, environment: "Environment", source: "Source", log: Sink, stop: threading.Event
    ) -> Image:
        """Finds or builds the image. Does not run `environment.setup`."""

    def open(
        self,
        image: Image,
        mounts: Mapping[str, Path] | None = None,
        services: Mapping[int, Service] | None = None,
    ) -> AbstractContextManager[Sandbox]:
        """A fresh sandbox whose only network is loopback.

        `mounts` are host folders to show read-only; a name always means the same content.
        `services` are loopback ports in the sandbox whose connections are served out here.
        """
