"""The user's Dockerfile built over the base tree, then a layer that makes it fit for an agent."""

import json
import queue
import re
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import IO, Any, Literal

from docker.errors import APIError
from filelock import FileLock, Timeout

from berbench.errors import InfrastructureError, Interrupted
from berbench.paths import cache_dir
from berbench.records.base import digest
from berbench.records.recipe import Environment
from berbench.sandbox.common import OURS, POLL_SECONDS, signal_group
from berbench.sandbox.docker.archive import packed
from berbench.sandbox.docker.engine import LABEL, OWNER, Engine, own_tag
from berbench.sandbox.docker.shell import open_shell
from berbench.sandbox.protocol import File, Sink
from berbench.sandbox.source import Source
from berbench.store import disk
from berbench.text import keep_tail, last_lines

LAYER_REVISION = 1  # raise it when layer.sh, or a fact that it prints, changes

_FACTS = f"{LABEL}.facts"
_DOCKERFILE = ".git/Dockerfile.berbench"  # where it collides with nothing, and does not stay
_NEEDS_BUILDKIT = re.compile(
    r"^\s*#\s*syntax\s*=|^\s*(RUN|COPY|ADD)\s.*<<-?['\"]?\w"
    r"|^\s*(RUN|COPY|ADD)\s+(--\S+\s+)*--(mount|network|security|link|chmod|parents|exclude)\b",
    re.IGNORECASE | re.MULTILINE,
)


@dataclass(frozen=True)
class ImageFacts:
    """What layer.sh found out; kept in a label, so no sandbox has to ask again."""

    owner: str  # the agent's UID:GID
    home: str
    libc: Literal["glibc", "musl", "unknown"]
    find: str  # each program is empty where the image has none that will do
    tar: str
    python: str

    @classmethod
    def of(cls, image: Mapping[str, Any]) -> "ImageFacts":
        return cls(**json.loads(image["Config"]["Labels"][_FACTS]))


def image_tag(environment: Environment, source: Source) -> str:
    inputs = (environment.base_commit, source.id, environment.dockerfile, environment.build_args)
    return f"berbench:{digest(json.dumps([LAYER_REVISION, *inputs], sort_keys=True))}"


def find_or_build(
    engine: Engine, environment: Environment, source: Source, log: Sink, stop: threading.Event
) -> tuple[Mapping[str, Any], bool]:
    """Returns the image, and whether this call built it."""
    tag = image_tag(environment, source)
    if found := engine.find_image(tag):
        return found, False
    with exclusively(tag, stop):
        if found := engine.find_image(tag):
            return found, False
        # A name of its own, since another user of the engine may be building the same.
        unfinished = own_tag(tag)
        with disk.staging(cache_dir() / "work") as folder:
            source.checkout(folder)
            _build(engine, environment, folder, tag=unfinished, log=log, stop=stop)
            _finish(engine, folder, unfinished, tag=tag)
        return engine.api.inspect_image(tag), True


@contextmanager
def exclusively(name: str, stop: threading.Event | None = None) -> Iterator[None]:
    """Keeps this user's other threads and processes from doing the same work."""
    lock = FileLock(cache_dir() / "locks" / digest(name))
    while not lock.is_locked:
        if stop and stop.is_set():
            raise Interrupted
        try:
            lock.acquire(timeout=0.2)
        except Timeout:
            continue
    try:
        yield
    finally:
        lock.release()


def has_buildx(engine: Engine) -> bool:
    """Whether the plugin is there, and can drive this engine."""
    argv = ["docker", "buildx", "du", f"--builder={engine.context}", "--filter=id=none"]
    try:
        return not subprocess.run(argv, capture_output=True).returncode
    except OSError:
        return False


def _build(
    engine: Engine, environment: Environment, tree: Path, tag: str, log: Sink, stop: threading.Event
) -> None:
    end = bytearray()

    def record(output: bytes) -> None:
        keep_tail(end, output)
        log(output)

    buildx = has_buildx(engine)
    # As an archive, the context is taken whole: only a client applies .dockerignore.
    with packed([File(_DOCKERFILE, environment.dockerfile.encode())], tree) as context:
        build = _with_buildx if buildx else _with_sdk
        if build(engine, context, tag, args=environment.build_args, log=record, stop=stop):
            return
    hint = "Fix the Dockerfile; --verbose-build shows the whole log."
    if not buildx and _NEEDS_BUILDKIT.search(environment.dockerfile):
        hint = "This Dockerfile needs BuildKit: install the docker CLI and its buildx plugin."
    commit = environment.base_commit[:12]
    raise InfrastructureError(
        f"The image for {commit} did not build:\n{last_lines(bytes(end))}",
        hint,
        cause="build_failed",
    )


def _with_buildx(
    engine: Engine,
    context: IO[bytes],
    tag: str,
    args: Mapping[str, str],
    log: Sink,
    stop: threading.Event,
) -> bool:
    argv = ["docker", "buildx", "build", "--load", "--progress=plain", f"--tag={tag}"]
    argv += [f"--builder={engine.context}"]  # the engine's own, which sees its local images
    argv += [f"--file={_DOCKERFILE}", f"--label={LABEL}=image"]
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
            for line in _until(stop, process.stdout.__iter__):
                log(line)
        except BaseException:
            signal_group(process.pid, signal.SIGKILL)
            raise
    return process.returncode == 0


def _with_sdk(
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
            dockerfile=_DOCKERFILE,
            tag=tag,
            buildargs=dict(args),
            labels={LABEL: "image"},
            rm=True,
            forcerm=True,
            decode=True,
        )

    try:
        for event in _until(stop, start):
            log(event.get("stream", "").encode())
            if "error" in event:
                log(f"{event['error']}\n".encode())
                return False
    except APIError as error:  # how a Dockerfile that does not parse is refused
        log(f"{error.explanation}\n".encode())
        return False
    return True


def _until(stop: threading.Event, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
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


def _finish(engine: Engine, tree: Path, unfinished: str, tag: str) -> None:
    script = files(__package__).joinpath("layer.sh").read_text()
    try:
        with open_shell(engine, unfinished) as shell:
            with packed(folder=tree, name=f"{OURS[1:]}/tree") as archive:
                engine.api.put_archive(shell.container, "/", archive)
            facts = dict(line.split("=", 1) for line in shell.run(script).decode().splitlines())
            labels = {LABEL: "image", OWNER: "", _FACTS: json.dumps(facts)}
            config = {"Labels": labels, "Entrypoint": [], "Cmd": ["/bin/sh"]}
            engine.api.commit(shell.container, *tag.split(":"), conf=config)
    except (APIError, InfrastructureError) as error:
        raise InfrastructureError(
            f"The image could not be prepared: {getattr(error, 'explanation', error)}",
            "It needs /bin/sh and the basic file commands, from coreutils or busybox.",
            cause="build_failed",
        ) from error
    finally:
        with suppress(APIError):
            engine.api.remove_image(unfinished, noprune=True)
