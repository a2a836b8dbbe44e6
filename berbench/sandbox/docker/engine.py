"""The Docker engine: finding it, and containers that cannot outlive this process for long."""

import json
import os
import re
import shutil
import socket
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import docker
from docker.context import ContextAPI
from docker.errors import APIError, DockerException, NotFound
from docker.utils import kwargs_from_env
from urllib3.exceptions import HTTPError

from berbench.errors import InfrastructureError, UserError
from berbench.records.base import digest
from berbench.sandbox.common import process_lives

LABEL = "run.ber.bench"
OWNER = f"{LABEL}.owner"
ENGINE_ERRORS = (DockerException, OSError, HTTPError)
STDOUT = 1
STDERR = 2

_HEADER = struct.Struct(">BxxxI")
_DEFAULT_ENDPOINT = "unix:///var/run/docker.sock"
_ANSWER_SECONDS = 20
_CONFLICT = 409


@contextmanager
def open_stream(attached: Any) -> Iterator[socket.socket]:
    """Yields the one connection that carries a process's input and outputs, and then closes it.

    `attached` is what the SDK gives: a socket's file, a TLS socket or an SSH channel.
    """
    stream = getattr(attached, "_sock", attached)
    if isinstance(stream, socket.socket):
        stream.settimeout(None)
    try:
        yield stream
    finally:
        with suppress(OSError, AttributeError):
            stream.shutdown(socket.SHUT_RDWR)  # wakes a thread that is reading
        with suppress(OSError, AttributeError, ValueError):
            attached._response.close()
        stream.close()


def frames(stream: socket.socket) -> Iterator[tuple[int, bytes]]:
    """Yields (STDOUT or STDERR, bytes) until the stream's end. Nothing is read ahead."""
    while header := _read_exactly(stream, _HEADER.size):
        number, size = _HEADER.unpack(header)
        yield number, _read_exactly(stream, size)


def _read_exactly(stream: socket.socket, size: int) -> bytes:
    """Reads `size` bytes, or returns none if the stream ends first."""
    data = b""
    while len(data) < size:
        if not (more := stream.recv(size - len(data))):
            return b""
        data += more
    return data


class Engine:
    """A connection to the engine that the docker CLI would use."""

    api: Any  # the stubs for docker.APIClient are incomplete

    def __init__(self) -> None:
        self.context, self.endpoint, tls = _endpoint()
        try:
            api = docker.APIClient(
                self.endpoint,
                tls=tls or False,
                timeout=_ANSWER_SECONDS,
                use_ssh_client=True,
                max_pool_size=64,
            )
            api.trust_env = self.endpoint.startswith("tcp:")
            info = api.info()
        except ENGINE_ERRORS as error:
            raise _unreachable(self.endpoint, error) from None
        self.api = api
        self.api.timeout = None  # only a command's own limit ends it
        if info["OSType"] != "linux":
            raise UserError(
                f"The Docker engine at {self.endpoint} runs {info['OSType']} containers.",
                "Switch it to Linux containers.",
            )
        self.version: str = info["ServerVersion"]
        self.machine: str = info["Architecture"]
        self.cpus: int = info["NCPU"]
        self.memory_bytes: int | None = info.get("MemTotal")
        self.limits_cpus: bool = info.get("CpuCfsQuota", True)
        self.commits_slowly: bool = info.get("Driver") == "fuse-overlayfs"
        self.missing_helpers = _drop_missing_helpers(api)  # a hint, if a registry refuses

    @cached_property
    def has_network(self) -> bool:
        """Whether a container can have the network that a build's steps have."""
        return any(network["Name"] in ("bridge", "podman") for network in self.api.networks())

    @property
    def build_proxies(self) -> dict[str, str]:
        """The variables that a builder takes from `proxies` in ~/.docker/config.json."""
        return dict(self.api._proxy_configs.get_environment())

    def exit_code(self, execution: Mapping[str, str]) -> int:
        """Returns the exit code of a process whose output has ended, once the engine knows it."""
        while (state := self.api.exec_inspect(execution))["Running"]:
            time.sleep(0.01)
        return int(state["ExitCode"])

    @contextmanager
    def errors(self, doing: str) -> Iterator[None]:
        """Turns the SDK's errors into an InfrastructureError that says what could not be done."""
        try:
            yield
        except ENGINE_ERRORS as error:
            cause = getattr(error, "explanation", None) or error
            raise InfrastructureError(
                f"Docker at {self.endpoint} could not {doing}: {cause}"
            ) from error

    @contextmanager
    def container(
        self, image: str, argv: list[str], user: str = "0:0", **host: Any
    ) -> Iterator[tuple[str, socket.socket]]:
        """Starts a container, and yields its id and its stream.

        `argv` must end with its input: then it also ends if berbench is killed.
        """
        config = {
            "Image": image,
            "Entrypoint": argv,
            "Cmd": [],
            "User": user,
            "WorkingDir": "/",
            "StopSignal": "SIGKILL",  # Podman removes by this signal, and waits if it is ignored
            "Healthcheck": {"Test": ["NONE"]},
            "Labels": {LABEL: "container", OWNER: f"{_machine()}/{os.getpid()}"},
            **dict.fromkeys(("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout"), True),
            "HostConfig": {
                "NetworkMode": "none",
                "AutoRemove": True,
                "Init": False,
                "CapDrop": ["NET_RAW", "MKNOD"],
                "SecurityOpt": ["no-new-privileges"],
                "LogConfig": {"Type": "none"},
                **host,
            },
        }
        if "NetworkMode" not in host:
            config["Hostname"] = "sandbox"
        # Not create_container, which adds the proxies of ~/.docker/config.json.
        made = self.api.create_container_from_config(config)["Id"]
        try:
            wanted = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
            with open_stream(self.api.attach_socket(made, wanted)) as stream:
                self.api.start(made)
                yield made, stream
        finally:
            self._remove(made)

    def find_image(self, name: str) -> Mapping[str, Any] | None:
        try:
            found: Mapping[str, Any] = self.api.inspect_image(name)
        except NotFound:
            return None
        return found

    def sweep(self) -> None:
        """Removes the containers and unfinished images of this machine's dead processes."""
        for container in self.api.containers(all=True, filters={"label": OWNER}):
            machine, _, pid = container["Labels"][OWNER].partition("/")
            if machine == _machine() and not process_lives(int(pid)):
                self._remove(container["Id"])
        for image in self.api.images(filters={"reference": f"berbench:*-{_machine()}-*"}):
            for tag in image["RepoTags"] or ():
                owner = re.fullmatch(rf"berbench:\w+-{_machine()}-([0-9]+)", tag)
                if owner and not process_lives(int(owner[1])):
                    with suppress(*ENGINE_ERRORS):
                        self.api.remove_image(tag, noprune=True)

    def _remove(self, container: str) -> None:
        with suppress(*ENGINE_ERRORS):  # it has gone, or is left for a later sweep
            try:
                self.api.remove_container(container, v=True, force=True)
            except APIError as error:
                if error.status_code == _CONFLICT:  # it is removing itself
                    self.api.wait(container, timeout=_ANSWER_SECONDS, condition="removed")


