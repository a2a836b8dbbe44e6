"""git at work in the background, while Python reads what it has written so far.

There are no threads here: one that feeds a pipe waits for the interpreter's lock at every read and
write, so git would stand still whenever Python is busy.
"""

import subprocess
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO

from berbench.git import Git, GitError, without_credentials

_PIPE_BYTES = 65_536


def read_log(git: Git, form: str, *revisions: str) -> Iterator[str]:
    """Yields each commit's text in this `--format`, while git is still writing the next ones."""
    args = ("log", "-z", "--no-notes", f"--format={form}", *revisions, "--")
    with TemporaryFile() as errors:
        with _start(git, args, stdin=None, stdout=subprocess.PIPE, stderr=errors) as process:
            assert process.stdout
            unfinished = b""
            while chunk := process.stdout.read(_PIPE_BYTES):
                *records, unfinished = (unfinished + chunk).split(b"\0")
                for record in records:
                    yield record.decode(errors="replace")
        errors.seek(0)
        _require_success("log", process.returncode, errors.read())


def run_on_each(
    git: Git, args: Sequence[str], inputs: Iterable[bytes], *, at_a_time: int
) -> Iterator[bytes]:
    """Runs the command once for each input, and yields the outputs in their order."""
    running: deque[tuple[subprocess.Popen[bytes], IO[bytes]]] = deque()

    def finish_oldest() -> bytes:
        process, output = running.popleft()
        with process, output:
            _, errors = process.communicate()
            _require_success(args[0], process.returncode, errors)
            output.seek(0)
            return output.read()

    with ExitStack() as stack:  # for those that are still running if the reader stops early
        for content in inputs:
            output = stack.enter_context(TemporaryFile())
            with TemporaryFile() as given:
                given.write(content)
                given.seek(0)
                process = _start(git, args, stdin=given, stdout=output, stderr=subprocess.PIPE)
            running.append((stack.enter_context(process), output))
            if len(running) == at_a_time:
                yield finish_oldest()
        while running:
            yield finish_oldest()


def _start(
    git: Git,
    args: Sequence[str],
    *,
    stdin: IO[bytes] | None,
    stdout: IO[bytes] | int,
    stderr: IO[bytes] | int,
) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        git.command(*args),
        stdin=stdin or subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        env=git.environment() | {"GIT_FLUSH": "0"},
    )


def _require_success(command: str, code: int, errors: bytes) -> None:
    if code:
        reason = errors.decode(errors="replace").strip() or f"exit {code}"
        raise GitError(f"git {command} failed: {without_credentials(reason)}")
