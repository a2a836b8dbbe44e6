import hashlib
import shutil

import pytest

from berbench.challenges.tree import Tree, scratch_tree
from berbench.errors import UserError
from berbench.git import Git
from berbench.sandbox.source import Source
from tests.support.repo import Repo
from tests.support.services import require


def checked_out(repo, commit, folder, skip=()):
    folder.mkdir()
    Source.of(Git(repo.path), commit, skip).checkout(folder)
    return folder


def test_a_submodule_becomes_plain_files_at_its_pinned_commit(repo, tmp_path):
    library = Repo(repo.path / "vendor", remote=None)
    library.commit("Pinned", {"lib.py": "pinned"})
    base = repo.commit("Base")
    library.commit("Later", {"lib.py": "later"})
    tree = checked_out(repo, base, tmp_path / "tree")
    assert {path.name: path.read_text() for path in (tree / "vendor").iterdir()} == {
        "lib.py": "pinned"
    }


def test_a_shallow_clone_fetches_the_base(tmp_path):
    origin = Repo(tmp_path / "origin", remote=None)
    base = origin.commit("Base", {"a": "base"})
    origin.commit("Later", {"a": "later"})
    origin.git("clone", "-q", "--depth=1", origin.path.as_uri(), tmp_path / "clone")
    clone = Repo(tmp_path / "clone")
    assert (checked_out(clone, base, tmp_path / "tree") / "a").read_text() == "base"
    with pytest.raises(UserError, match="--unshallow"):
        Source.of(Git(clone.path), "1" * 40)


@pytest.fixture
def parent(tmp_path):
    """A clone with no submodule checked out. `parent(url)` commits one, and gives the commit."""
    library = Repo(tmp_path / "library", remote=None)
    pinned = library.commit("Pinned", {"lib.py": "pinned"})
    library.commit("Later", {"lib.py": "later"})
    repo = Repo(tmp_path / "clone", remote=str(tmp_path / "origin"))

    def commit(url):
        repo.write({".gitmodules": f'[submodule "lib"]\npath = vendor/lib\nurl = {url}\n'})
        repo.git("add", ".gitmodules")
        repo.git("update-index", "--add", "--cacheinfo", f"160000,{pinned},vendor/lib")
        repo.git("commit", "-qm", "Base")
        return repo, repo.git("rev-parse", "HEAD")

    return commit


def test_a_submodule_beside_the_origin_is_fetched_outside_the_clone(parent, tmp_path):
    repo, base = parent("../library")
    tree = checked_out(repo, base, tmp_path / "tree")
    assert (tree / "vendor/lib/lib.py").read_text() == "pinned"
    assert not (repo.path / "vendor").exists()


def test_a_submodule_that_cannot_be_had_is_an_empty_folder(parent, tmp_path, caplog):
    tree = checked_out(*parent("../private"), tmp_path / "tree")
    assert list((tree / "vendor/lib").iterdir()) == []
    assert "vendor/lib is not in this clone" in caplog.text


def test_a_submodule_from_elsewhere_counts_once_the_user_sets_it_up(parent, tmp_path):
    repo, base = parent(tmp_path / "library")
    assert Source.of(Git(repo.path), base).left_out == ["vendor/lib"]
    repo.git("submodule", "init")
    assert (checked_out(repo, base, tmp_path / "tree") / "vendor/lib/lib.py").exists()


def test_a_skipped_submodule_stays_out_though_it_could_be_had(parent, tmp_path, caplog):
    repo, base = parent("../library")
    assert Source.of(Git(repo.path), base).left_out == []
    tree = checked_out(repo, base, tmp_path / "tree", skip=["vendor"])
    assert list((tree / "vendor/lib").iterdir()) == [] and not caplog.text


def test_a_worker_keeps_apart_what_it_was_sent_with_and_without_a_submodule(parent, tmp_path):
    repo, base = parent("../library")
    Source.unpack(base, Source.of(Git(repo.path), base, ["vendor"]).packed(), ["vendor"])
    assert Source.is_here(base, ["vendor"]) and not Source.is_here(base)


def stored(repo, content):
    """Puts `content` into the clone's LFS store, and returns its pointer."""
    oid = hashlib.sha256(content).hexdigest()
    repo.write({f".git/lfs/objects/{oid[:2]}/{oid[2:4]}/{oid}": content})
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"


@pytest.fixture
def with_lfs(tmp_path):
    repo = Repo(tmp_path / "origin", remote=None)
    pointer = stored(repo, b"\0large")
    files = {"data/big.bin": pointer, "pointer.txt": pointer, "whole.bin": "whole"}
    repo.base = repo.commit("Base", {".gitattributes": "*.bin filter=lfs\n", **files})
    return repo


def test_files_in_lfs_get_their_content(with_lfs, tmp_path):
    tree = checked_out(with_lfs, with_lfs.base, tmp_path / "tree")
    assert (tree / "data/big.bin").read_bytes() == b"\0large"
    assert (tree / "pointer.txt").read_text().startswith("version")
    assert Repo(tree).git("status", "--short") == ""


def test_lfs_content_is_fetched_from_the_remote(with_lfs, tmp_path):
    require(shutil.which("git-lfs"), "git-lfs")
    with_lfs.git("clone", "-q", with_lfs.path.as_uri(), tmp_path / "clone")
    tree = checked_out(Repo(tmp_path / "clone"), with_lfs.base, tmp_path / "tree")
    assert (tree / "data/big.bin").read_bytes() == b"\0large"


def test_damaged_lfs_content_is_refused_by_name(with_lfs):
    [content] = with_lfs.path.glob(".git/lfs/objects/*/*/*")
    content.write_bytes(b"\0other")
    with pytest.raises(UserError, match=r"data/big\.bin in Git LFS"):
        Source.of(Git(with_lfs.path), with_lfs.base)


def test_too_much_in_lfs_is_refused_before_any_is_fetched(with_lfs):
    pointer = stored(with_lfs, b"x").replace("size 1", f"size {2**31}")
    with pytest.raises(UserError, match="over the limit"):
        Source.of(Git(with_lfs.path), with_lfs.commit("More", {"huge.bin": pointer}))


def test_a_patch_of_a_file_in_lfs_applies_to_the_sandboxs_tree(with_lfs, tmp_path):
    commits = with_lfs.base, with_lfs.commit("Fix", {"data/big.bin": stored(with_lfs, b"\0new")})
    git = Git(with_lfs.path)
    with scratch_tree(git, with_lfs.base) as start:
        patch = start.with_lfs_content(start.patch_to(Tree(start.git, commits[1])), git, commits)
    tree = Repo(checked_out(with_lfs, with_lfs.base, tmp_path / "tree"))
    (tmp_path / "patch").write_bytes(patch)
    tree.git("apply", tmp_path / "patch")
    assert (tree.path / "data/big.bin").read_bytes() == b"\0new"
