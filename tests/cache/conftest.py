import secrets

import pytest

from tests.cache.team import Team
from tests.support import s3 as server


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    return server.shared_endpoint(tmp_path_factory)


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """The URL of an empty cache on a real server, whose keys are in the environment."""
    for name, value in server.environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    return f"s3://{server.BUCKET}/{secrets.token_hex(8)}"


@pytest.fixture
def team(shop, tmp_path):
    with Team(shop, tmp_path) as made:
        yield made
