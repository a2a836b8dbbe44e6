import os

import pytest

pytest.register_assert_rewrite("tests.support")

# Nothing of the developer's own may reach a test: no key, no proxy, no store, no git settings.
_FOREIGN = ("ANTHROPIC_", "CLAUDE", "OPENAI_", "CODEX_", "AWS_", "BERBENCH_", "XDG_", "GIT_")
_FOREIGN += ("GH_", "GITHUB_", "GITLAB_", "GLAB_", "AZURE_", "GOOGLE_", "DASK_")


_LONGEST = ("test_runners_java.py", "test_money_under_faults.py", "test_suites.py")


def pytest_xdist_auto_num_workers():
    return os.cpu_count() + 1  # many tests wait for a server or a time limit


def pytest_collection_modifyitems(config, items):
    """Leaves the slow tests out unless a path is given, and starts the longest ones first."""
    if config.args_source != pytest.Config.ArgsSource.ARGS:
        lines = (config.rootpath / "tests/slow.txt").read_text().splitlines()
        slow = tuple(line for line in lines if not line.startswith("#"))
        config.hook.pytest_deselected(items=[i for i in items if i.nodeid.startswith(slow)])
        items[:] = [item for item in items if not item.nodeid.startswith(slow)]
    items.sort(key=lambda item: item.path.name not in _LONGEST)


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    """A fresh HOME for fixtures that outlive a test."""
    docker_config = os.environ.get("DOCKER_CONFIG", os.path.expanduser("~/.docker"))
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_FOREIGN) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each command compiles anew
        patch.setenv("DOCKER_CONFIG", docker_config)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        from tests.support import warm

        warm.start()
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """A fresh HOME for each test, and with it a fresh store, cache and user config."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    return folder


@pytest.fixture
def repo(tmp_path):
    """An empty git repository to run berbench in."""
    from tests.support.repo import Repo

    return Repo(tmp_path / "repo")


@pytest.fixture
def shop(tmp_path):
    """A repository for runs in the local sandbox. Call its `start`."""
    from tests.support.sandboxes import require_bubblewrap
    from tests.support.shop import Shop

    require_bubblewrap()
    return Shop(tmp_path / "shop")


@pytest.fixture
def cluster(tmp_path_factory):
    """A Dask scheduler with no workers yet."""
    from tests.support.cluster import Cluster

    made = Cluster(tmp_path_factory.mktemp("cluster"))
    yield made
    made.end()


@pytest.fixture
def provider():
    """A model provider that keeps a bill."""
    from tests.support.provider import Provider

    with Provider() as made:
        yield made
