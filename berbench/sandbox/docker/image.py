"""The user's Dockerfile built over the base tree, then a layer that makes it fit for an agent."""

import json
import os
import re
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from pathlib import Path
from shlex import join
from typing import Any

from docker.errors import APIError, NotFound
from filelock import FileLock, Timeout

from berbench.config.settings import EnvironmentSettings
from berbench.errors import InfrastructureError, Interrupted, UserError
from berbench.paths import cache_dir
from berbench.records.base import digest
from berbench.records.recipe import Environment
from berbench.sandbox import servers
from berbench.sandbox.common import OURS, WORKDIR
from berbench.sandbox.docker import build_secrets, layers, steps
from berbench.sandbox.docker.archive import packed
from berbench.sandbox.docker.builders import DOCKERFILE, has_buildx, with_buildx, with_sdk
from berbench.sandbox.docker.engine import LABEL, OWNER, Engine, own_tag
from berbench.sandbox.docker.shell import Shell, open_shell
from berbench.sandbox.dockerfile import (
    Instruction,
    needs_buildkit,
    with_hand_over,
    with_mirrors,
    without_hand_over,
)
from berbench.sandbox.protocol import File, Sink
from berbench.sandbox.source import Source
from berbench.store import disk
from berbench.text import keep_tail, last_lines

LAYER_REVISION = 1  # raise it when what layer.sh leaves, or a fact that it prints, changes

_FACTS = f"{LABEL}.facts"
_BUILDKIT = "install the docker CLI and its buildx plugin."


ImageFacts = Mapping[str, Any]
"""What layer.sh found out: the agent's `owner` as UID:GID, its `home`, the `libc`, and the programs
`find`, `tar` and `python`, each of which is empty where the image has none that will do."""


def facts_of(image: Mapping[str, Any]) -> ImageFacts:
    """Reads the facts from the image's label, so that no sandbox has to find them out again."""
    facts: ImageFacts = json.loads(image["Config"]["Labels"][_FACTS])
    return facts


