"""The strict base of every file's model, its field types, and errors that name file and line."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    GetPydanticSchema,
    PrivateAttr,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError

from berbench.config.yaml_reader import Document, read_yaml
from berbench.errors import UserError, suggest
from berbench.units import parse_duration, parse_size

API_VERSION = "bench.ber.run/v1alpha1"

T = TypeVar("T")


def fault(message: str, hint: str = "", at: str = "") -> PydanticCustomError:
    """For validators. `at` names the key, below the validated value, whose line is reported."""
    return PydanticCustomError("berbench", "invalid", {"message": message, "hint": hint, "at": at})


def _one_or_many(schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
    many = handler(schema)
    return {"anyOf": [many["items"], many]}


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        # The value is not repeated: it may be a secret that was pasted here by mistake.
        raise fault("must be the name of an environment variable, such as MY_API_KEY")
    return name


Text = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Many = Annotated[
    tuple[T, ...],
    BeforeValidator(_listed),
    GetPydanticSchema(get_pydantic_json_schema=_one_or_many),
]
Variable = Annotated[str, AfterValidator(_variable_name)]
Count = Annotated[int, Field(ge=1)]
Seconds = Annotated[
    float,
    BeforeValidator(lambda text: parse_duration(str(text))),
    WithJsonSchema({"type": "string", "examples": ["90s", "20m", "1h30m"]}),
]
Bytes = Annotated[
    int,
    BeforeValidator(lambda text: parse_size(str(text))),
    WithJsonSchema({"type": "string", "examples": ["512MiB", "4GiB", "4g"]}),
]


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        allow_inf_nan=False,
        protected_namespaces=(),
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object) -> object:
        if not isinstance(data, dict):
            return {} if data is None else data
        fields = cls.model_fields
        for key in data:
            if key not in fields:
                raise fault(f"no setting called '{key}'", suggest(key, fields), at=key)
        return {key: value for key, value in data.items() if value is not None}

    def refuse_both(self, first: str, second: str) -> None:
        if {first, second} <= self.model_fields_set:
            raise fault(f"'{first}' and '{second}' say the same", "Keep one of them.", at=second)


class FileModel(Model):
    """A whole file. The header is optional, and marks the second spelling."""

    apiVersion: Literal["bench.ber.run/v1alpha1"] | None = None
    _document: Document = PrivateAttr()

    @classmethod
    def read(cls, path: Path) -> Self:
        document = read_yaml(path)
        try:
            model = cls.model_validate(document.data)
        except ValidationError as error:
            raise _explain(document, error.errors()[0]) from None
        model._document = document
        return model

    @property
    def path(self) -> Path:
        return self._document.path

    def where(self, *location: str | int) -> str:
        return self._document.where(*location)


_EXPECTED = {
    "string_type": "must be text; quote a value that holds ': ' or starts with { or [",
    "model_type": "must be a mapping of `name: value` settings",
    "dict_type": "must be a mapping of `name: value` entries",
    "too_short": "must not be empty",
    "string_too_short": "must not be empty",
    "missing": "is required",
    "int_parsing": "must be a whole number",
    "int_type": "must be a whole number",
    "float_parsing": "must be a number, with a point for decimals",
    "bool_parsing": "must be true or false",
}


def _explain(document: Document, error: ErrorDetails) -> UserError:
    context = error.get("ctx", {})
    value = error["input"]
    location = [part for part in error["loc"] if part != "[key]"]
    name = ".".join(part for part in location if isinstance(part, str))
    hint = "docs/reference/settings.md lists every setting."
    if document.data is None:
        return UserError(f"{document.where()}: the file is empty, and needs '{name}'.", hint)
    if error["type"] == "berbench":
        problem = context["message"]
        hint = context["hint"]
        location += context["at"].split(".")
    elif error["type"] == "value_error":
        problem = str(context["error"])
        hint = ""
    elif error["type"] == "literal_error":
        problem = f"'{value}' is not allowed here"
        hint = suggest(str(value), re.findall(r"'([^']*)'", context["expected"]))
    else:
        problem = _EXPECTED.get(error["type"]) or error["msg"].replace("Input should", "must")
        # Text in place of a section is not repeated: under `credentials`, it may be a secret.
        if isinstance(value, str) and value and error["type"] not in ("model_type", "dict_type"):
            problem += f", not '{value[:60]}'"
    subject = f"{name}: " if name else ""
    return UserError(f"{document.where(*location)}: {subject}{problem}.", hint)
