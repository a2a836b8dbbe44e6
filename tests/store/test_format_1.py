"""format-1/ is a store as the first release wrote it, with the files that it was measured from.

It stands for what users have on disk, so it is never written again: every release must open it.
Its one cell, of two scripted steps, has an errored take, a failed one, and a fresh one that passed.
"""

import shutil
from pathlib import Path

from tests.support.shop import Shop, statuses

WRITTEN = Path(__file__).parent / "format-1"


def test_a_store_of_the_first_release_opens_and_nothing_is_paid_for_again(tmp_path, monkeypatch):
    shop = Shop(tmp_path / "shop")
    shutil.copytree(WRITTEN / "bench", shop.bench)
    store = shutil.copytree(WRITTEN / "store", tmp_path / "store")
    monkeypatch.setenv("BERBENCH_RESULTS", str(store))

    errored, failed, _ = sorted(path.name for path in (store / "runs").iterdir())
    assert [cell["error"] for cell in shop.report(errored)["missing"]] == ["adapter_error"]
    assert shop.verdicts(failed) == {"flow": "failed"}
    assert statuses(shop.run("e")) == {"reused": 1}

    next(store.glob("cells/*/verdict-*.json")).unlink()
    (cell,) = shop.report("e")["cells"]
    assert (cell["verdict"], cell["cost_usd"], cell["tokens"]) == ("passed", 0.75, 42)
    assert "+fixed" in shop.ber("report", "cell", cell["key"]).out
    pushed = shop.ber("cache", "push", env={"BERBENCH_CACHE": str(tmp_path / "cache")})
    assert "3 takes, 2 grades, 1 proof and" in pushed.out  # each is checked against its digests
    assert not (store / "damaged").exists()