def _drop_missing_helpers(api: Any) -> str:
    """Makes the SDK do without the credential helpers that are not installed, and names them."""
    settings = api._auth_configs
    helpers = settings.cred_helpers
    missing = {}
    if settings.creds_store and not shutil.which(f"docker-credential-{settings.creds_store}"):
        missing[settings.pop("credsStore")] = "credsStore"
    for registry in list(helpers):
        if not shutil.which(f"docker-credential-{helpers[registry]}"):
            missing[helpers.pop(registry)] = "credHelpers"
    if missing and settings.is_empty:  # or the SDK would read the file again
        settings.add_auth("none.invalid", {})
    return " ".join(
        f"`{setting}` in Docker's config.json names docker-credential-{name}, which is not on "
        "PATH. Install it, or remove the setting."
        for name, setting in missing.items()
    )


def _endpoint() -> tuple[str, str, Any]:
    """The context, its address and its TLS settings, in the docker CLI's order of precedence."""
    host = os.environ.get("DOCKER_HOST")
    name = os.environ.get("DOCKER_CONTEXT")
    try:
        if host:
            return "default", host, kwargs_from_env().get("tls")
        name = name or _current_context()
        if name == "default":
            return name, _DEFAULT_ENDPOINT, None
        context = ContextAPI.get_context(name)
    except Exception as error:  # the SDK raises plain Exception for a damaged context
        raise UserError(
            f"The settings for Docker at {host or name} cannot be used: {error}",
            "Check DOCKER_HOST, DOCKER_CERT_PATH and `docker context ls`.",
        ) from None
    if not context or not context.Host:
        raise UserError(
            f"The Docker context '{name}' does not exist.", "Choose one of: docker context ls"
        )
    return name, context.Host, context.TLSConfig


def _current_context() -> str:
    folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    with suppress(OSError, ValueError):
        return json.loads((folder / "config.json").read_bytes()).get("currentContext") or "default"
    return "default"


def _unreachable(endpoint: str, error: BaseException) -> UserError:
    while error.__context__ and not isinstance(error, NameError):
        error = error.__context__
    if isinstance(error, PermissionError):
        hint = "Add your user to the group `docker` and log in again, or use rootless Docker."
    elif isinstance(error, NameError):
        return UserError(f"Docker at {endpoint} needs an SSH library.", "pip install 'docker[ssh]'")
    else:
        hint = "Start Docker, or choose another engine with DOCKER_HOST or `docker context use`."
    return UserError(
        f"No Docker engine answers at {endpoint}: {getattr(error, 'strerror', None) or error}",
        f"{hint} To do without, set `sandbox: local` in .ber/bench/config.yaml.",
    )


def own_tag(tag: str) -> str:
    """Tags an image in the making as this process's, so that `sweep` removes it if that dies."""
    return f"{tag}-{_machine()}-{os.getpid()}"


@cache
def _machine() -> str:
    """Tells apart the clients of one engine whose process ids mean nothing to each other."""
    marks = [socket.gethostname()]
    with suppress(OSError):
        marks.append(os.readlink("/proc/self/ns/pid"))
        marks.append(Path("/etc/machine-id").read_text())
    return digest(" ".join(marks))
