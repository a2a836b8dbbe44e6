"""config.yaml, the project's and the user's."""

import os
import re
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from berbench.config import plugins
from berbench.config.model import (
    Bytes,
    Count,
    FileModel,
    Many,
    Model,
    Seconds,
    Text,
    Variable,
    fault,
)
from berbench.errors import suggest
from berbench.records.recipe import SandboxKind, ServiceName

MAX_ATTEMPTS = 10_000
MAX_CHECKS = 20
USUAL_PORTS = {"postgres": 5432, "redis": 6379}
OWN_SANDBOXES = get_args(SandboxKind)

PromptSource = Literal["auto", "issue", "pr_description", "pull_request", "commit_messages"]
Language = Literal["python", "node", "rust", "go", "java"]
Attempts = Annotated[int, Field(ge=1, le=MAX_ATTEMPTS)]


def _absolute(path: str) -> str:
    if not os.path.isabs(os.path.expanduser(path)):
        raise fault(f"'{path}' is a relative path", "Start it with / or ~/.")
    return os.path.expanduser(path)


def _known_sandbox(name: str) -> str:
    if name in OWN_SANDBOXES or name in plugins.names(plugins.SANDBOXES):
        return name
    known = [*OWN_SANDBOXES, *plugins.names(plugins.SANDBOXES)]
    hint = f"{suggest(name, known)} For a plug-in's sandbox, install its package."
    raise fault(f"'{name}' is not allowed here", hint)


def _image_name(name: str) -> str:
    if not re.fullmatch(
        r"[A-Za-z0-9][\w.:/-]*(@sha256:\w+)?", name.replace("{version}", "1"), re.A
    ):
        # The value is not repeated: it may hold a registry's password.
        hint = 'Write it as after FROM, as in "mirror.example/python:{version}".'
        raise fault("is not the name of an image", hint)
    return name


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,62}", name, re.A):
        raise fault("is not a plain name", "Use up to 63 letters, digits, and any of _ . -")
    return name


def _submodule_path(path: str) -> str:
    path = path.removeprefix("./").rstrip("/")
    if {"", ".", ".."} & set(path.split("/")):
        raise fault(f"'{path}' is not a path in the repository", "Write it as in .gitmodules.")
    return path


def _command(text: str) -> str:
    if not text.strip():
        raise fault("has no command")
    return text.strip()


def _password(text: str) -> str:
    if len(text) > 200 or not text.isprintable():
        raise fault("must be one line of at most 200 characters")
    return text


def _few_checks(checks: dict[str, str]) -> dict[str, str]:
    if len(checks) > MAX_CHECKS:
        raise fault(f"has more than {MAX_CHECKS} checks", "Join some of their commands with &&.")
    return checks


def _service_by_name(value: object) -> object:
    if isinstance(value, dict) and (names := sorted(value.keys() & USUAL_PORTS.keys())):
        raise fault("needs a 'name'", f"Write each as: - {{name: {names[0]}, password: s3cret}}")
    return {"name": value} if isinstance(value, str) else value


PlainName = Annotated[str, AfterValidator(_plain_name)]
HostPath = Annotated[str, AfterValidator(_absolute)]
SandboxName = Annotated[
    str,
    AfterValidator(_known_sandbox),
    WithJsonSchema({"anyOf": [{"enum": list(OWN_SANDBOXES)}, {"type": "string"}]}),
]


class ResourceLimits(Model):
    cpus: Annotated[float, Field(gt=0)] = 2.0
    memory: Annotated[Bytes, Field(json_schema_extra={"default": "4GiB"})] = 4 * 1024**3
    pids: Count = 512


class Defaults(Model):
    attempts: Attempts = 1
    concurrency: Count = 1
    cell_timeout: Annotated[Seconds, Field(json_schema_extra={"default": "20m"})] = 1200.0
    """For all of a cell's steps together. A challenge's own `timeout` wins."""
    resources: ResourceLimits = Field(default_factory=ResourceLimits.blank)


class SourceSettings(Model):
    provider: Literal["github", "gitlab", "none"] | None = None
    host: Text = ""
    owner: Text = ""
    repo: Text = ""
    remote: Text = ""
    api_url: Text = ""
    """The forge's API, where it is not at the usual place on `host`."""


