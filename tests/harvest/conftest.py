import pytest

from tests.harvest.shop import Shop


@pytest.fixture
def shop(tmp_path, monkeypatch):
    for name in ("CI_API_V4_URL", "VISUAL", "EDITOR"):
        monkeypatch.delenv(name, raising=False)
    shop = Shop(tmp_path / "shop")
    shop.commit("Start", {"shop/__init__.py": "", "pyproject.toml": "[project]\nname = 'shop'\n"})
    return shop
