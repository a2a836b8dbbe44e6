"""The first release, taken from this repository's history, as a teammate still runs it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.cache.conftest import team
from tests.support.services import require

__all__ = ["released", "team"]

COMMIT = "b86c472"
_ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """The environment in which `python -m berbench` is that release."""
    command = ["git", "-C", _ROOT, "archive", COMMIT, "berbench", "cache_backends"]
    archive = subprocess.run(command, capture_output=True)
    require(archive.returncode == 0, f"the commit {COMMIT}: git fetch --unshallow")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    env = {"PYTHONPATH": str(folder)}
    where = [sys.executable, "-c", "import berbench; print(berbench.__file__)"]
    found = subprocess.run(where, env=env, cwd="/", capture_output=True, text=True, check=True)
    assert found.stdout.startswith(str(folder))
    return env
