import pytest

from tests.agents.bench import Bench
from tests.support.agent_clis import use_real_clis
from tests.support.mock_model_api import MockModelApi


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "repo")


@pytest.fixture
def api(bench, tmp_path, home):
    """The mock model API, with the real CLIs installed and `bench` pointed at it."""
    use_real_clis()
    with MockModelApi(tmp_path) as bench.api:
        yield bench.api
