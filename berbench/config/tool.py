"""A tool's file: an overlay on a built-in, a script, an ACP agent or a workflow."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from berbench.config.model import FileModel, Many, Model, Seconds, Text, Variable, fault, under
from berbench.config.settings import HostPath

DEFAULT_PYTHON = "3.12"  # in keys, as is the default of `node`, so neither ever moves

_VERSION = r"[0-9][A-Za-z0-9.+!-]{0,60}"
_PYPI = rf"([A-Za-z0-9][A-Za-z0-9._-]*(?:\[[A-Za-z0-9_,.-]+\])?)(?: *== *({_VERSION}))?"
_NPM = (
    r"((?:@[a-z0-9][a-z0-9._-]*/)?[a-z0-9][a-z0-9._-]*)"
    r"(?:@([0-9]+\.[0-9]+\.[0-9]+(?:-[A-Za-z0-9.-]+)?))?"
)
_MAX_PACKAGE_LENGTH = 150


class Effects(Model):
    """What a tool, an option or an option's value adds to a step."""

    args: Many[Text] = ()
    pre: Many[Text] = ()
    post: Many[Text] = ()
    env: dict[Variable, Text] = {}
    """Part of the key and stored, so no place for a secret."""
    require_env: dict[Variable, Text] = {}
    """Secrets to pass in from the host, each with a hint for when it is missing."""
    network: Annotated[tuple[str, ...] | None, under("allow", Many[Text])] = None


def _by_name(values: Any) -> Any:
    names = values if isinstance(values, list) else [values]
    return dict.fromkeys(names) if all(isinstance(name, str) for name in names) else values


class OptionSpec(Effects):
    """Its own effects apply for any value, with `{value}` replaced."""

    default: Text | None = None
    values: Annotated[
        dict[str, Effects],
        BeforeValidator(_by_name, json_schema_input_type=dict[str, Effects | None] | list[Text]),
    ] = {}
    """When absent, any value is taken."""

    @model_validator(mode="after")
    def _default_is_a_value(self) -> Self:
        if self.values and self.default is not None and self.default not in self.values:
            raise fault(f"the default '{self.default}' is not among the values", at="default")
        return self


def _base_url(url: str) -> str:
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query:  # not repeated, since it may hold a secret
        raise fault("must have no login and no query", "Name the key's variable in 'key_env'.")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise fault(f"'{url}' is not a URL", "Write it as http://localhost:8000.")
    return url


class ModelSpec(Model):
    id: Text = ""
    """The API's id. When absent, the model's name."""
    effort: Many[Text] = ()
    endpoint: Annotated[str, AfterValidator(_base_url)] = ""
    """Any compatible server, in place of the provider's."""
    key_env: Variable | None = None
    """The variable that holds the endpoint's key."""


def is_package_version(text: str) -> bool:
    return bool(re.fullmatch(_VERSION, text))


def check_package_version(text: str) -> str:
    if not is_package_version(text):
        raise ValueError(f"'{text[:60]}' is not a version; write it in full, as in 1.2.3")
    return text


class Install(Model):
    """One package, installed with its own interpreter beside the project's image."""

    pypi: Text = ""
    """As `name==1.2.3`, or a name alone for the version in tools.lock."""
    npm: Text = ""
    """As `name@1.2.3`, or a name alone."""
    python: Annotated[Text, Field(pattern=r"^3\.(9|[1-9][0-9])$")] = DEFAULT_PYTHON
    node: Annotated[Text, Field(pattern=r"^[1-9][0-9]$")] = "22"
    build: Many[Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]] = ()
    """Dependencies in pure Python that have no wheel. Their build code runs on the host."""

    @model_validator(mode="after")
    def _one_exact_package(self) -> Self:
        if bool(self.pypi) == bool(self.npm):
            raise fault("needs either 'pypi' or 'npm'", 'Write it as {pypi: "name==1.2.3"}.')
        if len(self.pypi or self.npm) > _MAX_PACKAGE_LENGTH or not self._parts:
            # Not repeated, since a URL may hold a token.
            raise fault(
                "must be a package's name, with one exact version or none",
                f'Write it as "{self._joined("name", "1.2.3")}". A range would move unnoticed.',
                at="pypi" if self.pypi else "npm",
            )
        return self

    @property
    def _parts(self) -> tuple[str, ...]:
        match = re.fullmatch(_PYPI, self.pypi) or re.fullmatch(_NPM, self.npm)
        return match.groups("") if match else ()

    @property
    def name(self) -> str:
        return self._parts[0]

    @property
    def version(self) -> str:
        return self._parts[1]

    @property
    def keyed(self) -> str:
        """What a key holds of it, beside the version."""
        if self.pypi:
            return f"pypi {self.name}, python {self.python}"
        return f"npm {self.name}, node {self.node}"

    def at(self, version: str) -> str:
        return self._joined(self.name, version)

    def _joined(self, name: str, version: str) -> str:
        return f"{name}=={version}" if self.pypi else f"{name}@{version}"


