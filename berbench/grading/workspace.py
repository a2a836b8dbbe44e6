"""A sandbox with a challenge's tree in it, and the git view of that tree."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from berbench.errors import InfrastructureError, Interrupted
from berbench.grading.snapshot import Snapshot, take_snapshot
from berbench.grading.trees import Trees
from berbench.sandbox.protocol import Command, File, Image, Sandbox, Sink
from berbench.text import keep_tail, last_lines

SETUP_TIMEOUT_SECONDS = 1800
_KILLED = 137


class SetupError(InfrastructureError):
    """A `setup`, `pre` or `post` command failed."""

    cut_short = False  # it timed out or was killed


@dataclass
class Workspace:
    """A fresh sandbox. `current` is its tree as the last snapshot saw it."""

    sandbox: Sandbox
    trees: Trees
    current: Snapshot
    base_tree: str  # the base commit's, before the Dockerfile or setup changed anything
    setup: Sequence[str]
    proxy_env: Mapping[str, str] = field(default_factory=dict)  # empty when there is no way out
    stop: threading.Event = field(default_factory=threading.Event)
    opened_from: Image | None = None  # an exported grader is already inside its image
    open_another: "Callable[[], AbstractContextManager[Workspace]] | None" = None  # a fresh one
    broken_build: str | None = None  # how setup failed after a patch, so that no test may run

    @property
    def image(self) -> Image:
        assert self.opened_from, "grading itself must not need the image"
        return self.opened_from

    def snapshot(self) -> Snapshot:
        """Reads the workdir's tree, and makes it `current`."""
        self.current = take_snapshot(self.sandbox, self.trees, self.current)
        return self.current

    def peek(self, keep: Callable[[str], bool], limited: bool) -> Snapshot:
        """Reads the workdir's tree as an agent's work on `current`, which stays as it is."""
        start = self.current
        return take_snapshot(
            self.sandbox, self.trees, start, baseline=start, keep=keep, limited=limited
        )

    def files(self, paths: Iterable[str]) -> list[File]:
        """Reads those of the paths that `current` has, as they are there."""
        blobs = self.current.blobs
        return self.trees.files({path: blobs[path] for path in paths if path in blobs})

    def put(self, tree: str) -> None:
        """Makes the workdir hold `tree`, by writing what differs from `current`."""
        if edits := self.trees.edits(self.current.tree, tree):
            files = [file for file in edits.values() if file]
            gone = [path for path, file in edits.items() if not file]
            self.sandbox.write(self.sandbox.workdir, files, gone)

    def set_up(self) -> None:
        """Runs the setup commands as root."""
        for command in self.setup:
            try:
                self.prepare("setup", command, {}, log=lambda _: None, as_root=True)
            except SetupError as error:
                hint = "Correct environment.setup. It has no network, so install in the Dockerfile."
                raise SetupError(error.message, hint, cause="setup_failed") from None

    def set_up_again(self, command: str) -> None:
        """Runs a setup command as the agent's user, and ends all that it started."""
        self.prepare("setup", command, {}, log=lambda _: None, keep_children=False)

    def prepare(
        self,
        what: str,
        command: str,
        env: Mapping[str, str],
        log: Sink,
        as_root: bool = False,
        keep_children: bool = True,
    ) -> None:
        """Runs a shell command that the user gave, and raises SetupError if it fails."""
        tail = bytearray()

        def sink(data: bytes) -> None:
            log(data)
            keep_tail(tail, data)

        exit = self.sandbox.run(
            Command(
                ["sh", "-c", command],
                SETUP_TIMEOUT_SECONDS,
                stdout=sink,
                stderr=sink,
                env=env,
                as_root=as_root,
                stop=self.stop,
                keep_children=keep_children,
            )
        )
        if exit.stopped:
            raise Interrupted
        if not exit.code and not exit.timed_out:
            return
        outcome = "timed out" if exit.timed_out else f"exited with {exit.code}"
        last_words = last_lines(bytes(tail), 10)
        error = SetupError(f"The {what} command `{command}` {outcome}.\n{last_words}".strip())
        error.cut_short = exit.timed_out or exit.code == _KILLED
        raise error
