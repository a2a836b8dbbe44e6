"""Development tasks (`./dev list`), beside the benchmark graph for this repository."""

import subprocess
import sys
from collections.abc import Sequence

# Development needs no graph, and goes on while berbench, the store or a user's config is broken.
if not {"demo", "test", "quick", "lint", "bench", "schemas", "docs"} & set(sys.argv[1:2]):
    from berbench.dodo import *  # noqa: F403

Task = dict[str, object]


def _commands(*commands: str) -> Task:
    """Runs them on the terminal. Words after `--` are added to the last."""

    def action(args: Sequence[str]) -> bool:
        lines = [command.split() for command in commands]
        lines[-1] += args
        return all(subprocess.call(line) == 0 for line in lines)

    return {"actions": [action], "pos_arg": "args", "io": {"capture": False}}


def task_demo() -> Task:
    """Benchmark scripted agents on a small repository."""
    return _commands("berbench demo")


def task_test() -> Task:
    """Run the tests. The slow ones too: ./dev test -- tests. Some: ./dev test -- tests/plan"""
    return _commands("pytest -q -n auto --dist worksteal")


def task_quick() -> Task:
    """Run the tests in tests/quick.txt, which take under a minute."""
    return _commands("pytest -q -n auto --dist worksteal @tests/quick.txt")


def task_lint() -> Task:
    """Check style, types and layers."""
    return _commands("ruff check .", "ruff format --check .", "mypy", "lint-imports")


def task_bench() -> Task:
    """Measure speed and memory beside the peers. Some rows only: ./dev bench -- help scan"""
    return _commands("python -m benchmarks")


def task_schemas() -> Task:
    """Write the JSON Schemas in specs/ from the models."""
    return _commands("python -m berbench.specs specs")


def task_docs() -> Task:
    """Write the generated parts of the reference from the commands and the models."""
    return _commands("python -m docs.generate")
