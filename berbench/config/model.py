"""The strict base of every file's model, its field types, and errors that name file and line."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, cast

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    GetPydanticSchema,
    PrivateAttr,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, PydanticCustomError, core_schema

from berbench.config.yaml_reader import Lines, place_of, read_yaml
from berbench.errors import UserError, suggest
from berbench.units import parse_duration, parse_size

API_VERSION = "bench.ber.run/v1alpha1"

T = TypeVar("T")


def fault(message: str, hint: str = "", at: str = "") -> PydanticCustomError:
    """Makes a validator's error. `at` names the key below the value whose line is reported."""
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


def _known_settings(data: object, names: Collection[str]) -> object:
    """Refuses a section's unknown settings, and drops those that have no value."""
    if data is None:
        return {}
    if not isinstance(data, dict):
        return data
    for key in data:
        if key not in names:
            raise fault(f"no setting called '{key}'", suggest(key, names), at=key)
    return {key: value for key, value in data.items() if value is not None}


def under(key: str, kind: object) -> GetPydanticSchema:
    """Reads a section that has one setting, as in `auth: {env: X}`, as that setting's value.

    The value is None if the section leaves it out.
    """

    def schema(_: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        setting = core_schema.typed_dict_field(handler.generate_schema(kind), required=False)
        section = core_schema.typed_dict_schema({key: setting}, extra_behavior="forbid")
        checked = core_schema.no_info_before_validator_function(
            lambda data: _known_settings(data, [key]), section
        )
        return core_schema.no_info_after_validator_function(lambda data: data.get(key), checked)

    return GetPydanticSchema(schema)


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
        return _known_settings(data, cls.model_fields)

    @classmethod
    def blank(cls) -> Self:
        """Returns the model with nothing set. To call the class would first build its validator."""
        return cast(Self, cls.model_construct())

    def refuse_both(self, first: str, second: str) -> None:
        if {first, second} <= self.model_fields_set:
            raise fault(f"'{first}' and '{second}' say the same", "Keep one of them.", at=second)


class FileModel(Model):
    """A whole file. The header is optional, and marks the second spelling."""

    apiVersion: Literal["bench.ber.run/v1alpha1"] | None = None
    _path: Path = PrivateAttr()
    _lines: Lines = PrivateAttr()

    @classmethod
    def read(cls, path: Path) -> Self:
        data, lines = read_yaml(path)
        try:
            model = cls.model_validate(data)
        except ValidationError as error:
            raise _explain(error.errors()[0], path, lines, is_empty=data is None) from None
        model._path = path
        model._lines = lines
        return model

    @property
    def path(self) -> Path:
        return self._path

    def where(self, *location: str | int) -> str:
        """Returns `file:line` of a setting."""
        return place_of(self._path, self._lines, location)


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


def _explain(error: ErrorDetails, path: Path, lines: Lines, *, is_empty: bool) -> UserError:
    context = error.get("ctx", {})
    value = error["input"]
    location = [part for part in error["loc"] if part != "[key]"]
    name = ".".join(part for part in location if isinstance(part, str))
    hint = "docs/reference/settings.md lists every setting."
    if is_empty:
        return UserError(
            f"{place_of(path, lines, ())}: the file is empty, and needs '{name}'.", hint
        )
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
    return UserError(f"{place_of(path, lines, tuple(location))}: {subject}{problem}.", hint)
