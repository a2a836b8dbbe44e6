"""The real test runners that .ci/test-runners unpacks, and challenges made for them."""

from pathlib import Path

from tests.support.services import require

RUNNERS = Path("/usr/local/share/berbench-test-runners")


def use_runners(bench, folders=(".", "conda")):
    require(RUNNERS.is_dir(), "the runners that .ci/test-runners unpacks")
    bench.configure(sandbox_mounts=[str(RUNNERS / folder) for folder in folders])


def harvest(bench, files):
    """Makes challenge 1 from a commit of these files, with the command that berbench finds."""
    bench.commit("Fix it (#1)", files)
    bench.ber("challenge", "create", 1, "--no-api")
