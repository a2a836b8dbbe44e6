"""The two ways to build a Dockerfile: buildx, and the engine's own builder through the SDK."""

import queue
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import IO, Any

from docker.errors import APIError

from berbench.errors import Interrupted
from berbench.sandbox.common import POLL_SECONDS, signal_group
from berbench.sandbox.docker.engine import LABEL, Engine
from berbench.sandbox.protocol import Sink

DOCKERFILE = ".git/Dockerfile.berbench"  # where it collides with nothing, and does not stay


@cache
def has_buildx(engine: Engine) -> bool:
    """Whether the plugin is there, and can drive this engine."""
    argv = ["docker", "buildx", "du", f"--builder={engine.context}", "--filter=id=none"]
    try:
        return not subprocess.run(argv, capture_output=True).returncode
    except OSError:
        return False


def with_buildx(
    engine: Engine,
    context: IO[bytes],
    tag: str,
    args: Mapping[str, str],
    log: Sink,
    stop: threading.Event,
    options: Sequence[str] = (),
) -> bool:
    argv = ["docker", "buildx", "build", "--load", "--progress=plain", f"--tag={tag}", *options]
    argv += [f"--builder={engine.context}"]  # the engine's own, which sees its local images
    argv += [f"--file={DOCKERFILE}", f"--label={LABEL}=image"]
    argv += [f"--build-arg={name}={value}" for name, value in args.items()]
    with subprocess.Popen(
        [*argv, "-"],
        stdin=context,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as process:
        assert process.stdout
        try:
            for line in until(stop, process.stdout.__iter__):
                log(line)
        except BaseException:
            signal_group(process.pid, signal.SIGKILL)
            raise
    return process.returncode == 0


def with_sdk(
    engine: Engine,
    context: IO[bytes],
    tag: str,
    args: Mapping[str, str],
    log: Sink,
    stop: threading.Event,
) -> bool:
    def start() -> Iterator[Any]:
        yield from engine.api.build(
            fileobj=context,
            custom_context=True,
            dockerfile=DOCKERFILE,
            tag=tag,
            buildargs=dict(args),
            labels={LABEL: "image"},
            rm=True,
            forcerm=True,
            decode=True,
        )

    try:
        for event in until(stop, start):
            log(event.get("stream", "").encode())
            if "error" in event:
                log(f"{event['error']}\n".encode())
                return False
    except APIError as error:  # how a Dockerfile that does not parse is refused
        log(f"{error.explanation}\n".encode())
        return False
    return True


def until(stop: threading.Event, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Yields the items from another thread: a build may be silent for long after `stop` is set."""
    items: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def fetch() -> None:
        try:
            for item in start():
                items.put(item)
                if stop.is_set():
                    break
        except Exception as error:
            items.put(error)
        items.put(None)

    threading.Thread(target=fetch, daemon=True).start()
    while True:
        try:
            item = items.get(timeout=POLL_SECONDS)
        except queue.Empty:
            item = b""
        if stop.is_set():
            raise Interrupted
        if isinstance(item, Exception):
            raise item
        if item is None:
            return
        if item:
            yield item
