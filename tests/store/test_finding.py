"""A repository finds its results whatever it is called, and keeps out of any other's store."""

import re
import shutil

from tests.support.shop import Shop, statuses


def measured(shop, remote=True):
    if not remote:
        shop.git("remote", "remove", "origin")
    shop.start("1").add_experiment("e", "gold")
    assert statuses(shop.run("e")) == {"run": 1}
    return shop


def stores(home):
    return sorted(home.glob(".local/share/berbench/*"))


def runs(shop):
    return re.findall(r"^\d{8}-\d{6}-\S+", shop.ber("report", "list").out, re.MULTILINE)


def test_a_new_origin_keeps_the_store(shop, home):
    measured(shop).git("remote", "set-url", "origin", "git@gitlab.com:other/name.git")
    assert statuses(shop.run("e")) == {"reused": 1}
    assert len(stores(home)) == 1


def test_a_renamed_folder_keeps_the_store(shop, home):
    renamed = Shop(measured(shop, remote=False).path.rename(shop.path.with_name("renamed")))
    assert statuses(renamed.run("e")) == {"reused": 1}
    assert len(stores(home)) == 1


def test_a_worktree_shares_the_store(shop, home, tmp_path):
    measured(shop, remote=False).git("worktree", "add", "-q", tmp_path / "tree")
    shutil.copytree(shop.path / ".ber", tmp_path / "tree" / ".ber")
    assert statuses(Shop(tmp_path / "tree").run("e")) == {"reused": 1}
    assert len(stores(home)) == 1


def test_another_repository_in_the_old_folder_gets_a_store_of_its_own(shop, home):
    renamed = Shop(measured(shop, remote=False).path.rename(shop.path.with_name("renamed")))
    other = Shop(shop.path, remote=None).start("2")
    other.add_experiment("e", "noop")
    other.run("e")
    assert [len(list(store.glob("cells/*"))) for store in stores(home)] == [1, 1]
    assert (len(runs(other)), len(runs(renamed))) == (1, 1)


def test_a_new_clone_under_a_new_name_copies_its_own_cells_and_no_others(shop, home, tmp_path):
    measured(shop).add_experiment("other", "noop")
    shop.run("other")
    clone = Shop(tmp_path / "clone", remote="https://github.com/example/renamed.git")
    shutil.copytree(shop.path / ".ber", clone.path / ".ber")  # and no history at all
    assert statuses(clone.run("e")) == {"reused": 1}
    assert [len(list(store.glob("cells/*"))) for store in stores(home)] == [1, 2]


def test_results_that_are_split_over_two_stores_are_joined(shop, home, tmp_path):
    measured(shop).add_experiment("other", "noop")
    clone = Shop(shutil.copytree(shop.path, tmp_path / "clone"))
    (clone.path / ".git" / "berbench-stores").unlink()
    clone.git("remote", "set-url", "origin", "https://github.com/example/renamed.git")
    clone.run("other")
    shop.git("remote", "set-url", "origin", "https://github.com/example/renamed.git")
    assert statuses(shop.plan("e")) == {"reused": 1}
    assert len(runs(shop)) == 2
    shutil.rmtree(next(store for store in stores(home) if "renamed" in store.name))
    assert statuses(shop.plan("other")) == {"reused": 1}