@dataclass
class ImageBuild:
    """The making of one image.

    `shared` has the ids of what this process built for others. `listings` has a key for each image
    that it has committed a layer onto, with that image's files once a second layer needed them.
    """

    engine: Engine
    environment: Environment
    source: Source
    settings: EnvironmentSettings
    shared: dict[str, str]
    listings: dict[str, bytes]
    log: Sink
    stop: threading.Event
    _secret_words: Sequence[bytes] = field(default=(), repr=False)
    _log_end: bytearray = field(default_factory=bytearray)

    def find_or_make(self) -> tuple[Mapping[str, Any], bool]:
        """Returns the image, and whether this call made it."""
        environment = self.environment
        dockerfile = with_mirrors(environment.dockerfile, self.settings.images)
        dockerfile = servers.with_servers(dockerfile, environment.services)
        inputs = (environment.base_commit, self.source.id, dockerfile, environment.build_args)
        tag = f"berbench:{digest(json.dumps([LAYER_REVISION, *inputs], sort_keys=True))}"
        if found := self.engine.find_image(tag):
            return found, False
        with exclusively(tag, self.stop):
            if found := self.engine.find_image(tag):
                return found, False
            self._make(dockerfile, tag)
            return self.engine.api.inspect_image(tag), True

    def _make(self, dockerfile: str, tag: str) -> None:
        secrets = self.settings.secrets
        self._secret_words = build_secrets.sensitive_words(secrets)
        if secrets and not has_buildx(self.engine):
            raise UserError("environment.secrets needs BuildKit.", f"To get it, {_BUILDKIT}")
        dockerfile = build_secrets.with_mounts(dockerfile, secrets)
        last_steps: Sequence[Instruction] = ()
        if not self.environment.build_args and self.engine.has_network:
            dockerfile, last_steps = steps.split(dockerfile)
        # A name of its own, since another user of the engine may be building the same.
        unfinished = own_tag(tag)
        try:
            with disk.staging(cache_dir() / "work") as tree:
                self.source.checkout(tree)
                self._build_or_share(with_hand_over(dockerfile), tree, unfinished)
                self._finish(unfinished, last_steps, tree, tag=tag)
        finally:
            with suppress(APIError):
                self.engine.api.remove_image(unfinished, noprune=True)

    def _build_or_share(self, dockerfile: str, tree: Path, tag: str) -> None:
        """Builds the Dockerfile, unless this process has done so from the same few files."""
        few = steps.files_read(dockerfile, tree)
        if few is None:
            self._build(dockerfile, tag, few=(), tree=tree)
            return
        contents = [(file.path, file.kind, digest(file.content)) for file in few]
        key = digest(json.dumps([dockerfile, self.environment.build_args, contents]))
        with exclusively(key, self.stop):
            with suppress(KeyError, NotFound):
                self.engine.api.tag(self.shared[key], *tag.split(":"))
                return
            # With a folder first, since buildx does not know an archive by a file's long header.
            with tempfile.TemporaryDirectory() as empty:
                self._build(dockerfile, tag, few=few, tree=Path(empty))
            self.shared[key] = self.engine.api.inspect_image(tag)["Id"]

    def _build(self, dockerfile: str, tag: str, few: Sequence[File], tree: Path) -> None:
        buildx = has_buildx(self.engine)
        options = build_secrets.options(self.settings.secrets)
        build = partial(with_buildx, options=options) if buildx else with_sdk
        args = self.environment.build_args
        # As an archive, the context is taken whole: only a client applies .dockerignore.
        with packed([File(DOCKERFILE, dockerfile.encode()), *few], tree) as context:
            if build(self.engine, context, tag, args=args, log=self._record, stop=self.stop):
                return
        error = self._failure()
        if not buildx and needs_buildkit(dockerfile):
            error.hint = f"This Dockerfile needs BuildKit: {_BUILDKIT}"
        elif re.search(rb"credential|pull access denied|authoriz", self._log_end):
            error.hint = self.engine.missing_helpers or error.hint
        raise error

    def _record(self, output: bytes) -> None:
        output = build_secrets.masked(without_hand_over(output), self._secret_words)
        keep_tail(self._log_end, output)
        self.log(output)

    def _failure(self) -> InfrastructureError:
        commit = self.environment.base_commit[:12]
        return InfrastructureError(
            f"The image for {commit} did not build:\n{last_lines(bytes(self._log_end))}",
            "Fix the Dockerfile; --verbose-build shows the whole log.",
            cause="build_failed",
        )

    def _finish(self, image: str, last_steps: Sequence[Instruction], tree: Path, tag: str) -> None:
        """Adds all that is this commit's own as one layer."""
        engine = self.engine
        parent = engine.api.inspect_image(image)
        config = parent["Config"]
        downloads = self.environment.services or any(step.word == "RUN" for step in last_steps)
        host = {}
        if downloads and engine.has_network:
            host["NetworkMode"] = "default"
        with _unfit_image(), open_shell(engine, image, **host) as shell:
            before = self._listing(parent["Id"], shell)
            env = steps.run(shell, config, last_steps, tree=tree, log=self._record, stop=self.stop)
            if env is None:
                raise self._failure()
            if self.environment.services:
                self._install_servers(shell)
            build_secrets.refuse_copies(shell, self._secret_words, tree)
            facts = _add_layer(shell, tree)
            labels = {LABEL: "image", OWNER: "", _FACTS: json.dumps(facts)}
            changes = {"Labels": labels, "Entrypoint": [], "Cmd": ["/bin/sh"], "Env": env}
            if not (before and layers.save(shell, before, tag, changes)):
                engine.api.commit(shell.container, *tag.split(":"), conf=changes)
                self.listings.setdefault(parent["Id"], b"")

    def _listing(self, image: str, shell: Shell) -> bytes:
        """Gives the files of an untouched container's image, if a commit is better avoided.

        The first layer is always committed: the engine keeps an unnamed image only for such a one.
        """
        if self.engine.commits_slowly and self.listings.get(image) == b"":
            self.listings[image] = layers.listing(shell)
        return self.listings.get(image, b"")

    def _install_servers(self, shell: Shell) -> None:
        proxies = [f"{name}={value}" for name, value in self.engine.build_proxies.items()]
        script = servers.install_script(self.environment.services)
        try:
            shell.run(join(["env", *proxies, "sh", "-c", script]), self._record)
        except InfrastructureError as error:
            raise InfrastructureError(
                f"The servers of environment.services could not be installed. {error.message}",
                "Use an image of a current Debian or Ubuntu, or install them in the Dockerfile.",
                cause="service_failed",
            ) from None


@contextmanager
def _unfit_image() -> Iterator[None]:
    try:
        yield
    except (APIError, InfrastructureError) as error:
        if getattr(error, "cause", ""):
            raise
        raise InfrastructureError(
            f"The image could not be prepared: {getattr(error, 'explanation', error)}",
            "It needs /bin/sh and the basic file commands, from coreutils or busybox.",
            cause="build_failed",
        ) from error


def _add_layer(shell: Shell, tree: Path) -> dict[str, str]:
    """Runs layer.sh with those of the tree's files that the image lacks, and returns its facts."""
    paths = []
    for folder, folders, names in os.walk(tree):
        folders[:] = [name for name in folders if name != ".git"]
        paths += [os.path.relpath(os.path.join(folder, name), tree) for name in names]
    look = f"""[ ! -f "{WORKDIR}/$path" ] || printf '%s\\0' "$path" """
    present = set(os.fsdecode(shell.run(f"for path in {join(paths)}; do {look}; done")).split("\0"))
    with packed(folder=tree, name=f"{OURS[1:]}/tree", without=present) as archive:
        shell.engine.api.put_archive(shell.container, "/", archive)
    script = files(__package__).joinpath("layer.sh").read_text()
    return dict(line.split("=", 1) for line in shell.run(script).decode().splitlines())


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
