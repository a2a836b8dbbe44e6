"""Challenges as SWE-bench instances, and stored patches as SWE-bench predictions."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from berbench.challenges.export.container import RUN, VERDICT, swebench_id
from berbench.challenges.export.folder import write
from berbench.challenges.export.image import write_context
from berbench.challenges.export.tasks import Task, leaving_out, slug
from berbench.errors import BerbenchError, UserError
from berbench.git import Git
from berbench.grading.trees import PatchError, Trees
from berbench.plan.cells import Cell
from berbench.records.take import Take
from berbench.store import Store
from berbench.store.store import counting_take

INSTANCES = "instances.jsonl"
BUILD = "build-images.sh"
PREDICTIONS = "predictions"
LIMITS = (
    "SWE-bench's harness gives the tests the whole network and no limits, and applies a patch "
    "with fuzz."
)

# The grader prints the markers and the results: what the tests print cannot pass for either.
_EVAL = f"""#!/bin/bash
set -uxo pipefail
{RUN} swebench "$0" <<'EXAM'
%s
EXAM
"""
_BUILD = """#!/bin/sh
# Builds the images that instances.jsonl names.
set -e
cd "$(dirname "$0")/images"
"""


def write_instances(
    tasks: Sequence[Task], folder: Path, left_out: list[BerbenchError]
) -> list[Task]:
    """Writes the instances and their build contexts. Returns the tasks that the format holds."""
    written = []
    lines = []
    builds = []
    for task in tasks:
        with leaving_out(f"challenge {task.exam.id}", left_out):
            if services := task.exam.environment.services:
                names = " and ".join(server.name for server in services)
                raise UserError(
                    f"it needs {names} (environment.services), and SWE-bench starts no server.",
                    "Export it to Harbor.",
                )
            patch = _text(task.exam.reference_patch, "its reference patch")
            test_patch = _text(task.exam.tests_patch, "its tests patch")
            version = write_context(task, folder / "images" / task.name, ["bake"])
            # Named by its content, so that the harness never takes an earlier export's image.
            image = f"berbench-swebench:{version}"
            lines.append(_instance(task, image) | {"patch": patch, "test_patch": test_patch})
            builds.append(f"docker build --tag {image} {task.name}\n")
            written.append(task)
    _write_lines(folder / INSTANCES, lines)
    write(folder / BUILD, _BUILD + "".join(builds), executable=True)
    return written


def _instance(task: Task, image: str) -> dict[str, str]:
    proof = task.proof
    commit = task.exam.environment.base_commit
    return {
        "instance_id": task.name,
        "repo": task.repository,
        "base_commit": commit,
        "environment_setup_commit": commit,
        "problem_statement": task.exam.prompt,
        "hints_text": "",
        "created_at": f"{proof.created_at:%Y-%m-%dT%H:%M:%SZ}",
        "version": task.exam.environment.key,
        "FAIL_TO_PASS": json.dumps([*map(swebench_id, proof.fail_to_pass), VERDICT]),
        "PASS_TO_PASS": json.dumps(list(map(swebench_id, proof.pass_to_pass))),
        "image": image,
        # The harness edits the script where it sees one of its markers, even in a patch.
        "eval_script": _EVAL % task.exam_json.replace(">", "\\u003e"),
        "log_parser": "parse_log_pytest_v2",
        "eval_type": "pass_and_fail",
    }


def write_predictions(
    cells: Sequence[Cell],
    tasks: Sequence[Task],
    store: Store,
    folder: Path,
    left_out: list[BerbenchError],
) -> tuple[dict[str, int], list[Cell]]:
    """Writes the cells' patches. Returns how many each file has, and the unmeasured cells."""
    by_id = {task.exam.id: task for task in tasks}
    files: dict[str, list[Mapping[str, str]]] = defaultdict(list)
    unmeasured = []
    for cell in cells:
        if not (task := by_id.get(cell.exam.id)):
            continue
        if not (take := counting_take(store.takes(cell.key))):
            unmeasured.append(cell)
            continue
        # The harness reuses results by this name, so no two files may share it.
        name = f"{slug(cell.config.name.replace('/', '__'))}.{cell.attempt}"
        with leaving_out(f"the patch of {cell}", left_out):
            patch = _text(_whole_patch(task, store, take), "it")
            line = {"instance_id": task.name, "model_name_or_path": name, "model_patch": patch}
            files[f"{PREDICTIONS}/{name}.jsonl"].append(line)
    for name, lines in files.items():
        _write_lines(folder / name, lines)
    return {name: len(files[name]) for name in sorted(files)}, unmeasured


def _whole_patch(task: Task, store: Store, take: Take) -> bytes:
    """The agent's patch joined to what `pre` changed, as grading applies them."""
    pre, patch = store.patches(take)
    if not (pre and patch):
        return patch
    with tempfile.TemporaryDirectory(prefix="berbench-export-") as folder:
        trees = Trees(Git.create(Path(folder), task.source.git))
        base = task.source.tree
        try:
            return trees.diff(base, trees.apply(trees.apply(base, pre), patch))
        except PatchError:
            raise UserError(
                "it builds on both `pre` and the image's own files, which one patch cannot say."
            ) from None


def _text(patch: bytes, what: str) -> str:
    try:
        return patch.decode()
    except UnicodeDecodeError as error:
        paths = re.findall(rb'(?m)^(?:---|\+\+\+) "?[ab]/([^"\t\n]*)', patch[: error.start])
        where = f" in {paths[-1].decode()}" if paths else ""
        raise UserError(
            f"{what} is not UTF-8{where}, and SWE-bench holds patches as text."
        ) from None


def _write_lines(path: Path, lines: Sequence[Mapping[str, str]]) -> None:
    write(path, "".join(f"{json.dumps(line)}\n" for line in lines))
