import os
import shutil
import threading

import pytest

from tests.agents.bench import Bench
from tests.support.agent_clis import use_real_clis
from tests.support.mock_model_api import MockModelApi
from tests.support.registries import Registry
from tests.support.services import require


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "repo")


@pytest.fixture
def api(bench, tmp_path, home):
    """The mock model API, with the real CLIs installed and `bench` pointed at it."""
    use_real_clis()
    with MockModelApi(tmp_path) as bench.api:
        yield bench.api


@pytest.fixture
def registry():
    with Registry() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def npm(registry, home, monkeypatch):
    """The user's .npmrc names a registry on loopback."""
    require(shutil.which("npm"), "npm")
    for name in [name for name in os.environ if name.lower().startswith("npm_config_")]:
        monkeypatch.delenv(name)
    (home / ".npmrc").write_text(f"registry={registry.url}\nnoproxy=127.0.0.1\n")
    return registry


@pytest.fixture
def pypi(registry, home, monkeypatch):
    """The user's pip.conf names an index on loopback."""
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    (home / ".pip").mkdir()
    (home / ".pip/pip.conf").write_text(f"[global]\nindex-url = {registry.url}/simple\n")
    return registry
