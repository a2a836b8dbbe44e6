"""A sandbox with a challenge's tree in it, and the git view of that tree."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

from berbench.errors import InfrastructureError, Interrupted
from berbench.grading.snapshot import Guard, Snapshot, take_snapshot
from berbench.grading.trees import Trees
from berbench.sandbox.protocol import Command, Image, Sandbox, Sink
from berbench.text import keep_tail, last_lines

SETUP_TIMEOUT_SECONDS = 1800


class SetupError(InfrastructureError):
    """A `setup`, `pre` or `post` command failed."""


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
            try:
                self.prepare("setup", command, {}, log=lambda _: None, as_root=True)
            except SetupError as error:
                hint = "Correct environment.setup. It has no network, so install in the Dockerfile."
                raise SetupError(error.message, hint) from None

    def prepare(
        self, what: str, command: str, env: Mapping[str, str], log: Sink, as_root: bool = False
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
            return
        outcome = "timed out" if exit.timed_out else f"exited with {exit.code}"
        last_words = last_lines(bytes(tail), 10)
        raise SetupError(f"The {what} command `{command}` {outcome}.\n{last_words}".strip())
