"""Fills a store with copies of its takes, until the experiment `all` has a result in every cell.

It is a program, so that each version of berbench can fill its store with its own code. Start it in
the repository, with each config's skill as JSON.
"""

import json
import shutil
import sys
from pathlib import Path
from unittest import mock

from benchmarks.timing import require
from benchmarks.workload import solves
from berbench.config.project import Project
from berbench.plan.cells import load_matrix
from berbench.records.base import new_id
from berbench.records.summary import Summary
from berbench.store import Store


def fill(project: Project, skills: dict[str, int]) -> None:
    store = Store(project.results, lambda damage: require(False, damage))
    paths = store.paths.cells.glob("*/verdict-*.json")
    results = [Summary.model_validate_json(path.read_bytes()) for path in paths]
    examples = {each.verdict == "passed": each.take for each in results}
    require(len(examples) == 2, "the real run should have both passes and failures")
    require(all(take.steps[0].usage.tokens for take in examples.values()), "a take has no usage")
    grades = {p: store.grade(t.key, t.id, *store.graders_of(t)) for p, t in examples.items()}
    for cell in load_matrix(project, "all").cells:
        if store.take_ids(cell.key):
            continue
        # Shifted by the attempt, so that attempts at one challenge disagree, as real ones do.
        passed = solves(skills[cell.config.name], int(cell.exam.id) + cell.attempt // 3)
        example = examples[passed]
        names = {"challenge": cell.exam.id, "config": cell.config.name}
        take = example.model_copy(update={"id": new_id(), "key": cell.key, **names})
        staged = store.paths.staging / take.id
        shutil.copytree(store.paths.take(example.key, example.id), staged)
        store.add_take(cell.recipe_json, take, staged)
        staged.mkdir()
        grader = cell.exam.grader.key
        grade = grades[passed].model_copy(update={"take": take.id, "grader": grader})
        store.add_grade(cell.key, grade, staged)
        store.summary(cell.key, grader)


if __name__ == "__main__":
    with mock.patch("os.fsync"):  # most of the time, and nothing here has to survive a crash
        fill(Project.find(Path.cwd()), json.loads(sys.argv[1]))
