"""JSON Schemas made from the models, for editors and for specs/."""

import ast
import inspect
import json
import os
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core.core_schema import ModelSchema

from berbench.config.challenge_file import ChallengeFile
from berbench.config.experiment import ExperimentFile
from berbench.config.files import write_atomically
from berbench.config.pricing import PricingFile
from berbench.config.project import Project
from berbench.config.settings import Settings
from berbench.config.tool import ToolFile

FILE_MODELS: dict[str, type[BaseModel]] = {
    "config": Settings,
    "challenge": ChallengeFile,
    "experiment": ExperimentFile,
    "tool": ToolFile,
    "pricing": PricingFile,
}


class _Described(GenerateJsonSchema):
    """Takes each field's description from the string below it.

    pydantic can do this too, but as it builds a model, which would slow every command by a fifth.
    """

    def model_schema(self, schema: ModelSchema) -> dict[str, Any]:
        result = super().model_schema(schema)
        for owner in reversed(schema["cls"].__mro__):
            if owner.__module__.startswith("berbench."):
                for name, text in _field_docstrings(owner):
                    result["properties"].get(name, {})["description"] = text
        return result


@cache
def _field_docstrings(owner: type) -> list[tuple[str, str]]:
    body = cast(ast.ClassDef, ast.parse(inspect.getsource(owner)).body[0]).body
    return [
        (ast.unparse(field.target), inspect.cleandoc(str(below.value.value)))
        for field, below in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr)
        if isinstance(below.value, ast.Constant)
    ]


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    return model.model_json_schema(schema_generator=_Described)


def schema_text(schema: dict[str, Any]) -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=1) + "\n"


@cache
def file_schema(kind: str) -> str:
    return schema_text(schema_of(FILE_MODELS[kind]))


def editor_line(project: Project, kind: str, path: Path) -> str:
    """The comment that gives the file at `path` completion and checks in an editor.

    It names a schema in the repository, written here, so that it works without a network.
    """
    schema = project.folder / "schemas" / f"{kind}.schema.json"
    if not schema.is_file() or schema.read_text(errors="replace") != file_schema(kind):
        write_atomically(schema, file_schema(kind))
    return f"# yaml-language-server: $schema={os.path.relpath(schema, path.parent)}\n"
