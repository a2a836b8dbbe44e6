import pytest

from tests.grading.bench import Bench
from tests.support.sandboxes import require_bubblewrap


@pytest.fixture
def bench(tmp_path):
    require_bubblewrap()
    made = Bench(tmp_path / "repo")
    made.configure()
    return made
