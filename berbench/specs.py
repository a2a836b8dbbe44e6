"""The JSON Schemas that specs/ publishes. `python -m berbench.specs FOLDER` writes them."""

import sys
from pathlib import Path

from pydantic import BaseModel

from berbench.agents.lock import LockFile
from berbench.config.schemas import FILE_MODELS, file_schema, schema_of, schema_text
from berbench.records.grade import Grade, Proof
from berbench.records.ledger import Entry
from berbench.records.prompt import WrittenPrompt
from berbench.records.quality import Assessment, Baseline
from berbench.records.recipe import Grader, Recipe
from berbench.records.run import Run
from berbench.records.suite import Suite
from berbench.records.summary import Summary
from berbench.records.take import EgressEvent, ModelRequest, Take
from berbench.report.model import json_schema

_OTHER_MODELS: dict[str, type[BaseModel]] = {
    "tools-lock": LockFile,
    "store/cell": Recipe,
    "store/grader": Grader,
    "store/proof": Proof,
    "store/take": Take,
    "store/egress": EgressEvent,
    "store/requests": ModelRequest,
    "store/grade": Grade,
    "store/suite": Suite,
    "store/quality": Assessment,
    "store/baseline": Baseline,
    "store/prompt": WrittenPrompt,
    "store/verdict": Summary,
    "store/run": Run,
    "store/ledger": Entry,
}


def schemas() -> dict[str, str]:
    """By file name."""
    texts = {kind: file_schema(kind) for kind in FILE_MODELS}
    texts |= {name: schema_text(schema_of(model)) for name, model in _OTHER_MODELS.items()}
    texts["report"] = schema_text(json_schema())
    return {f"{name}.schema.json": text for name, text in texts.items()}


if __name__ == "__main__":
    for name, text in schemas().items():
        path = Path(sys.argv[1], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
