"""A tool's file: an overlay on a built-in, a script, or a workflow."""

from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from berbench.config.model import FileModel, Many, Model, Seconds, Text, Variable, fault
from berbench.config.settings import HostPath


class Network(Model):
    allow: Many[Text] = ()


class Effects(Model):
    """What a tool, an option or an option's value adds to a step."""

    args: Many[Text] = ()
    pre: Many[Text] = ()
    post: Many[Text] = ()
    env: dict[Variable, Text] = {}
    """Part of the key and stored, so no place for a secret."""
    require_env: dict[Variable, Text] = {}
    """Secrets to pass in from the host, each with a hint for when it is missing."""
    network: Network = Field(default_factory=Network)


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


class Auth(Model):
    env: Many[Variable] = ()


class WorkflowStep(Model):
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


_COMMON = {"apiVersion", "kind", "tool", "type"}
_ADJUSTABLE = {"extends", "version", "models", "options", "files", *Effects.model_fields}
_ALLOWED = {
    "builtin": _COMMON | (_ADJUSTABLE - {"network"}) | {"binary"},
    "script": _COMMON | _ADJUSTABLE | {"run", "auth", "gateway"},
    "workflow": _COMMON | {"steps"},
}


class ToolFile(FileModel, Effects):
    kind: Literal["Tool", "Workflow"] | None = None
    tool: Text = ""
    """When absent, the file's name."""
    type: Literal["builtin", "script", "workflow"] | None = None
    extends: Literal["builtin"] | None = None
    version: Text = ""
    binary: HostPath | None = None
    """A built-in's CLI of this `version`, for machines that cannot download it."""
    models: dict[str, ModelSpec] = {}
    options: dict[str, OptionSpec] = {}
    run: Text = ""
    """Run by sh in the working tree, with the prompt on stdin."""
    files: Many[Text] = ()
    """Beside this file; hashed into the key; read-only under `{tooldir}`."""
    auth: Auth = Field(default_factory=Auth)
    gateway: Literal["anthropic", "openai"] | None = None
    """For a script: reach this provider through the gateway, which keeps the key and meters."""
    steps: Many[WorkflowStep] = ()

    @model_validator(mode="before")
    @classmethod
    def _not_the_builtins_own(cls, data: object) -> object:
        for key in ("install", "invoke", "artifacts"):
            if isinstance(data, dict) and key in data:
                raise _cannot_replace(key)
        return data

    @property
    def name(self) -> str:
        return self.tool or self.path.stem

    @property
    def declared_type(self) -> str | None:
        """None for a file that only adjusts a tool which is defined below it."""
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


def _cannot_replace(key: str) -> Exception:
    return fault(
        f"an overlay cannot replace a built-in's '{key}'",
        "Add to it with 'options', or write a tool with 'type: script' under another name.",
        at=key,
    )
