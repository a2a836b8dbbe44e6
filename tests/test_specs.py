"""What specs/ publishes is what the code reads and writes."""

import json
import re
import shutil
from pathlib import Path

import jsonschema
import yaml

from berbench.specs import schemas
from tests.support.repo import berbench
from tests.support.shop import FIX

SPECS = Path(__file__).parents[1] / "specs"
KINDS = {
    "task": "challenge",
    "experiments": "experiment",
    "evaluations": "experiment",
    "tools": "tool",
}


def validate(data, schema):
    jsonschema.validate(data, json.loads((SPECS / f"{schema}.schema.json").read_text()))


def shape(schema):
    """Names only, since the rest varies with pydantic's release."""
    parts = [schema, *(schema.get("$defs", {})[name] for name in sorted(schema.get("$defs", {})))]
    return [(list(part.get("properties", ())), part.get("required")) for part in parts]


def test_the_schemas_are_up_to_date():
    for name, text in schemas().items():
        published = json.loads((SPECS / name).read_text())
        assert shape(published) == shape(json.loads(text)), f"{name}: run ./dev schemas"


def test_both_spellings_fit_the_schemas_and_give_the_same_keys(tmp_path):
    plans = []
    for spelling in ("first-spelling", "second-spelling"):
        bench = shutil.copytree(SPECS / "examples" / spelling, tmp_path / spelling / ".ber/bench")
        for path in bench.rglob("*.yaml"):
            kind = KINDS.get(path.parent.name) or KINDS.get(path.stem, path.stem)
            validate(yaml.safe_load(path.read_text()), kind)
        for name in ("issue.md", "prompt.md", "gold.patch", "reference.patch", "tests.patch"):
            (next(bench.glob("*/123")) / name).write_text("text\n")
        (tmp_path / spelling / "Dockerfile.berbench").write_text("FROM python\n")
        plans.append(berbench("run", "compare", "--dry-run", "--json", cwd=bench).json)
    assert plans[0] == plans[1] and plans[0]["counts"]["run"] == 21


def test_generated_files_name_a_schema_that_they_fit(repo):
    repo.commit("Start", {"a.py": "x = 1\n"})
    repo.commit("Fix x (#1)", {"a.py": "x = 2\n", "tests/test_a.py": "def test_a(): pass\n"})
    repo.ber("init")
    repo.ber("challenge", "create", "1", "--no-api")
    repo.ber("experiment", "create", "full")
    paths = list(repo.bench.rglob("*.yaml"))
    assert len(paths) == 3
    for path in paths:
        named = re.match(r"# yaml-language-server: \$schema=(.*)", path.read_text())[1]
        schema = json.loads((path.parent / named).read_text())
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
        assert not jsonschema.Draft202012Validator(schema).is_valid({"no-such-key": 1})


def test_a_store_fits_the_schemas(shop):
    shop.start("1").add_script("right", FIX)
    shop.add_experiment("e", "right")
    shop.run("e")
    for pattern in (
        *("cells/*/cell.json", "cells/*/verdict-*.json", "runs/*/run.json"),
        *("cells/*/takes/*/take.json", "cells/*/grades/*/grade.json"),
        *("validations/*/*/proof.json", "validations/*/*/grader.json"),
    ):
        (path,) = shop.store.glob(pattern)
        validate(json.loads(path.read_text()), f"store/{path.stem.partition('-')[0]}")
