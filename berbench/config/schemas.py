"""JSON Schemas made from the models, for editors and for specs/."""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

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


def schema_text(schema: dict[str, Any]) -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=1) + "\n"


@cache
def file_schema(kind: str) -> str:
    return schema_text(FILE_MODELS[kind].model_json_schema())


def editor_line(project: Project, kind: str, path: Path) -> str:
    """The comment that gives the file at `path` completion and checks in an editor.

    It names a schema in the repository, written here, so that it works without a network.
    """
    schema = project.folder / "schemas" / f"{kind}.schema.json"
    if not schema.is_file() or schema.read_text(errors="replace") != file_schema(kind):
        write_atomically(schema, file_schema(kind))
    return f"# yaml-language-server: $schema={os.path.relpath(schema, path.parent)}\n"