class HarvestSettings(Model):
    prompt_source: PromptSource = "auto"
    """`auto` takes the issue, else the description, else the commit messages."""
    test_patterns: Many[Text] | None = None
    """Replaces the built-in patterns."""
    noise_patterns: Many[Text] | None = None
    """Files that are left out of both patches."""
    test_command: Text = ""
    """Detected when absent. `{tests}` stands for the changed test files."""


class CacheSettings(Model):
    url: Text = Field(default="", repr=False)
    mode: Literal["read-write", "read-only"] = "read-write"

    @property
    def read_only(self) -> bool:
        return self.mode == "read-only"


class AgentSettings(Model):
    allow_hosts: Many[Text] = ()
    """NAME, NAME:PORT or *.NAME. The user's and the project's lists are joined."""
    ca_bundle: HostPath | None = None
    gateway: bool = True
    """False hands API keys to the built-in agents, and tunnels their requests unseen."""


class CredentialChoice(Model):
    """Which route to prefer, never the secret itself."""

    env: Variable | None = None
    file: HostPath | None = None

    @model_validator(mode="after")
    def _one_route(self) -> Self:
        if bool(self.env) == bool(self.file):
            raise fault("needs exactly one of 'env' and 'file'")
        return self


class ServiceSettings(Model):
    """A server on the sandbox's loopback. What is left out is as in its official image."""

    name: ServiceName
    port: Annotated[int, Field(ge=1024, le=65535)] | None = None
    user: PlainName = ""
    password: Annotated[Text, AfterValidator(_password)] = ""
    database: PlainName = ""
    hosts: Many[PlainName] = ()
    """More names for it than localhost."""
    env: dict[Variable, Text] = {}
    """Variables for the agent and the tests, such as DATABASE_URL."""

    @model_validator(mode="after")
    def _fits_the_server(self) -> Self:
        for setting in ("user", "database"):
            if self.name == "redis" and getattr(self, setting):
                raise fault(f"Redis takes no '{setting}'", "Remove it.", at=setting)
        return self


def _each_once(services: tuple[ServiceSettings, ...]) -> tuple[ServiceSettings, ...]:
    names = [service.name for service in services]
    if twice := [name for name in names if names.count(name) > 1]:
        raise fault(f"names '{twice[0]}' twice", "A sandbox runs one server of each kind.")
    return services


Services = Annotated[
    Many[
        Annotated[
            ServiceSettings,
            BeforeValidator(
                _service_by_name,
                json_schema_input_type=ServiceSettings | ServiceName,
            ),
        ]
    ],
    AfterValidator(_each_once),
]


class EnvironmentSettings(Model):
    """For every challenge."""

    images: dict[Language, Annotated[str, AfterValidator(_image_name)]] = {}
    """In place of the official images. `{version}` is major.minor; for node and java, major."""
    setup: Many[Text] = ()
    """Run before a challenge's own `setup`."""
    services: Services = ()
    secrets: dict[PlainName, CredentialChoice] = {}
    """For the build only, where `RUN --mount=type=secret,id=NAME` reads one."""
    skip_submodules: Many[Annotated[Text, AfterValidator(_submodule_path)]] = ()
    """Left out of the sandbox, even where they are checked out."""


class Settings(FileModel):
    kind: Literal["Project", "UserConfig"] | None = None
    defaults: Defaults = Field(default_factory=Defaults.blank)
    sandbox: SandboxName = "docker"
    """`docker`, `local`, or one that an installed package adds."""
    sandbox_mounts: Many[HostPath] = ()
    """Local sandbox only: more read-only folders, whose bin/ go first on PATH."""
    dockerfile: Text = "Dockerfile.berbench"
    environment: EnvironmentSettings = Field(default_factory=EnvironmentSettings.blank)
    checks: Annotated[
        dict[str, Annotated[Text, AfterValidator(_command)]], AfterValidator(_few_checks)
    ] = {}
    """Lint and type checks by name. They change no verdict, and are in no cell's key."""
    source: SourceSettings = Field(default_factory=SourceSettings.blank)
    harvest: HarvestSettings = Field(default_factory=HarvestSettings.blank)
    results: HostPath | None = None
    """Outside the repository. BERBENCH_RESULTS overrides it."""
    cache: CacheSettings = Field(default_factory=CacheSettings.blank)
    agent: AgentSettings = Field(default_factory=AgentSettings.blank)
    credentials: dict[str, CredentialChoice] = {}
    """In the user's file only."""