class StepSpec(Model):
    """What a workflow or an experiment asks of a tool. Empty means not said."""

    name: Annotated[str, Field(pattern=r"^[\w][\w.-]*$", max_length=60)]
    tool: Text
    tool_version: Text = ""
    model: Text = ""
    effort: Text = ""
    options: dict[str, Text] = {}
    timeout: Seconds | None = None
    """Inside the cell's deadline, never beyond it."""
    on_timeout: Literal["fail", "continue"] = "fail"
    prompt: Annotated[str, Field(min_length=1)] = "{prompt}"
    """`{prompt}`, `{workdir}` and `{handover}` are replaced."""

    @classmethod
    def alone(cls, name: str = "agent", **settings: Any) -> "StepSpec":
        """Makes the step of a tool that runs outside any workflow. It checks nothing."""
        return cls.model_construct(name=name, tool="", **settings)


_COMMON = {"apiVersion", "kind", "tool", "type"}
_ADJUSTABLE = {"extends", "version", "models", "options", "files", *Effects.model_fields}
_OWN = _COMMON | _ADJUSTABLE | {"run", "auth", "gateway", "providers", "install"}
_ALLOWED = {
    "builtin": _COMMON | (_ADJUSTABLE - {"network"}) | {"binary"},
    "script": _OWN,
    "acp": _OWN,
    "workflow": _COMMON | {"steps"},
}


class ToolFile(FileModel, Effects):
    kind: Literal["Tool", "Workflow"] | None = None
    tool: Text = ""
    """When absent, the file's name."""
    type: Literal["builtin", "script", "acp", "workflow"] | None = None
    extends: Literal["builtin"] | None = None
    version: Text = ""
    binary: HostPath | None = None
    """A built-in's CLI of this `version`, for machines that cannot download it."""
    models: dict[str, ModelSpec] = {}
    options: dict[str, OptionSpec] = {}
    run: Text = ""
    """Run by sh in the working tree, with the prompt on stdin, or for `acp` the protocol."""
    install: Install | None = None
    files: Many[Text] = ()
    """Beside this file; hashed into the key; read-only under `{tooldir}`."""
    auth: Annotated[tuple[str, ...] | None, under("env", Many[Variable])] = None
    gateway: Literal["anthropic", "openai", "gemini"] | None = None
    """Reach this provider through the gateway, which keeps the key and meters."""
    providers: Many[Literal["anthropic", "openai", "gemini", "mistral"]] = ()
    """In place of `gateway`: it runs any model of these makers, each through the gateway."""
    steps: Many[StepSpec] = ()

    @model_validator(mode="before")
    @classmethod
    def _not_the_builtins_own(cls, data: object) -> object:
        if not isinstance(data, dict):
            return data
        fixed = ["invoke", "artifacts"]
        if data.get("type") not in ("script", "acp") and "run" not in data:
            fixed.insert(0, "install")
        for key in fixed:
            if key in data:
                raise fault(
                    f"an overlay cannot replace a built-in's '{key}'",
                    "Add to it with 'options', or write a tool with 'type: script' under another "
                    "name.",
                    at=key,
                )
        return data

    @model_validator(mode="after")
    def _one_version(self) -> Self:
        if self.install and self.install.version and self.version:
            raise fault("'install' names the version already", "Remove 'version'.", at="version")
        return self

    @property
    def name(self) -> str:
        return self.tool or self.path.stem

    @property
    def declared_type(self) -> str | None:
        """The tool's type. None for a file that only adjusts a tool which is defined below it."""
        if self.type:
            return self.type
        if self.extends:
            return "builtin"
        if self.kind == "Workflow" or self.steps:
            return "workflow"
        return "script" if self.run else None

    def misplaced(self, type: str) -> str | None:
        """A setting in this file that a tool of this type does not have."""
        return min(self.model_fields_set - _ALLOWED[type], default=None)
